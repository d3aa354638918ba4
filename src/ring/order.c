// Merges the rings by time. A record is stamped a moment before it shows in its ring, so it is safe
// to deliver only once every earlier one must have shown: when records stamped SLACK later were
// seen before the last scan, or when nothing has arrived for QUIET. Neither rule needs to know
// which clock the events use.
#include <time.h>

#include "base/error.h"
#include "ring/cursor.h"

enum {
    SLACK_NS = 5000000,
    QUIET_NS = 1000000,
    NAP_NS = 200000,
    MOST_HELD_BYTES = 8 << 20,       // for each ring, beyond what it and its spill hold
    MOST_GATHERED_BYTES = 256 << 20, // for all rings, while nothing is delivered
};

static const struct pb_format *format_of(const void *context, const uint8_t *record, uint32_t size)
{
    const struct pb_source *source = context;
    int stream = source->stream >= 0 ? source->stream : pb_identify(source->cursor, record, size);
    return &source->cursor->streams[stream]->format;
}

static bool fill_backlog(const struct pb_source *source)
{
    uint8_t *scratch = source->cursor->has_stacks ? source->cursor->scratch : NULL;
    return pb_backlog_fill(source->ring, &(struct pb_formats){format_of, source, scratch});
}

static uint64_t first_time(const struct pb_source *source)
{
    const struct pb_backlog *backlog = &source->ring->backlog;
    return backlog->entries[backlog->next].time;
}

static void sift_down(struct pb_order *order, int place)
{
    struct pb_source **heap = order->heap;
    struct pb_source *source = heap[place];
    for (int child; (child = 2 * place + 1) < order->heap_size; place = child) {
        if (child + 1 < order->heap_size && heap[child + 1]->next_time < heap[child]->next_time)
            child++;
        if (source->next_time <= heap[child]->next_time)
            break;
        heap[place] = heap[child];
    }
    heap[place] = source;
}

static void build_heap(struct pb_cursor *cursor)
{
    struct pb_order *order = &cursor->order;
    order->heap_size = 0;
    for (int i = 0; i < cursor->source_count; i++) {
        struct pb_source *source = &cursor->sources[i];
        if (!pb_has_backlog(source->ring))
            continue;
        source->next_time = first_time(source);
        order->heap[order->heap_size++] = source;
    }
    for (int place = order->heap_size / 2 - 1; place >= 0; place--)
        sift_down(order, place);
}

static size_t held_bytes(const struct pb_ring *ring)
{
    const struct pb_backlog *backlog = &ring->backlog;
    return pb_has_backlog(ring) ? backlog->used - backlog->entries[backlog->next].offset : 0;
}

static void scan(lua_State *L, struct pb_cursor *cursor)
{
    struct pb_order *order = &cursor->order;
    int64_t now = pb_nanoseconds(CLOCK_MONOTONIC);
    bool arrived = false, crowded = false, has_memory = true;
    for (int i = 0; i < cursor->source_count; i++) {
        struct pb_ring *ring = cursor->sources[i].ring;
        pb_ring_scan(ring);
        arrived = arrived || ring->limit != ring->position;
    }
    if (arrived)
        order->last_arrival = pb_nanoseconds(CLOCK_MONOTONIC);
    uint64_t safe = order->newest > SLACK_NS ? order->newest - SLACK_NS : 0;
    for (int i = 0; i < cursor->source_count; i++) {
        struct pb_ring *ring = cursor->sources[i].ring;
        has_memory = fill_backlog(&cursor->sources[i]) && has_memory;
        crowded = crowded || held_bytes(ring) > ring->size + ring->spill.capacity + MOST_HELD_BYTES;
        if (ring->backlog.newest > order->newest)
            order->newest = ring->backlog.newest;
    }
    build_heap(cursor);
    if (!has_memory)
        pb_raise(L, "not enough memory to put records in order");
    if (order->settled || crowded || now - order->last_arrival >= QUIET_NS)
        safe = order->newest;
    order->horizon = safe > order->horizon ? safe : order->horizon;
}

// Only empties the rings. What it gathers lies past the horizon, and joins the merge at the next
// scan.
void pb_order_gather(struct pb_cursor *cursor)
{
    size_t held = 0;
    for (int i = 0; i < cursor->source_count; i++)
        held += held_bytes(cursor->sources[i].ring);
    for (int i = 0; i < cursor->source_count && held < MOST_GATHERED_BYTES; i++) {
        struct pb_ring *ring = cursor->sources[i].ring;
        pb_ring_scan(ring);
        if (ring->limit != ring->position && fill_backlog(&cursor->sources[i]))
            cursor->order.last_arrival = pb_nanoseconds(CLOCK_MONOTONIC);
    }
}

// The source with the oldest record, once the heap knows what was taken from the last one.
static struct pb_source *oldest(struct pb_order *order)
{
    while (order->heap_size > 0) {
        struct pb_source *top = order->heap[0];
        if (!pb_has_backlog(top->ring))
            order->heap[0] = order->heap[--order->heap_size];
        else if (top->next_time != first_time(top))
            top->next_time = first_time(top);
        else
            return top;
        sift_down(order, 0);
    }
    return NULL;
}

static bool has_released(struct pb_order *order)
{
    const struct pb_source *source = oldest(order);
    return source && source->next_time <= order->horizon;
}

static void first_scan(lua_State *L, struct pb_cursor *cursor)
{
    scan(L, cursor);
    cursor->must_scan = false;
    cursor->order.target = cursor->order.newest;
}

// What an interrupted pass left goes first, or the backlog could grow without bound. An overwrite
// ring is paused only during this call, so it cannot be scanned later.
void pb_order_begin(lua_State *L, struct pb_cursor *cursor, bool patient)
{
    struct pb_order *order = &cursor->order;
    bool overwrites = cursor->source_count && cursor->sources[0].ring->kind == PB_OVERWRITE_RING;
    bool has_room = true;
    for (int i = 0; i < cursor->source_count; i++)
        has_room = has_room && held_bytes(cursor->sources[i].ring) <= cursor->sources[i].ring->size;
    order->patient = patient;
    cursor->must_scan = !overwrites;
    if (!has_released(order) || (overwrites && has_room))
        first_scan(L, cursor);
}

static void wait_and_scan(lua_State *L, struct pb_cursor *cursor)
{
    if (pb_nanoseconds(CLOCK_MONOTONIC) - cursor->order.last_arrival < QUIET_NS)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    scan(L, cursor);
}

struct pb_source *pb_order_next(lua_State *L, struct pb_cursor *cursor)
{
    struct pb_order *order = &cursor->order;
    pb_reclaim_rings(cursor->keeper);
    for (;;) {
        struct pb_source *source = oldest(order);
        if (source && source->next_time <= order->horizon) {
            if (source->next_time < order->delivered) {
                order->late++;
                cursor->news |= PB_NEWS_LATE;
                // So that looking at it again does not count it again.
                source->ring->backlog.entries[source->ring->backlog.next].time = order->delivered;
            } else {
                order->delivered = source->next_time;
            }
            return source;
        }
        if (cursor->must_scan)
            first_scan(L, cursor);
        else if (source && order->patient && source->next_time <= order->target)
            wait_and_scan(L, cursor);
        else
            return NULL;
    }
}
