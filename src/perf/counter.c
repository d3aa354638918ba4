// The counts of a set of events since a baseline. The kernel's own reset would leave in place the
// times, and what exited children counted.
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/check.h"
#include "base/error.h"
#include "perf/counter_read.h"
#include "perf/counter_sum.h"

#define SNAPSHOT "perfbpf.snapshot"

enum { MOST_ITEMS = 1 << 24 };
enum { EVENTS = 1, STORAGE, USER_VALUES = STORAGE };

struct counter {
    struct pb_handle handle;
    bool frozen;        // reads give the baseline
    bool lacked_counts; // the last values had a nil among them
    struct pb_sources sources;
    struct pb_reading *now;
    struct pb_reading *baseline;
    uint32_t *terms;
    int event_count;
};

static const struct pb_class COUNTER;

static size_t readings_size(const struct counter *counter)
{
    return counter->sources.count * sizeof(struct pb_reading);
}

static int refresh(struct counter *counter, const struct pb_reading *since)
{
    if (!counter->frozen)
        return pb_read_sources(&counter->sources, counter->now, since);
    memcpy(counter->now, counter->baseline, readings_size(counter));
    return 0;
}

static int refuse_read(lua_State *L, int error)
{
    return pb_refuse(L, error, "cannot read the set's events");
}

static bool has_count(const struct pb_sum *sum)
{
    return !sum->never_ran && !sum->evicted;
}

static void push_count(lua_State *L, const struct pb_sum *sum)
{
    if (has_count(sum))
        lua_pushinteger(L, (lua_Integer)sum->count);
    else
        lua_pushnil(L);
}

static int push_values(lua_State *L, struct counter *counter, const struct pb_reading *from)
{
    int error = refresh(counter, from);
    if (error)
        return refuse_read(L, error);
    if (counter->event_count > LUA_MINSTACK)
        luaL_checkstack(L, counter->event_count, "too many events");
    const uint32_t *term = counter->terms;
    counter->lacked_counts = false;
    for (int event = 0; event < counter->event_count; event++) {
        struct pb_sum sum;
        term = pb_sum_event(term, (struct pb_interval){from, counter->now}, &sum);
        push_count(L, &sum);
        counter->lacked_counts |= !has_count(&sum);
    }
    return counter->event_count;
}

static const struct pb_reading *opt_snapshot(lua_State *L, int index, const struct counter *counter,
                                             const struct pb_reading *otherwise)
{
    if (lua_isnoneornil(L, index))
        return otherwise;
    const struct pb_reading *readings = luaL_checkudata(L, index, SNAPSHOT);
    if (lua_rawlen(L, index) != readings_size(counter))
        pb_raise(L, "the snapshot is of another set");
    return readings;
}

static int counter_values(lua_State *L)
{
    struct counter *counter = pb_check_handle(L, 1, &COUNTER);
    return push_values(L, counter, opt_snapshot(L, 2, counter, counter->baseline));
}

static int after_explaining(lua_State *L, int status, lua_KContext count)
{
    (void)L;
    (void)status;
    return (int)count;
}

// This is set:values itself. Its counter is an upvalue, which needs no look-up and no type check.
static int bound_values(lua_State *L)
{
    struct counter *counter = lua_touserdata(L, lua_upvalueindex(1));
    if (!counter->handle.open)
        pb_raise(L, "attempt to use a closed set");
    int count = push_values(L, counter, counter->baseline);
    if (counter->lacked_counts && !lua_isnil(L, lua_upvalueindex(2))) {
        luaL_checkstack(L, 2, "too many events");
        lua_pushvalue(L, lua_upvalueindex(2));
        lua_pushnil(L);
        lua_replace(L, lua_upvalueindex(2));
        lua_callk(L, 0, 0, count, after_explaining);
    }
    return count;
}

// counter:bind_values(explain): `explain` is called the first time that a count is missing.
static int counter_bind_values(lua_State *L)
{
    pb_check_handle(L, 1, &COUNTER);
    lua_settop(L, 2);
    lua_pushcclosure(L, bound_values, 2);
    return 1;
}

