// A short-lived view of one file's DWARF, with a libelf handle of its own.
#ifndef PERFBPF_SYM_DWARF_FILE_H
#define PERFBPF_SYM_DWARF_FILE_H

#include <gelf.h>
#include <stdbool.h>

#include "sym/libdw.h"

#ifdef PERFBPF_WITH_LIBDW

struct pb_dwarf_file {
    char *image;
    Elf *elf;
    Dwarf *dwarf;
    const Elf_Data *info; // .debug_info
    size_t size;          // of all the sections that were read, expanded
};

// Fills in a section's header, and gives its name; "" if either cannot be read.
const char *pb_describe_section(Elf *elf, Elf_Scn *section, GElf_Shdr *header);

void pb_hide_debug_sections(Elf *elf, bool (*is_kept)(const char *name));

// As dwarf_begin_elf, but it refuses what libdw would read past the end of.
Dwarf *pb_begin_dwarf(Elf *elf);

// Reads the sections that tell of functions and lines, from `bytes`, or without them from `fd`.
// Close the file even if this fails.
bool pb_open_dwarf_file(struct pb_dwarf_file *file, int fd, const char *bytes, size_t size);

void pb_close_dwarf_file(struct pb_dwarf_file *file);

#endif

#endif
