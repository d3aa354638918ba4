// Reads any bytes as an ELF file and as kallsyms, through the Lua layer.
// seeds: $BUILD/workloads/profiled-plugin $BUILD/workloads/profiled-stripped
// seeds: $BUILD/workloads/probed
// run: -max_len=65536
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

static const char EXERCISE[] =
    "local core = require 'perfbpf.native'\n"
    "local elf = require 'perfbpf.symbols.elf'\n"
    "local lookup = require 'perfbpf.symbols.lookup'\n"
    "return function(bytes, path)\n"
    "  local file <close>, message = elf.open(path)\n"
    "  local image <close> = elf.from_bytes(bytes, 'image')\n"
    "  assert(file or type(message) == 'string')\n"
    "  for _, each in pairs { file, image } do\n"
    "    local symbols = each:symbols()\n"
    "    for index = 1, math.min(#symbols, 32) do\n"
    "      local symbol = symbols[index]\n"
    "      local name, start = each:function_at(symbol.address)\n"
    "      assert(not name or not math.ult(symbol.address, start))\n"
    "      each:symbols(symbol.name)\n"
    "      each:address_of(each:offset_of(symbol.address) or 0)\n"
    "    end\n"
    "    local names = lookup.new(each, function() return each end)\n"
    "    for index = 1, math.min(#each.sections, 64) do\n"
    "      names:function_at(each.sections[index].address + 20)\n"
    "      names:variable_at(each.sections[index].address + 20)\n"
    "    end\n"
    "    each:usdt()\n"
    "    each:debug_file()\n"
    "    if each == file and symbols[1] then each:source_line(symbols[#symbols].address) end\n"
    "  end\n"
    "  if not file then\n"
    "    local table = core.parse_kallsyms(bytes)\n"
    "    for _, symbol in ipairs(table:list()) do\n"
    "      table:at(symbol.address + 1)\n"
    "      table:variable_at(symbol.address + 1)\n"
    "    end\n"
    "    core.parse_eh_frame(bytes, 0, 8):last_from(-1)\n"
    "  end\n"
    "end\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lua_State *L;
    if (!L)
        L = start_lua(EXERCISE);
    int fd = memfd_create("input", MFD_CLOEXEC);
    if (fd < 0 || write(fd, data, size) != (ssize_t)size)
        abort();
    lua_pushvalue(L, -1);
    lua_pushlstring(L, (const char *)data, size);
    lua_pushfstring(L, "/proc/self/fd/%d", fd);
    require_ok(L, lua_pcall(L, 2, 0, 0));
    close(fd);
    return 0;
}
