// An index of a perf map's lines, "START SIZE name". They only ever get added, and may overlap in
// any way, so each is hashed by the block that it starts in, at a block size that it fits in. What
// covers an address then starts in that address's block or in the one before.
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "sym/sym.h"

#define INDEX "perfbpf.perf_map_index"

enum { TEXTS = 1, STORAGE = 2 }; // the user values
enum { SMALLEST_SHIFT = 8, SHIFT_STEP = 4, LARGEST_SHIFT = 48 };
enum { FIRST_CAPACITY = 64, LARGEST_CAPACITY = 1 << 30, LARGEST_SEARCHED = 1 << 20 };

struct entry {
    uint64_t start, size;
    const char *name; // in one of TEXTS
    uint32_t name_size;
    uint32_t older; // the next in its bucket
};

// Entries are numbered from 1, in the order of their lines.
struct index {
    struct entry *entries;
    uint32_t *buckets; // the newest entry in each
    uint32_t count, capacity;
    uint64_t shifts; // a bit for each block size in use
};

static uint32_t *bucket_of(const struct index *index, uint64_t block, int shift)
{
    uint64_t hash = (block ^ (uint64_t)shift << 56) * 0x9e3779b97f4a7c15U;
    return &index->buckets[hash >> 32 & (index->capacity - 1)];
}

static void link_entry(struct index *index, uint32_t number)
{
    struct entry *entry = &index->entries[number];
    int shift = SMALLEST_SHIFT;
    while (entry->size > 1ULL << shift)
        shift += SHIFT_STEP;
    uint32_t *bucket = bucket_of(index, entry->start >> shift, shift);
    entry->older = *bucket;
    *bucket = number;
    index->shifts |= 1ULL << shift;
}

// The index is argument 1.
static void grow(lua_State *L, struct index *index)
{
    if (index->capacity == LARGEST_CAPACITY)
        pb_raise(L, "a perf map has too many lines");
    uint32_t capacity = index->capacity ? index->capacity * 2 : FIRST_CAPACITY;
    struct entry *entries = lua_newuserdatauv(L, capacity * (sizeof *entries + sizeof capacity), 0);
    if (index->count > 0)
        memcpy(entries + 1, index->entries + 1, index->count * sizeof *entries);
    lua_setiuservalue(L, 1, STORAGE);
    index->entries = entries;
    index->buckets = memset(entries + capacity, 0, capacity * sizeof capacity);
    index->capacity = capacity;
    for (uint32_t number = 1; number <= index->count; number++)
        link_entry(index, number);
}

// The line ends in a newline, at `end`. One that was written to a truncated file may follow zeros.
static bool parse_line(const char *line, const char *end, struct entry *entry)
{
    static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    while (*line == ' ' || *line == '\t' || *line == '\0')
        line++;
    if (!pb_take_hex(&line, &entry->start) || !pb_take_hex(&line, &entry->size))
        return false;
    while (end > line && strchr(" \t\r", end[-1]))
        end--;
    entry->name = line;
    entry->name_size = (uint32_t)strnlen(line, (size_t)(end - line));
    return entry->size > 0 && entry->size <= 1ULL << LARGEST_SHIFT && entry->name_size > 0;
}

static bool have_same_name(const struct entry *a, const struct entry *b)
{
    return a->name_size == b->name_size && memcmp(a->name, b->name, a->name_size) == 0;
}

static bool overlap(const struct entry *a, const struct entry *b)
{
    return a->start - b->start < b->size || b->start - a->start < a->size;
}

// Whether the newest entry that touches any of these addresses says the very same. A range that is
// too large to search counts as new.
static bool is_in_force(const struct index *index, const struct entry *entry)
{
    uint32_t found = 0;
    if (entry->size > LARGEST_SEARCHED)
        return false;
    for (uint64_t shifts = index->shifts; shifts; shifts &= shifts - 1) {
        int shift = __builtin_ctzll(shifts);
        uint64_t before = (entry->start >> shift) - 1;
        for (uint64_t step = 0; step <= (entry->size >> shift) + 2; step++) {
            uint32_t number = *bucket_of(index, before + step, shift);
            for (; number > found; number = index->entries[number].older)
                if (overlap(&index->entries[number], entry))
                    found = number;
        }
    }
    return found && index->entries[found].start == entry->start &&
           index->entries[found].size == entry->size &&
           have_same_name(&index->entries[found], entry);
}

