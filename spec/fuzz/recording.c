// Reads any bytes as a perf.data file, and gives them to the tools; recording.lua does the work.
// seeds: $($LUA spec/fuzz/recording_seeds.lua $work)
// A search for leaks after each input would take most of the time; there is still one at the end.
// run: -max_len=32768 -detect_leaks=0
#include <stdint.h>
#include <stdlib.h>

#include "state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return run_lua("return require 'spec.fuzz.recording'", data, size);
}
