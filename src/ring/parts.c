// The parts of a sample that are more than one integer.
#include "base/printable.h"
#include "ring/decode.h"

#define COUNT(array) (sizeof(array) / sizeof(array)[0])

// The bit fields of a perf_branch_entry's third word, lowest first. One-bit fields are booleans.
static const struct {
    const char *name;
    unsigned width;
} BRANCH_FLAGS[] = {
    {"mispred", 1}, {"predicted", 1}, {"in_tx", 1},    {"abort", 1}, {"cycles", 16},
    {"type", 4},    {"spec", 2},      {"new_type", 4}, {"priv", 3},
};

// Sets a key from the word at `at` if it is present, and gives the next word's place.
static const uint8_t *take(lua_State *L, bool present, const char *key, const uint8_t *at)
{
    if (!present)
        return at;
    pb_set_integer(L, key, pb_u64(at));
    return at + PB_WORD;
}

static const uint8_t *take_times(lua_State *L, uint64_t read_format, const uint8_t *at)
{
    at = take(L, read_format & PERF_FORMAT_TOTAL_TIME_ENABLED, "time_enabled", at);
    return take(L, read_format & PERF_FORMAT_TOTAL_TIME_RUNNING, "time_running", at);
}

static const uint8_t *take_id_and_lost(lua_State *L, uint64_t read_format, const uint8_t *at)
{
    at = take(L, read_format & PERF_FORMAT_ID, "id", at);
    return take(L, read_format & PB_FORMAT_LOST, "lost", at);
}

void pb_push_read(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    uint64_t read_format = format->read_format;
    if (!(read_format & PERF_FORMAT_GROUP)) {
        pb_new_printable(L, 0, 1 + __builtin_popcountll(read_format));
        take_id_and_lost(L, read_format, take_times(L, read_format, take(L, true, "value", at)));
        return;
    }
    int count = (int)pb_u64(at);
    pb_new_printable(L, count, 2);
    at = take_times(L, read_format, at + PB_WORD);
    for (int i = 1; i <= count; i++) {
        pb_new_printable(L, 0, 3);
        at = take_id_and_lost(L, read_format, take(L, true, "value", at));
        lua_rawseti(L, -2, i);
    }
}

void pb_push_callchain(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    (void)format;
    int count = (int)pb_u64(at);
    pb_new_printable(L, count, 0);
    for (int i = 1; i <= count; i++) {
        lua_pushinteger(L, (lua_Integer)pb_u64(at + (size_t)i * PB_WORD));
        lua_rawseti(L, -2, i);
    }
}

static void push_branch(lua_State *L, const uint8_t *at)
{
    pb_new_printable(L, 0, COUNT(BRANCH_FLAGS) + 3);
    uint64_t flags = pb_u64(take(L, true, "to", take(L, true, "from", at)));
    for (size_t i = 0; i < COUNT(BRANCH_FLAGS); i++) {
        unsigned width = BRANCH_FLAGS[i].width;
        if (width == 1)
            pb_set_boolean(L, BRANCH_FLAGS[i].name, flags & 1);
        else
            pb_set_integer(L, BRANCH_FLAGS[i].name, flags & ((1U << width) - 1));
        flags >>= width;
    }
}

void pb_push_branch_stack(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    size_t count = pb_u64(at);
    pb_new_printable(L, (int)count, 0);
    at = take(L, format->branch_sample_type & PB_BRANCH_HW_INDEX, "hw_idx", at + PB_WORD);
    const uint8_t *counters = at + count * sizeof(struct perf_branch_entry);
    for (size_t i = 0; i < count; i++) {
        push_branch(L, at + i * sizeof(struct perf_branch_entry));
        counters = take(L, format->branch_sample_type & PB_BRANCH_COUNTERS, "counters", counters);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
}

// Each register is there by its name, and by its place among those that the mask asked for.
static void push_registers(lua_State *L, const pb_register_names *names, uint64_t mask,
                           const uint8_t *at)
{
    if (pb_u64(at) == PERF_SAMPLE_REGS_ABI_NONE)
        mask = 0;
    int count = __builtin_popcountll(mask);
    pb_new_printable(L, count, count + 1);
    at = take(L, true, "abi", at);
    for (int place = 1; mask; mask &= mask - 1, place++, at += PB_WORD) {
        const char *name = names ? (*names)[__builtin_ctzll(mask)] : NULL;
        take(L, name != NULL, name, at);
        lua_pushinteger(L, (lua_Integer)pb_u64(at));
        lua_rawseti(L, -2, place);
    }
}

void pb_push_regs_user(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    push_registers(L, format->registers, format->regs_user, at);
}

void pb_push_regs_intr(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    push_registers(L, format->registers, format->regs_intr, at);
}

// The kernel reserves the size that was asked for, and then says how much of it is real.
void pb_push_stack_user(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    (void)format;
    lua_pushlstring(L, (const char *)at + PB_WORD, pb_user_stack_at(at).filled);
}

void pb_push_weight_struct(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    (void)format;
    uint64_t word = pb_u64(at);
    pb_new_printable(L, 0, 3);
    pb_set_integer(L, "var1_dw", (uint32_t)word);
    pb_set_integer(L, "var2_w", (uint16_t)(word >> 32));
    pb_set_integer(L, "var3_w", word >> 48);
}

// The first part of a weight_struct is what a plain weight would be.
void pb_push_first_weight(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    (void)format;
    lua_pushinteger(L, (uint32_t)pb_u64(at));
}

void pb_push_aux(lua_State *L, const struct pb_format *format, const uint8_t *at)
{
    (void)format;
    lua_pushlstring(L, (const char *)at + PB_WORD, pb_u64(at));
}
