// Looks for lines, inlined calls, types and arguments in any bytes; dwarf.lua does the work.
// seeds: $BUILD/workloads/inlined $BUILD/workloads/inlined-dwarf4 $BUILD/workloads/throwing
// seeds: $BUILD/workloads/passing $BUILD/workloads/passing-* $BUILD/workloads/classes
// run: -max_len=131072
#include <stdint.h>
#include <stdlib.h>

#include "state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return run_lua("return require 'spec.fuzz.dwarf'", data, size);
}
