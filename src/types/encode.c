// Lua values to bytes. Values are ORed into a zeroed buffer, so padding and absent members are
// zero, and the members of a union that was read can all be written back.
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "types/types.h"

struct encoder {
    lua_State *L;
    const struct pb_layout *layout;
    int anchors;    // the stack index of the layout's user value
    bool verifying; // the second pass over a union: nothing is written
};

// The way from the root to the value at hand, for messages.
struct path {
    const struct path *parent;
    const char *name; // NULL for a list item
    uint32_t index;
};

static const char *push_path(lua_State *L, const struct path *path)
{
    luaL_checkstack(L, 8, "error message");
    if (!path->parent)
        return lua_pushstring(L, path->name);
    const char *parent = push_path(L, path->parent);
    if (path->name)
        return lua_pushfstring(L, "%s.%s", parent, path->name);
    return lua_pushfstring(L, "%s[%d]", parent, (int)path->index);
}

// The value at hand is always on top of the stack.
static _Noreturn void wrong_type(lua_State *L, const struct path *path, const char *expected)
{
    int value = lua_gettop(L);
    pb_raise_type(L, value, push_path(L, path), expected);
}

static uint32_t position_of(const struct encoder *encoder, const struct pb_node *node)
{
    return (uint32_t)(node - encoder->layout->nodes);
}

static void verify(const struct encoder *encoder, bool agrees, const struct path *path)
{
    if (!agrees)
        pb_raise(encoder->L, "%s disagrees with another member of its union; give only one",
                 push_path(encoder->L, path));
}

static void put_bytes(const struct encoder *encoder, unsigned char *out, const void *bytes,
                      size_t size, const struct path *path)
{
    if (encoder->verifying) {
        verify(encoder, memcmp(out, bytes, size) == 0, path);
        return;
    }
    for (size_t i = 0; i < size; i++)
        out[i] |= ((const unsigned char *)bytes)[i];
}

static unsigned width_of(const struct pb_node *node)
{
    return node->bit_size ? node->bit_size : node->size * 8;
}

static void put_integer(const struct encoder *encoder, const struct pb_node *node,
                        unsigned char *out, uint64_t value, const struct path *path)
{
    if (encoder->verifying) {
        uint64_t stored = pb_read_integer(node, out);
        verify(encoder, node->kind == PB_BOOL ? !stored == !value : stored == value, path);
        return;
    }
    unsigned width = width_of(node);
    unsigned shift = node->bit_size ? node->bit_offset : 0;
    unsigned __int128 window = (unsigned __int128)(value & (UINT64_MAX >> (64 - width))) << shift;
    put_bytes(encoder, out, &window, (shift + width + 7) / 8, path);
}

static lua_Integer enum_value(const struct encoder *encoder, const struct pb_node *node,
                              const struct path *path)
{
    lua_State *L = encoder->L;
    int name = lua_gettop(L);
    lua_rawgeti(L, encoder->anchors, pb_enum_slot(position_of(encoder, node)));
    lua_pushvalue(L, name);
    if (lua_rawget(L, -2) != LUA_TNUMBER) {
        const char *hint = pb_push_hint(L, name, name + 1);
        pb_raise(L, "%s: unknown enum name '%s'%s", push_path(L, path), lua_tostring(L, name),
                 hint);
    }
    lua_Integer value = lua_tointeger(L, -1);
    lua_settop(L, name);
    return value;
}

static void encode_integer(const struct encoder *encoder, const struct pb_node *node,
                           unsigned char *out, const struct path *path)
{
    lua_State *L = encoder->L;
    lua_Integer value;
    if (node->is_enum && lua_type(L, -1) == LUA_TSTRING)
        value = enum_value(encoder, node, path);
    else if (!pb_to_integer(L, -1, &value))
        wrong_type(L, path, "an integer");
    unsigned width = width_of(node);
    if (width < 64) {
        lua_Integer max = (lua_Integer)((1ULL << (width - (node->kind == PB_SIGNED))) - 1);
        lua_Integer min = node->kind == PB_SIGNED ? -max - 1 : 0;
        if (value < min || value > max)
            pb_raise(L, "%s is out of range: %I is not in %I..%I", push_path(L, path), value, min,
                     max);
    }
    put_integer(encoder, node, out, (uint64_t)value, path);
}

static void encode_float(const struct encoder *encoder, const struct pb_node *node,
                         unsigned char *out, const struct path *path)
{
    lua_State *L = encoder->L;
    if (lua_type(L, -1) != LUA_TNUMBER)
        wrong_type(L, path, "a number");
    double wide = lua_tonumber(L, -1);
    if (node->size == sizeof wide) {
        put_bytes(encoder, out, &wide, sizeof wide, path);
        return;
    }
    if (isfinite(wide) && (wide > FLT_MAX || wide < -FLT_MAX))
        pb_raise(L, "%s is out of range: %f does not fit a float", push_path(L, path), wide);
    float narrow = (float)wide;
    put_bytes(encoder, out, &narrow, sizeof narrow, path);
}

