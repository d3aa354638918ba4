// Builds a type from the input, then decodes and encodes with it; layout.lua does the work.
// run: -max_len=2048 -timeout=60
#include <stdint.h>
#include <stdlib.h>

#include "state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return run_lua("return require 'spec.fuzz.layout'", data, size);
}
