// Counts samples by memory region, and streams those of one region through both kinds of ring.
#include "fixture.h"

const volatile __u32 region_shift = 30;
const volatile __u64 streamed_region = 0;
__u64 samples;
bool lets_through;

struct fault {
    __u64 address;
    __u32 pid;
};
const struct fault *kept_for_btf;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, __u64);
} regions SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 18);
} ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, 4);
    __uint(value_size, 4);
} events SEC(".maps");

SEC("perf_event")
int on_sample(struct bpf_perf_event_data *ctx)
{
    __u64 region = ctx->addr >> region_shift;
    __u64 zero = 0;
    __sync_fetch_and_add(&samples, 1);
    bpf_map_update_elem(&regions, &region, &zero, BPF_NOEXIST);
    __u64 *count = bpf_map_lookup_elem(&regions, &region);
    if (count)
        __sync_fetch_and_add(count, 1);
    if (region != streamed_region)
        return 0;
    struct fault fault;
    __builtin_memset(&fault, 0, sizeof fault);
    fault.address = ctx->addr;
    fault.pid = bpf_get_current_pid_tgid() >> 32;
    bpf_ringbuf_output(&ring, &fault, sizeof fault, 0);
    bpf_perf_event_output(ctx, &events, BPF_F_CURRENT_CPU, &fault, sizeof fault);
    return lets_through;
}
