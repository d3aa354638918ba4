// The bounds of functions, from the bytes of an .eh_frame section. Like a symbol table, the result
// lives in Lua's memory and outlives its file.
#include <string.h>

#include "base/check.h"
#include "sym/sort.h"
#include "sym/sym.h"

#define BOUNDS "perfbpf.function_bounds"

// How an address is encoded: the DW_EH_PE_* of the Linux Standard Base.
enum {
    WORD = 0x00,
    LEB128 = 0x01,
    TWO_BYTES = 0x02,
    FOUR_BYTES = 0x03,
    EIGHT_BYTES = 0x04,
    WIDTH_MASK = 0x07,
    SIGNED = 0x08,
    FORMAT_MASK = 0x0f,
    FROM_ITSELF = 0x10,
    UNREADABLE = 0xff,
};

struct range {
    uint64_t start, size;
};

struct bounds {
    size_t count;
    const struct range **by_address;
    struct range ranges[]; // in the section's order
};

struct section {
    const uint8_t *bytes;
    size_t size;
    uint64_t address;
    unsigned word_size;
};

// Reading past `end` gives zeros, and marks the cursor.
struct cursor {
    const struct section *section;
    size_t at, end;
    bool has_failed;
};

static uint64_t take_fixed(struct cursor *cursor, unsigned size, bool is_signed)
{
    if (size > cursor->end - cursor->at) {
        cursor->has_failed = true;
        return 0;
    }
    uint64_t value = 0;
    for (unsigned i = 0; i < size; i++)
        value |= (uint64_t)cursor->section->bytes[cursor->at++] << 8 * i;
    uint64_t sign = is_signed ? 1ULL << (8 * size - 1) : 0;
    return (value ^ sign) - sign;
}

static uint8_t take_byte(struct cursor *cursor)
{
    return (uint8_t)take_fixed(cursor, 1, false);
}

static uint64_t take_leb128(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = take_byte(cursor);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return is_signed && (byte & 0x40) ? value | ~0ULL << shift << 7 : value;
    }
    cursor->has_failed = true;
    return 0;
}

static uint64_t take_number(struct cursor *cursor, uint8_t encoding)
{
    bool is_signed = encoding & SIGNED;
    switch (encoding & WIDTH_MASK) {
    case WORD:
        return take_fixed(cursor, cursor->section->word_size, is_signed);
    case LEB128:
        return take_leb128(cursor, is_signed);
    case TWO_BYTES:
        return take_fixed(cursor, 2, is_signed);
    case FOUR_BYTES:
        return take_fixed(cursor, 4, is_signed);
    case EIGHT_BYTES:
        return take_fixed(cursor, 8, is_signed);
    default:
        cursor->has_failed = true;
        return 0;
    }
}

// The body of the entry at an offset. It has failed at the section's end.
static struct cursor entry_at(const struct section *section, size_t offset)
{
    struct cursor cursor = {.section = section, .at = offset, .end = section->size};
    uint64_t length = take_fixed(&cursor, 4, false);
    if (length == UINT32_MAX)
        length = take_fixed(&cursor, 8, false);
    if (length == 0 || length > cursor.end - cursor.at)
        cursor.has_failed = true;
    else
        cursor.end = cursor.at + length;
    return cursor;
}

// How the functions that share the common entry at an offset encode their addresses.
static uint8_t encoding_at(const struct section *section, size_t offset)
{
    enum { MOST_LETTERS = 15 };
    struct cursor entry = entry_at(section, offset);
    if (entry.has_failed || take_fixed(&entry, 4, false) != 0)
        return UNREADABLE;
    uint8_t version = take_byte(&entry);
    char letters[MOST_LETTERS + 1] = "";
    for (int i = 0; i < MOST_LETTERS; i++)
        if (!(letters[i] = (char)take_byte(&entry)))
            break;
    if (letters[0] != 'z' || !strchr(letters, 'R'))
        return WORD;
    if (version >= 4)
        take_fixed(&entry, 2, false); // the sizes of an address and a segment
    take_leb128(&entry, false);       // the alignment of code
    take_leb128(&entry, true);        // and of data
    if (version == 1)                 // the return address's register
        take_byte(&entry);
    else
        take_leb128(&entry, false);
    take_leb128(&entry, false); // the size of what the letters describe
    for (const char *letter = letters + 1; *letter != 'R'; letter++) {
        if (*letter == 'P')
            take_number(&entry, take_byte(&entry));
        else if (*letter == 'L')
            take_byte(&entry);
    }
    uint8_t encoding = take_byte(&entry);
    return entry.has_failed ? UNREADABLE : encoding;
}

static bool take_range(struct cursor *entry, uint8_t encoding, struct range *range)
{
    uint8_t origin = encoding & ~FORMAT_MASK;
    range->start = origin == FROM_ITSELF ? entry->section->address + entry->at : 0;
    range->start += take_number(entry, encoding);
    range->size = take_number(entry, encoding & WIDTH_MASK);
    return !entry->has_failed && (origin == 0 || origin == FROM_ITSELF) && range->size > 0;
}

static size_t count_entries(const struct section *section)
{
    size_t count = 0;
    for (struct cursor entry = entry_at(section, 0); !entry.has_failed;
         entry = entry_at(section, entry.end))
        count++;
    return count;
}

static void read_ranges(const struct section *section, struct bounds *bounds)
{
    size_t last_common = SIZE_MAX;
    uint8_t encoding = UNREADABLE;
    for (struct cursor entry = entry_at(section, 0); !entry.has_failed;
         entry = entry_at(section, entry.end)) {
        size_t here = entry.at;
        uint64_t distance_to_common = take_fixed(&entry, 4, false);
        if (distance_to_common == 0 || distance_to_common > here)
            continue;
        if (last_common != here - distance_to_common) {
            last_common = here - distance_to_common;
            encoding = encoding_at(section, last_common);
        }
        struct range *range = &bounds->ranges[bounds->count];
        if (take_range(&entry, encoding, range))
            bounds->by_address[bounds->count++] = range;
    }
}

static int core_parse_eh_frame(lua_State *L)
{
    struct section section;
    section.bytes = (const uint8_t *)pb_check_bytes(L, 1, "bytes", &section.size);
    section.address = (uint64_t)pb_check_integer(L, 2, "address");
    section.word_size = (unsigned)pb_check_range(L, 3, "word size", 4, 8);
    size_t capacity = count_entries(&section);
    struct bounds *bounds = lua_newuserdatauv(
        L, sizeof *bounds + capacity * (sizeof(struct range) + sizeof(void *)), 0);
    bounds->count = 0;
    bounds->by_address = (const struct range **)(bounds->ranges + capacity);
    read_ranges(&section, bounds);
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
