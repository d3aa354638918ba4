// A ring: a perf event's, a BPF ring buffer, or one that is fed from a recording. Positions count
// bytes since it was made.
#ifndef PERFBPF_RING_RING_H
#define PERFBPF_RING_RING_H

#include "base/handle.h"
#include "ring/format.h"

enum pb_ring_kind {
    PB_PERF_RING,
    PB_OVERWRITE_RING, // the kernel writes it backwards, over the oldest records
    PB_BPF_RING,
    PB_FED_RING, // has no mapping: its backlog is filled with records that are in order
};

// What a reader should tell its user about, or look into.
enum pb_news {
    PB_NEWS_LOST = 1 << 0,
    PB_NEWS_FILLED = 1 << 1, // a ring was so full that it may have turned records away
    PB_NEWS_THROTTLED = 1 << 2,
    PB_NEWS_UNDECODED = 1 << 3,
    PB_NEWS_LATE = 1 << 4,
    PB_NEWS_PADDED = 1 << 5, // the kernel's padding may have been decoded as elements of a list
};

struct pb_entry {
    union {
        uint64_t time;
        int stream; // in a fed ring
    };
    uint32_t offset;
    uint32_t size;
};

// Records that were copied out of the mapping to be put in order, oldest first.
struct pb_backlog {
    uint8_t *bytes;
    size_t used, capacity;
    struct pb_entry *entries;
    size_t next, count, room;
    uint64_t newest;
};

// The records from the ring's position up to `end`, which were moved out of the mapping unread.
struct pb_spill {
    uint8_t *bytes;
    uint64_t capacity; // a power of two, or 0 if nothing may be moved
    uint64_t origin;   // the position of the first byte
    uint64_t end;
};

struct pb_tally {
    uint64_t records; // all kinds but the kernel's reports of loss and throttling
    uint64_t samples;
    uint64_t lost;         // what the kernel's LOST records add up to
    uint64_t announced;    // the losses that the script has been given a record for
    uint64_t lost_samples; // dropped by the hardware
    uint64_t throttled;
    uint64_t overwritten; // bytes
};

struct pb_keeper;

struct pb_ring {
    struct pb_handle handle;
    enum pb_ring_kind kind;
    int cpu;
    unsigned forks; // how many forks lay behind the process that mapped it
    const uint8_t *data;
    uint64_t size;
    uint64_t position;  // of the next record
    uint64_t limit;     // where this pass ends
    uint64_t published; // the position that the kernel knows of
    uint64_t version;   // changes whenever the next record does
    uint64_t full_at;   // the head, when the ring was last seen full
    bool has_filled;    // since the last news
    uint64_t last_head; // when it was last looked at
    struct pb_spill spill;
    struct pb_backlog backlog;
    struct pb_tally tally;
    struct pb_keeper *keeper;
    const uint64_t *shared_head;
    uint64_t *shared_tail;
    struct {
        void *start;
        size_t size;
    } mappings[2];
};

void pb_open_rings(lua_State *L);
struct pb_ring *pb_check_ring(lua_State *L, int index);

// The kernel's position. An overwrite ring's runs backwards, and is given negated.
uint64_t pb_ring_head(const struct pb_ring *ring);

// Gives the space that has been read back to the kernel.
void pb_ring_publish(struct pb_ring *ring);

// Extends the pass to all that the ring holds now.
void pb_ring_scan(struct pb_ring *ring);

// Copies bytes out, across the ring's end if need be.
void pb_ring_copy(const struct pb_ring *ring, uint64_t position, size_t size, uint8_t *out);

static inline bool pb_is_spilled(const struct pb_ring *ring)
{
    return ring->position < ring->spill.end;
}

static inline const uint8_t *pb_spilled_at(const struct pb_ring *ring, uint64_t position)
{
    return ring->spill.bytes + ((position - ring->spill.origin) & (ring->spill.capacity - 1));
}

static inline const uint8_t *pb_spilled_record(const struct pb_ring *ring)
{
    return pb_spilled_at(ring, ring->position);
}

// The position of the first unread byte that is still in the mapping.
static inline uint64_t pb_ring_tail(const struct pb_ring *ring)
{
    return pb_is_spilled(ring) ? ring->spill.end : ring->position;
}

// The record at a perf ring's position, in `scratch` if it wraps; NULL if its size makes no sense.
static inline const uint8_t *pb_next_perf_record(const struct pb_ring *ring, uint8_t *scratch,
                                                 uint32_t *size)
{
    uint64_t offset = ring->position & (ring->size - PB_WORD);
    const uint8_t *bytes = pb_is_spilled(ring) ? pb_spilled_record(ring) : ring->data + offset;
    *size = pb_u16(bytes + offsetof(struct perf_event_header, size));
    if (*size < PB_HEADER_SIZE || *size > ring->size)
        return NULL;
    if (offset + *size <= ring->size || pb_is_spilled(ring))
        return bytes;
    pb_ring_copy(ring, offset, *size, scratch);
    return scratch;
}

// The bytes that a BPF ring buffer takes for a payload: with its header, in whole words.
static inline uint32_t pb_bpf_stride(uint32_t size)
{
    return (size + 2 * PB_WORD - 1) & ~(uint32_t)(PB_WORD - 1);
}

// spill.c. The capacity is a share of what all of a reader's rings may take.
void pb_spill_allow(struct pb_ring *ring, int ring_count);
void pb_spill_if_crowded(struct pb_ring *ring);
void pb_spill_release(struct pb_ring *ring);

// Copies `size` unread bytes: all that are spilled, and the rest from the mapping.
void pb_spill_copy(const struct pb_ring *ring, size_t size, uint8_t *out);

static inline bool pb_has_backlog(const struct pb_ring *ring)
{
    return ring->backlog.next < ring->backlog.count;
}

// The stream of a fed ring's next record.
static inline int pb_fed_stream(const struct pb_ring *ring, int stream_count)
{
    int stream = ring->backlog.entries[ring->backlog.next].stream;
    return stream < stream_count ? stream : stream_count;
}

// Adds a record to a fed ring, and gives the place for its bytes; NULL if memory runs out.
uint8_t *pb_feed(struct pb_ring *ring, uint32_t size, int stream);

// How to tell the format of a ring's records.
struct pb_formats {
    const struct pb_format *(*of)(const void *context, const uint8_t *record, uint32_t size);
    const void *context;
    uint8_t *scratch; // for a record that wraps; NULL unless some samples have stacks to trim
};

// Moves the pass's records into the backlog, in order of time. Gives false, with the records left
// in the ring, if memory runs out.
bool pb_backlog_fill(struct pb_ring *ring, const struct pb_formats *formats);

// keeper.c. Each does nothing for NULL. Whatever touches a ring or its cursor reclaims them first.
void pb_leave_rings(struct pb_keeper *keeper);
void pb_reclaim_rings(struct pb_keeper *keeper);
void pb_rest_keeper(struct pb_keeper *keeper); // until Lua next leaves
void pb_stop_keeper(struct pb_keeper *keeper);

#endif
