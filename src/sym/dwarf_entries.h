// A file's DWARF as a tree of entries, which Lua reads one at a time and knows by their ids.
//
// A finalizer may close the handle, so each method makes its result's table first, and checks the
// handle again after it has pushed a string.
#ifndef PERFBPF_SYM_DWARF_ENTRIES_H
#define PERFBPF_SYM_DWARF_ENTRIES_H

#include "base/handle.h"
#include "sym/dwarf_file.h"

#ifdef PERFBPF_WITH_LIBDW

struct pb_entries {
    struct pb_handle handle;
    struct pb_dwarf_files files;
};

// The open handle that is argument 1.
struct pb_entries *pb_check_entries(lua_State *L);

// Finds the entry whose id is argument 2.
bool pb_find_entry(lua_State *L, Dwarf_Die *die);

lua_Integer pb_entry_id(const struct pb_entries *entries, Dwarf_Die *die);

// As dwarf_siblingof, but a damaged link never leads backwards.
bool pb_next_sibling(Dwarf_Die *die);

// The methods that search, in dwarf_search.c.
int pb_entries_function_at(lua_State *L);
int pb_entries_types_named(lua_State *L);
int pb_entries_type_names(lua_State *L);
int pb_entries_scopes(lua_State *L);
int pb_entries_body_start(lua_State *L);

#endif

#endif
