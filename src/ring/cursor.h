// A cursor walks over a reader's rings in passes. A pass covers what they held when it began, so a
// fast producer cannot make it endless.
//
// A record is first looked at and then taken. Between the two, Lua may allocate: that can fail,
// which leaves the record for later, or run a finalizer that closes or drains the reader.
#ifndef PERFBPF_RING_CURSOR_H
#define PERFBPF_RING_CURSOR_H

#include <linux/bpf.h>

#include "ring/decode.h"
#include "ring/identities.h"
#include "ring/ring.h"

#define PB_ALWAYS_INLINE __attribute__((always_inline)) static inline

enum { PB_PREFETCH_BYTES = 1024 };

struct pb_cursor;

struct pb_source {
    struct pb_ring *ring;
    struct pb_cursor *cursor;
    int stream;         // the index of its only stream, or -1 if records name theirs
    uint64_t next_time; // of its first record, while it is in the merge
};

// The state of merging by time.
struct pb_order {
    bool enabled;
    bool settled; // no earlier record can turn up: the rings are paused, or have one writer
    bool patient; // this pass waits until it can deliver all that was there at its start
    int heap_size;
    struct pb_source **heap;
    uint64_t horizon; // records up to this time are safe to deliver
    uint64_t target;  // the newest time at the pass's start
    uint64_t newest;
    uint64_t delivered;
    int64_t last_arrival; // on our own clock, whereas the others are on the events'
    uint64_t late;
};

// What a sink has made of a sample.
enum pb_uptake {
    PB_SAMPLE_DONE,
    PB_SAMPLE_NEEDS_LUA, // the callback for samples is to be called, with `true` for the record
    PB_SAMPLE_UNDECODED,
};

// Takes samples in C, in the place of their callback. It must not call Lua.
typedef enum pb_uptake pb_sample_sink(void *context, const struct pb_record *record, int stream);

// Sees the records that have no callback. It must not call Lua.
typedef void pb_record_tap(void *context, const struct pb_record *record);

struct pb_cursor {
    struct pb_handle handle;
    int source_count, stream_count;
    int current;
    bool must_scan; // once what an interrupted pass left has been delivered
    struct pb_source *sources;
    const struct pb_stream **streams; // with one more at the end, for records of no known event
    const struct pb_identities *identities;
    uint8_t *scratch; // holds a record that wraps round its ring's end
    uint32_t handled; // a bit for each record type that has a callback
    unsigned news;
    uint64_t taken_bytes, taken_before_pass, unhandled;
    uint64_t next_relief, relief_step; // in taken bytes
    int64_t deadline;                  // for a pass that calls back
    struct pb_order order;
    bool has_stacks; // some samples have a copy of the user stack
    pb_sample_sink *sink;
    void *sink_context;
    pb_record_tap *tap;
    void *tap_context;
    struct pb_keeper *keeper;
};

// The record that a cursor has come to.
struct pb_place {
    struct pb_record record;
    struct pb_ring *ring;
    int stream;
    uint32_t stride; // in the ring; 0 for a record in the backlog
};

// cursor.c
struct pb_cursor *pb_check_cursor(lua_State *L, int index);
int pb_identify(const struct pb_cursor *cursor, const uint8_t *record, uint32_t size);
bool pb_next_source(struct pb_cursor *cursor);
void pb_relieve_rings(struct pb_cursor *cursor);
int64_t pb_nanoseconds(int clock);

// The userdata at `context_index` is the context, and lives as long as the cursor.
void pb_set_sample_sink(lua_State *L, int cursor_index, pb_sample_sink *sink, int context_index);
void pb_set_record_tap(lua_State *L, int cursor_index, pb_record_tap *tap, int context_index);

// keeper.c
bool pb_start_keeper(struct pb_cursor *cursor);

// order.c
void pb_order_gather(struct pb_cursor *cursor);
void pb_order_begin(lua_State *L, struct pb_cursor *cursor, bool patient);
struct pb_source *pb_order_next(lua_State *L, struct pb_cursor *cursor);

// iterate.c, fields.c
int pb_cursor_records(lua_State *L);
int pb_cursor_handled(lua_State *L);
int pb_cursor_fields(lua_State *L);

// Raises, as `pb_check_handle` does, if the reader was closed between two steps of a loop.
void pb_check_still_open(lua_State *L, const struct pb_cursor *cursor);

// An iterator's `at_end` gives true if it has begun another pass. That result is then popped.
static inline bool pb_has_pass_begun(lua_State *L)
{
    bool has_begun = lua_isboolean(L, -1) && lua_toboolean(L, -1);
    lua_pop(L, has_begun);
    return has_begun;
}

// Takes a record that is not a sample.
void pb_take_side_band(struct pb_cursor *cursor, const struct pb_place *place);

