// Reads any bytes as the kernel's BTF and as a module's; btf.lua does the work.
// run: -max_len=1024
#include <stdint.h>
#include <stdlib.h>

#include "state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return run_lua("return require 'spec.fuzz.btf'", data, size);
}
