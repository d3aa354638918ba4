// Copies records out of a ring and indexes them by time. Ordering needs that because even one ring
// is out of order where an interrupt came between a record's timestamp and its place in the ring.
// An overwrite ring needs it because the kernel may write anywhere in it at any moment.
#include <stdlib.h>

#include "ring/ring.h"

// Bounds the sorting, whatever the timestamps.
enum { FURTHEST_MOVE = 256, FIRST_ROOM = 256 };

static void drop_delivered(struct pb_backlog *backlog)
{
    if (backlog->next == 0)
        return;
    size_t left = backlog->count - backlog->next;
    size_t first_byte = backlog->used;
    for (size_t i = backlog->next; i < backlog->count; i++)
        if (backlog->entries[i].offset < first_byte)
            first_byte = backlog->entries[i].offset;
    for (size_t i = 0; i < left; i++) {
        backlog->entries[i] = backlog->entries[backlog->next + i];
        backlog->entries[i].offset -= first_byte;
    }
    backlog->used -= first_byte;
    if (backlog->used)
        memmove(backlog->bytes, backlog->bytes + first_byte, backlog->used);
    backlog->next = 0;
    backlog->count = left;
}

static bool reserve_bytes(struct pb_backlog *backlog, size_t more)
{
    size_t needed = backlog->used + more;
    if (needed <= backlog->capacity)
        return true;
    uint8_t *bytes = needed <= UINT32_MAX ? realloc(backlog->bytes, needed + needed / 2) : NULL;
    if (!bytes)
        return false;
    backlog->bytes = bytes;
    backlog->capacity = needed + needed / 2;
    return true;
}

static bool reserve_entries(struct pb_backlog *backlog, size_t more)
{
    size_t needed = backlog->count + more;
    if (needed <= backlog->room)
        return true;
    size_t room = needed + needed / 2 + FIRST_ROOM;
    struct pb_entry *entries = realloc(backlog->entries, room * sizeof *entries);
    if (!entries)
        return false;
    backlog->entries = entries;
    backlog->room = room;
    return true;
}

// Adds an entry for each whole record among the `size` bytes that follow the backlog's own.
static size_t index_records(struct pb_backlog *backlog, size_t size,
                            const struct pb_formats *formats)
{
    size_t start = backlog->used, offset = start, end = start + size;
    while (end - offset >= PB_HEADER_SIZE) {
        const uint8_t *record = backlog->bytes + offset;
        uint32_t length = pb_u16(record + offsetof(struct perf_event_header, size));
        if (length < PB_HEADER_SIZE || length > end - offset)
            break;
        const struct pb_format *format = formats->of(formats->context, record, length);
        const uint8_t *time = pb_find_part(format, record, length, PB_PART_TIME);
        backlog->entries[backlog->count++] =
            (struct pb_entry){{time ? pb_u64(time) : 0}, (uint32_t)offset, length};
        offset += length;
    }
    backlog->used = offset;
    return offset - start;
}

static void reverse(struct pb_entry *entries, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        struct pb_entry entry = entries[i];
        entries[i] = entries[count - 1 - i];
        entries[count - 1 - i] = entry;
    }
}

// A record without a time keeps its place after the one before it.
static void sort_from(struct pb_backlog *backlog, size_t first)
{
    struct pb_entry *entries = backlog->entries;
    for (size_t i = first; i < backlog->count; i++) {
        if (entries[i].time == 0)
            entries[i].time = backlog->newest;
        if (entries[i].time >= backlog->newest) {
            backlog->newest = entries[i].time;
            continue;
        }
        struct pb_entry entry = entries[i];
        size_t place = i;
        for (; place > 0 && i - place < FURTHEST_MOVE && entries[place - 1].time > entry.time;
             place--)
            entries[place] = entries[place - 1];
        entries[place] = entry;
    }
}

// Most of the room that a sample has for its stack is usually empty, and is neither read nor kept.
static size_t copy_trimmed(struct pb_ring *ring, size_t size, uint8_t *out,
                           const struct pb_formats *formats)
{
    size_t copied = 0;
    for (uint64_t end = ring->position + size; ring->position < end;) {
        uint32_t length;
        const uint8_t *record = pb_next_perf_record(ring, formats->scratch, &length);
        if (!record || length > end - ring->position)
            break;
        const struct pb_format *format = formats->of(formats->context, record, length);
        copied += pb_copy_trimmed(format, record, length, out + copied);
        ring->position += length;
    }
    return copied;
}

bool pb_backlog_fill(struct pb_ring *ring, const struct pb_formats *formats)
{
    struct pb_backlog *backlog = &ring->backlog;
    uint64_t written = ring->limit - ring->position;
    if (written == 0)
        return true;
    size_t most = pb_ring_tail(ring) - ring->position + ring->size;
    size_t size = written < most ? written : most;
    bool backward = ring->kind == PB_OVERWRITE_RING;
    ring->version++;
    drop_delivered(backlog);
    // Room for the smallest records costs only address space until it is used.
    if (!reserve_bytes(backlog, size) || !reserve_entries(backlog, size / PB_HEADER_SIZE + 1))
        return false;
    uint8_t *out = backlog->bytes + backlog->used;
    if (backward)
        pb_ring_copy(ring, -ring->limit, size, out);
    else if (formats->scratch)
        written = size = copy_trimmed(ring, size, out, formats);
    else
        pb_spill_copy(ring, size, out);
    ring->position = ring->limit;
    pb_ring_publish(ring);
    size_t first = backlog->count;
    ring->tally.overwritten += written - index_records(backlog, size, formats);
    if (backward)
        reverse(backlog->entries + first, backlog->count - first);
    sort_from(backlog, first);
    return true;
}

uint8_t *pb_feed(struct pb_ring *ring, uint32_t size, int stream)
{
    struct pb_backlog *backlog = &ring->backlog;
    ring->version++;
    drop_delivered(backlog);
    if (!reserve_bytes(backlog, size) || !reserve_entries(backlog, 1))
        return NULL;
    backlog->entries[backlog->count++] =
        (struct pb_entry){.stream = stream, .offset = (uint32_t)backlog->used, .size = size};
    backlog->used += size;
    return backlog->bytes + backlog->used - size;
}
