// The Lua state in which a fuzzer runs its script.
#ifndef PERFBPF_FUZZ_STATE_H
#define PERFBPF_FUZZ_STATE_H

#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "module.h"

static inline void require_ok(lua_State *L, int status)
{
    if (status != LUA_OK) {
        (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
        abort();
    }
}

// The function that the script returns is left alone on the stack.
static inline lua_State *start_lua(const char *script)
{
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_requiref(L, "perfbpf.core", luaopen_perfbpf_core, 0);
    lua_settop(L, 0);
    require_ok(L, luaL_loadstring(L, script));
    require_ok(L, lua_pcall(L, 0, 1, 0));
    return L;
}

// Gives one input, as a string, to the function that the script returns.
static inline int run_lua(const char *script, const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L)
        L = start_lua(script);
    lua_pushvalue(L, -1);
    lua_pushlstring(L, (const char *)data, size);
    require_ok(L, lua_pcall(L, 1, 0, 0));
    return 0;
}

#endif
