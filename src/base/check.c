#include "base/check.h"

#include <lauxlib.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"

static const lua_Integer FIRST_INEXACT_FLOAT = (lua_Integer)1 << 53;

void pb_raise_type(lua_State *L, int index, const char *what, const char *expected)
{
    if (lua_type(L, index) == LUA_TNUMBER)
        pb_raise(L, "%s must be %s, got %s", what, expected, luaL_tolstring(L, index, NULL));
    const char *actual = lua_isnone(L, index) ? "nil" : luaL_typename(L, index);
    if (!lua_isnone(L, index) && luaL_getmetafield(L, index, "__name") == LUA_TSTRING)
        actual = lua_tostring(L, -1);
    pb_raise(L, "%s must be %s, got %s", what, expected, actual);
}

bool pb_to_integer(lua_State *L, int index, lua_Integer *value)
{
    int is_whole = 0;
    *value = lua_tointegerx(L, index, &is_whole);
    if (lua_isinteger(L, index))
        return true;
    return is_whole && lua_type(L, index) == LUA_TNUMBER &&
           *value<FIRST_INEXACT_FLOAT && * value> - FIRST_INEXACT_FLOAT;
}

lua_Integer pb_check_integer(lua_State *L, int index, const char *what)
{
    lua_Integer value;
    if (!pb_to_integer(L, index, &value))
        pb_raise_type(L, index, what, "an integer");
    return value;
}

lua_Integer pb_check_range(lua_State *L, int index, const char *what, lua_Integer min,
                           lua_Integer max)
{
    lua_Integer value = pb_check_integer(L, index, what);
    if (value < min || value > max)
        pb_raise(L, "%s is out of range: %I is not in %I..%I", what, value, min, max);
    return value;
}

int pb_check_int(lua_State *L, int index, const char *what)
{
    return (int)pb_check_range(L, index, what, INT_MIN, INT_MAX);
}

int pb_opt_int(lua_State *L, int index, const char *what, int fallback)
{
    return lua_isnoneornil(L, index) ? fallback : pb_check_int(L, index, what);
}

bool pb_check_boolean(lua_State *L, int index, const char *what)
{
    if (!lua_isboolean(L, index))
        pb_raise_type(L, index, what, "a boolean");
    return lua_toboolean(L, index);
}

void pb_check_table(lua_State *L, int index, const char *what)
{
    if (!lua_istable(L, index))
        pb_raise_type(L, index, what, "a table");
}

int pb_check_list(lua_State *L, int index, const char *what)
{
    enum { MOST_ITEMS = 1 << 24 };
    pb_check_table(L, index, what);
    if (lua_rawlen(L, index) > MOST_ITEMS)
        pb_raise(L, "too many %s", what);
    return (int)lua_rawlen(L, index);
}

lua_Integer pb_check_item(lua_State *L, int list, int item, lua_Integer min, lua_Integer max)
{
    lua_rawgeti(L, list, item + 1);
    lua_Integer value = pb_check_range(L, -1, "item", min, max);
    lua_pop(L, 1);
    return value;
}

const char *pb_check_bytes(lua_State *L, int index, const char *what, size_t *size)
{
    if (lua_type(L, index) != LUA_TSTRING)
        pb_raise_type(L, index, what, "a string");
    return lua_tolstring(L, index, size);
}

const char *pb_check_cstring(lua_State *L, int index, const char *what)
{
    size_t size;
    const char *text = pb_check_bytes(L, index, what, &size);
    if (strlen(text) != size)
        pb_raise(L, "%s must not contain a NUL byte", what);
    return text;
}

const char *pb_opt_cstring(lua_State *L, int index, const char *what)
{
    return lua_isnoneornil(L, index) ? NULL : pb_check_cstring(L, index, what);
}
