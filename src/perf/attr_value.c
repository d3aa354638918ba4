#include "perf/attr_value.h"

#include <inttypes.h>
#include <lauxlib.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/check.h"
#include "base/error.h"

static const char FLAG_SEPARATORS[] = "|, \t\n";

void pb_raise_unknown(lua_State *L, int name, const char *what, int choices)
{
    const char *text = pb_check_cstring(L, name, what);
    pb_raise(L, "unknown %s '%s'%s", what, text, pb_push_hint(L, name, choices));
}

// Not <ctype.h>: in a Turkish locale, 'i' and 'I' are different letters.
static int to_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static int to_upper(char c)
{
    return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c;
}

static bool is_same_name(const char *text, size_t length, const char *name)
{
    if (strlen(name) != length)
        return false;
    for (size_t i = 0; i < length; i++)
        if ((text[i] == '-' ? '_' : to_lower(text[i])) != name[i])
            return false;
    return true;
}

static uint64_t check_constant(lua_State *L, const struct pb_attr_field *field, const char *text,
                               size_t length)
{
    const struct pb_constants *constants = field->constants;
    size_t skip = strlen(constants->prefix);
    if (length < skip || strncasecmp(text, constants->prefix, skip) != 0)
        skip = 0;
    for (const struct pb_constant *known = constants->list; known->name; known++)
        if (is_same_name(text + skip, length - skip, known->name))
            return known->value;
    lua_pushlstring(L, text, length);
    lua_newtable(L);
    for (const struct pb_constant *known = constants->list; known->name; known++) {
        lua_pushboolean(L, true);
        lua_setfield(L, -2, known->name);
    }
    pb_raise_unknown(L, -2, field->name, -1);
}

// One name, or for flags several: "tid|addr".
static uint64_t check_names(lua_State *L, int index, const struct pb_attr_field *field)
{
    const char *text = pb_check_cstring(L, index, field->name);
    if (!field->constants->are_flags)
        return check_constant(L, field, text, strlen(text));
    uint64_t value = 0;
    while (*(text += strspn(text, FLAG_SEPARATORS))) {
        size_t length = strcspn(text, FLAG_SEPARATORS);
        value |= check_constant(L, field, text, length);
        text += length;
    }
    return value;
}

static uint64_t check_number(lua_State *L, int index, const struct pb_attr_field *field)
{
    if (field->width == 64)
        return (uint64_t)pb_check_integer(L, index, field->name);
    if (field->style == PB_ATTR_SIGNED)
        return (uint64_t)pb_check_int(L, index, field->name);
    if (field->style == PB_ATTR_LENGTH)
        return (uint64_t)pb_check_range(L, index, field->name, PERF_ATTR_SIZE_VER0, PB_ATTR_SIZE);
    lua_Integer largest = ((lua_Integer)1 << field->width) - 1;
    return (uint64_t)pb_check_range(L, index, field->name, 0, largest);
}

static uint64_t check_scalar(lua_State *L, int index, const struct pb_attr_field *field)
{
    if (field->constants && lua_type(L, index) == LUA_TSTRING)
        return check_names(L, index, field);
    if (field->constants && lua_type(L, index) != LUA_TNUMBER)
        pb_raise_type(L, index, field->name, "a name or an integer");
    return check_number(L, index, field);
}

static uint64_t check_flag_list(lua_State *L, int index, const struct pb_attr_field *field)
{
    uint64_t value = 0;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        if (!lua_isinteger(L, -2))
            pb_raise(L, "%s must be a list of names, such as { \"%s\" }", field->name,
                     field->constants->list[0].name);
        value |= check_scalar(L, lua_gettop(L), field);
    }
    return value;
}

uint64_t pb_check_attr_value(lua_State *L, int index, const struct pb_attr_field *field)
{
    if (strcmp(field->name, "freq") == 0 && lua_type(L, index) == LUA_TNUMBER)
        pb_raise_type(L, index, field->name, "a boolean (the rate is sample_freq)");
    if (field->width == 1)
        return pb_check_boolean(L, index, field->name);
    if (field->constants && field->constants->are_flags && lua_istable(L, index))
        return check_flag_list(L, index, field);
    return check_scalar(L, index, field);
}

void pb_push_attr_value(lua_State *L, const struct pb_attr_field *field, uint64_t value)
{
    if (field->width == 1)
        lua_pushboolean(L, value != 0);
    else
        lua_pushinteger(L, field->style == PB_ATTR_SIGNED ? (int32_t)value : (lua_Integer)value);
}

static void push_flag_names(lua_State *L, const struct pb_constant *list, uint64_t value)
{
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    for (const struct pb_constant *known = list; known->name; known++) {
        if (!(value & known->value))
            continue;
        value &= ~known->value;
        for (const char *letter = known->name; *letter; letter++)
            luaL_addchar(&text, (char)to_upper(*letter));
        luaL_addstring(&text, value ? "|" : "");
    }
    char rest[24];
    if (value && snprintf(rest, sizeof rest, "%#" PRIx64, value) > 0)
        luaL_addstring(&text, rest);
    luaL_pushresult(&text);
}

void pb_push_attr_text(lua_State *L, const struct pb_attr_field *field, uint64_t value)
{
    char text[24];
    if (field->constants && field->constants->are_flags && field->width == 64) {
        push_flag_names(L, field->constants->list, value);
    } else if (field->style == PB_ATTR_SIGNED) {
        lua_pushfstring(L, "%d", (int)(int32_t)value);
    } else {
        (void)snprintf(text, sizeof text, field->style == PB_ATTR_HEX ? "%#" PRIx64 : "%" PRIu64,
                       value);
        lua_pushstring(L, text);
    }
}
