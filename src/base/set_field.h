// These set a field of the table on top of the stack.
#ifndef PERFBPF_BASE_SET_FIELD_H
#define PERFBPF_BASE_SET_FIELD_H

#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

static inline void pb_set_integer(lua_State *L, const char *key, uint64_t value)
{
    lua_pushinteger(L, (lua_Integer)value);
    lua_setfield(L, -2, key);
}

static inline void pb_set_boolean(lua_State *L, const char *key, bool value)
{
    lua_pushboolean(L, value);
    lua_setfield(L, -2, key);
}

static inline void pb_set_string(lua_State *L, const char *key, const char *value)
{
    lua_pushstring(L, value);
    lua_setfield(L, -2, key);
}

#endif
