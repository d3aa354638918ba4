// Waiting: epoll sets, alarms, and a poll that comes back to Lua on any signal.
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>

#include "base/boundary.h"
#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "sys/descriptor.h"
#include "sys/signal.h"

enum { BATCH = 64, SECOND = 1000000000, MOST_WAITED_FOR = 1 << 16 };

static struct timespec to_timespec(lua_Integer nanoseconds)
{
    return (struct timespec){.tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND};
}

static int core_epoll(lua_State *L)
{
    struct pb_descriptor *descriptor = pb_new_descriptor(L);
    if (!pb_adopt_descriptor(descriptor, epoll_create1(EPOLL_CLOEXEC)))
        return pb_refuse(L, errno, "epoll_create");
    return 1;
}

// core.epoll_add(epoll, fd, key); with a key it is edge-triggered, and can be reported as hung up.
static int core_epoll_add(lua_State *L)
{
    int key = pb_opt_int(L, 3, "key", 0);
    struct epoll_event event = {.events = key ? EPOLLIN | EPOLLET : EPOLLIN, .data.fd = key};
    if (epoll_ctl(pb_check_descriptor(L, 1), EPOLL_CTL_ADD, pb_check_int(L, 2, "fd"), &event) != 0)
        return pb_refuse(L, errno, "epoll_ctl");
    return pb_succeed(L);
}

static int core_epoll_remove(lua_State *L)
{
    if (epoll_ctl(pb_check_descriptor(L, 1), EPOLL_CTL_DEL, pb_check_int(L, 2, "fd"), NULL) != 0)
        return pb_refuse(L, errno, "epoll_ctl");
    return pb_succeed(L);
}

// core.epoll_clear(epoll, hung_up): forgets what is ready, and sets hung_up[key] for each that has.
// Gives whether any has.
static int core_epoll_clear(lua_State *L)
{
    pb_check_table(L, 2, "hung_up");
    struct epoll_event events[BATCH];
    bool any = false;
    for (int count = BATCH; count == BATCH;) {
        count = epoll_wait(pb_check_descriptor(L, 1), events, BATCH, 0);
        for (int i = 0; i < count; i++) {
            if (!(events[i].events & (EPOLLHUP | EPOLLERR)))
                continue;
            lua_pushboolean(L, any = true);
            lua_rawseti(L, 2, events[i].data.fd);
        }
    }
    lua_pushboolean(L, any);
    return 1;
}

static int core_alarm(lua_State *L)
{
    struct pb_descriptor *descriptor = pb_new_descriptor(L);
    if (!pb_adopt_descriptor(descriptor, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)))
        return pb_refuse(L, errno, "timerfd_create");
    return 1;
}

// core.alarm_set(alarm, nanoseconds): it is readable from then until it is set again; 0 is never.
static int core_alarm_set(lua_State *L)
{
    struct itimerspec when = {
        .it_value = to_timespec(pb_check_range(L, 2, "delay", 0, LUA_MAXINTEGER)),
    };
    timerfd_settime(pb_check_descriptor(L, 1), 0, &when, NULL);
    return 0;
}

// core.wait(fds, nanoseconds): gives whether a descriptor became readable before the time was up
// or a signal came.
static int core_wait(lua_State *L)
{
    pb_check_table(L, 1, "fds");
    struct timespec timeout = to_timespec(pb_check_range(L, 2, "timeout", 0, LUA_MAXINTEGER));
    size_t count = lua_rawlen(L, 1);
    if (count > MOST_WAITED_FOR)
        pb_raise(L, "cannot wait for more than %d things at once", MOST_WAITED_FOR);
    struct pollfd few[BATCH];
    struct pollfd *fds = count <= BATCH ? few : lua_newuserdatauv(L, count * sizeof *fds, 0);
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, 1, (lua_Integer)i + 1);
        fds[i] = (struct pollfd){.fd = pb_check_int(L, -1, "fd"), .events = POLLIN};
        lua_pop(L, 1);
    }
    int ready = ppoll(fds, count, &timeout, NULL);
    if (ready < 0 && errno != EINTR)
        pb_raise(L, "cannot wait: ppoll failed with errno %d", errno);
    lua_pushboolean(L, ready > 0);
    return 1;
}

void pb_open_poller(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"epoll", core_epoll},
        {"epoll_add", core_epoll_add},
        {"epoll_remove", core_epoll_remove},
        {"epoll_clear", core_epoll_clear},
        {"alarm", core_alarm},
        {"alarm_set", core_alarm_set},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
    // A reader's poll cannot be enclosed, as it calls the script. This is where Ctrl-C finds it.
    lua_pushcfunction(L, core_wait);
    pb_enclose(L, false);
    lua_setfield(L, -2, "wait");
    pb_open_signal(L);
}
