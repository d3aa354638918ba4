// Leaves sizes, targets and the choice among its programs to its loader, as libbpf's tools do.
#include "fixture.h"

struct row {
    __u32 low, high;
};

const struct row *unused;
const volatile __u32 watched_pid;
__u64 hits;

struct {
    __uint(type, BPF_MAP_TYPE_STACK_TRACE);
    __uint(key_size, 4);
} stacks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u32);
    __type(value, __u64);
} totals SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 2);
    __type(key, __u32);
    __type(value, __u64);
} cells SEC(".maps");

static __always_inline int hit(void)
{
    if (bpf_get_current_pid_tgid() >> 32 == watched_pid)
        __sync_fetch_and_add(&hits, 1);
    return 1;
}

SEC("fentry/no_such_function")
int entry_twin(void)
{
    hit();
    return 0;
}

SEC("fexit/no_such_function")
int exit_twin(void)
{
    return 0;
}

SEC("?tp_btf")
int on_typed(void)
{
    hit();
    return 0;
}

SEC("?raw_tp/no_such_tracepoint")
int on_raw(void)
{
    return hit();
}

SEC("?tracepoint")
int on_tracepoint(void)
{
    return hit();
}

SEC("?uprobe")
int on_call(void)
{
    return hit();
}

SEC("?perf_event")
int on_sample(void)
{
    return 0;
}

SEC("raw_tp")
int add(void)
{
    __u32 key = 1;
    __u64 *total = bpf_map_lookup_elem(&totals, &key);
    if (total)
        *total += 10;
    return total != 0;
}
