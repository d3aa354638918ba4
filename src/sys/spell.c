// What libc calls error numbers, signals and network addresses.
#include <arpa/inet.h>
#include <lauxlib.h>
#include <limits.h>
#include <signal.h>
#include <string.h>

#include "module.h"

static int core_errno_name(lua_State *L)
{
    lua_Integer number = luaL_checkinteger(L, 1);
    lua_pushstring(L, number > 0 && number <= INT_MAX ? strerrorname_np((int)number) : NULL);
    return 1;
}

static int core_signal_name(lua_State *L)
{
    lua_Integer number = luaL_checkinteger(L, 1);
    const char *name = number > 0 && number < SIGRTMIN ? sigabbrev_np((int)number) : NULL;
    if (name)
        lua_pushfstring(L, "SIG%s", name);
    else if (number == SIGRTMIN)
        lua_pushliteral(L, "SIGRTMIN");
    else if (number > SIGRTMIN && number <= SIGRTMAX)
        lua_pushfstring(L, "SIGRTMIN+%d", (int)number - SIGRTMIN);
    else
        lua_pushnil(L);
    return 1;
}

static int core_ip_text(lua_State *L)
{
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    struct in6_addr address;
    luaL_argcheck(L, size == sizeof(struct in_addr) || size == sizeof address, 1,
                  "4 or 16 bytes expected");
    memcpy(&address, bytes, size);
    char text[INET6_ADDRSTRLEN];
    lua_pushstring(
        L, inet_ntop(size == sizeof address ? AF_INET6 : AF_INET, &address, text, sizeof text));
    return 1;
}

void pb_open_spell(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"errno_name", core_errno_name},
        {"signal_name", core_signal_name},
        {"ip_text", core_ip_text},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
