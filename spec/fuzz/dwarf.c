// Looks for lines and inlined calls in any bytes; dwarf.lua does the work.
// seeds: $BUILD/workloads/inlined $BUILD/workloads/inlined-dwarf4 $BUILD/workloads/throwing
// run: -max_len=131072
#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "module.h"

static lua_State *start(void)
{
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_requiref(L, "perfbpf.core", luaopen_perfbpf_core, 0);
    if (luaL_dostring(L, "return (require 'spec.fuzz.dwarf')") != LUA_OK) {
        (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
        abort();
    }
    return L;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L)
        L = start();
    lua_pushvalue(L, -1);
    lua_pushlstring(L, (const char *)data, size);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK) {
        (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
        abort();
    }
    return 0;
}
