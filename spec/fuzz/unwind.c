// run: -max_len=4096 -malloc_limit_mb=64
// Any bytes as an unwind table, and any others as a sample's registers, chain and stack. The table
// is both .eh_frame and .debug_frame of a small file, and every address of the sample is given a
// rule.
#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

// The table starts as one that is valid, so that the fuzzer's bytes are its instructions. Whether
// they overwrite that start too is one of the choices.
static const char SCRIPT[] =
    "local core = require 'perfbpf.native'\n"
    "local SP, CODE = 0x7000, 0x1000\n"
    "local function table_of(instructions, is_arm, is_debug, is_signal)\n"
    "  local cie = (is_debug and '\\xff\\xff\\xff\\xff\\1' or '\\0\\0\\0\\0\\1')\n"
    "    .. (is_signal and 'S\\0' or '\\0')\n"
    "    .. (is_arm and '\\1\\x78\\x1e\\x0c\\x1f\\0' or '\\1\\x78\\x10\\x0c\\7\\8\\x90\\1')\n"
    "  local fde = ('I4I8I8'):pack(is_debug and 0 or #cie + 8, CODE, 256) .. instructions\n"
    "  return ('s4s4I4'):pack(cie, fde, 0)\n"
    "end\n"
    "local function sample_of(bytes, is_arm, misc)\n"
    "  local words = {}\n"
    "  for at = 1, #bytes - 1, 2 do\n"
    "    local kind, value = bytes:byte(at, at + 1)\n"
    "    local choices = { SP + value * 8, CODE + value, -128, -512, value << kind // 4, SP + "
    "value }\n"
    "    words[#words + 1] = ('i8'):pack(choices[kind % #choices + 1])\n"
    "  end\n"
    "  local function take(first, count)\n"
    "    return ('c' .. count * 8):pack(table.concat(words, '', first, math.min(#words, first + "
    "count - 1)))\n"
    "  end\n"
    "  local registers, sp = is_arm and 33 or 17, is_arm and 32 or 8\n"
    "  local stack = take(50, math.max(#words - 49, 1))\n"
    "  return ('I4I2I2I8i4i4I8'):pack(9, misc, 0, CODE, 1, 1, 16) .. take(34, 16) .. "
    "('I8'):pack(2)\n"
    "    .. take(1, sp - 1) .. ('I8'):pack(SP) .. take(sp + 1, registers - sp)\n"
    "    .. ('s8I8'):pack(stack, #stack - #bytes % 11)\n"
    "end\n"
    "local function answer(folder, file, choices, question, address)\n"
    "  if question == 'node' then return end\n"
    "  local rule = file and file:frame_rule(address, choices & 2 ~= 0)\n"
    "  local spot = address % 61 ~= 0 and folder:add_spot(rule, address % 59 == 0, choices & 8 ~= "
    "0)\n"
    "  return answer(folder, file, choices, folder:answer(spot or nil, true))\n"
    "end\n"
    "return function(choices, instructions, rest, write_file)\n"
    "  local is_arm = choices & 1 ~= 0\n"
    "  local frames = choices & 16 ~= 0 and instructions\n"
    "    or table_of(instructions, is_arm, choices & 2 ~= 0, choices & 4 ~= 0)\n"
    "  local file <close> = core.elf_open(write_file(frames, is_arm), 'file')\n"
    "  local folder <close> = core.stack_folder(is_arm and 'aarch64' or 'x86_64', 14, 1)\n"
    "  local stream = core.record_stream(nil, {\n"
    "    sample_type = 0x3023, sample_regs_user = is_arm and (1 << 33) - 1 or 0xff01ff })\n"
    "  local sample = sample_of(rest, is_arm, choices >> 5 & 3)\n"
    "  answer(folder, file, choices, folder:take(stream, sample))\n"
    "  answer(folder, file, choices, folder:take(stream, sample))\n"
    "end\n";

enum { NAMES = 1, EH_FRAME, DEBUG_FRAME, SECTIONS };
static const char SECTION_NAMES[] = "\0.eh_frame\0.debug_frame";

struct file_start {
    Elf64_Ehdr header;
    Elf64_Shdr sections[SECTIONS];
    char names[sizeof SECTION_NAMES];
};

static lua_State *L;
static int memory_file;

// write_file(frames, is_arm): gives its path.
static int write_file(lua_State *state)
{
    size_t size;
    const char *frames = lua_tolstring(state, 1, &size);
    struct file_start start = {
        .header = {.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = ET_DYN,
                   .e_machine = lua_toboolean(state, 2) ? EM_AARCH64 : EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_shoff = offsetof(struct file_start, sections),
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_shnum = SECTIONS,
                   .e_shstrndx = NAMES},
        .sections[NAMES] = {.sh_type = SHT_STRTAB,
                            .sh_offset = offsetof(struct file_start, names),
                            .sh_size = sizeof SECTION_NAMES},
    };
    memcpy(start.names, SECTION_NAMES, sizeof SECTION_NAMES);
    for (int section = EH_FRAME; section <= DEBUG_FRAME; section++)
        start.sections[section] = (Elf64_Shdr){.sh_name = section == EH_FRAME ? 1 : 11,
                                               .sh_type = SHT_PROGBITS,
                                               .sh_offset = sizeof start,
                                               .sh_size = size};
    if (pwrite(memory_file, &start, sizeof start, 0) < 0 ||
        pwrite(memory_file, frames, size, sizeof start) < 0)
        abort();
    lua_pushfstring(state, "/proc/self/fd/%d", memory_file);
    return 1;
}

static void start(void)
{
    L = start_lua(SCRIPT);
    memory_file = memfd_create("frames", MFD_CLOEXEC);
}

// The input is a byte of choices, a byte for the table's size, the table, and the sample.
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (size < 2 || size - 2 < bytes[1])
        return 0;
    if (!L)
        start();
    const char *table = (const char *)bytes + 2;
    lua_pushvalue(L, 1);
    lua_pushinteger(L, bytes[0]);
    lua_pushlstring(L, table, bytes[1]);
    lua_pushlstring(L, table + bytes[1], size - 2 - bytes[1]);
    lua_pushcfunction(L, write_file);
    require_ok(L, lua_pcall(L, 4, 0, 0));
    return 0;
}