static void encode_text(const struct encoder *encoder, const struct pb_node *node,
                        unsigned char *out, const struct path *path)
{
    lua_State *L = encoder->L;
    if (lua_type(L, -1) != LUA_TSTRING)
        wrong_type(L, path, "a string");
    size_t length;
    const char *text = lua_tolstring(L, -1, &length);
    bool is_exact = node->kind != PB_STRING;
    if (length > node->size || (is_exact && length != node->size))
        pb_raise(L, "%s must be %s %d bytes long, got %I", push_path(L, path),
                 is_exact ? "exactly" : "at most", (int)node->size, (lua_Integer)length);
    if (!is_exact && strlen(text) != length)
        pb_raise(L, "%s must not contain a NUL byte", push_path(L, path));
    put_bytes(encoder, out, text, length + (length < node->size), path);
}

static void encode_node(const struct encoder *encoder, const struct pb_node *node,
                        unsigned char *out, const struct path *path);

static void encode_array(const struct encoder *encoder, const struct pb_node *node,
                         unsigned char *out, const struct path *path)
{
    lua_State *L = encoder->L;
    const struct pb_node *element = node + 1;
    if (element->size == 1 && element->kind <= PB_SIGNED && lua_type(L, -1) == LUA_TSTRING) {
        encode_text(encoder, node, out, path);
        return;
    }
    if (!lua_istable(L, -1))
        wrong_type(L, path, "a list");
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        lua_Integer index = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : 0;
        if (index < 1 || index > node->count)
            pb_raise(L, "%s must be a list of at most %d items, from 1", push_path(L, path),
                     (int)node->count);
        const struct path item = {path, NULL, (uint32_t)index};
        encode_node(encoder, element, out + (index - 1) * element->size, &item);
    }
}

static void encode_members(const struct encoder *encoder, const struct pb_node *parent,
                           unsigned char *out, const struct path *path)
{
    lua_State *L = encoder->L;
    const struct pb_node *end = parent + parent->span;
    for (const struct pb_node *member = parent + 1; member < end; member += member->span) {
        if (!member->name) {
            encode_members(encoder, member, out + member->offset, path);
            continue;
        }
        lua_rawgeti(L, encoder->anchors, pb_name_slot(position_of(encoder, member)));
        const struct path inner = {path, member->name, 0};
        if (lua_rawget(L, -2) != LUA_TNIL)
            encode_node(encoder, member, out + member->offset, &inner);
        lua_pop(L, 1);
    }
    if (parent->kind == PB_UNION && !encoder->verifying) {
        struct encoder verifier = *encoder;
        verifier.verifying = true;
        encode_members(&verifier, parent, out, path);
    }
}

static void add_member_names(lua_State *L, const struct pb_node *parent)
{
    const struct pb_node *end = parent + parent->span;
    for (const struct pb_node *member = parent + 1; member < end; member += member->span) {
        if (member->name) {
            lua_pushboolean(L, true);
            lua_setfield(L, -2, member->name);
        } else {
            add_member_names(L, member);
        }
    }
}

static void check_keys(lua_State *L, const struct pb_node *node, const struct path *path)
{
    for (lua_pushnil(L); lua_next(L, -2);) {
        lua_pop(L, 1);
        size_t length = 0;
        uint32_t offset = 0;
        const char *name = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &length) : NULL;
        if (name && pb_find_member(node, name, length, &offset))
            continue;
        name = luaL_tolstring(L, -1, NULL);
        lua_newtable(L);
        add_member_names(L, node);
        const char *hint = pb_push_hint(L, -2, -1);
        pb_raise(L, "%s has no field '%s'%s", push_path(L, path), name, hint);
    }
}

static void encode_node(const struct encoder *encoder, const struct pb_node *node,
                        unsigned char *out, const struct path *path)
{
    lua_State *L = encoder->L;
    luaL_checkstack(L, 8, "encoding");
    switch (node->kind) {
    case PB_UNSIGNED:
    case PB_SIGNED:
        encode_integer(encoder, node, out, path);
        break;
    case PB_BOOL:
        if (!lua_isboolean(L, -1))
            wrong_type(L, path, "a boolean");
        put_integer(encoder, node, out, (uint64_t)lua_toboolean(L, -1), path);
        break;
    case PB_FLOAT:
        encode_float(encoder, node, out, path);
        break;
    case PB_STRING:
    case PB_BYTES:
        encode_text(encoder, node, out, path);
        break;
    case PB_ARRAY:
        encode_array(encoder, node, out, path);
        break;
    case PB_STRUCT:
    case PB_UNION:
        if (!lua_istable(L, -1))
            wrong_type(L, path, "a table");
        check_keys(L, node, path);
        encode_members(encoder, node, out, path);
        break;
    default:
        pb_raise(L, "%s is a tracepoint's dynamic field, which cannot be written",
                 push_path(L, path));
    }
}

void pb_layout_encode(lua_State *L, int layout_index, int index, const char *what, void *out)
{
    index = lua_absindex(L, index);
    struct encoder encoder = {.L = L, .layout = pb_check_layout(L, layout_index)};
    lua_getiuservalue(L, layout_index, 1);
    encoder.anchors = lua_gettop(L);
    memset(out, 0, encoder.layout->size);
    lua_pushvalue(L, index);
    encode_node(&encoder, encoder.layout->nodes, out, &(struct path){.name = what});
    lua_pop(L, 2);
}
