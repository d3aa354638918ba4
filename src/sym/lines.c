// Source lines, through libdw.
#include "base/check.h"
#include "sym/dwarf_file.h"
#include "sym/sym.h"

#ifdef PERFBPF_WITH_LIBDW

static int end_dwarf(void *dwarf)
{
    return pb_libdw.dwarf_end(dwarf);
}

// clang writes no .debug_aranges, the index that dwarf_addrdie relies on.
static bool find_unit(Dwarf *dwarf, Dwarf_Addr address, Dwarf_Die *die)
{
    if (pb_libdw.dwarf_addrdie(dwarf, address, die))
        return true;
    for (Dwarf_CU *unit = NULL;
         !pb_libdw.dwarf_get_units(dwarf, unit, &unit, NULL, NULL, die, NULL);)
        if (die->addr && pb_libdw.dwarf_haspc(die, address) > 0)
            return true;
    return false;
}

static int push_source_line(lua_State *L, struct pb_elf *file, Dwarf_Addr address)
{
    if (!file->end_dwarf && !pb_load_libdw()) {
        file->end_dwarf = end_dwarf;
        file->dwarf = pb_begin_dwarf(file->elf);
    }
    Dwarf_Die unit;
    if (!file->dwarf || !find_unit(file->dwarf, address, &unit))
        return 0;
    Dwarf_Line *line = pb_libdw.dwarf_getsrc_die(&unit, address);
    int number;
    if (!line || pb_libdw.dwarf_lineno(line, &number) != 0)
        return 0;
    lua_pushstring(L, pb_libdw.dwarf_linesrc(line, NULL, NULL));
    lua_pushinteger(L, number);
    return 2;
}

#else

static int push_source_line(lua_State *L, struct pb_elf *file, uint64_t address)
{
    (void)L, (void)file, (void)address;
    return 0;
}

#endif

int pb_elf_source_line(lua_State *L)
{
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    return push_source_line(L, pb_check_elf(L), address);
}
