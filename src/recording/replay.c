// Nothing here calls Lua.
#include "recording/replay.h"

enum {
    BATCH_BYTES = 128 << 10,
    READS_IN_A_TURN = 64,
    RECORDS_IN_A_TURN = 1 << 16,
    // perf's rounds mislead where a CPU stalled, so this many chunks are read ahead regardless.
    CHUNKS_AHEAD = 16,
};

static bool is_for_lua(struct pb_replay *replay, const struct pb_input_record *record)
{
    uint32_t type = pb_u32(record->bytes.at);
    pb_input_consume(&replay->input, record);
    if (type == PB_AUXTRACE) {
        replay->trace_bytes += replay->input.owed;
    } else if (type < PB_FIRST_OF_PERF || type == PB_FINISHED_ROUND) {
        pb_queue_add(&replay->queue, record);
        if (type == PB_CALLCHAIN_DEFERRED && !pb_remember_chain(&replay->deferred, record->bytes))
            replay->queue.lacks_memory = true;
    } else {
        replay->of_perf = record->bytes;
        return true;
    }
    return false;
}

static bool is_crowded(const struct pb_replay *replay)
{
    return replay->queue.held + replay->deferred.held >= PB_MOST_QUEUED_BYTES;
}

// perf names a pipe's events only after it has listed the kernel's mappings, which have no time.
static bool may_precede_events(const uint8_t *header)
{
    uint32_t type = pb_u32(header);
    return type >= PB_FIRST_OF_PERF ||
           ((type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2) &&
            (pb_misc_in_header(header) & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL);
}

enum pb_replay_state pb_read_ahead(struct pb_replay *replay)
{
    struct pb_input_record record;
    enum pb_supply supply;
    while ((supply = pb_input_peek(&replay->input, &record)) == PB_HAS_RECORD) {
        if (!replay->events.count && (!may_precede_events(record.bytes.at) || is_crowded(replay)))
            return PB_REPLAY_NEEDS_EVENTS;
        if (replay->events.count && pb_u32(record.bytes.at) == PB_ATTR)
            replay->input.ending = PB_ENDED_AT_NEW_EVENT; // whose samples would pass for another's
        else if (is_for_lua(replay, &record))
            return PB_REPLAY_OF_PERF;
    }
    if (supply == PB_HAS_READ)
        return PB_REPLAY_BUSY;
    pb_queue_flush(&replay->queue);
    return supply == PB_STARVED ? PB_REPLAY_STARVED : PB_REPLAY_ENDED;
}

// Gives false for a record that is to wait for more of the recording.
static bool feed_record(struct pb_replay *replay, struct pb_bytes record, uint64_t time, bool must)
{
    int event = pb_event_of(&replay->events, record);
    uint32_t type = pb_u32(record.at);
    if (type == PB_CALLCHAIN_DEFERRED) {
        pb_forget_chain(&replay->deferred, record);
    } else if (type == PERF_RECORD_SAMPLE && replay->has_deferred_chains &&
               event < replay->events.count) {
        const struct pb_format *format = &replay->events.list[event].format;
        bool is_missing =
            pb_join_chain(&replay->deferred, format, &record, replay->joined) == PB_CHAIN_MISSING;
        if (is_missing && !must)
            return false;
        replay->unjoined += is_missing;
    }
    replay->late += time != 0 && time < replay->delivered;
    replay->delivered = time > replay->delivered ? time : replay->delivered;
    replay->queue.lacks_memory |= !pb_output_record(&replay->output, record, event, time);
    return true;
}

// Gives whether it stopped for want of records that may go.
static bool feed_batch(struct pb_replay *replay, bool is_starved)
{
    struct pb_queue *queue = &replay->queue;
    const struct pb_ring *ring = replay->output.ring;
    struct pb_bytes record;
    uint64_t time;
    for (int count = 0; count < RECORDS_IN_A_TURN; count++) {
        if (pb_has_backlog(ring) && ring->backlog.used >= BATCH_BYTES)
            return false;
        bool must = replay->input.ending || is_crowded(replay);
        bool is_read_ahead = is_starved || queue->waiting.count >= CHUNKS_AHEAD;
        if (!must && !(is_read_ahead && pb_queue_is_settled(queue)))
            return true;
        if (!pb_queue_peek(queue, &record, &time) || !feed_record(replay, record, time, must))
            return true;
        pb_queue_pop(queue);
    }
    return false;
}

enum pb_replay_state pb_advance_replay(struct pb_replay *replay)
{
    struct pb_ring *ring = replay->output.ring;
    enum pb_replay_state state = PB_REPLAY_BUSY;
    if (pb_has_backlog(ring))
        return PB_REPLAY_FED;
    for (int reads = 0; reads < READS_IN_A_TURN && state != PB_REPLAY_OF_PERF; reads++) {
        bool wants_more = feed_batch(replay, state == PB_REPLAY_STARVED);
        if (replay->queue.lacks_memory)
            return PB_REPLAY_NO_MEMORY;
        if (pb_has_backlog(ring))
            return PB_REPLAY_FED;
        if (!wants_more)
            return PB_REPLAY_BUSY;
        if (state != PB_REPLAY_BUSY)
            return state;
        state = pb_read_ahead(replay);
    }
    return state == PB_REPLAY_OF_PERF ? state : PB_REPLAY_BUSY;
}
