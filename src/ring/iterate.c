// The iterators that give whole records.
#include <time.h>

#include "base/check.h"
#include "base/printable.h"
#include "ring/cursor.h"

// The records' metatable is an upvalue because finding it in the registry takes 20 ns.
enum { CURSOR_UPVALUE = 1, BUILDERS_UPVALUE, AT_END_UPVALUE, METATABLE_UPVALUE };
enum { CALLBACKS_UPVALUE = AT_END_UPVALUE };

// Larger records are copied into a userdata rather than onto the C stack.
enum { SMALL_RECORD = 4096 };

// The count in a LOST record follows an id; in a LOST_SAMPLES record it comes first.
static uint64_t lost_count(const struct pb_record *record)
{
    uint32_t offset = PB_HEADER_SIZE + (record->type == PERF_RECORD_LOST ? PB_WORD : 0);
    return record->size >= offset + PB_WORD ? pb_u64(record->bytes + offset) : 0;
}

// Losses are announced as soon as they are known, which may be before the kernel's record of them.
static uint64_t fresh_losses(const struct pb_place *place)
{
    const struct pb_tally *tally = &place->ring->tally;
    uint64_t total = tally->lost + lost_count(&place->record);
    return total > tally->announced ? total - tally->announced : 0;
}

bool pb_is_old_news(const struct pb_place *place)
{
    return place->record.type == PERF_RECORD_LOST && fresh_losses(place) == 0;
}

void pb_take_side_band(struct pb_cursor *cursor, const struct pb_place *place)
{
    struct pb_tally *tally = &place->ring->tally;
    switch (place->record.type) {
    case PERF_RECORD_LOST:
        tally->announced += fresh_losses(place);
        tally->lost += lost_count(&place->record);
        cursor->news |= PB_NEWS_LOST;
        break;
    case PERF_RECORD_LOST_SAMPLES:
        tally->lost_samples += lost_count(&place->record);
        cursor->news |= PB_NEWS_LOST;
        break;
    case PERF_RECORD_THROTTLE:
        tally->throttled++;
        cursor->news |= PB_NEWS_THROTTLED;
        break;
    case PERF_RECORD_UNTHROTTLE:
        break;
    default:
        tally->records++;
        cursor->news |= place->stream == cursor->stream_count ? PB_NEWS_UNDECODED : 0;
    }
}

void pb_skip(struct pb_cursor *cursor, struct pb_place *place)
{
    uint64_t before = place->ring->tally.records;
    if (cursor->tap && !pb_is_old_news(place))
        cursor->tap(cursor->tap_context, &place->record);
    pb_take(cursor, place);
    cursor->unhandled += place->ring->tally.records - before;
}

bool pb_push_and_take(lua_State *L, struct pb_cursor *cursor, struct pb_place *place,
                      pb_pusher *push, const void *context)
{
    const struct pb_ring *ring = place->ring;
    uint64_t version = ring->version;
    int top = lua_gettop(L);
    uint64_t small[SMALL_RECORD / PB_WORD];
    void *copy = small;
    if (place->record.size > sizeof small) {
        copy = lua_newuserdatauv(L, place->record.size, 0);
        // A finalizer that only looked at another ring may have reused the scratch.
        if (ring->version != version || !pb_peek(L, cursor, place) || place->ring != ring ||
            ring->version != version) {
            lua_settop(L, top);
            return false;
        }
    }
    place->record.bytes = memcpy(copy, place->record.bytes, place->record.size);
    push(L, cursor, place, context);
    bool is_current = ring->version == version && cursor->handle.open;
    if (is_current)
        pb_take(cursor, place);
    else
        lua_settop(L, top);
    place->record.bytes = NULL;
    return is_current;
}

void pb_push_table(lua_State *L, struct pb_cursor *cursor, const struct pb_place *place,
                   const void *context)
{
    (void)context;
    if (!pb_push_record(L, &place->record))
        cursor->news |= PB_NEWS_UNDECODED;
    if (place->record.type == PERF_RECORD_LOST)
        pb_set_integer(L, "lost", fresh_losses(place));
}

static bool shows_padding(const struct pb_record *record)
{
    const struct pb_stream *stream = record->stream;
    struct pb_offsets offsets;
    if (!stream->shows_padding_below || record->type != PERF_RECORD_SAMPLE ||
        !pb_format_has(&stream->format, PB_PART_RAW) || !pb_locate_sample(record, &offsets))
        return false;
    uint32_t size = pb_payload_of(record, &offsets).size;
    return stream->layout && size >= stream->layout->least && size < stream->shows_padding_below;
}

