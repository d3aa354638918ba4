// Feeds a recording's records to a ring, with the meaning that perf's tools give them:
// - Every sample has a period, so the ring's streams must have one in their sample_type.
// - A sample that has counts stands for one of each event whose count has advanced, with that
//   advance as its period.
// - The totals of losses that perf adds at the end are no further losses.
#ifndef PERFBPF_RECORDING_OUTPUT_H
#define PERFBPF_RECORDING_OUTPUT_H

#include "base/index.h"
#include "recording/events.h"
#include "ring/ring.h"

struct pb_output {
    const struct pb_events *events;
    struct pb_ring *ring;
    struct pb_index by_counter; // an event's id, with the thread if each has its own count
    struct pb_array last_counts;
    uint64_t uncounted; // counts for which there was no room in `last_counts`
    uint64_t lost_in_all;
    uint64_t first_time, last_time; // of the samples
};

// Gives false if memory runs out.
bool pb_output_record(struct pb_output *output, struct pb_bytes record, int event, uint64_t time);

void pb_output_clear(struct pb_output *output);

#endif
