// perf_event_open(2), and the reads and ioctls of its descriptor.
#include "perf/event.h"

#include <errno.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "perf/attr.h"

enum {
    MOST_PROGRAMS = 64, // on one tracepoint
    GROUP_CHANGE_RETRIES = 2000,
    GROUP_CHANGE_PAUSE_NS = 100 * 1000,
};

static const struct pb_class EVENT;

struct pb_event *pb_check_event(lua_State *L, int index)
{
    return pb_check_handle(L, index, &EVENT);
}

ssize_t pb_read_event(const struct pb_event *event, uint64_t *words, size_t size)
{
    ssize_t length = read(event->fd, words, size);
    // A task that is forking or exiting holds only a part of its copy of the group.
    for (int retry = 0; length < 0 && errno == ECHILD && retry < GROUP_CHANGE_RETRIES; retry++) {
        nanosleep(&(struct timespec){.tv_nsec = GROUP_CHANGE_PAUSE_NS}, NULL);
        length = read(event->fd, words, size);
    }
    return length;
}

// If the format has `bit`, moves the next word into the table on top of the stack.
static void take_field(lua_State *L, const uint64_t **word, uint64_t bit, const char *name)
{
    if (!bit)
        return;
    lua_pushinteger(L, (lua_Integer)(*(*word)++));
    lua_setfield(L, -2, name);
}

static void take_times(lua_State *L, const uint64_t **word, uint64_t format)
{
    take_field(L, word, format & PERF_FORMAT_TOTAL_TIME_ENABLED, "time_enabled");
    take_field(L, word, format & PERF_FORMAT_TOTAL_TIME_RUNNING, "time_running");
}

static void take_identity(lua_State *L, const uint64_t **word, uint64_t format)
{
    take_field(L, word, format & PERF_FORMAT_ID, "id");
    take_field(L, word, format & PB_FORMAT_LOST, "lost");
}

static void take_group(lua_State *L, const uint64_t *word, uint64_t format)
{
    lua_Integer members = (lua_Integer)*word++;
    take_times(L, &word, format);
    for (lua_Integer member = 1; member <= members; member++) {
        lua_createtable(L, 0, 3);
        take_field(L, &word, true, "value");
        take_identity(L, &word, format);
        lua_rawseti(L, -2, member);
    }
}

static int event_read(lua_State *L)
{
    const struct pb_event *event = pb_check_event(L, 1);
    uint64_t format = event->read_format;
    uint64_t words[PB_LARGEST_READ / sizeof(uint64_t)];
    ssize_t length = pb_read_event(event, words, sizeof words);
    if (length < 0)
        return pb_refuse(L, errno, "cannot read the event");
    if (length == 0)
        return pb_refuse(L, ENODATA, "the pinned event lost its counter; free one and enable it");
    const uint64_t *word = words;
    lua_pushinteger(L, (lua_Integer)words[0]);
    lua_newtable(L);
    if (format & PERF_FORMAT_GROUP) {
        take_group(L, word, format);
        lua_rawgeti(L, -1, 1);
        lua_getfield(L, -1, "value");
        lua_pushvalue(L, -3);
        return 2;
    }
    take_field(L, &word, true, "value");
    take_times(L, &word, format);
    take_identity(L, &word, format);
    return 2;
}

static int event_fileno(lua_State *L)
{
    lua_pushinteger(L, pb_check_event(L, 1)->fd);
    return 1;
}

static int control(lua_State *L, const char *name, unsigned long request, unsigned long argument)
{
    if (ioctl(pb_check_event(L, 1)->fd, request, argument) < 0)
        return pb_refuse(L, errno, "PERF_EVENT_IOC_%s", name);
    return pb_succeed(L);
}

