// A view of one file's DWARF, with a libelf handle of its own.
#ifndef PERFBPF_SYM_DWARF_FILE_H
#define PERFBPF_SYM_DWARF_FILE_H

#include <gelf.h>
#include <lua.h>
#include <stdbool.h>

#include "sym/libdw.h"

#ifdef PERFBPF_WITH_LIBDW

struct pb_dwarf_file {
    char *image;
    Elf *elf;
    Dwarf *dwarf;
    const Elf_Data *info;  // .debug_info
    const Elf_Data *types; // .debug_types
    size_t size;           // of all the sections that were read, expanded
};

// Fills in a section's header, and gives its name; "" if either cannot be read.
const char *pb_describe_section(Elf *elf, Elf_Scn *section, GElf_Shdr *header);

void pb_hide_debug_sections(Elf *elf, bool (*is_kept)(const char *name));

// As dwarf_begin_elf, but it refuses what libdw would read past the end of.
Dwarf *pb_begin_dwarf(Elf *elf);

// A file's DWARF, with the part that dwz has moved out of it.
struct pb_dwarf_files {
    struct pb_dwarf_file own, shared;
};

enum pb_dwarf_use { PB_DWARF_LINES, PB_DWARF_VARIABLES };

// Reads the sections that one use needs. Arguments 1 and 2 are each a file's bytes or its
// descriptor, which is not kept; the second may be nil. Close the files even if this fails.
bool pb_open_dwarf_files(lua_State *L, struct pb_dwarf_files *files, enum pb_dwarf_use use);

void pb_close_dwarf_files(struct pb_dwarf_files *files);

// As dwarf_formstring, but NULL for a string that has no end.
const char *pb_dwarf_string(const struct pb_dwarf_files *files, Dwarf_Attribute *attribute);

bool pb_may_hold_functions(int tag);

#endif

#endif
