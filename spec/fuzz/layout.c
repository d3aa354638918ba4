// Builds a type from the input, then decodes and encodes with it; layout.lua does the work.
// run: -max_len=2048 -timeout=60
#include <stdint.h>
#include <stdlib.h>

#include "state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L)
        L = start_lua("return require 'spec.fuzz.layout'");
    lua_pushvalue(L, -1);
    lua_pushlstring(L, (const char *)data, size);
    require_ok(L, lua_pcall(L, 1, 0, 0));
    return 0;
}
