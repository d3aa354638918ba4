// The symbol table in the text of /proc/kallsyms.
#include <string.h>

#include "base/check.h"
#include "sym/sym.h"
#include "sym/table.h"

// The list gives no sizes, so this bounds a function that has no successor.
enum { LONGEST_KERNEL_FUNCTION = 1 << 18 };

typedef bool parse_line(char *line, struct pb_symbol *symbol);

static int hex_digit(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    int lower = c | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

bool pb_take_hex(const char **cursor, uint64_t *value)
{
    const char *first = *cursor + (**cursor == '0' && ((*cursor)[1] | 0x20) == 'x' ? 2 : 0);
    const char *next = first;
    *value = 0;
    for (int digit; (digit = hex_digit(*next)) >= 0; next++)
        *value = *value << 4 | (uint64_t)digit;
    if (next == first || next - first > 16 || !is_blank(*next))
        return false;
    while (is_blank(*next))
        next++;
    *cursor = next;
    return true;
}

// "ffffffffc0a01000 t name\t[module]"; hidden addresses read as 0.
static bool parse_kallsyms_line(char *line, struct pb_symbol *symbol)
{
    const char *rest = line;
    if (!pb_take_hex(&rest, &symbol->address))
        return false;
    line += rest - line;
    if (!line[0] || !strchr("tTwW", line[0]) || line[1] != ' ' || line[2] == '$')
        return false;
    char *tab = strchr(line, '\t');
    if (tab) {
        *tab = '\0';
        symbol->owner = tab + 1;
    }
    symbol->name = line + 2;
    symbol->binding = line[0] == 't' ? STB_LOCAL : STB_GLOBAL;
    symbol->limit = symbol->address + LONGEST_KERNEL_FUNCTION;
    symbol->rank = pb_rank_alias(symbol);
    return true;
}

static bool parse_visible_kallsyms_line(char *line, struct pb_symbol *symbol)
{
    return parse_kallsyms_line(line, symbol) && symbol->address != 0;
}

static size_t count_lines(const char *text, size_t size)
{
    size_t count = 0;
    for (const char *end = text + size; (text = memchr(text, '\n', (size_t)(end - text))); text++)
        count++;
    return count;
}

// A last line without its newline is still being written, and is left out.
static int parse_lines(lua_State *L, parse_line *parse)
{
    size_t size;
    const char *text = pb_check_bytes(L, 1, "text", &size);
    struct pb_symbol_table *table = pb_new_symbol_table(L, count_lines(text, size), size);
    char *line = memcpy(table->text, text, size);
    for (char *end; (end = memchr(line, '\n', size - (size_t)(line - table->text)));) {
        *end = '\0';
        struct pb_symbol symbol = {.is_code = true};
        if (parse(line, &symbol))
            table->symbols[table->count++] = symbol;
        line = end + 1;
    }
    return 1;
}

static int core_parse_kallsyms(lua_State *L)
{
    bool with_hidden = lua_toboolean(L, 2);
    return parse_lines(L, with_hidden ? parse_kallsyms_line : parse_visible_kallsyms_line);
}

void pb_open_symbol_text(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"parse_kallsyms", core_parse_kallsyms},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
