// What the files of src/types share among themselves.
#ifndef PERFBPF_TYPES_TYPES_H
#define PERFBPF_TYPES_TYPES_H

#include <lauxlib.h>

#include "types/layout.h"

// A layout's user value holds each node's name and enum values at these indices.
static inline lua_Integer pb_name_slot(uint32_t position)
{
    return 2 * (lua_Integer)position + 1;
}

static inline lua_Integer pb_enum_slot(uint32_t position)
{
    return 2 * (lua_Integer)position + 2;
}

static inline bool pb_has_members(const struct pb_node *node)
{
    return node->kind == PB_STRUCT || node->kind == PB_UNION;
}

static inline bool pb_is_text(const struct pb_node *node)
{
    return node->kind == PB_STRING || node->kind == PB_BYTES;
}

// The integer or boolean at `data`, sign-extended if it is signed.
uint64_t pb_read_integer(const struct pb_node *node, const unsigned char *data);

// Finds a member by name, through anonymous members, and adds its offset to `offset`.
const struct pb_node *pb_find_member(const struct pb_node *parent, const char *name, size_t length,
                                     uint32_t *offset);

int pb_new_layout(lua_State *L);
void pb_define_layout(lua_State *L, const luaL_Reg *methods);
void pb_open_btf(lua_State *L);
void pb_open_btf_file(lua_State *L);

#endif
