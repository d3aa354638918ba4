// Compiles a type description into a layout. Every node is checked to lie inside its parent, so
// the codec needs no bounds checks of its own.
#include "types/layout.h"

#include <lauxlib.h>
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "types/types.h"

#define LAYOUT "perfbpf.layout"

enum { DEEPEST_NESTING = 64, MOST_NODES = 1 << 18, LARGEST_SIZE = 1 << 30 };

// The first pass has no layout, and only counts.
struct builder {
    lua_State *L;
    struct pb_layout *layout;
    int anchors; // the stack index of the layout's user value
    uint32_t count;
    uint32_t capacity;
    int open_arrays;
};

static int raw_field(lua_State *L, int table, const char *name)
{
    lua_pushstring(L, name);
    return lua_rawget(L, table);
}

static uint32_t size_field(lua_State *L, int table, const char *name, lua_Integer max)
{
    lua_Integer value = 0;
    if (raw_field(L, table, name) != LUA_TNIL)
        value = pb_check_range(L, -1, name, 0, max);
    lua_pop(L, 1);
    return (uint32_t)value;
}

static bool flag_field(lua_State *L, int table, const char *name)
{
    raw_field(L, table, name);
    bool flag = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return flag;
}

static enum pb_kind kind_field(lua_State *L, int type)
{
    static const char *const NAMES[] = {
        [PB_UNSIGNED] = "int",  [PB_BOOL] = "bool",   [PB_FLOAT] = "float",
        [PB_STRING] = "string", [PB_BYTES] = "bytes", [PB_ARRAY] = "array",
        [PB_STRUCT] = "struct", [PB_UNION] = "union", [PB_DYNAMIC] = "dynamic",
    };
    bool is_signed = flag_field(L, type, "signed");
    raw_field(L, type, "kind");
    const char *name = pb_check_cstring(L, -1, "a type's kind");
    for (enum pb_kind kind = PB_UNSIGNED; kind <= PB_DYNAMIC; kind++) {
        if (NAMES[kind] && strcmp(NAMES[kind], name) == 0) {
            lua_pop(L, 1);
            return kind == PB_UNSIGNED && is_signed ? PB_SIGNED : kind;
        }
    }
    pb_raise(L, "unknown kind of type '%s'", name);
}

static void require(struct builder *builder, bool condition, const char *fault)
{
    if (!condition)
        pb_raise(builder->L, "this type cannot be converted: %s", fault);
}

// Pops a value into the layout's user value, which keeps it alive.
static void anchor(struct builder *builder, lua_Integer slot)
{
    if (builder->layout)
        lua_rawseti(builder->L, builder->anchors, slot);
    else
        lua_pop(builder->L, 1);
}

static bool is_integral(const struct pb_node *node)
{
    return node->kind == PB_UNSIGNED || node->kind == PB_SIGNED || node->kind == PB_BOOL;
}

static void check_size(struct builder *builder, const struct pb_node *node)
{
    uint32_t size = node->size;
    if (is_integral(node))
        require(builder, size == 1 || size == 2 || size == 4 || size == 8, "an odd integer size");
    else if (node->kind == PB_FLOAT)
        require(builder, size == 4 || size == 8, "an odd float size");
    else if (node->kind == PB_DYNAMIC)
        require(builder, size == 4, "a dynamic field must take 4 bytes");
    if (node->bit_size)
        require(builder, is_integral(node) && node->bit_size <= size * 8, "an odd bit field");
}

static struct pb_node add_node(struct builder *builder, struct pb_node node, int depth);

static void add_element(struct builder *builder, struct pb_node *node, int type, int depth)
{
    raw_field(builder->L, type, "element");
    builder->open_arrays++;
    struct pb_node element = add_node(builder, (struct pb_node){0}, depth + 1);
    builder->open_arrays--;
    node->count = size_field(builder->L, type, "count", LARGEST_SIZE);
    bool is_text = node->kind == PB_DYNAMIC && pb_is_text(&element);
    require(builder, is_text || element.size > 0, "an array of empty elements");
    require(builder, (uint64_t)node->count * element.size <= node->size, "an array is too long");
}

