// A sample's data_src word, as named parts.
#include <lauxlib.h>

#include "base/printable.h"
#include "ring/decode.h"

// The bit fields of perf_mem_data_src, lowest first.
static const struct part {
    const char *key;
    unsigned width;
    bool is_set; // each bit has a name; otherwise each value has
    const char *names[32];
} PARTS[] = {
    {"mem_op", 5, true, {"na", "load", "store", "pfetch", "exec"}},
    {"mem_lvl",
     14,
     true,
     {"na", "hit", "miss", "l1", "lfb", "l2", "l3", "loc_ram", "rem_ram1", "rem_ram2", "rem_cce1",
      "rem_cce2", "io", "unc"}},
    {"mem_snoop", 5, true, {"na", "none", "hit", "miss", "hitm"}},
    {"mem_lock", 2, true, {"na", "locked"}},
    {"mem_dtlb", 7, true, {"na", "hit", "miss", "l1", "l2", "wk", "os"}},
    {"mem_lvl_num",
     4,
     false,
     {"na", "l1", "l2", "l3", "l4", "l2_mhb", "msc", "l0", "unc", "cxl", "io", "any_cache", "lfb",
      "ram", "pmem", "na"}},
    {"mem_remote", 1, false, {NULL}},
    {"mem_snoopx", 2, true, {"fwd", "peer"}},
    {"mem_blk", 3, true, {"na", "data", "addr"}},
    {"mem_hops", 3, false, {"na", "core", "node", "socket", "board"}},
    {"mem_region",
     5,
     false,
     {"na", "rsvd", "l_share", "l_non_share", "o_io", "o_share", "o_non_share", "mmio", "mem0",
      "mem1", "mem2", "mem3", "mem4", "mem5", "mem6", "mem7"}},
};

// Such as "hit|l1": a string, so that it can be compared, printed and used as a key.
static void push_set(lua_State *L, const struct part *part, unsigned bits)
{
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    if (bits == 0)
        luaL_addstring(&text, "na");
    for (; bits; bits &= bits - 1) {
        luaL_addstring(&text, part->names[__builtin_ctz(bits)]);
        if (bits & (bits - 1))
            luaL_addchar(&text, '|');
    }
    luaL_pushresult(&text);
}

void pb_push_data_source(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    (void)format;
    enum { PART_COUNT = sizeof PARTS / sizeof PARTS[0] };
    uint64_t word = pb_u64(at);
    pb_new_printable(L, 0, PART_COUNT + 1);
    pb_set_integer(L, "val", word);
    for (const struct part *part = PARTS; part < PARTS + PART_COUNT; part++) {
        unsigned value = word & ((1U << part->width) - 1);
        if (part->width == 1)
            lua_pushboolean(L, (int)value);
        else if (part->is_set)
            push_set(L, part, value);
        else if (part->names[value])
            lua_pushstring(L, part->names[value]);
        else
            lua_pushfstring(L, "%d", (int)value);
        lua_setfield(L, -2, part->key);
        word >>= part->width;
    }
}
