// Counts the hits of one process, from each kind of section.
#include "fixture.h"

__u32 wanted_pid;
__u64 tracepoint_hits, raw_hits, probe_hits, counter_value;
const volatile long getppid_number = 0;

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, 4);
    __uint(value_size, 4);
} counters SEC(".maps");

static bool is_wanted(void)
{
    return bpf_get_current_pid_tgid() >> 32 == wanted_pid;
}

SEC("tracepoint/syscalls/sys_enter_getppid")
int on_tracepoint(void)
{
    if (is_wanted()) {
        __sync_fetch_and_add(&tracepoint_hits, 1);
        counter_value = bpf_perf_event_read(&counters, BPF_F_CURRENT_CPU);
    }
    return 1;
}

SEC("raw_tracepoint/sys_enter")
int on_raw(struct bpf_raw_tracepoint_args *ctx)
{
    if (is_wanted() && ctx->args[1] == getppid_number)
        __sync_fetch_and_add(&raw_hits, 1);
    return 0;
}

SEC("kprobe")
int on_probe(void)
{
    if (is_wanted())
        __sync_fetch_and_add(&probe_hits, 1);
    return 1;
}
