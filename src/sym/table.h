// A table of symbols. It lives wholly in Lua's memory, so it needs no closing and outlives its
// file.
#ifndef PERFBPF_SYM_TABLE_H
#define PERFBPF_SYM_TABLE_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pb_symbol {
    uint64_t address;
    uint64_t size;     // 0 if unknown
    uint64_t limit;    // how far a symbol of unknown size may reach
    const char *name;  // in the table's own text
    const char *owner; // the ELF version or the kernel module, or NULL
    uint32_t rank;     // among symbols at one address, the lowest names it
    uint8_t type;      // STT_*
    uint8_t binding;   // STB_*
    bool is_code;
    bool is_hidden; // not the default version
};

// Symbols by address, without aliases. It is made on first use.
struct pb_symbol_index {
    const struct pb_symbol **symbols;
    size_t count;
};

struct pb_symbol_table {
    size_t count;
    struct pb_symbol *symbols;
    const struct pb_symbol **unindexed; // the room that is left for the indexes
    struct pb_symbol_index functions, variables;
    char *text;         // followed by a NUL
    bool ranks_by_name; // pb_rank_alias stands in for each `rank`, and only aliases pay for it
};

// Pushes an empty table with room for `capacity` symbols and `text_size` bytes of names.
struct pb_symbol_table *pb_new_symbol_table(lua_State *L, size_t capacity, size_t text_size);

// Prefers the name that a programmer would have written: `read` to `__libc_read`.
uint32_t pb_rank_alias(const struct pb_symbol *symbol);

#endif
