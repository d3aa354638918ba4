// Reads any bytes as a perf map, in two pieces, and looks up both ends of each entry.
// seeds: spec/fuzz/perf_map.txt
#include <stdint.h>
#include <stdlib.h>

#include "state.h"

static const char EXERCISE[] = "local core = require 'perfbpf.native'\n"
                               "return function(bytes)\n"
                               "  local index = core.perf_map_index()\n"
                               "  index:add(bytes:sub(1, #bytes // 2))\n"
                               "  index:add(bytes, #bytes % 2 == 0)\n"
                               "  for number = 1, index:count() do\n"
                               "    local start, size = index:extent(number)\n"
                               "    local name, _, _, newest = index:at(start, number // 2)\n"
                               "    assert(#name > 0 and newest >= number)\n"
                               "    index:at(start + size - 1)\n"
                               "  end\n"
                               "end\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L)
        L = start_lua(EXERCISE);
    lua_pushvalue(L, -1);
    lua_pushlstring(L, (const char *)data, size);
    lua_call(L, 1, 0); // an error aborts
    return 0;
}
