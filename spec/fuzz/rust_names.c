// Demangles any bytes as a Rust v0 name, with and without its generic arguments.
// seeds: spec/fuzz/rust_names/*
// run: -max_len=2048
#include <lauxlib.h>
#include <stdlib.h>
#include <string.h>

#include "sym/sym.h"

enum { LONGEST_TEXT = 1 << 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L)
        L = luaL_newstate();
    for (int is_bare = 0; is_bare < 2; is_bare++) {
        lua_pushcfunction(L, pb_demangle_rust);
        lua_pushlstring(L, (const char *)data, strnlen((const char *)data, size));
        lua_pushboolean(L, is_bare);
        lua_call(L, 2, 1);
        if (lua_rawlen(L, -1) > LONGEST_TEXT)
            abort();
        lua_pop(L, 1);
    }
    return 0;
}