// Adds the field on top of the stack, and pops it.
static struct pb_node add_field(struct builder *builder, int depth)
{
    lua_State *L = builder->L;
    int field = lua_gettop(L);
    pb_check_table(L, field, "a field");
    struct pb_node node = {
        .offset = size_field(L, field, "offset", LARGEST_SIZE),
        .bit_offset = (uint8_t)size_field(L, field, "bit_offset", 7),
        .bit_size = (uint8_t)size_field(L, field, "bit_size", 64),
    };
    raw_field(L, field, "name");
    node.name = pb_opt_cstring(L, -1, "a field's name");
    anchor(builder, pb_name_slot(builder->count));
    raw_field(L, field, "type");
    node = add_node(builder, node, depth + 1);
    lua_pop(L, 1);
    return node;
}

static void add_fields(struct builder *builder, struct pb_node *node, int type, int depth)
{
    lua_State *L = builder->L;
    raw_field(L, type, "fields");
    pb_check_table(L, -1, "fields");
    while (lua_rawgeti(L, -1, (lua_Integer)node->count + 1) != LUA_TNIL) {
        struct pb_node field = add_field(builder, depth);
        uint32_t size = field.bit_size ? (field.bit_offset + field.bit_size + 7U) / 8 : field.size;
        require(builder, field.offset + size <= node->size, "a field lies outside its struct");
        require(builder, field.name || pb_has_members(&field), "a field has no name");
        uint32_t least = field.offset + (field.bit_size ? size : field.least);
        if (size > 0 && least > node->least) // an empty array may mark the end of the one before it
            node->least = least;
        node->keys = (uint16_t)(node->keys + (field.name ? 1 : field.keys));
        node->count++;
    }
    lua_pop(L, 2);
}

// Adds the type on top of the stack, and pops it.
static struct pb_node add_node(struct builder *builder, struct pb_node node, int depth)
{
    lua_State *L = builder->L;
    require(builder, depth < DEEPEST_NESTING, "it nests too deeply");
    require(builder, builder->count < builder->capacity, "it has too many members");
    luaL_checkstack(L, 8, "type");
    int type = lua_gettop(L);
    pb_check_table(L, type, "a type");
    uint32_t position = builder->count++;
    node.kind = (uint8_t)kind_field(L, type);
    node.size = size_field(L, type, "size", LARGEST_SIZE);
    // Were an element to reach outside itself, a small payload could decode to a huge value.
    node.flexible = flag_field(L, type, "flexible") && !builder->open_arrays;
    require(builder, node.kind != PB_DYNAMIC || !builder->open_arrays,
            "an array of dynamic fields");
    node.relative = flag_field(L, type, "relative");
    node.is_enum = raw_field(L, type, "values") == LUA_TTABLE;
    anchor(builder, pb_enum_slot(position));
    check_size(builder, &node);
    if (node.kind == PB_ARRAY || node.kind == PB_DYNAMIC)
        add_element(builder, &node, type, depth);
    else if (pb_has_members(&node))
        add_fields(builder, &node, type, depth);
    if (node.kind != PB_ARRAY && !pb_is_text(&node) && !pb_has_members(&node))
        node.least = node.size;
    node.span = builder->count - position;
    if (builder->layout)
        builder->layout->nodes[position] = node;
    lua_pop(L, 1);
    return node;
}

int pb_new_layout(lua_State *L)
{
    struct builder counter = {.L = L, .capacity = MOST_NODES};
    lua_settop(L, 1);
    lua_pushvalue(L, 1);
    add_node(&counter, (struct pb_node){0}, 0);

    size_t size = sizeof(struct pb_layout) + counter.count * sizeof(struct pb_node);
    struct pb_layout *layout = lua_newuserdatauv(L, size, 1);
    lua_newtable(L);
    struct builder builder = {.L = L, .layout = layout, .anchors = 3, .capacity = counter.count};
    lua_pushvalue(L, 1);
    struct pb_node root = add_node(&builder, (struct pb_node){0}, 0);
    layout->size = root.size;
    layout->least = root.least;
    layout->node_count = builder.count;
    lua_setiuservalue(L, 2, 1);
    luaL_setmetatable(L, LAYOUT);
    return 1;
}

const struct pb_layout *pb_check_layout(lua_State *L, int index)
{
    const struct pb_layout *layout = luaL_testudata(L, index, LAYOUT);
    if (!layout)
        pb_raise_type(L, index, "layout", "a " LAYOUT);
    return layout;
}

void pb_define_layout(lua_State *L, const luaL_Reg *methods)
{
    luaL_newmetatable(L, LAYOUT);
    lua_newtable(L);
    luaL_setfuncs(L, methods, 0);
    lua_setfield(L, -2, "__index");
    lua_pop(L, 1);
}
