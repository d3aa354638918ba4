// A replay as Lua sees it.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "recording/replay.h"
#include "ring/decode.h"

// What its pointers lead into.
enum { EVENTS_VALUE = 1, IDENTITIES_VALUE, RING_VALUE };
enum { LARGEST_READ = 1 << 30 };

// Most of a replay is buffers, whose pages are not touched unless they are needed.
struct replay_handle {
    struct pb_handle handle;
    struct pb_replay *replay;
};

static const struct pb_class REPLAY;

static struct pb_replay *check_replay(lua_State *L)
{
    return ((struct replay_handle *)pb_check_handle(L, 1, &REPLAY))->replay;
}

static void replay_release(void *handle)
{
    struct pb_replay *replay = ((struct replay_handle *)handle)->replay;
    pb_input_close(&replay->input);
    pb_queue_clear(&replay->queue);
    pb_output_clear(&replay->output);
    pb_clear_deferred(&replay->deferred);
    free(replay);
}

// core.open_replay(path): a replay, and its file's size unless it is a pipe. "-" is standard input.
static int core_open_replay(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    struct replay_handle *handle = pb_new_handle(L, &REPLAY);
    int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    struct pb_replay *replay = fd < 0 || fstat(fd, &status) != 0 ? NULL : calloc(1, sizeof *replay);
    if (!replay) {
        int error = errno;
        if (fd >= 0)
            close(fd);
        return pb_refuse(L, error, "cannot read %s", path);
    }
    *handle = (struct replay_handle){{true}, replay};
    replay->input.fd = fd;
    replay->input.is_file = S_ISREG(status.st_mode);
    replay->input.stop = UINT64_MAX;
    replay->queue.input = &replay->input;
    replay->queue.events = replay->output.events = &replay->events;
    if (!replay->input.is_file)
        return 1;
    lua_pushinteger(L, status.st_size);
    return 2;
}

static int replay_fileno(lua_State *L)
{
    lua_pushinteger(L, check_replay(L)->input.fd);
    return 1;
}

// replay:read(offset, size): bytes of a file, fewer at its end.
static int replay_read(lua_State *L)
{
    off_t offset = pb_check_range(L, 2, "offset", 0, LUA_MAXINTEGER);
    size_t size = (size_t)pb_check_range(L, 3, "size", 0, LARGEST_READ);
    luaL_Buffer bytes;
    char *room = luaL_buffinitsize(L, &bytes, size);
    ssize_t got = pread(check_replay(L)->input.fd, room, size, offset);
    luaL_pushresultsize(&bytes, got < 0 ? 0 : (size_t)got);
    return 1;
}

// replay:confine(start, stop): where a file's records lie. Without `stop` they reach its end.
static int replay_confine(lua_State *L)
{
    lua_Integer start = pb_check_range(L, 2, "start", 0, LUA_MAXINTEGER);
    struct pb_input *input = &check_replay(L)->input;
    input->stop = lua_isnoneornil(L, 3)
                      ? UINT64_MAX
                      : (uint64_t)pb_check_range(L, 3, "stop", start, LUA_MAXINTEGER);
    input->position = (uint64_t)start;
    input->plain.at = input->plain.end = 0;
    return 0;
}

// The bytes lie in the replay, which a finalizer may close while the string is made.
static void push_bytes(lua_State *L, struct pb_bytes bytes)
{
    luaL_Buffer copy;
    char *room = luaL_buffinitsize(L, &copy, bytes.size);
    check_replay(L);
    memcpy(room, bytes.at, bytes.size);
    luaL_pushresultsize(&copy, bytes.size);
}

// replay:take(most): the next bytes; "" if there are none yet, and nothing at the end.
static int replay_take(lua_State *L)
{
    size_t most = (size_t)pb_check_range(L, 2, "most", 1, LUA_MAXINTEGER);
    struct pb_bytes bytes = {(const uint8_t *)"", 0};
    if (pb_input_take(&check_replay(L)->input, most, &bytes) == PB_EXHAUSTED)
        return 0;
    push_bytes(L, bytes);
    return 1;
}

static bool is_field_set(lua_State *L, int table, const char *name)
{
    lua_getfield(L, table, name);
    bool is_set = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return is_set;
}