#define CONTROL(L, NAME, argument)                                                                 \
    control(L, #NAME, PERF_EVENT_IOC_##NAME, (unsigned long)(argument))

static unsigned long group_flag(lua_State *L)
{
    return !lua_isnoneornil(L, 2) && pb_check_boolean(L, 2, "group") ? PERF_IOC_FLAG_GROUP : 0;
}

static int event_enable(lua_State *L)
{
    return CONTROL(L, ENABLE, group_flag(L));
}

static int event_disable(lua_State *L)
{
    return CONTROL(L, DISABLE, group_flag(L));
}

static int event_reset(lua_State *L)
{
    return CONTROL(L, RESET, group_flag(L));
}

static int event_refresh(lua_State *L)
{
    return CONTROL(L, REFRESH, pb_check_range(L, 2, "overflows", 1, INT_MAX));
}

static int event_period(lua_State *L)
{
    uint64_t period = (uint64_t)pb_check_range(L, 2, "period", 1, LUA_MAXINTEGER);
    return CONTROL(L, PERIOD, &period);
}

static int event_set_output(lua_State *L)
{
    return CONTROL(L, SET_OUTPUT, lua_isnoneornil(L, 2) ? -1 : pb_check_event(L, 2)->fd);
}

static int event_set_filter(lua_State *L)
{
    return CONTROL(L, SET_FILTER, pb_check_cstring(L, 2, "filter"));
}

static int event_set_bpf(lua_State *L)
{
    return CONTROL(L, SET_BPF, pb_check_range(L, 2, "program", 0, INT_MAX));
}

static int event_pause_output(lua_State *L)
{
    return CONTROL(L, PAUSE_OUTPUT, lua_isnoneornil(L, 2) || pb_check_boolean(L, 2, "paused"));
}

static int event_modify_attributes(lua_State *L)
{
    return CONTROL(L, MODIFY_ATTRIBUTES, pb_check_attr(L, 2));
}

static int event_id(lua_State *L)
{
    uint64_t id = 0;
    int results = CONTROL(L, ID, &id);
    if (results == 1)
        lua_pushinteger(L, (lua_Integer)id);
    return results;
}

static int event_query_bpf(lua_State *L)
{
    struct {
        uint32_t capacity, count, ids[MOST_PROGRAMS];
    } query = {.capacity = MOST_PROGRAMS};
    int results = CONTROL(L, QUERY_BPF, &query);
    if (results != 1)
        return results;
    lua_createtable(L, (int)query.count, 0);
    for (uint32_t i = 0; i < query.count; i++) {
        lua_pushinteger(L, query.ids[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static void event_release(void *handle)
{
    close(((struct pb_event *)handle)->fd);
}

static const luaL_Reg METHODS[] = {
    {"read", event_read},
    {"fileno", event_fileno},
    {"id", event_id},
    {"enable", event_enable},
    {"disable", event_disable},
    {"reset", event_reset},
    {"refresh", event_refresh},
    {"period", event_period},
    {"set_output", event_set_output},
    {"set_filter", event_set_filter},
    {"set_bpf", event_set_bpf},
    {"pause_output", event_pause_output},
    {"query_bpf", event_query_bpf},
    {"modify_attributes", event_modify_attributes},
    {NULL, NULL},
};

static const struct pb_class EVENT = {
    .name = "perfbpf.perf_event",
    .size = sizeof(struct pb_event),
    .methods = METHODS,
    .release = event_release,
};

static int core_perf_event_open(lua_State *L)
{
    lua_settop(L, 5);
    struct pb_event *event = pb_new_handle(L, &EVENT);
    union pb_attr attr =
        *(union pb_attr *)pb_check_attr(L, 1); // with E2BIG the kernel writes to it
    int pid = pb_check_int(L, 2, "pid");
    int cpu = pb_check_int(L, 3, "cpu");
    int group = lua_isnil(L, 4) ? -1 : pb_check_event(L, 4)->fd;
    unsigned long flags = (unsigned long)pb_opt_int(L, 5, "flags", 0) | PERF_FLAG_FD_CLOEXEC;
    event->fd = (int)syscall(SYS_perf_event_open, &attr, pid, cpu, group, flags);
    if (event->fd < 0)
        return pb_refuse(L, errno, "perf_event_open");
    event->read_format = attr.fields.read_format;
    event->handle.open = true;
    return 1;
}

static int core_set_descriptor_limit(lua_State *L)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = (rlim_t)pb_check_range(L, 1, "limit", 0, LUA_MAXINTEGER);
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0)
        return pb_refuse(L, errno, "setrlimit");
    return pb_succeed(L);
}

void pb_open_event(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"perf_event_open", core_perf_event_open},
        {"set_descriptor_limit", core_set_descriptor_limit},
        {NULL, NULL},
    };
    pb_define_class(L, &EVENT);
    luaL_setfuncs(L, FUNCTIONS, 0);
    pb_open_counter(L);
    pb_open_privileged(L);
}