// Takes a record that has no callback.
void pb_skip(struct pb_cursor *cursor, struct pb_place *place);

// Whether a record is only a report of losses that the script has heard of already.
bool pb_is_old_news(const struct pb_place *place);

// Runs `push` on a copy of the record, and takes the record. Gives false, with nothing pushed, if a
// finalizer got to the ring first.
typedef void pb_pusher(lua_State *L, struct pb_cursor *cursor, const struct pb_place *place,
                       const void *context);
bool pb_push_and_take(lua_State *L, struct pb_cursor *cursor, struct pb_place *place,
                      pb_pusher *push, const void *context);
pb_pusher pb_push_table;

static inline bool pb_peek_bpf(struct pb_ring *ring, struct pb_place *place)
{
    while (ring->position < ring->limit) {
        const uint8_t *header = pb_is_spilled(ring)
                                    ? pb_spilled_record(ring)
                                    : ring->data + (ring->position & (ring->size - 1));
        uint32_t word = __atomic_load_n((const uint32_t *)header, __ATOMIC_ACQUIRE);
        uint32_t size = word & ~(uint32_t)(BPF_RINGBUF_BUSY_BIT | BPF_RINGBUF_DISCARD_BIT);
        if (word & BPF_RINGBUF_BUSY_BIT || size > ring->size - BPF_RINGBUF_HDR_SZ)
            return false;
        place->stride = pb_bpf_stride(size);
        place->record.bytes = header + BPF_RINGBUF_HDR_SZ;
        place->record.size = size;
        place->record.type = PERF_RECORD_SAMPLE;
        if (!(word & BPF_RINGBUF_DISCARD_BIT))
            return true;
        ring->position += place->stride;
    }
    return false;
}

static inline bool pb_peek_perf(struct pb_ring *ring, uint8_t *scratch, struct pb_place *place)
{
    if (pb_has_backlog(ring)) {
        const struct pb_entry *entry = &ring->backlog.entries[ring->backlog.next];
        place->record.bytes = ring->backlog.bytes + entry->offset;
        place->record.size = entry->size;
        place->stride = 0;
    } else {
        if (ring->position >= ring->limit || ring->kind == PB_OVERWRITE_RING)
            return false;
        uint32_t size;
        place->record.bytes = pb_next_perf_record(ring, scratch, &size);
        if (!place->record.bytes)
            return false;
        place->record.size = place->stride = size;
    }
    place->record.type = pb_record_type(place->record.bytes);
    return true;
}

PB_ALWAYS_INLINE bool pb_peek_source(struct pb_cursor *cursor, const struct pb_source *source,
                                     struct pb_place *place)
{
    struct pb_ring *ring = source->ring;
    if (!(ring->kind == PB_BPF_RING ? pb_peek_bpf(ring, place)
                                    : pb_peek_perf(ring, cursor->scratch, place)))
        return false;
    // The records lie in another CPU's cache, and the hardware does not prefetch across pages.
    __builtin_prefetch(place->record.bytes + PB_PREFETCH_BYTES);
    place->ring = ring;
    if (source->stream >= 0)
        place->stream = source->stream;
    else if (ring->kind == PB_FED_RING)
        place->stream = pb_fed_stream(ring, cursor->stream_count);
    else
        place->stream = pb_identify(cursor, place->record.bytes, place->record.size);
    place->record.stream = cursor->streams[place->stream];
    place->record.cpu = ring->cpu;
    if (place->stream == cursor->stream_count)
        place->record.type = 0;
    return true;
}

// Comes to the pass's next record, or gives false at its end. Runs no Lua code.
PB_ALWAYS_INLINE bool pb_peek(lua_State *L, struct pb_cursor *cursor, struct pb_place *place)
{
    if (cursor->order.enabled) {
        const struct pb_source *source = pb_order_next(L, cursor);
        return source && pb_peek_source(cursor, source, place);
    }
    do {
        if (cursor->current < cursor->source_count &&
            pb_peek_source(cursor, &cursor->sources[cursor->current], place))
            return true;
    } while (pb_next_source(cursor));
    return false;
}

// Moves past the record. Its bytes must not be used afterwards.
static inline void pb_take(struct pb_cursor *cursor, struct pb_place *place)
{
    struct pb_ring *ring = place->ring;
    if (place->record.type == PERF_RECORD_SAMPLE) {
        ring->tally.samples++;
        ring->tally.records++;
    } else {
        pb_take_side_band(cursor, place);
    }
    cursor->taken_bytes += place->record.size + (ring->kind == PB_BPF_RING ? PB_WORD : 0);
    ring->version++;
    if (place->stride)
        ring->position += place->stride;
    else
        ring->backlog.next++;
    // The kernel reads a ring's tail for every record, so a store for each would slow it down.
    if (cursor->taken_bytes >= cursor->next_relief)
        pb_relieve_rings(cursor);
}

#endif
