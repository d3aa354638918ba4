// A replay does for a fed ring what the kernel does for a mapped one. It reads a recording ahead,
// and feeds the ring a batch of records whenever that is empty.
#ifndef PERFBPF_RECORDING_REPLAY_H
#define PERFBPF_RECORDING_REPLAY_H

#include "recording/deferred.h"
#include "recording/output.h"
#include "recording/queue.h"

enum pb_replay_state {
    PB_REPLAY_FED,
    PB_REPLAY_BUSY,    // it has read much and fed nothing yet, and gives Lua a turn
    PB_REPLAY_STARVED, // the pipe is empty
    PB_REPLAY_OF_PERF, // `of_perf` is one of perf's own records, for Lua to read
    PB_REPLAY_NEEDS_EVENTS,
    PB_REPLAY_ENDED,
    PB_REPLAY_NO_MEMORY,
};

struct pb_replay {
    struct pb_events events;
    struct pb_deferred deferred;
    struct pb_output output;
    struct pb_bytes of_perf;
    uint64_t delivered; // the latest time so far
    uint64_t late, unjoined, trace_bytes;
    bool has_deferred_chains;
    struct pb_input input;
    struct pb_queue queue;
    uint8_t joined[PB_LARGEST_RECORD];
};

// Queues what the input has at hand, and reads once more. Until the events are set, it stops at the
// first record that needs them.
enum pb_replay_state pb_read_ahead(struct pb_replay *replay);

// Goes on once the events and the ring are set.
enum pb_replay_state pb_advance_replay(struct pb_replay *replay);

#endif
