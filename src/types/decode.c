// Bytes to Lua values.
#include <string.h>

#include "base/printable.h"
#include "types/types.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the codec is little-endian");

// Dynamic and flexible members reach outside their own bytes, but never outside the payload.
struct payload {
    const unsigned char *start;
    const unsigned char *end;
};

static uint64_t read_bits(const struct pb_node *node, const unsigned char *data)
{
    unsigned __int128 window = 0;
    memcpy(&window, data, (node->bit_offset + node->bit_size + 7U) / 8);
    unsigned spare = 64U - node->bit_size;
    uint64_t top_aligned = (uint64_t)(window >> node->bit_offset) << spare;
    if (node->kind == PB_SIGNED)
        return (uint64_t)((int64_t)top_aligned >> spare);
    return top_aligned >> spare;
}

static inline uint64_t read_integer(const struct pb_node *node, const unsigned char *data)
{
    if (__builtin_expect(node->bit_size, 0))
        return read_bits(node, data);
    bool is_signed = node->kind == PB_SIGNED;
    if (node->size == 8) {
        uint64_t value;
        memcpy(&value, data, sizeof value);
        return value;
    }
    if (node->size == 4) {
        uint32_t value;
        memcpy(&value, data, sizeof value);
        return is_signed ? (uint64_t)(int32_t)value : value;
    }
    if (node->size == 2) {
        uint16_t value;
        memcpy(&value, data, sizeof value);
        return is_signed ? (uint64_t)(int16_t)value : value;
    }
    return is_signed ? (uint64_t)(int8_t)*data : *data;
}

uint64_t pb_read_integer(const struct pb_node *node, const unsigned char *data)
{
    return read_integer(node, data);
}

static void push_other(lua_State *L, const struct pb_node *node, const unsigned char *data,
                       const struct payload *payload);

static inline void push_node(lua_State *L, const struct pb_node *node, const unsigned char *data,
                             const struct payload *payload)
{
    if (node->kind <= PB_SIGNED)
        lua_pushinteger(L, (lua_Integer)read_integer(node, data));
    else
        push_other(L, node, data, payload);
}

static void push_float(lua_State *L, const struct pb_node *node, const unsigned char *data)
{
    union {
        float narrow;
        double wide;
    } value = {0};
    memcpy(&value, data, node->size);
    lua_pushnumber(L, node->size == sizeof(float) ? value.narrow : value.wide);
}

static void push_text(lua_State *L, const struct pb_node *node, const unsigned char *data,
                      size_t size)
{
    const char *text = (const char *)data;
    lua_pushlstring(L, text, node->kind == PB_STRING ? strnlen(text, size) : size);
}

static void push_list(lua_State *L, const struct pb_node *element, const unsigned char *data,
                      size_t count, const struct payload *payload)
{
    luaL_checkstack(L, 3, "decoding");
    pb_new_printable(L, (int)count, 0);
    for (size_t i = 0; i < count; i++) {
        push_node(L, element, data + i * element->size, payload);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
}

static void push_dynamic(lua_State *L, const struct pb_node *node, const unsigned char *data,
                         const struct payload *payload)
{
    uint16_t location[2]; // offset, then length
    memcpy(location, data, sizeof location);
    const unsigned char *base = node->relative ? data + sizeof location : payload->start;
    size_t room = (size_t)(payload->end - base);
    size_t offset = location[0] < room ? location[0] : room;
    size_t size = location[1] < room - offset ? location[1] : room - offset;
    const struct pb_node *element = node + 1;
    if (pb_is_text(element))
        push_text(L, element, base + offset, size);
    else
        push_list(L, element, base + offset, size / element->size, payload);
}

static void set_members(lua_State *L, const struct pb_node *parent, const unsigned char *data,
                        const struct payload *payload)
{
    const struct pb_node *end = parent + parent->span;
    for (const struct pb_node *member = parent + 1; member < end; member += member->span) {
        if (member->name) {
            push_node(L, member, data + member->offset, payload);
            lua_setfield(L, -2, member->name);
        } else {
            set_members(L, member, data + member->offset, payload);
        }
    }
}

static void push_other(lua_State *L, const struct pb_node *node, const unsigned char *data,
                       const struct payload *payload)
{
    size_t rest = data < payload->end ? (size_t)(payload->end - data) : 0;
    bool ends_with_payload = node->flexible || rest < node->size;
    switch (node->kind) {
    case PB_STRUCT:
    case PB_UNION:
        luaL_checkstack(L, 3, "decoding");
        pb_new_printable(L, 0, node->keys);
        set_members(L, node, data, payload);
        break;
    case PB_STRING:
    case PB_BYTES:
        push_text(L, node, data, ends_with_payload ? rest : node->size);
        break;
    case PB_ARRAY:
        push_list(L, node + 1, data, ends_with_payload ? rest / node[1].size : node->count,
                  payload);
        break;
    case PB_BOOL:
        lua_pushboolean(L, read_integer(node, data) != 0);
        break;
    case PB_FLOAT:
        push_float(L, node, data);
        break;
    default:
        push_dynamic(L, node, data, payload);
    }
}

void pb_layout_push(lua_State *L, const struct pb_layout *layout, const void *data, size_t size)
{
    const struct payload payload = {data, (const unsigned char *)data + size};
    push_node(L, layout->nodes, data, &payload);
}

void pb_selection_push(lua_State *L, const struct pb_selection *selection, const void *data,
                       size_t size)
{
    const struct payload payload = {data, (const unsigned char *)data + size};
    if (selection->element_end > size)
        lua_pushboolean(L, false);
    else
        push_node(L, selection->node, payload.start + selection->offset, &payload);
}
