// Reads a hardware counter from user space, through the event's first mapped page.
#ifndef PERFBPF_PERF_COUNTER_USER_H
#define PERFBPF_PERF_COUNTER_USER_H

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

struct pb_reading {
    uint64_t count;
    uint64_t enabled;
    uint64_t running;
    bool evicted; // a pinned event that lost its counter
};

enum pb_user_read {
    PB_NEEDS_SYSTEM_CALL,
    PB_COUNT_ONLY, // the times are those of the kernel's last update of the page
    PB_COUNT_AND_TIMES,
};

// Only the thread that the event counts may call this.
enum pb_user_read pb_read_user_page(const volatile struct perf_event_mmap_page *page,
                                    struct pb_reading *reading);

#endif
