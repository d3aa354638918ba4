// Writes a record for each getpgid call of one process, as a typical tracing tool would.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "calls.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const struct call *unused;
__u32 traced_pid;
__u32 uses_buffer;

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, 4);
    __uint(value_size, 4);
} array SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 8 << 20);
} buffer SEC(".maps");

struct arguments {
    __u64 common;
    __u64 number;
    __u64 first;
};

SEC("tracepoint/syscalls/sys_enter_getpgid")
int trace(struct arguments *context)
{
    struct call call = {.pid = bpf_get_current_pid_tgid() >> 32};
    if (call.pid != traced_pid)
        return 1;
    call.time = bpf_ktime_get_ns();
    call.argument = context->first;
    call.cpu = bpf_get_smp_processor_id();
    bpf_get_current_comm(call.comm, sizeof call.comm);
    if (uses_buffer)
        bpf_ringbuf_output(&buffer, &call, sizeof call, 0);
    else
        bpf_perf_event_output(context, &array, BPF_F_CURRENT_CPU, &call, sizeof call);
    return 1;
}
