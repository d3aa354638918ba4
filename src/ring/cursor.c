// Making a cursor, and the start and end of its passes.
#include "ring/cursor.h"

#include <time.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"

// Relieving touches memory that every CPU writes, so it is done less often the more rings there
// are.
enum { RELIEFS_IN_A_RING = 16, RELIEF_BYTES_FOR_EACH_RING = 32768 };

// What the cursor's pointers lead into.
enum { ANCHORS_VALUE = 1, SINK_VALUE, TAP_VALUE };

static const struct pb_stream NO_STREAM = {.format.fixed_size = PB_HEADER_SIZE};

static const struct pb_class CURSOR;

struct pb_cursor *pb_check_cursor(lua_State *L, int index)
{
    struct pb_cursor *cursor = pb_check_handle(L, index, &CURSOR);
    pb_reclaim_rings(cursor->keeper);
    return cursor;
}

void pb_set_sample_sink(lua_State *L, int cursor_index, pb_sample_sink *sink, int context_index)
{
    struct pb_cursor *cursor = pb_check_cursor(L, cursor_index);
    cursor->sink = sink;
    cursor->sink_context = lua_touserdata(L, context_index);
    lua_pushvalue(L, context_index);
    lua_setiuservalue(L, cursor_index, SINK_VALUE);
}

void pb_set_record_tap(lua_State *L, int cursor_index, pb_record_tap *tap, int context_index)
{
    struct pb_cursor *cursor = pb_check_cursor(L, cursor_index);
    cursor->tap = tap;
    cursor->tap_context = lua_touserdata(L, context_index);
    lua_pushvalue(L, context_index);
    lua_setiuservalue(L, cursor_index, TAP_VALUE);
}

void pb_check_still_open(lua_State *L, const struct pb_cursor *cursor)
{
    if (!cursor->handle.open)
        pb_raise(L, "attempt to use a closed reader");
}

