#include "perf/attr.h"

#include <lauxlib.h>
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "perf/attr_value.h"

#define ATTR "perfbpf.attr"

// Every metamethod's upvalue: a field's name gives its place in PB_ATTR_FIELDS, and a method's
// name gives the method.
#define MEMBERS lua_upvalueindex(1)

// The user value is the string that config1 points to, if any.
enum { PROBE_STRING = 1, LABEL_WIDTH = 32 };

struct perf_event_attr *pb_test_attr(lua_State *L, int index)
{
    return lua_type(L, index) == LUA_TUSERDATA ? luaL_testudata(L, index, ATTR) : NULL;
}

struct perf_event_attr *pb_check_attr(lua_State *L, int index)
{
    struct perf_event_attr *attr = pb_test_attr(L, index);
    if (!attr)
        pb_raise_type(L, index, "attr", "a " ATTR " (see pb.attr)");
    return attr;
}

struct perf_event_attr *pb_new_attr(lua_State *L)
{
    union pb_attr *attr = lua_newuserdatauv(L, sizeof *attr, 1);
    memset(attr, 0, sizeof *attr);
    attr->fields.size = PB_ATTR_SIZE;
    luaL_setmetatable(L, ATTR);
    return &attr->fields;
}

static union pb_attr *check_self(lua_State *L)
{
    return (union pb_attr *)pb_check_attr(L, 1);
}

// Pushes the probe's path or function if config1 still points to it, and otherwise nothing.
static bool push_probe_string(lua_State *L, const union pb_attr *attr)
{
    if (lua_getiuservalue(L, 1, PROBE_STRING) == LUA_TSTRING &&
        attr->fields.config1 == (uintptr_t)lua_tostring(L, -1))
        return true;
    lua_pop(L, 1);
    return false;
}

// Pushes the member that argument 2 names. Gives its field, or NULL for a method.
static const struct pb_attr_field *check_member(lua_State *L)
{
    lua_pushvalue(L, 2);
    int type = lua_rawget(L, MEMBERS);
    if (type == LUA_TNIL)
        pb_raise_unknown(L, 2, "attr field", MEMBERS);
    return type == LUA_TNUMBER ? &PB_ATTR_FIELDS[lua_tointeger(L, -1)] : NULL;
}

static int attr_index(lua_State *L)
{
    const union pb_attr *attr = check_self(L);
    lua_settop(L, 2);
    const struct pb_attr_field *field = check_member(L);
    if (field && !(field->style == PB_ATTR_STRING && push_probe_string(L, attr)))
        pb_push_attr_value(L, field, pb_attr_get(attr, field));
    return 1;
}

static int attr_newindex(lua_State *L)
{
    union pb_attr *attr = check_self(L);
    lua_settop(L, 3);
    const struct pb_attr_field *field = check_member(L);
    if (!field)
        pb_raise_type(L, -1, lua_tostring(L, 2), "a field to be assigned");
    if (field->style == PB_ATTR_STRING && lua_type(L, 3) == LUA_TSTRING) {
        pb_attr_set(attr, field, (uintptr_t)pb_check_cstring(L, 3, field->name));
        lua_pushvalue(L, 3);
        lua_setiuservalue(L, 1, PROBE_STRING);
        return 0;
    }
    pb_attr_set(attr, field, pb_check_attr_value(L, 3, field));
    if (field->first_bit == offsetof(struct perf_event_attr, sample_freq) * 8)
        attr->fields.freq = field->is_alias;
    return 0;
}

static int attr_clone(lua_State *L)
{
    const union pb_attr *attr = check_self(L);
    memcpy(pb_new_attr(L), attr, sizeof *attr);
    lua_getiuservalue(L, 1, PROBE_STRING);
    lua_setiuservalue(L, -2, PROBE_STRING);
    return 1;
}

static int attr_bytes(lua_State *L)
{
    lua_pushlstring(L, (const char *)check_self(L)->bytes, PB_ATTR_SIZE);
    return 1;
}

