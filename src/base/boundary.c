// The boundary between a script and the library. Inside it the thread is in the C locale, which
// also covers libbpf and libpfm4; on the way out, refusals and Ctrl-C are made fit to be shown.
#include "base/boundary.h"

#include <errno.h>
#include <lauxlib.h>
#include <locale.h>
#include <stdbool.h>
#include <string.h>

#include "base/error.h"
#include "base/shortage.h"
#include "module.h"

#define INTERRUPTED "interrupted!"
#define NOTE_FUNCTION "perfbpf.note_function"

enum { FUNCTION_UPVALUE = 1, RUNS_ARGUMENT_UPVALUE };
enum { IS_OUTERMOST = 1, RUNS_SCRIPT = 2 };

static _Thread_local locale_t script_locale; // 0 while the script itself is running

static void enter(void)
{
    // The C libraries keep this one locale in static memory, so it is never freed.
    if (!script_locale)
        script_locale = uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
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

static int refuse_for_shortage(lua_State *L)
{
    lua_pushnil(L);
    pb_push_shortage(L);
    lua_pushinteger(L, EMFILE);
    return 3;
}

static void note_shortage(lua_State *L)
{
    int top = lua_gettop(L);
    if (lua_getfield(L, LUA_REGISTRYINDEX, NOTE_FUNCTION) == LUA_TFUNCTION) {
        lua_pushfstring(L, "a result may be incomplete, as %s", pb_push_shortage(L));
        lua_remove(L, -2);
        lua_call(L, 1, 0);
    }
    lua_settop(L, top);
}

// A refusal gives a sentence. One word, as in child:wait()'s nil, "exit", 24, is a result.
static bool is_refusal(lua_State *L)
{
    return lua_isnil(L, 1) && lua_type(L, 2) == LUA_TSTRING && strchr(lua_tostring(L, 2), ' ');
}

static int finish_refusal(lua_State *L, bool is_short)
{
    bool names_limit = strstr(lua_tostring(L, 2), "ulimit -n");
    if (!names_limit && (is_short || (lua_gettop(L) > 2 && lua_tointeger(L, 3) == EMFILE)))
        return refuse_for_shortage(L);
    lua_pushvalue(L, 2);
    pb_tidy_message(L);
    lua_replace(L, 2);
    return lua_gettop(L);
}

static int finish_call(lua_State *L, int status, lua_KContext call)
{
    if (call & IS_OUTERMOST)
        leave();
    bool is_short = (call & IS_OUTERMOST) && pb_take_shortage();
    luaL_checkstack(L, 4, "results");
    if (status != LUA_OK && status != LUA_YIELD) {
        if (is_interruption(L))
            return raise_interruption(L);
        return is_short && !(call & RUNS_SCRIPT) ? refuse_for_shortage(L) : lua_error(L);
    }
    if (is_refusal(L))
        return finish_refusal(L, is_short);
    if (is_short)
        note_shortage(L);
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
    bool runs_script =
        lua_toboolean(L, lua_upvalueindex(RUNS_ARGUMENT_UPVALUE)) && has_function_argument(L);
    lua_KContext call = (script_locale ? 0 : IS_OUTERMOST) | (runs_script ? RUNS_SCRIPT : 0);
    if (call & IS_OUTERMOST)
        pb_take_shortage();
    int count = lua_gettop(L);
    lua_pushvalue(L, lua_upvalueindex(FUNCTION_UPVALUE));
    lua_insert(L, 1);
    // Catching an error of the script's own function would cut its traceback short.
    if (runs_script && is_in_c_locale()) {
        lua_callk(L, count, LUA_MULTRET, call, finish_call);
        return finish_call(L, LUA_OK, call);
    }
    enter();
    return finish_call(L, lua_pcallk(L, count, LUA_MULTRET, 0, call, finish_call), call);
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

static int core_set_up_notes(lua_State *L)
{
    lua_settop(L, 1);
    lua_setfield(L, LUA_REGISTRYINDEX, NOTE_FUNCTION);
    return 0;
}

void pb_open_boundary(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"enclose", core_enclose},
        {"call_script", core_call_script},
        {"set_up_notes", core_set_up_notes},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
