// Has the kernel write values of every shape, for Lua to read back.
#include "fixture.h"

enum mood { SAD = -7, CALM, HAPPY = 3 };

struct padded {
    __u8 small;
    __u64 large;
    __u16 tail;
};

struct shapes {
    int positive : 4;
    int negative : 4;
    unsigned wide : 20;
    enum mood mood;
    __u64 large;
    char name[16];
    bool flag;
    struct {
        __s16 x, y;
    } points[2];
    union {
        __u32 word;
        __u8 bytes[4];
    };
    void *pointer;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 8);
    __type(key, struct padded);
    __type(value, struct shapes);
} by_key SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} by_cpu SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_QUEUE);
    __uint(max_entries, 4);
    __type(value, __s32);
} queue SEC(".maps");

const volatile int factor = 2;
int input = 21, product;
struct shapes given;
int given_negative;

SEC("raw_tracepoint")
int fill(void)
{
    struct padded key;
    struct shapes value;
    __builtin_memset(&key, 0, sizeof key);
    __builtin_memset(&value, 0, sizeof value);
    key.small = 1;
    key.large = 2;
    key.tail = 3;
    value.positive = 5;
    value.negative = -3;
    value.wide = 0xfffff;
    value.mood = SAD;
    value.large = (1ULL << 53) + 1;
    __builtin_memcpy(value.name, "new\0stale bytes", sizeof value.name);
    value.flag = true;
    value.points[1].y = -2;
    value.word = 0x04030201;
    value.pointer = (void *)-1L;
    bpf_map_update_elem(&by_key, &key, &value, BPF_ANY);

    __u32 first = 0;
    __u32 *own = bpf_map_lookup_elem(&by_cpu, &first);
    if (own)
        *own += 1;
    product = input * factor;
    given_negative = given.negative;
    bpf_map_push_elem(&queue, &product, 0);
    return (int)bpf_get_smp_processor_id();
}
