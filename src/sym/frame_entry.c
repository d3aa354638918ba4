#include "sym/frame_entry.h"

#include <string.h>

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
};

// Reading past `end` gives zeros, and marks the cursor.
struct cursor {
    const struct pb_frame_table *table;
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
        value |= (uint64_t)cursor->table->bytes[cursor->at++] << 8 * i;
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
        return take_fixed(cursor, cursor->table->word_size, is_signed);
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

static void skip_block(struct cursor *cursor)
{
    uint64_t size = take_leb128(cursor, false);
    cursor->has_failed = cursor->has_failed || size > cursor->end - cursor->at;
    cursor->at += cursor->has_failed ? 0 : size;
}

// The body of the entry at an offset, and the offset of its common entry: its own, if it is one.
static struct cursor body_at(const struct pb_frame_table *table, size_t offset, size_t *common)
{
    struct cursor cursor = {.table = table, .at = offset, .end = table->size};
    cursor.has_failed = offset >= table->size;
    uint64_t length = cursor.has_failed ? 0 : take_fixed(&cursor, 4, false);
    bool is_wide = length == UINT32_MAX;
    if (is_wide)
        length = take_fixed(&cursor, 8, false);
    if (length == 0 || length > cursor.end - cursor.at) {
        cursor.has_failed = true;
        return cursor;
    }
    size_t here = cursor.at;
    cursor.end = here + length;
    uint64_t link = take_fixed(&cursor, is_wide ? 8 : 4, true);
    if (table->is_debug_frame)
        *common = link == UINT64_MAX ? offset : link;
    else
        *common = link == 0 ? offset : here - link;
    return cursor;
}

static void take_extras(struct cursor *cursor, const char *letters, struct pb_common_entry *common)
{
    struct cursor extras = *cursor;
    skip_block(cursor);
    take_leb128(&extras, false);
    for (const char *letter = letters; *letter; letter++) {
        if (*letter == 'P')
            take_number(&extras, take_byte(&extras));
        else if (*letter == 'L')
            take_byte(&extras);
        else if (*letter == 'R')
            common->encoding = take_byte(&extras);
    }
}

static bool read_common(struct pb_frame_table *table, size_t offset)
{
    enum { MOST_LETTERS = 15 };
    if (table->last_common.offset == offset)
        return true;
    size_t link = SIZE_MAX;
    struct cursor body = body_at(table, offset, &link);
    if (body.has_failed || link != offset)
        return false;
    uint8_t version = take_byte(&body);
    char letters[MOST_LETTERS + 1] = "";
    for (int i = 0; i < MOST_LETTERS; i++)
        if (!(letters[i] = (char)take_byte(&body)))
            break;
    if (version >= 4)
        take_fixed(&body, 2, false); // the sizes of an address and a segment
    take_leb128(&body, false);       // the alignment of code
    take_leb128(&body, true);        // and of data
    if (version == 1)                // the return address's register
        take_byte(&body);
    else
        take_leb128(&body, false);
    struct pb_common_entry common = {offset, WORD, letters[0] == 'z', 0};
    if (common.has_extras)
        take_extras(&body, letters, &common);
    common.instructions = body.at;
    // Without 'z', nothing says how long what the letters describe is.
    if (body.has_failed || (!common.has_extras && letters[strspn(letters, "S")]))
        return false;
    table->last_common = common;
    return true;
}

bool pb_read_frame_entry(struct pb_frame_table *table, size_t offset, struct pb_frame_entry *entry)
{
    size_t link = SIZE_MAX;
    struct cursor body = body_at(table, offset, &link);
    *entry = (struct pb_frame_entry){.end = body.end};
    if (body.has_failed || link == SIZE_MAX || !read_common(table, link))
        return !body.has_failed;
    entry->encoding = table->last_common.encoding;
    if (link == offset) {
        entry->instructions = table->last_common.instructions;
        entry->is_readable = true;
        return true;
    }
    uint8_t origin = entry->encoding & ~FORMAT_MASK;
    entry->start = origin == FROM_ITSELF ? table->address + body.at : 0;
    entry->start += take_number(&body, entry->encoding);
    uint64_t size = take_number(&body, entry->encoding & WIDTH_MASK);
    entry->size = !body.has_failed && (origin == 0 || origin == FROM_ITSELF) ? size : 0;
    if (table->last_common.has_extras)
        skip_block(&body);
    entry->instructions = body.at;
    entry->is_readable = !body.has_failed;
    return true;
}

// The operands of DWARF's call frame instructions: a register, a number, a block, an address, or so
// many bytes. The others of these 64 codes are unknown.
enum { EXTENDED_CODES = 0x40, OFFSET_CODES = 2, UNKNOWN_CODE = 0x3f, MOST_REGISTERS = 1024 };
static const char *const OPERANDS[EXTENDED_CODES] = {
    "",  "a", "1", "2",  "4",  "rn", "r", "r",  "r",  "rr", "",          "",  "rn",
    "r", "n", "b", "rb", "rn", "rn", "n", "rn", "rn", "rb", [0x2d] = "", "n", "rn",
};

static bool has_sound_instructions(const struct pb_frame_table *table,
                                   const struct pb_frame_entry *entry)
{
    struct cursor body = {.table = table, .at = entry->instructions, .end = entry->end};
    while (body.at < body.end && !body.has_failed) {
        uint8_t code = take_byte(&body);
        const char *operand = code / EXTENDED_CODES == OFFSET_CODES ? "n" : "";
        if (code < EXTENDED_CODES && !(operand = OPERANDS[code]))
            return false;
        for (; *operand; operand++) {
            if (*operand == 'b')
                skip_block(&body);
            else if (*operand == 'a')
                take_number(&body, entry->encoding);
            else if (*operand != 'r' && *operand != 'n')
                take_fixed(&body, (unsigned)(*operand - '0'), false);
            else if (take_leb128(&body, false) >= MOST_REGISTERS && *operand == 'r')
                return false;
        }
    }
    return !body.has_failed;
}

void pb_disarm_frame_table(struct pb_frame_table *table, uint8_t *bytes)
{
    enum { ALIGNMENT = 4 };
    for (size_t offset = 0; offset < table->size;) {
        struct pb_frame_entry entry;
        bool is_readable = pb_read_frame_entry(table, offset, &entry) && entry.is_readable;
        if (is_readable && has_sound_instructions(table, &entry)) {
            offset = entry.end;
            continue;
        }
        if (is_readable)
            bytes[entry.instructions] = UNKNOWN_CODE;
        // Its length may be what is damaged, and the table's index still leads to those after it.
        offset += ALIGNMENT;
    }
}