// A stream's builder is a table constructor in Lua, which is faster than setting keys from C.
static void push_built(lua_State *L, struct pb_cursor *cursor, const struct pb_place *place,
                       const void *context)
{
    if (shows_padding(&place->record))
        cursor->news |= PB_NEWS_PADDED;
    if (place->record.type == PERF_RECORD_SAMPLE) {
        if (lua_rawgeti(L, lua_upvalueindex(BUILDERS_UPVALUE), place->stream + 1) != LUA_TFUNCTION)
            lua_pop(L, 1);
        else if (pb_build_sample(L, &place->record, lua_upvalueindex(METATABLE_UPVALUE)))
            return;
    }
    pb_push_table(L, cursor, place, context);
}

static int next_record(lua_State *L)
{
    struct pb_cursor *cursor = lua_touserdata(L, lua_upvalueindex(CURSOR_UPVALUE));
    struct pb_place place;
    for (;;) {
        if (!cursor->handle.open)
            pb_check_still_open(L, cursor);
        if (!pb_peek(L, cursor, &place)) {
            lua_pushvalue(L, lua_upvalueindex(AT_END_UPVALUE));
            lua_call(L, 0, 1);
            if (!pb_has_pass_begun(L))
                return 1;
        } else if (pb_is_old_news(&place)) {
            pb_take(cursor, &place);
        } else if (pb_push_and_take(L, cursor, &place, push_built, NULL)) {
            return 1;
        }
    }
}

// cursor:records(builders, at_end): an iterator that ends with whatever `at_end` gives, unless that
// has begun another pass.
int pb_cursor_records(lua_State *L)
{
    pb_check_cursor(L, 1);
    pb_check_table(L, 2, "builders");
    lua_settop(L, 3);
    pb_push_printable_metatable(L);
    lua_pushcclosure(L, next_record, 4);
    return 1;
}

// Gives true, having pushed what stands for the record, if the sink needs the callback.
static bool give_to_sink(lua_State *L, struct pb_cursor *cursor, struct pb_place *place)
{
    enum pb_uptake uptake = cursor->sink(cursor->sink_context, &place->record, place->stream);
    pb_take(cursor, place);
    if (uptake == PB_SAMPLE_UNDECODED)
        cursor->news |= PB_NEWS_UNDECODED;
    if (uptake == PB_SAMPLE_NEEDS_LUA)
        lua_pushboolean(L, true);
    return uptake == PB_SAMPLE_NEEDS_LUA;
}

// A record that is too short for its type has none of the fields that its callback expects.
static bool is_of_unknown_kind(lua_State *L)
{
    if (!lua_istable(L, -1))
        return false;
    bool is_unknown =
        lua_getfield(L, -1, "kind") == LUA_TSTRING && strcmp(lua_tostring(L, -1), "unknown") == 0;
    lua_pop(L, 1);
    return is_unknown;
}

// Gives a record and its callback; nil at the pass's end; false at the deadline. The coarse clock
// is cheap enough to read for every record, and one slow callback can overrun any deadline.
static int next_handled(lua_State *L)
{
    struct pb_cursor *cursor = lua_touserdata(L, lua_upvalueindex(CURSOR_UPVALUE));
    struct pb_place place;
    while (cursor->handle.open && pb_peek(L, cursor, &place)) {
        uint32_t type = place.record.type;
        if (!(cursor->handled >> type & 1) || pb_is_old_news(&place)) {
            pb_skip(cursor, &place);
        } else if (pb_nanoseconds(CLOCK_MONOTONIC_COARSE) >= cursor->deadline) {
            lua_pushboolean(L, false);
            return 1;
        } else if (cursor->sink && type == PERF_RECORD_SAMPLE
                       ? give_to_sink(L, cursor, &place)
                       : pb_push_and_take(L, cursor, &place, push_built, NULL)) {
            type = cursor->news & PB_NEWS_UNDECODED && is_of_unknown_kind(L) ? 0 : type;
            if (lua_rawgeti(L, lua_upvalueindex(CALLBACKS_UPVALUE), type) != LUA_TNIL) {
                pb_leave_rings(cursor->keeper);
                return 2;
            }
            lua_pop(L, 2);
            cursor->unhandled++;
        }
    }
    return 0;
}

// cursor:handled(builders, callbacks); the callbacks are indexed by record type.
int pb_cursor_handled(lua_State *L)
{
    pb_check_cursor(L, 1);
    pb_check_table(L, 2, "builders");
    pb_check_table(L, 3, "callbacks");
    lua_settop(L, 3);
    pb_push_printable_metatable(L);
    lua_pushcclosure(L, next_handled, 4);
    return 1;
}