// Pops a string into the table below it, where it lives as long as the index.
static void keep_text(lua_State *L)
{
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

// index:add(text, only_news)
static int index_add(lua_State *L)
{
    struct index *index = luaL_checkudata(L, 1, INDEX);
    size_t size;
    const char *line = pb_check_bytes(L, 2, "text", &size), *text_end = line + size;
    bool only_news = lua_toboolean(L, 3);
    lua_getiuservalue(L, 1, TEXTS);
    if (!only_news) {
        lua_pushvalue(L, 2);
        keep_text(L);
    }
    for (const char *end; (end = memchr(line, '\n', (size_t)(text_end - line))); line = end + 1) {
        struct entry entry;
        if (!parse_line(line, end, &entry) || (only_news && is_in_force(index, &entry)))
            continue;
        if (only_news) {
            entry.name = lua_pushlstring(L, entry.name, entry.name_size);
            keep_text(L);
        }
        if (index->count + 1 >= index->capacity)
            grow(L, index);
        index->entries[++index->count] = entry;
        link_entry(index, index->count);
    }
    return 0;
}

struct query {
    uint64_t address;
    uint32_t last;              // later entries do not count
    const struct entry *unlike; // nor, if it is given, do those with its name
};

static bool answers(const struct entry *entry, struct query query)
{
    return query.address >= entry->start && query.address - entry->start < entry->size &&
           !(query.unlike && have_same_name(entry, query.unlike));
}

// Gives 0 if there is none.
static uint32_t newest(const struct index *index, struct query query)
{
    uint32_t found = 0;
    for (uint64_t shifts = index->shifts; shifts; shifts &= shifts - 1) {
        int shift = __builtin_ctzll(shifts);
        for (uint64_t back = 0; back < 2; back++) {
            uint32_t number = *bucket_of(index, (query.address >> shift) - back, shift);
            for (; number > found; number = index->entries[number].older)
                if (number <= query.last && answers(&index->entries[number], query))
                    found = number;
        }
    }
    return found;
}

static int index_at(lua_State *L)
{
    const struct index *index = luaL_checkudata(L, 1, INDEX);
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    uint32_t since = (uint32_t)luaL_optinteger(L, 3, index->count);
    uint32_t number = newest(index, (struct query){address, index->count, NULL});
    if (number == 0)
        return 0;
    const struct entry *entry = &index->entries[number];
    uint32_t rival = number > since ? newest(index, (struct query){address, number, entry}) : 0;
    bool has_changed = rival > 0 && rival >= newest(index, (struct query){address, since, NULL});
    lua_pushlstring(L, entry->name, entry->name_size);
    lua_pushinteger(L, (lua_Integer)entry->start);
    lua_pushboolean(L, has_changed);
    lua_pushinteger(L, number);
    return 4;
}

static int index_extent(lua_State *L)
{
    const struct index *index = luaL_checkudata(L, 1, INDEX);
    lua_Integer number = pb_check_integer(L, 2, "number");
    luaL_argcheck(L, number >= 1 && number <= index->count, 2, "no such entry");
    lua_pushinteger(L, (lua_Integer)index->entries[number].start);
    lua_pushinteger(L, (lua_Integer)index->entries[number].size);
    return 2;
}

static int index_count(lua_State *L)
{
    const struct index *index = luaL_checkudata(L, 1, INDEX);
    lua_pushinteger(L, index->count);
    return 1;
}

static int core_perf_map_index(lua_State *L)
{
    *(struct index *)lua_newuserdatauv(L, sizeof(struct index), 2) = (struct index){0};
    lua_newtable(L);
    lua_setiuservalue(L, -2, TEXTS);
    luaL_setmetatable(L, INDEX);
    return 1;
}

void pb_open_perf_maps(lua_State *L)
{
    static const luaL_Reg METHODS[] = {
        {"add", index_add},     {"at", index_at}, {"extent", index_extent},
        {"count", index_count}, {NULL, NULL},
    };
    luaL_newmetatable(L, INDEX);
    luaL_newlib(L, METHODS);
    lua_setfield(L, -2, "__index");
    pb_sym_set_string(L, "__metatable", INDEX);
    lua_pop(L, 1);
    lua_pushcfunction(L, core_perf_map_index);
    lua_setfield(L, -2, "perf_map_index");
}
