// The events of a recording: which of them wrote a record, and when.
#ifndef PERFBPF_RECORDING_EVENTS_H
#define PERFBPF_RECORDING_EVENTS_H

#include "recording/perf_data.h"
#include "ring/identities.h"

struct pb_recorded_event {
    struct pb_format format;
    uint64_t period;   // of the samples that do not say theirs
    bool is_inherited; // so the counts in its samples are each thread's own
    bool is_left_out;  // its samples are counted, and not delivered
    uint64_t samples;
};

struct pb_events {
    int count; // 0 until they are known
    struct pb_recorded_event *list;
    const struct pb_identities *identities;
};

// Gives `count` for a record of no known event. The id lies at the same place in all events'
// records, and is 0 in those that perf made up, which are the first event's.
static inline int pb_event_of(const struct pb_events *events, struct pb_bytes record)
{
    if (events->count <= 1)
        return 0;
    const struct pb_format *first = &events->list[0].format;
    enum pb_part part = first->fixed_offset[PB_PART_IDENTIFIER] ? PB_PART_IDENTIFIER : PB_PART_ID;
    bool is_sample = pb_u32(record.at) == PERF_RECORD_SAMPLE;
    uint32_t distance = is_sample ? first->fixed_offset[part] : first->trailer_offset[part];
    if (distance == 0)
        return 0;
    if (record.size < distance + PB_WORD)
        return events->count;
    uint64_t id = pb_u64(record.at + (is_sample ? distance : record.size - distance));
    return id ? pb_stream_of_id(events->identities, id) : 0;
}

// The time by which a record is put in order. One that has none stays behind the record before it,
// whose time is `previous`. What perf made up has the time 0, and so goes first.
static inline uint64_t pb_time_of(const struct pb_events *events, struct pb_bytes record,
                                  uint64_t previous)
{
    int event = pb_event_of(events, record);
    const uint8_t *time = event < events->count ? pb_find_part(&events->list[event].format,
                                                               record.at, record.size, PB_PART_TIME)
                                                : NULL;
    return time && pb_u64(time) != UINT64_MAX ? pb_u64(time) : previous;
}

#endif