int64_t pb_nanoseconds(int clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// The identifier is a sample's first word, and any other record's last.
int pb_identify(const struct pb_cursor *cursor, const uint8_t *record, uint32_t size)
{
    if (size < PB_HEADER_SIZE + PB_WORD)
        return cursor->stream_count;
    bool is_sample = pb_u32(record) == PERF_RECORD_SAMPLE;
    uint64_t id = pb_u64(record + (is_sample ? PB_HEADER_SIZE : size - PB_WORD));
    return pb_stream_of_id(cursor->identities, id);
}

// Pops a value into the anchors, which lie below it.
static void anchor(lua_State *L)
{
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

static void *new_array(lua_State *L, int count, size_t item_size)
{
    void *array = lua_newuserdatauv(L, (size_t)count * item_size, 0);
    anchor(L);
    return array;
}

static void add_streams(lua_State *L, struct pb_cursor *cursor, int streams)
{
    cursor->stream_count = pb_check_list(L, streams, "streams");
    cursor->streams = new_array(L, cursor->stream_count + 1, sizeof(void *));
    for (int i = 0; i < cursor->stream_count; i++) {
        lua_rawgeti(L, streams, i + 1);
        cursor->streams[i] = pb_check_stream(L, -1);
        cursor->has_stacks |= pb_format_has(&cursor->streams[i]->format, PB_PART_STACK_USER);
        anchor(L);
    }
    cursor->streams[cursor->stream_count] = &NO_STREAM;
}

static void add_sources(lua_State *L, struct pb_cursor *cursor, int rings, int ring_streams)
{
    cursor->source_count = cursor->current = pb_check_list(L, rings, "rings");
    pb_check_table(L, ring_streams, "the rings' streams");
    cursor->sources = new_array(L, cursor->source_count, sizeof *cursor->sources);
    cursor->order.heap = new_array(L, cursor->source_count, sizeof(void *));
    for (int i = 0; i < cursor->source_count; i++) {
        int stream = (int)pb_check_item(L, ring_streams, i, 0, cursor->stream_count) - 1;
        lua_rawgeti(L, rings, i + 1);
        struct pb_ring *ring = pb_check_ring(L, -1);
        anchor(L);
        pb_stop_keeper(ring->keeper); // of an earlier cursor
        bool is_bpf = ring->kind == PB_BPF_RING;
        if (is_bpf && (cursor->order.enabled || stream < 0 || !cursor->streams[stream]->bare))
            pb_raise(L, "a BPF ring buffer takes one bare stream, and no ordering");
        if (ring->kind == PB_FED_RING && cursor->order.enabled)
            pb_raise(L, "a fed ring is in order already");
        if (!is_bpf && !cursor->scratch)
            cursor->scratch = new_array(L, PB_LARGEST_RECORD, 1);
        cursor->sources[i] = (struct pb_source){ring, cursor, stream, 0};
        pb_spill_allow(ring, cursor->source_count);
        uint64_t step = (uint64_t)cursor->source_count * RELIEF_BYTES_FOR_EACH_RING;
        cursor->relief_step =
            step < ring->size / RELIEFS_IN_A_RING ? step : ring->size / RELIEFS_IN_A_RING;
    }
}

// core.ring_cursor(streams, rings, ring_streams, ids, id_streams, ordered, settled)
static int core_ring_cursor(lua_State *L)
{
    lua_settop(L, 7);
    struct pb_cursor *cursor = pb_new_handle(L, &CURSOR);
    cursor->order.enabled = lua_toboolean(L, 6);
    cursor->order.settled = lua_toboolean(L, 7);
    lua_newtable(L);
    add_streams(L, cursor, 1);
    add_sources(L, cursor, 2, 3);
    cursor->identities = pb_push_identities(L, 4, 5, cursor->stream_count);
    anchor(L);
    lua_setiuservalue(L, -2, ANCHORS_VALUE);
    cursor->handle.open = true;
    return 1;
}

// Gives the kernel the space that has been read, and makes room in the rings that are filling up.
void pb_relieve_rings(struct pb_cursor *cursor)
{
    cursor->next_relief = cursor->taken_bytes + cursor->relief_step;
    for (int i = 0; i < cursor->source_count; i++) {
        pb_ring_publish(cursor->sources[i].ring);
        pb_spill_if_crowded(cursor->sources[i].ring);
    }
}

// Moves on from a ring that has no more for this pass. Gives false at the pass's end.
bool pb_next_source(struct pb_cursor *cursor)
{
    if (cursor->current < cursor->source_count)
        pb_ring_publish(cursor->sources[cursor->current++].ring);
    if (cursor->current < cursor->source_count)
        return true;
    if (!cursor->must_scan)
        return false;
    for (int i = 0; i < cursor->source_count; i++)
        pb_ring_scan(cursor->sources[i].ring);
    cursor->must_scan = false;
    cursor->current = 0;
    return true;
}

// cursor:begin(patient). An interrupted pass is finished first, so that no ring starves another.
static int cursor_begin(lua_State *L)
{
    struct pb_cursor *cursor = pb_check_cursor(L, 1);
    cursor->taken_before_pass = cursor->taken_bytes;
    cursor->must_scan = true;
    if (cursor->order.enabled)
        pb_order_begin(L, cursor, lua_toboolean(L, 2));
    else if (cursor->current == cursor->source_count)
        pb_next_source(cursor);
    return 0;
}

// Gives the most bytes that wait in any ring, whether any record is held back for ordering, the
// bytes that all rings have been given, and the bytes taken since the pass began.
static int cursor_survey(lua_State *L)
{
    struct pb_cursor *cursor = pb_check_cursor(L, 1);
    uint64_t fullest = 0, produced = 0;
    bool holds = false;
    pb_rest_keeper(cursor->keeper); // every pass ends in a survey
    for (int i = 0; i < cursor->source_count; i++) {
        struct pb_ring *ring = cursor->sources[i].ring;
        uint64_t head = pb_ring_head(ring);
        pb_ring_publish(ring);
        produced += head;
        fullest = head - ring->position > fullest ? head - ring->position : fullest;
        holds = holds || pb_has_backlog(ring);
    }
    lua_pushinteger(L, (lua_Integer)fullest);
    lua_pushboolean(L, holds);
    lua_pushinteger(L, (lua_Integer)produced);
    lua_pushinteger(L, (lua_Integer)(cursor->taken_bytes - cursor->taken_before_pass));
    return 4;
}

static int cursor_news(lua_State *L)
{
    struct pb_cursor *cursor = pb_check_cursor(L, 1);
    for (int i = 0; i < cursor->source_count; i++) {
        cursor->news |= cursor->sources[i].ring->has_filled ? PB_NEWS_FILLED : 0;
        cursor->sources[i].ring->has_filled = false;
    }
    lua_pushinteger(L, cursor->news);
    cursor->news = 0;
    return 1;
}

static int cursor_tally(lua_State *L)
{
    struct pb_cursor *cursor = pb_check_cursor(L, 1);
    lua_pushinteger(L, (lua_Integer)cursor->unhandled);
    lua_pushinteger(L, (lua_Integer)cursor->order.late);
    return 2;
}

static int cursor_set_handled(lua_State *L)
{
    pb_check_cursor(L, 1)->handled = (uint32_t)pb_check_range(L, 2, "types", 0, UINT32_MAX);
    return 0;
}

static int cursor_set_deadline(lua_State *L)
{
    pb_check_cursor(L, 1)->deadline = pb_check_integer(L, 2, "deadline");
    return 0;
}

static int cursor_start_keeper(lua_State *L)
{
    lua_pushboolean(L, pb_start_keeper(pb_check_cursor(L, 1)));
    return 1;
}

static int cursor_leave(lua_State *L)
{
    pb_leave_rings(pb_check_cursor(L, 1)->keeper);
    return 0;
}

// The rings are handles of their own, and outlive the cursor.
static void cursor_release(void *handle)
{
    pb_stop_keeper(((struct pb_cursor *)handle)->keeper);
}

static const luaL_Reg METHODS[] = {
    {"begin", cursor_begin},
    {"survey", cursor_survey},
    {"news", cursor_news},
    {"tally", cursor_tally},
    {"set_handled", cursor_set_handled},
    {"set_deadline", cursor_set_deadline},
    {"start_keeper", cursor_start_keeper},
    {"leave", cursor_leave},
    {"records", pb_cursor_records},
    {"handled", pb_cursor_handled},
    {"fields", pb_cursor_fields},
    {NULL, NULL},
};

static const struct pb_class CURSOR = {
    .name = "perfbpf.cursor",
    .size = sizeof(struct pb_cursor),
    .user_values = TAP_VALUE,
    .methods = METHODS,
    .release = cursor_release,
};

void pb_open_ring(lua_State *L)
{
    pb_open_streams(L);
    pb_open_rings(L);
    pb_define_class(L, &CURSOR);
    lua_pushcfunction(L, core_ring_cursor);
    lua_setfield(L, -2, "ring_cursor");
}
