#include "sym/sym.h"

#include "module.h"

void pb_open_sym(lua_State *L)
{
    pb_open_elf(L);
    pb_open_symbol_tables(L);
    pb_open_symbol_text(L);
    pb_open_perf_maps(L);
    pb_open_demangler(L);
    pb_open_bounds(L);
    pb_open_packed(L);
    pb_open_frame_rules(L);
    pb_open_libdw(L);
    pb_open_inlines(L);
    pb_open_dwarf_entries(L);
    pb_open_capstone(L);
}
