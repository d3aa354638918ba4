// Writes a 16-byte record for each page fault in the producer's region, to either kind of ring.
#include "fixture.h"

#define REGION 0x2000000000ULL
#define REGION_SIZE (1ULL << 32)

struct event {
    __u64 addr;
    __u32 pid;
    __s32 negative;
};

const struct event *unused;

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, 4);
    __uint(value_size, 4);
} array SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} buffer SEC(".maps");

static __always_inline bool describe(struct bpf_perf_event_data *context, struct event *event)
{
    event->addr = context->addr;
    event->pid = bpf_get_current_pid_tgid() >> 32;
    event->negative = -3;
    return event->addr - REGION < REGION_SIZE;
}

SEC("perf_event")
int to_array(struct bpf_perf_event_data *context)
{
    struct event event;
    if (describe(context, &event))
        bpf_perf_event_output(context, &array, BPF_F_CURRENT_CPU, &event, sizeof event);
    return 0;
}

SEC("perf_event")
int to_buffer(struct bpf_perf_event_data *context)
{
    struct event event;
    if (describe(context, &event))
        bpf_ringbuf_output(&buffer, &event, sizeof event, 0);
    return 0;
}

// Discards its reservation for every page at an odd multiple of 64 KiB.
SEC("perf_event")
int discarding(struct bpf_perf_event_data *context)
{
    struct event *event = bpf_ringbuf_reserve(&buffer, sizeof *event, 0);
    if (!event)
        return 0;
    if (describe(context, event) && !(event->addr & 0x10000))
        bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
    else
        bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
    return 0;
}

SEC("perf_event")
int passing(struct bpf_perf_event_data *context)
{
    struct event event;
    return describe(context, &event);
}
