// Source lines, through libdw.
#include "base/check.h"
#include "sym/libdw.h"
#include "sym/sym.h"

#ifdef PERFBPF_WITH_LIBDW

#include <string.h>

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

// libdw 0.188 reads past a string section that does not end in a NUL.
static bool has_whole_strings(Elf *elf)
{
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        bool holds_strings = name && !strstr(name, "_str_offsets") &&
                             (strstr(name, "debug_str") || strstr(name, "debug_line_str"));
        const Elf_Data *data = holds_strings ? elf_getdata(section, NULL) : NULL;
        if (data && data->d_buf && data->d_size > 0 && ((char *)data->d_buf)[data->d_size - 1])
            return false;
    }
    return true;
}

static void open_dwarf(struct pb_elf *file)
{
    file->end_dwarf = end_dwarf;
    file->dwarf = pb_libdw.dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    // Only now are compressed sections expanded.
    if (file->dwarf && !has_whole_strings(file->elf)) {
        end_dwarf(file->dwarf);
        file->dwarf = NULL;
    }
}

static int push_source_line(lua_State *L, struct pb_elf *file, Dwarf_Addr address)
{
    if (!file->end_dwarf && !pb_load_libdw())
        open_dwarf(file);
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
