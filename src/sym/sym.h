// What the files of src/sym share.
#ifndef PERFBPF_SYM_SYM_H
#define PERFBPF_SYM_SYM_H

#include <gelf.h>
#include <stdint.h>

#include "base/handle.h"

struct pb_elf {
    struct pb_handle handle;
    int fd; // -1 for an image in memory
    char *image;
    uint64_t size;
    Elf *elf;
    void *dwarf; // libdw's view, made on first use
    int (*end_dwarf)(void *dwarf);
    void *frames; // and its view of the unwind table
    int (*end_frames)(void *frames);
};

// The open ELF file that is argument 1. Pointers into it die with the next Lua allocation.
struct pb_elf *pb_check_elf(lua_State *L);

// False if the bytes are not all in the file.
bool pb_read_elf(const struct pb_elf *file, uint64_t offset, size_t size, char *bytes);

// The first section of a type, or NULL.
Elf_Scn *pb_find_section(Elf *elf, GElf_Word type, GElf_Shdr *header);

// Reads a hexadecimal number and the blanks that must follow it.
bool pb_take_hex(const char **cursor, uint64_t *value);

int pb_demangle_rust(lua_State *L);
int pb_elf_symbols(lua_State *L);
int pb_elf_source_line(lua_State *L);
int pb_elf_frame_base(lua_State *L);
int pb_elf_frame_rule(lua_State *L);

// Each adds its functions to the table on top of the stack.
void pb_open_elf(lua_State *L);
void pb_open_symbol_tables(lua_State *L);
void pb_open_symbol_text(lua_State *L);
void pb_open_perf_maps(lua_State *L);
void pb_open_demangler(lua_State *L);
void pb_open_bounds(lua_State *L);
void pb_open_packed(lua_State *L);
void pb_open_frame_rules(lua_State *L);
void pb_open_libdw(lua_State *L);
void pb_open_inlines(lua_State *L);
void pb_open_dwarf_entries(lua_State *L);
void pb_open_capstone(lua_State *L);

static inline void pb_sym_set_integer(lua_State *L, const char *name, uint64_t value)
{
    lua_pushinteger(L, (lua_Integer)value);
    lua_setfield(L, -2, name);
}

static inline void pb_sym_set_string(lua_State *L, const char *name, const char *value)
{
    lua_pushstring(L, value);
    lua_setfield(L, -2, name);
}

#endif
