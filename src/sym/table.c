#include "sym/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "sym/sym.h"

#define TABLE "perfbpf.symbol_table"

struct pb_symbol_table *pb_new_symbol_table(lua_State *L, size_t capacity, size_t text_size)
{
    struct pb_symbol_table *table;
    size_t per_symbol = sizeof(struct pb_symbol) + sizeof(void *);
    table = lua_newuserdatauv(L, sizeof *table + capacity * per_symbol + text_size + 1, 0);
    *table = (struct pb_symbol_table){.symbols = (struct pb_symbol *)(table + 1)};
    table->unindexed = (const struct pb_symbol **)(table->symbols + capacity);
    table->text = (char *)(table->unindexed + capacity);
    table->text[text_size] = '\0';
    luaL_setmetatable(L, TABLE);
    return table;
}

uint32_t pb_rank_alias(const struct pb_symbol *symbol)
{
    uint32_t underscores = 0;
    while (underscores < 3 && symbol->name[underscores] == '_')
        underscores++;
    uint32_t flaws = (symbol->size == 0) * 16U + symbol->is_hidden * 8U + underscores * 2U +
                     (symbol->binding == STB_LOCAL);
    return flaws << 16 | (uint32_t)strnlen(symbol->name, UINT8_MAX);
}

static int compare_symbols(const void *left, const void *right)
{
    const struct pb_symbol *a = *(const struct pb_symbol *const *)left;
    const struct pb_symbol *b = *(const struct pb_symbol *const *)right;
    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return (a > b) - (a < b);
}

// An alias of the previous symbol, or a label inside it.
static bool is_shadowed(const struct pb_symbol *symbol, const struct pb_symbol *previous)
{
    uint64_t distance = symbol->address - previous->address;
    return distance == 0 || (symbol->size == 0 && distance < previous->size);
}

static bool is_function(const struct pb_symbol *symbol)
{
    return symbol->is_code;
}

// Labels such as _end and __bss_start have no size, and must not lend their names to what follows.
static bool is_variable(const struct pb_symbol *symbol)
{
    return !symbol->is_code && symbol->type == STT_OBJECT && symbol->size > 0;
}

static struct pb_symbol_index build_index(struct pb_symbol_table *table,
                                          bool (*is_wanted)(const struct pb_symbol *))
{
    const struct pb_symbol **sorted = table->unindexed;
    size_t count = 0;
    for (size_t i = 0; i < table->count; i++)
        if (is_wanted(&table->symbols[i]))
            sorted[count++] = &table->symbols[i];
    qsort((void *)sorted, count, sizeof(void *), compare_symbols);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || !is_shadowed(sorted[i], sorted[kept - 1]))
            sorted[kept++] = sorted[i];
    table->unindexed += kept;
    return (struct pb_symbol_index){sorted, kept};
}

static const struct pb_symbol *symbol_at(struct pb_symbol_index index, uint64_t address)
{
    size_t low = 0;
    for (size_t high = index.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (index.symbols[middle]->address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == 0)
        return NULL;
    const struct pb_symbol *symbol = index.symbols[low - 1];
    bool covers = symbol->size ? address - symbol->address < symbol->size : address < symbol->limit;
    return covers ? symbol : NULL;
}

static int push_symbol_at(lua_State *L, struct pb_symbol_index index)
{
    const struct pb_symbol *symbol = symbol_at(index, (uint64_t)pb_check_integer(L, 2, "address"));
    if (!symbol)
        return 0;
    lua_pushstring(L, symbol->name);
    lua_pushinteger(L, (lua_Integer)symbol->address);
    lua_pushstring(L, symbol->owner);
    return 3;
}

static int table_at(lua_State *L)
{
    struct pb_symbol_table *table = luaL_checkudata(L, 1, TABLE);
    if (!table->functions.symbols)
        table->functions = build_index(table, is_function);
    return push_symbol_at(L, table->functions);
}

static int table_variable_at(lua_State *L)
{
    struct pb_symbol_table *table = luaL_checkudata(L, 1, TABLE);
    if (!table->variables.symbols)
        table->variables = build_index(table, is_variable);
    return push_symbol_at(L, table->variables);
}

static const char *type_name(const struct pb_symbol *symbol)
{
    if (symbol->type == STT_GNU_IFUNC)
        return "ifunc";
    if (symbol->is_code)
        return "function";
    return symbol->type == STT_OBJECT ? "object" : "other";
}

static void push_symbol(lua_State *L, const struct pb_symbol *symbol)
{
    const char *visible = symbol->binding == STB_WEAK ? "weak" : "global";
    lua_createtable(L, 0, 8);
    pb_sym_set_string(L, "name", symbol->name);
    pb_sym_set_string(L, "version", symbol->owner);
    pb_sym_set_string(L, "type", type_name(symbol));
    pb_sym_set_string(L, "binding", symbol->binding == STB_LOCAL ? "local" : visible);
    pb_sym_set_integer(L, "address", symbol->address);
    pb_sym_set_integer(L, "size", symbol->size);
    lua_pushboolean(L, !symbol->is_hidden);
    lua_setfield(L, -2, "default");
}

// In .symtab, a version is part of the name: "memcpy@@GLIBC_2.14".
static bool is_named(const struct pb_symbol *symbol, const char *name, size_t length)
{
    return strncmp(symbol->name, name, length) == 0 &&
           (symbol->name[length] == '\0' || symbol->name[length] == '@');
}

static int table_list(lua_State *L)
{
    const struct pb_symbol_table *table = luaL_checkudata(L, 1, TABLE);
    const char *name = pb_opt_cstring(L, 2, "name");
    size_t length = name ? strlen(name) : 0;
    lua_newtable(L);
    lua_Integer count = 0;
    for (size_t i = 0; i < table->count; i++) {
        if (name && !is_named(&table->symbols[i], name, length))
            continue;
        push_symbol(L, &table->symbols[i]);
        lua_rawseti(L, -2, ++count);
    }
    return 1;
}

static int table_count(lua_State *L)
{
    const struct pb_symbol_table *table = luaL_checkudata(L, 1, TABLE);
    lua_pushinteger(L, (lua_Integer)table->count);
    return 1;
}

void pb_open_symbol_tables(lua_State *L)
{
    static const luaL_Reg METHODS[] = {
        {"at", table_at},     {"variable_at", table_variable_at},
        {"list", table_list}, {"count", table_count},
        {NULL, NULL},
    };
    luaL_newmetatable(L, TABLE);
    luaL_newlib(L, METHODS);
    lua_setfield(L, -2, "__index");
    pb_sym_set_string(L, "__metatable", TABLE);
    lua_pop(L, 1);
}
