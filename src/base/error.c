#include "base/error.h"

#include <errno.h>
#include <lauxlib.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "base/shortage.h"
#include "module.h"

#define LIBRARY_ROOT "perfbpf.library_root"
#define HINT_FUNCTION "perfbpf.hint_function"
#define TIDY_FUNCTION "perfbpf.tidy_function"

// The kernel leaks this code, which libc does not know, from many BPF calls.

static bool is_library_source(const char *source, const char *root)
{
    size_t length = root ? strlen(root) : 0;
    if (!root || strncmp(source, root, length) != 0)
        return false;
    return source[length] == '/' || strcmp(source + length, ".lua") == 0;
}

static void push_caller_position(lua_State *L)
{
    lua_getfield(L, LUA_REGISTRYINDEX, LIBRARY_ROOT);
    const char *root = lua_tostring(L, -1);
    lua_Debug frame;
    int level = 1;
    for (; lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sl", &frame);
        if (frame.currentline > 0 && !is_library_source(frame.source, root))
            break;
    }
    lua_pop(L, 1);
    luaL_where(L, level);
}

void pb_tidy_message(lua_State *L)
{
    if (lua_getfield(L, LUA_REGISTRYINDEX, TIDY_FUNCTION) != LUA_TFUNCTION) {
        lua_pop(L, 1);
        return;
    }
    lua_insert(L, -2);
    lua_call(L, 1, 1);
}

void pb_raise(lua_State *L, const char *format, ...)
{
    luaL_checkstack(L, 4, "error message");
    push_caller_position(L);
    va_list arguments;
    va_start(arguments, format);
    lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    pb_tidy_message(L);
    lua_concat(L, 2);
    lua_error(L);
    abort(); // lua_error does not return, but is not declared so.
}

static void push_strerror(lua_State *L, int error)
{
    char text[128];
    if (error == EMFILE)
        pb_record_shortage();
    if (error == PB_KERNEL_ENOTSUPP)
        lua_pushliteral(L, "Operation not supported");
    else
        lua_pushstring(L, strerror_r(error, text, sizeof text));
}

int pb_refuse(lua_State *L, int error, const char *format, ...)
{
    lua_pushnil(L);
    va_list arguments;
    va_start(arguments, format);
    lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    lua_pushliteral(L, ": ");
    push_strerror(L, error);
    lua_concat(L, 3);
    lua_pushinteger(L, error);
    return 3;
}

const char *pb_push_hint(lua_State *L, int name, int choices)
{
    name = lua_absindex(L, name);
    choices = lua_absindex(L, choices);
    luaL_checkstack(L, 4, "error message");
    if (lua_getfield(L, LUA_REGISTRYINDEX, HINT_FUNCTION) == LUA_TFUNCTION) {
        lua_pushvalue(L, name);
        lua_pushvalue(L, choices);
        lua_call(L, 2, 1);
    }
    return lua_isstring(L, -1) ? lua_tostring(L, -1) : "";
}

int pb_succeed(lua_State *L)
{
    lua_pushboolean(L, true);
    return 1;
}

static int core_strerror(lua_State *L)
{
    push_strerror(L, pb_check_int(L, 1, "errno"));
    return 1;
}

static int core_set_up_errors(lua_State *L)
{
    lua_pushstring(L, pb_check_cstring(L, 1, "root"));
    lua_setfield(L, LUA_REGISTRYINDEX, LIBRARY_ROOT);
    lua_settop(L, 3);
    lua_setfield(L, LUA_REGISTRYINDEX, TIDY_FUNCTION);
    lua_setfield(L, LUA_REGISTRYINDEX, HINT_FUNCTION);
    return 0;
}

void pb_open_errors(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"strerror", core_strerror},
        {"set_up_errors", core_set_up_errors},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
