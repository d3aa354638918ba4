#include "sym/table.h"

#include <string.h>

#include "base/check.h"
#include "sym/sort.h"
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
    // An IFUNC shares its address with its resolver, and with weak aliases such as `index`.
    bool is_ifunc = symbol->type == STT_GNU_IFUNC;
    bool is_lesser = symbol->binding == STB_LOCAL || (is_ifunc && symbol->binding == STB_WEAK);
    uint32_t flaws = (symbol->size == 0) * 64U + symbol->is_hidden * 32U + !is_ifunc * 16U +
                     underscores * 2U + is_lesser;
    return flaws << 16 | (uint32_t)strnlen(symbol->name, UINT8_MAX);
}

static uint32_t rank_of(const struct pb_symbol_table *table, const struct pb_symbol *symbol)
{
    return table->ranks_by_name ? pb_rank_alias(symbol) : symbol->rank;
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

// Keeps the best of the symbols at each address, and no label that lies inside a function.
static size_t drop_aliases(const struct pb_symbol_table *table, const struct pb_symbol **sorted,
                           size_t count)
{
    size_t kept = count > 0;
    for (size_t i = 1; i < count; i++) {
        const struct pb_symbol *previous = sorted[kept - 1];
        uint64_t distance = sorted[i]->address - previous->address;
        if (distance == 0 && rank_of(table, sorted[i]) < rank_of(table, previous))
            sorted[kept - 1] = sorted[i];
        else if (distance > 0 && (sorted[i]->size > 0 || distance >= previous->size))
            sorted[kept++] = sorted[i];
    }
    return kept;
}

// The allocation comes first, since it may run a finalizer that builds the index too.
static void build_index(lua_State *L, struct pb_symbol_table *table, struct pb_symbol_index *index,
                        bool (*is_wanted)(const struct pb_symbol *))
{
    const struct pb_symbol **room = lua_newuserdatauv(L, table->count * sizeof(void *), 0);
    if (!index->symbols) {
        const struct pb_symbol **sorted = table->unindexed;
        size_t count = 0;
        for (size_t i = 0; i < table->count; i++)
            if (is_wanted(&table->symbols[i]))
                sorted[count++] = &table->symbols[i];
        pb_sort_by_address((const void **)sorted, count, (const void **)room);
        *index = (struct pb_symbol_index){sorted, drop_aliases(table, sorted, count)};
        table->unindexed += index->count;
    }
    lua_pop(L, 1);
}

static const struct pb_symbol *symbol_at(struct pb_symbol_index index, uint64_t address)
{
    size_t low = pb_count_up_to((const void *const *)index.symbols, index.count, address);
    if (low == 0)
        return NULL;
    const struct pb_symbol *symbol = index.symbols[low - 1];
    bool covers = symbol->size ? address - symbol->address < symbol->size : address < symbol->limit;
    return covers ? symbol : NULL;
}

static const struct pb_symbol *find_function(lua_State *L)
{
    struct pb_symbol_table *table = luaL_checkudata(L, 1, TABLE);
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    if (!table->functions.symbols)
        build_index(L, table, &table->functions, is_function);
    return symbol_at(table->functions, address);
}

static int table_at(lua_State *L)
{
    const struct pb_symbol *symbol = find_function(L);
    if (!symbol)
        return 0;
    lua_pushstring(L, symbol->name);
    lua_pushinteger(L, (lua_Integer)symbol->address);
    lua_pushstring(L, symbol->owner);
    return 3;
}

// An ELF symbol's name without its version, its address and its size.
static int push_extent(lua_State *L, const struct pb_symbol *symbol)
{
    if (!symbol)
        return 0;
    lua_pushlstring(L, symbol->name, *symbol->name ? 1 + strcspn(symbol->name + 1, "@") : 0);
    lua_pushinteger(L, (lua_Integer)symbol->address);
    lua_pushinteger(L, (lua_Integer)symbol->size);
    return 3;
}

static int table_function_at(lua_State *L)
{
    return push_extent(L, find_function(L));
}

static int table_variable_at(lua_State *L)
{
    struct pb_symbol_table *table = luaL_checkudata(L, 1, TABLE);
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    if (!table->variables.symbols)
        build_index(L, table, &table->variables, is_variable);
    return push_extent(L, symbol_at(table->variables, address));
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
    return symbol->name[0] == name[0] && strncmp(symbol->name, name, length) == 0 &&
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

// What a mangled name holds shows only once it is demangled.
static bool may_hold(const struct pb_symbol *symbol, const char *part)
{
    const char *name = symbol->name;
    return (name[0] == '_' && (name[1] == 'Z' || name[1] == 'R')) || strstr(name, part);
}

static int table_functions_with(lua_State *L)
{
    const struct pb_symbol_table *table = luaL_checkudata(L, 1, TABLE);
    const char *part = pb_check_cstring(L, 2, "part");
    lua_newtable(L);
    lua_Integer count = 0;
    for (size_t i = 0; i < table->count; i++) {
        const struct pb_symbol *symbol = &table->symbols[i];
        bool is_typed = symbol->type == STT_FUNC || symbol->type == STT_GNU_IFUNC;
        if (is_typed && symbol->is_code && may_hold(symbol, part)) {
            push_symbol(L, symbol);
            lua_rawseti(L, -2, ++count);
        }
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
        {"at", table_at},
        {"variable_at", table_variable_at},
        {"function_at", table_function_at},
        {"list", table_list},
        {"functions_with", table_functions_with},
        {"count", table_count},
        {NULL, NULL},
    };
    luaL_newmetatable(L, TABLE);
    luaL_newlib(L, METHODS);
    lua_setfield(L, -2, "__index");
    pb_sym_set_string(L, "__metatable", TABLE);
    lua_pop(L, 1);
}
