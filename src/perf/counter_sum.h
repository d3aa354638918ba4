// Adds readings up into counts, and scales them for multiplexing.
//
// An event's count is the sum of its parts, each a CPU or a thread. A thread's part has several
// readings when it takes one descriptor for each CPU or core type, of which one runs at a time.
#ifndef PERFBPF_PERF_COUNTER_SUM_H
#define PERFBPF_PERF_COUNTER_SUM_H

#include "perf/counter_user.h"

// A term is a reading's index, shifted, with these flags. lua/perfbpf/perf/tally.lua writes them.
enum {
    PB_TERM_ENDS_PART = 1,
    PB_TERM_ENDS_EVENT = 2,
    PB_TERM_SCALED = 4, // the event may be multiplexed
    PB_TERM_CLOCK = 8,  // its running time is how long the part could have run
    PB_TERM_LEVEL = 16, // its value is not a running total, and has no baseline
    PB_TERM_SHIFT = 5,
};

struct pb_interval {
    const struct pb_reading *from;
    const struct pb_reading *to;
};

struct pb_sum {
    uint64_t count;
    uint64_t raw;
    int64_t enabled; // signed: a time taken in user space may lag the kernel's a little
    int64_t running;
    bool never_ran; // although it was enabled
    bool evicted;
};

// Each adds up what starts at `term`, and gives the term that follows it.
const uint32_t *pb_sum_part(const uint32_t *term, struct pb_interval interval, struct pb_sum *sum);
const uint32_t *pb_sum_event(const uint32_t *term, struct pb_interval interval, struct pb_sum *sum);

#endif
