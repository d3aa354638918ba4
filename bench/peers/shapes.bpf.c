// Three programs that bench/kernel_time_bench.lua also writes in Lua and for bpftrace.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile __u32 traced_pid;

struct arguments {
    __u64 common;
    __u64 number;
    __u64 first;
};

struct caller {
    __u32 tid;
    char comm[16];
};

struct gaps {
    __u64 last, total, longest;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, __u64);
} counts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 64);
    __type(key, __u32);
    __type(value, __u64);
} buckets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, struct caller);
    __type(value, struct gaps);
} callers SEC(".maps");

static __always_inline void *ensure(void *map, const void *key, const void *zero)
{
    void *value = bpf_map_lookup_elem(map, key);
    if (value)
        return value;
    bpf_map_update_elem(map, key, zero, BPF_NOEXIST);
    return bpf_map_lookup_elem(map, key);
}

SEC("tracepoint/syscalls/sys_enter_getpgid")
int count(struct arguments *context)
{
    if (bpf_get_current_pid_tgid() >> 32 != traced_pid)
        return 1;
    __u64 key = context->first & 255;
    __u64 zero = 0;
    __u64 *value = ensure(&counts, &key, &zero);
    if (value)
        __sync_fetch_and_add(value, 1);
    return 1;
}

SEC("tracepoint/syscalls/sys_enter_getpgid")
int histogram(struct arguments *context)
{
    if (bpf_get_current_pid_tgid() >> 32 != traced_pid)
        return 1;
    __u64 rest = (context->first & 0xfffff) * 37 / 10;
    __u32 bucket = 0;
#pragma unroll
    for (__u32 step = 32; step > 0; step /= 2) {
        if (rest >> step) {
            rest >>= step;
            bucket += step;
        }
    }
    __u64 *value = bpf_map_lookup_elem(&buckets, &bucket);
    if (value)
        __sync_fetch_and_add(value, 1);
    return 1;
}

SEC("tracepoint/syscalls/sys_enter_getpgid")
int record(void)
{
    __u64 ids = bpf_get_current_pid_tgid();
    if (ids >> 32 != traced_pid)
        return 1;
    struct caller key = {.tid = (__u32)ids};
    struct gaps zero = {0};
    bpf_get_current_comm(key.comm, sizeof key.comm);
    struct gaps *gaps = ensure(&callers, &key, &zero);
    if (!gaps)
        return 1;
    __u64 now = bpf_ktime_get_ns();
    __u64 gap = now - gaps->last;
    gaps->last = now;
    gaps->total += gap;
    if (gap > gaps->longest)
        gaps->longest = gap;
    return 1;
}