// replay:begin(ring, attrs, ids, id_events)
static int replay_begin(lua_State *L)
{
    enum { RING = 2, ATTRS, IDS, ID_EVENTS, LIST, IDENTITIES, ATTR };
    lua_settop(L, ID_EVENTS);
    struct pb_events events = {.count = pb_check_list(L, ATTRS, "attrs")};
    events.list = lua_newuserdatauv(L, (size_t)events.count * sizeof *events.list, 0);
    events.identities = pb_push_identities(L, IDS, ID_EVENTS, events.count);
    bool defers = false;
    for (int i = 0; i < events.count; i++) {
        lua_rawgeti(L, ATTRS, i + 1);
        lua_getfield(L, ATTR, "sample_period");
        events.list[i] = (struct pb_recorded_event){
            .period = (uint64_t)pb_check_integer(L, ATTR + 1, "sample_period"),
            .format = pb_format_of_attr(L, ATTR),
            .is_inherited = is_field_set(L, ATTR, "inherit"),
        };
        defers = defers || is_field_set(L, ATTR, "defer_callchain");
        lua_settop(L, IDENTITIES);
    }
    struct pb_replay *replay = check_replay(L);
    struct pb_ring *ring = pb_check_ring(L, RING);
    if (events.count == 0 || replay->events.count > 0 || ring->kind != PB_FED_RING)
        pb_raise(L, "a replay begins once, with a fed ring and some events");
    lua_setiuservalue(L, 1, IDENTITIES_VALUE);
    lua_setiuservalue(L, 1, EVENTS_VALUE);
    lua_pushvalue(L, RING);
    lua_setiuservalue(L, 1, RING_VALUE);
    replay->events = events;
    replay->output.ring = ring;
    replay->has_deferred_chains = defers;
    return 0;
}

static struct pb_recorded_event *check_event(lua_State *L)
{
    const struct pb_events *events = &check_replay(L)->events;
    return &events->list[pb_check_range(L, 2, "event", 1, events->count) - 1];
}

static int replay_leave_out(lua_State *L)
{
    check_event(L)->is_left_out = true;
    return 0;
}

static int replay_samples_of(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)check_event(L)->samples);
    return 1;
}

// replay:advance(): its state, and with "of perf" that record.
static int replay_advance(lua_State *L)
{
    static const char *const STATES[] = {
        [PB_REPLAY_FED] = "fed",
        [PB_REPLAY_BUSY] = "busy",
        [PB_REPLAY_STARVED] = "starved",
        [PB_REPLAY_OF_PERF] = "of perf",
        [PB_REPLAY_NEEDS_EVENTS] = "needs events",
        [PB_REPLAY_ENDED] = "ended",
    };
    struct pb_replay *replay = check_replay(L);
    const struct pb_ring *ring = replay->output.ring;
    if (ring && !ring->handle.open)
        pb_raise(L, "attempt to use a closed reader");
    enum pb_replay_state state = ring ? pb_advance_replay(replay) : pb_read_ahead(replay);
    if (state == PB_REPLAY_NO_MEMORY)
        pb_raise(L, "not enough memory to put the recording in order");
    struct pb_bytes of_perf = replay->of_perf;
    lua_pushstring(L, STATES[state]);
    if (state != PB_REPLAY_OF_PERF)
        return 1;
    push_bytes(L, of_perf);
    return 2;
}

static int replay_tally(lua_State *L)
{
    static const char *const ENDINGS[] = {
        [PB_NOT_ENDED] = NULL,
        [PB_ENDED_WHOLE] = "whole",
        [PB_ENDED_CUT] = "cut",
        [PB_ENDED_DAMAGED] = "damaged",
        [PB_ENDED_UNREADABLE] = "unreadable",
        [PB_ENDED_WITHOUT_ZSTD] = "without zstd",
        [PB_ENDED_AT_NEW_EVENT] = "new event",
    };
    const struct pb_replay *replay = check_replay(L);
    const struct {
        const char *key;
        uint64_t value;
    } figures[] = {
        {"position", replay->input.position},
        {"error", (uint64_t)replay->input.error},
        {"late", replay->late},
        {"unjoined", replay->unjoined},
        {"trace_bytes", replay->trace_bytes},
        {"uncounted", replay->output.uncounted},
        {"lost_in_all", replay->output.lost_in_all},
        {"first_time", replay->output.first_time},
        {"last_time", replay->output.last_time},
    };
    const char *ending = ENDINGS[replay->input.ending];
    lua_newtable(L);
    pb_set_string(L, "ending", ending);
    for (size_t i = 0; i < sizeof figures / sizeof figures[0]; i++)
        pb_set_integer(L, figures[i].key, figures[i].value);
    return 1;
}

static const luaL_Reg METHODS[] = {
    {"fileno", replay_fileno},         {"read", replay_read},
    {"confine", replay_confine},       {"take", replay_take},
    {"begin", replay_begin},           {"leave_out", replay_leave_out},
    {"samples_of", replay_samples_of}, {"advance", replay_advance},
    {"tally", replay_tally},           {NULL, NULL},
};

static const struct pb_class REPLAY = {
    .name = "perfbpf.replay",
    .size = sizeof(struct replay_handle),
    .user_values = RING_VALUE,
    .methods = METHODS,
    .release = replay_release,
};

static int core_has_zstd(lua_State *L)
{
    lua_pushboolean(L, pb_load_zstd() != NULL);
    return 1;
}

void pb_open_replay(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"open_replay", core_open_replay},
        {"has_zstd", core_has_zstd},
        {NULL, NULL},
    };
    pb_define_class(L, &REPLAY);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
