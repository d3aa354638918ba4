// How much of the stack a function holds at an address, from the file's unwind table.
#include "base/check.h"
#include "sym/libdw.h"
#include "sym/sym.h"

#ifdef PERFBPF_WITH_LIBDW

#include <dwarf.h>
#include <stdlib.h>

static int end_frames(void *frames)
{
    return pb_libdw.dwarf_cfi_end(frames);
}

static int push_frame_base(lua_State *L, struct pb_elf *file, Dwarf_Addr address)
{
    if (!file->end_frames && !pb_load_libdw()) {
        file->end_frames = end_frames;
        file->frames = pb_libdw.dwarf_getcfi_elf(file->elf);
    }
    Dwarf_Frame *frame;
    if (!file->frames || pb_libdw.dwarf_cfi_addrframe(file->frames, address, &frame) != 0)
        return 0;
    Dwarf_Op *rule;
    size_t length;
    bool is_known = pb_libdw.dwarf_frame_cfa(frame, &rule, &length) == 0 && length > 0;
    bool is_sum = is_known && length == 1 && rule->atom == DW_OP_bregx;
    lua_pushinteger(L, is_sum ? (lua_Integer)rule->number : -1);
    lua_pushinteger(L, is_sum ? (lua_Integer)rule->number2 : 0);
    free(frame);
    return is_known ? 2 : 0;
}

#else

static int push_frame_base(lua_State *L, struct pb_elf *file, uint64_t address)
{
    (void)L, (void)file, (void)address;
    return 0;
}

#endif

int pb_elf_frame_base(lua_State *L)
{
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    return push_frame_base(L, pb_check_elf(L), address);
}
