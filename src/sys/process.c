// Facts about the calling process and its machine.
#include <errno.h>
#include <lauxlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "sys/syscalls.h"

static int core_getpid(lua_State *L)
{
    lua_pushinteger(L, getpid());
    return 1;
}

static int core_gettid(lua_State *L)
{
    lua_pushinteger(L, syscall(SYS_gettid));
    return 1;
}

// core.set_nice(value), of the calling thread. Gives the value that it had.
static int core_set_nice(lua_State *L)
{
    int before = getpriority(PRIO_PROCESS, 0);
    if (setpriority(PRIO_PROCESS, 0, pb_check_int(L, 1, "nice")) != 0)
        return pb_refuse(L, errno, "setpriority");
    lua_pushinteger(L, before);
    return 1;
}

static int core_geteuid(lua_State *L)
{
    lua_pushinteger(L, geteuid());
    return 1;
}

static int core_page_size(lua_State *L)
{
    lua_pushinteger(L, sysconf(_SC_PAGESIZE));
    return 1;
}

static int core_now(lua_State *L)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    lua_pushinteger(L, (lua_Integer)now.tv_sec * 1000000000 + now.tv_nsec);
    return 1;
}

static int core_uname(lua_State *L)
{
    struct utsname names;
    if (uname(&names) != 0)
        return pb_refuse(L, errno, "uname");
    lua_pushstring(L, names.release);
    lua_pushstring(L, names.machine);
    return 2;
}

static void push_limit(lua_State *L, rlim_t limit)
{
    lua_pushinteger(L, limit > (rlim_t)LUA_MAXINTEGER ? LUA_MAXINTEGER : (lua_Integer)limit);
}

static int core_limit(lua_State *L)
{
    static const char *const NAMES[] = {"nofile", "memlock", NULL};
    static const int RESOURCES[] = {RLIMIT_NOFILE, RLIMIT_MEMLOCK};
    struct rlimit limit;
    if (getrlimit(RESOURCES[luaL_checkoption(L, 1, NULL, NAMES)], &limit) != 0)
        return pb_refuse(L, errno, "getrlimit");
    push_limit(L, limit.rlim_cur);
    push_limit(L, limit.rlim_max);
    return 2;
}

// core.exec(words) replaces this process with the program at the path words[1].
static int core_exec(lua_State *L)
{
    pb_check_table(L, 1, "words");
    size_t count = lua_rawlen(L, 1);
    if (count == 0)
        pb_raise(L, "exec needs a program");
    const char **words = lua_newuserdatauv(L, (count + 1) * sizeof *words, 0);
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, 1, (lua_Integer)i + 1);
        words[i] = pb_check_cstring(L, lua_gettop(L), "a word"); // which the table keeps alive
        lua_pop(L, 1);
    }
    words[count] = NULL;
    execv(words[0], (char *const *)words);
    return pb_refuse(L, errno, "cannot run %s", words[0]);
}

static int core_syscall_numbers(lua_State *L)
{
    lua_newtable(L);
    for (const struct pb_syscall *call = pb_syscalls; call->name; call++) {
        lua_pushinteger(L, call->number);
        lua_setfield(L, -2, call->name);
    }
    return 1;
}

void pb_open_process(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"getpid", core_getpid},
        {"gettid", core_gettid},
        {"geteuid", core_geteuid},
        {"page_size", core_page_size},
        {"now", core_now},
        {"uname", core_uname},
        {"limit", core_limit},
        {"set_nice", core_set_nice},
        {"exec", core_exec},
        {"syscall_numbers", core_syscall_numbers},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
