// The records that perf adds to the kernel's, as far as C deals with them. The Lua layer reads and
// writes those that describe a recording.
#ifndef PERFBPF_RECORDING_PERF_DATA_H
#define PERFBPF_RECORDING_PERF_DATA_H

#include "ring/format.h"

enum pb_perf_record {
    PB_FIRST_OF_PERF = 64,
    PB_ATTR = 64,
    PB_TRACING_DATA = 66, // its payload follows it
    PB_FINISHED_ROUND = 68,
    PB_AUXTRACE = 71, // likewise
    PB_COMPRESSED = 81,
    PB_COMPRESSED_ALIGNED = 83,
    PB_LAST_PLAUSIBLE = 255,
};

// One whole record.
struct pb_bytes {
    const uint8_t *at;
    uint32_t size;
};

static inline uint32_t pb_size_in_header(const uint8_t *header)
{
    return pb_u16(header + offsetof(struct perf_event_header, size));
}

static inline uint16_t pb_misc_in_header(const uint8_t *header)
{
    return pb_u16(header + offsetof(struct perf_event_header, misc));
}

#endif
