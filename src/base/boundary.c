// The boundary between a script and the library. Inside it the thread is in the C locale, which
// also covers libbpf and libpfm4; on the way out, refusals and Ctrl-C are made fit to be shown.
#include "base/boundary.h"

#include <lauxlib.h>
#include <locale.h>
#include <stdbool.h>
#include <string.h>

#include "base/error.h"
#include "module.h"

#define INTERRUPTED "interrupted!"

enum { FUNCTION_UPVALUE = 1, RUNS_ARGUMENT_UPVALUE };

static _Thread_local locale_t script_locale; // 0 while the script itself is running

// Tells whether the script was running.
static bool enter(void)
{
    if (script_locale)
        return false;
    // The C libraries keep this one locale in static memory, so it is never freed.
    script_locale = uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
    return true;
}

// Tells whether the library was running.
static bool leave(void)
{
    if (!script_locale)
        return false;
    uselocale(script_locale);
    script_locale = (locale_t)0;
    return true;
}

static bool is_in_c_locale(void)
{
    return uselocale((locale_t)0) == LC_GLOBAL_LOCALE && strcmp(setlocale(LC_ALL, NULL), "C") == 0;
}

// On Ctrl-C the stock interpreter raises this, at whichever line is running.
static bool is_interruption(lua_State *L)
{
    static const char ENDING[] = ": " INTERRUPTED;
    size_t size = 0, length = strlen(ENDING);
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &size) : "";
    return strcmp(text, INTERRUPTED) == 0 ||
           (size >= length && strcmp(text + size - length, ENDING) == 0);
}

// Only a C function can catch an error, and the outermost one is the interpreter's own.
static bool may_be_caught(lua_State *L)
{
    int c_functions = 0;
    lua_Debug frame;
    for (int level = 1; lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "S", &frame);
        c_functions += strcmp(frame.what, "C") == 0;
    }
    bool is_main_thread = lua_pushthread(L);
    lua_pop(L, 1);
    return !is_main_thread || c_functions != 1 || strcmp(frame.what, "C") != 0;
}

static int describe_interruption(lua_State *L)
{
    lua_pushliteral(L, INTERRUPTED);
    return 1;
}

// A script catches the usual string. The interpreter gets an object, and adds no traceback to that.
static int raise_interruption(lua_State *L)
{
    if (may_be_caught(L))
        pb_raise(L, INTERRUPTED);
    lua_newtable(L);
    lua_newtable(L);
    lua_pushcfunction(L, describe_interruption);
    lua_setfield(L, -2, "__tostring");
    lua_setmetatable(L, -2);
    return lua_error(L);
}

static int finish_call(lua_State *L, int status, lua_KContext has_entered)
{
    if (has_entered)
        leave();
    luaL_checkstack(L, 4, "results");
    if (status != LUA_OK && status != LUA_YIELD)
        return is_interruption(L) ? raise_interruption(L) : lua_error(L);
    if (lua_isnil(L, 1) && lua_type(L, 2) == LUA_TSTRING) {
        lua_pushvalue(L, 2);
        pb_tidy_message(L);
        lua_replace(L, 2);
    }
    return lua_gettop(L);
}

static bool has_function_argument(lua_State *L)
{
    for (int index = lua_gettop(L); index > 0; index--)
        if (lua_isfunction(L, index))
            return true;
    return false;
}

static int call_enclosed(lua_State *L)
{
    // Catching an error of the script's own function would cut its traceback short.
    bool is_unprotected = lua_toboolean(L, lua_upvalueindex(RUNS_ARGUMENT_UPVALUE)) &&
                          has_function_argument(L) && is_in_c_locale();
    int count = lua_gettop(L);
    lua_pushvalue(L, lua_upvalueindex(FUNCTION_UPVALUE));
    lua_insert(L, 1);
    if (is_unprotected) {
        lua_callk(L, count, LUA_MULTRET, false, finish_call);
        return finish_call(L, LUA_OK, false);
    }
    bool has_entered = enter();
    int status = lua_pcallk(L, count, LUA_MULTRET, 0, has_entered, finish_call);
    return finish_call(L, status, has_entered);
}

void pb_enclose(lua_State *L, bool runs_argument)
{
    lua_pushboolean(L, runs_argument);
    lua_pushcclosure(L, call_enclosed, 2);
}

static int core_enclose(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    bool runs_argument = lua_toboolean(L, 2);
    lua_settop(L, 1);
    pb_enclose(L, runs_argument);
    return 1;
}

static int finish_script(lua_State *L, int status, lua_KContext has_left)
{
    (void)status;
    if (has_left)
        enter();
    return lua_gettop(L);
}

static int core_call_script(lua_State *L)
{
    luaL_checkany(L, 1);
    bool has_left = leave();
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, has_left, finish_script);
    return finish_script(L, LUA_OK, has_left);
}

void pb_open_boundary(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"enclose", core_enclose},
        {"call_script", core_call_script},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
