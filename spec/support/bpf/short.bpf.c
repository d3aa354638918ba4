// Writes the first `size` bytes of a record to both kinds of ring.
#include "fixture.h"

struct words {
    __u32 count;
    char text[60];
};

struct numbers {
    __u32 count;
    struct {
        __u32 list[15];
    } inner;
    char end[0];
};

const struct words *unused_words;
const struct numbers *unused_numbers;
unsigned char record[64];
__u64 size;

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, 4);
    __uint(value_size, 4);
} array SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} buffer SEC(".maps");

SEC("raw_tp")
int write(void *context)
{
    __u64 used = size;
    if (used > sizeof record)
        return 1;
    bpf_ringbuf_output(&buffer, record, used, 0);
    bpf_perf_event_output(context, &array, BPF_F_CURRENT_CPU, record, used);
    return 0;
}