static int attr_fields(lua_State *L)
{
    const union pb_attr *attr = check_self(L);
    lua_newtable(L);
    for (const struct pb_attr_field *field = PB_ATTR_FIELDS; field->name; field++) {
        uint64_t value = pb_attr_get(attr, field);
        if (value && !field->is_alias) {
            pb_push_attr_value(L, field, value);
            lua_setfield(L, -2, field->name);
        }
    }
    return 1;
}

static int attr_equal(lua_State *L)
{
    const void *left = pb_test_attr(L, 1);
    const void *right = pb_test_attr(L, 2);
    lua_pushboolean(L, left && right && memcmp(left, right, PB_ATTR_SIZE) == 0);
    return 1;
}

static void add_line(lua_State *L, luaL_Buffer *text, const union pb_attr *attr,
                     const struct pb_attr_field *field)
{
    const char *label = field->label ? field->label : field->name;
    luaL_addstring(text, "\n  ");
    luaL_addstring(text, label);
    for (size_t column = strlen(label); column < LABEL_WIDTH; column++)
        luaL_addchar(text, ' ');
    luaL_addchar(text, ' ');
    if (strcmp(field->name, "config1") != 0 || !push_probe_string(L, attr))
        pb_push_attr_text(L, field, pb_attr_get(attr, field));
    luaL_addvalue(text);
}

static int attr_tostring(lua_State *L)
{
    const union pb_attr *attr = check_self(L);
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    luaL_addstring(&text, "perf_event_attr:");
    for (const struct pb_attr_field *field = PB_ATTR_FIELDS; field->name; field++)
        if (!field->is_alias && pb_attr_get(attr, field))
            add_line(L, &text, attr, field);
    luaL_pushresult(&text);
    return 1;
}

// core.attr(bytes): blank, or with those of the bytes that it has fields for.
static int core_attr(lua_State *L)
{
    size_t size = 0;
    const char *bytes = lua_isnoneornil(L, 1) ? "" : pb_check_bytes(L, 1, "bytes", &size);
    struct perf_event_attr *attr = pb_new_attr(L);
    memcpy(attr, bytes, size < PB_ATTR_SIZE ? size : PB_ATTR_SIZE);
    attr->size = PB_ATTR_SIZE;
    return 1;
}

static int core_is_attr(lua_State *L)
{
    lua_pushboolean(L, pb_test_attr(L, 1) != NULL);
    return 1;
}

// The names that a field takes, with their values.
static int core_attr_constants(lua_State *L)
{
    const char *name = pb_check_cstring(L, 1, "field");
    const struct pb_attr_field *field = PB_ATTR_FIELDS;
    while (field->name && strcmp(field->name, name) != 0)
        field++;
    if (!field->constants)
        pb_raise(L, "the attr has no field '%s' that takes names", name);
    lua_newtable(L);
    for (const struct pb_constant *constant = field->constants->list; constant->name; constant++) {
        lua_pushinteger(L, (lua_Integer)constant->value);
        lua_setfield(L, -2, constant->name);
    }
    return 1;
}

static void push_members(lua_State *L)
{
    static const luaL_Reg METHODS[] = {
        {"clone", attr_clone},
        {"bytes", attr_bytes},
        {"fields", attr_fields},
        {NULL, NULL},
    };
    lua_createtable(L, 0, 128);
    luaL_setfuncs(L, METHODS, 0);
    for (lua_Integer i = 0; PB_ATTR_FIELDS[i].name; i++) {
        lua_pushinteger(L, i);
        lua_setfield(L, -2, PB_ATTR_FIELDS[i].name);
    }
}

void pb_open_attr(lua_State *L)
{
    static const luaL_Reg METAMETHODS[] = {
        {"__index", attr_index},
        {"__newindex", attr_newindex},
        {"__eq", attr_equal},
        {"__tostring", attr_tostring},
        {NULL, NULL},
    };
    static const luaL_Reg FUNCTIONS[] = {
        {"attr", core_attr},
        {"attr_constants", core_attr_constants},
        {"is_attr", core_is_attr},
        {NULL, NULL},
    };
    luaL_newmetatable(L, ATTR);
    push_members(L);
    luaL_setfuncs(L, METAMETHODS, 1);
    lua_pop(L, 1);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
