// The bounds of functions, from the bytes of an .eh_frame section. Like a symbol table, the result
// lives in Lua's memory and outlives its file.
#include "base/check.h"
#include "sym/frame_entry.h"
#include "sym/sort.h"
#include "sym/sym.h"

#define BOUNDS "perfbpf.function_bounds"

struct range {
    uint64_t start, size;
};

struct bounds {
    size_t count;
    const struct range **by_address;
    struct range ranges[]; // in the section's order
};

// Counts the functions, and with `bounds` lists them.
static size_t read_ranges(struct pb_frame_table *table, struct bounds *bounds)
{
    size_t count = 0;
    struct pb_frame_entry entry;
    for (size_t offset = 0; pb_read_frame_entry(table, offset, &entry); offset = entry.end) {
        if (bounds && entry.size > 0) {
            bounds->ranges[count] = (struct range){entry.start, entry.size};
            bounds->by_address[count] = &bounds->ranges[count];
        }
        count += entry.size > 0;
    }
    return count;
}

static int core_parse_eh_frame(lua_State *L)
{
    struct pb_frame_table table = {.last_common.offset = SIZE_MAX};
    table.bytes = (const uint8_t *)pb_check_bytes(L, 1, "bytes", &table.size);
    table.address = (uint64_t)pb_check_integer(L, 2, "address");
    table.word_size = (unsigned)pb_check_range(L, 3, "word size", 4, 8);
    size_t capacity = read_ranges(&table, NULL);
    struct bounds *bounds = lua_newuserdatauv(
        L, sizeof *bounds + capacity * (sizeof(struct range) + sizeof(void *)), 0);
    bounds->by_address = (const struct range **)(bounds->ranges + capacity);
    bounds->count = read_ranges(&table, bounds);
    const void **room = (const void **)lua_newuserdatauv(L, bounds->count * sizeof *room, 0);
    pb_sort_by_address((const void **)bounds->by_address, bounds->count, room);
    lua_pop(L, 1);
    luaL_setmetatable(L, BOUNDS);
    return 1;
}

static int bounds_last_from(lua_State *L)
{
    const struct bounds *bounds = luaL_checkudata(L, 1, BOUNDS);
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    size_t below = pb_count_up_to((const void *const *)bounds->by_address, bounds->count, address);
    if (below == 0)
        return 0;
    const struct range *range = bounds->by_address[below - 1];
    int given = range + 1 < bounds->ranges + bounds->count ? 2 : 1;
    for (int i = 0; i < given; i++) {
        lua_pushinteger(L, (lua_Integer)range[i].start);
        lua_pushinteger(L, (lua_Integer)range[i].size);
    }
    return 2 * given;
}

void pb_open_bounds(lua_State *L)
{
    static const luaL_Reg METHODS[] = {{"last_from", bounds_last_from}, {NULL, NULL}};
    luaL_newmetatable(L, BOUNDS);
    luaL_newlib(L, METHODS);
    lua_setfield(L, -2, "__index");
    pb_sym_set_string(L, "__metatable", BOUNDS);
    lua_pop(L, 1);
    lua_pushcfunction(L, core_parse_eh_frame);
    lua_setfield(L, -2, "parse_eh_frame");
}
