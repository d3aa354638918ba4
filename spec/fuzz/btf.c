// Reads any bytes as the kernel's BTF and as a module's; btf.lua does the work.
// run: -max_len=1024
#include <stdint.h>
#include <stdlib.h>

#include "state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L)
        L = start_lua("return require 'spec.fuzz.btf'");
    lua_pushvalue(L, -1);
    lua_pushlstring(L, (const char *)data, size);
    require_ok(L, lua_pcall(L, 1, 0, 0));
    return 0;
}