// Reads into `copy`. Whatever could fault a page in comes first, or the interval would count it.
static int take_readings(struct counter *counter, struct pb_reading *copy)
{
    memcpy(copy, counter->now, readings_size(counter));
    int error = refresh(counter, NULL);
    memcpy(copy, counter->now, readings_size(counter));
    return error;
}

static int counter_snapshot(lua_State *L)
{
    size_t size = readings_size(pb_check_handle(L, 1, &COUNTER));
    struct pb_reading *readings = lua_newuserdatauv(L, size, 0);
    luaL_setmetatable(L, SNAPSHOT);
    int error = take_readings(pb_check_handle(L, 1, &COUNTER), readings);
    return error ? refuse_read(L, error) : 1;
}

static int counter_reset(lua_State *L)
{
    struct counter *counter = pb_check_handle(L, 1, &COUNTER);
    int error = refresh(counter, NULL);
    if (error)
        return refuse_read(L, error);
    memcpy(counter->baseline, counter->now, readings_size(counter));
    return pb_succeed(L);
}

static int counter_freeze(lua_State *L)
{
    struct counter *counter = pb_check_handle(L, 1, &COUNTER);
    counter->frozen = pb_check_boolean(L, 2, "frozen");
    return 0;
}

static void set_integer(lua_State *L, const char *name, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

static void set_sum(lua_State *L, const struct pb_sum *sum)
{
    push_count(L, sum);
    lua_setfield(L, -2, "count");
    set_integer(L, "raw", (lua_Integer)sum->raw);
    set_integer(L, "time_enabled", sum->enabled > 0 ? sum->enabled : 0);
    set_integer(L, "time_running", sum->running > 0 ? sum->running : 0);
}

static const uint32_t *push_detail(lua_State *L, const uint32_t *term, struct pb_interval interval)
{
    struct pb_sum sum;
    const uint32_t *end = pb_sum_event(term, interval, &sum);
    lua_createtable(L, 0, 8);
    set_sum(L, &sum);
    lua_newtable(L);
    for (lua_Integer part = 1; term != end; part++) {
        term = pb_sum_part(term, interval, &sum);
        lua_createtable(L, 0, 6);
        set_sum(L, &sum);
        lua_rawseti(L, -2, part);
    }
    lua_setfield(L, -2, "parts");
    return end;
}

// counter:details(from, to): between two snapshots, which by default are the baseline and now.
static int counter_details(lua_State *L)
{
    struct counter *counter = pb_check_handle(L, 1, &COUNTER);
    struct pb_interval interval = {opt_snapshot(L, 2, counter, counter->baseline),
                                   opt_snapshot(L, 3, counter, counter->now)};
    int error = interval.to == counter->now ? refresh(counter, NULL) : 0;
    if (error)
        return refuse_read(L, error);
    lua_createtable(L, counter->event_count, 0);
    const uint32_t *term = counter->terms;
    for (int event = 1; event <= counter->event_count; event++) {
        term = push_detail(L, term, interval);
        lua_rawseti(L, -2, event);
    }
    return 1;
}

// Only leaders: a group runs when its leader does.
static int counter_switch(lua_State *L)
{
    const struct pb_sources *sources =
        &((struct counter *)pb_check_handle(L, 1, &COUNTER))->sources;
    bool on = pb_check_boolean(L, 2, "on");
    for (uint32_t step = 0; step < sources->count; step++) {
        uint32_t index = on ? step : sources->count - 1 - step;
        const struct pb_source *source = &sources->items[index];
        int fd = source->event->handle.open ? source->event->fd : -1;
        if (source->leader == index &&
            ioctl(fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0) != 0)
            return pb_refuse(L, errno, "cannot %s the set's events", on ? "enable" : "disable");
    }
    return pb_succeed(L);
}

static int counter_map(lua_State *L)
{
    struct counter *counter = pb_check_handle(L, 1, &COUNTER);
    lua_Integer index = pb_check_range(L, 2, "source", 1, counter->sources.count);
    lua_pushboolean(L, pb_map_source(&counter->sources, (uint32_t)index - 1));
    return 1;
}

static void counter_release(void *handle)
{
    pb_unmap_sources(&((struct counter *)handle)->sources);
}

static int counter_unmap(lua_State *L)
{
    counter_release(pb_check_handle(L, 1, &COUNTER));
    return 0;
}

static const luaL_Reg METHODS[] = {
    {"values", counter_values},     {"bind_values", counter_bind_values},
    {"snapshot", counter_snapshot}, {"reset", counter_reset},
    {"freeze", counter_freeze},     {"details", counter_details},
    {"switch", counter_switch},     {"map", counter_map},
    {"unmap", counter_unmap},       {NULL, NULL},
};

static const struct pb_class COUNTER = {
    .name = "perfbpf.counter.set",
    .size = sizeof(struct counter),
    .user_values = USER_VALUES,
    .methods = METHODS,
    .release = counter_release,
};

static uint32_t list_length(lua_State *L, int list)
{
    pb_check_table(L, list, "the counter's layout");
    if (lua_rawlen(L, list) > MOST_ITEMS)
        pb_raise(L, "too many events");
    return (uint32_t)lua_rawlen(L, list);
}

static uint32_t item_below(lua_State *L, int list, uint32_t index, lua_Integer limit)
{
    lua_rawgeti(L, list, (lua_Integer)index + 1);
    uint32_t item = (uint32_t)pb_check_range(L, -1, "the counter's layout", 0, limit - 1);
    lua_pop(L, 1);
    return item;
}

// One block, which the counter on top of the stack keeps, holds all its arrays.
static void allocate(lua_State *L, struct counter *counter, size_t sources, size_t terms)
{
    size_t size = PB_LARGEST_READ + terms * sizeof(uint32_t) +
                  sources * (sizeof(struct pb_source) + 2 * sizeof(struct pb_reading));
    counter->sources.buffer = memset(lua_newuserdatauv(L, size, 0), 0, size);
    lua_setiuservalue(L, -2, STORAGE);
    counter->now =
        (struct pb_reading *)(counter->sources.buffer + PB_LARGEST_READ / sizeof(uint64_t));
    counter->baseline = counter->now + sources;
    counter->sources.items = (struct pb_source *)(counter->baseline + sources);
    counter->terms = (uint32_t *)(counter->sources.items + sources);
    counter->sources.count = (uint32_t)sources;
}

static int core_counter(lua_State *L)
{
    enum { EVENT_LIST = 1, LEADERS, POSITIONS, TERMS };
    uint32_t count = list_length(L, EVENT_LIST);
    uint32_t terms = list_length(L, TERMS);
    if (list_length(L, LEADERS) != count || list_length(L, POSITIONS) != count)
        pb_raise(L, "each event needs a leader and a position");
    struct counter *counter = pb_new_handle(L, &COUNTER);
    allocate(L, counter, count, terms);
    lua_createtable(L, (int)count, 0);
    for (uint32_t i = 0; i < count; i++) {
        struct pb_source *source = &counter->sources.items[i];
        source->leader = item_below(L, LEADERS, i, (lua_Integer)i + 1);
        source->position = item_below(L, POSITIONS, i, MOST_ITEMS);
        lua_rawgeti(L, EVENT_LIST, (lua_Integer)i + 1);
        source->event = pb_check_event(L, -1);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setiuservalue(L, -2, EVENTS);
    for (uint32_t i = 0; i < terms; i++) {
        uint32_t term = item_below(L, TERMS, i, (lua_Integer)count << PB_TERM_SHIFT);
        counter->terms[i] = term & PB_TERM_ENDS_EVENT ? term | PB_TERM_ENDS_PART : term;
        counter->event_count += !!(term & PB_TERM_ENDS_EVENT);
    }
    counter->handle.open = true;
    return 1;
}

void pb_open_counter(lua_State *L)
{
    pb_define_class(L, &COUNTER);
    luaL_newmetatable(L, SNAPSHOT);
    lua_pop(L, 1);
    lua_pushcfunction(L, core_counter);
    lua_setfield(L, -2, "counter");
}
