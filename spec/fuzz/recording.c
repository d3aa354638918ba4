// Reads any bytes as a perf.data file, and gives them to the tools; recording.lua does the work.
// seeds: $($LUA spec/fuzz/recording_seeds.lua $work)
// A search for leaks after each input would take most of the time; there is still one at the end.
// run: -max_len=32768 -detect_leaks=0
#include <stdint.h>
#include <stdlib.h>

#include "state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L)
        L = start_lua("return require 'spec.fuzz.recording'");
    lua_pushvalue(L, -1);
    lua_pushlstring(L, (const char *)data, size);
    require_ok(L, lua_pcall(L, 1, 0, 0));
    return 0;
}
