// A layout is a type description (perfbpf.Type) compiled once into a flat array of nodes. It is a
// plain userdata with nothing to close: it stays valid for as long as Lua can reach it.
#ifndef PERFBPF_TYPES_LAYOUT_H
#define PERFBPF_TYPES_LAYOUT_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum pb_kind {
    PB_UNSIGNED,
    PB_SIGNED,
    PB_BOOL,
    PB_FLOAT,
    PB_STRING,
    PB_BYTES,
    PB_ARRAY,
    PB_STRUCT,
    PB_UNION,
    PB_DYNAMIC,
};

// Nodes lie in pre-order: the first child follows its parent, and `span` leads to the next sibling.
struct pb_node {
    const char *name; // the field's name; NULL for the root, an element or an anonymous member
    uint32_t offset;  // in bytes, from the start of the parent
    uint32_t size;
    uint32_t least; // the fewest bytes that decode: an array at the end may be cut short
    uint32_t count; // an array's elements, or a struct's members
    uint32_t span;  // nodes in this subtree, itself included
    uint16_t keys;  // the size of a struct's table, with anonymous members flattened
    uint8_t kind;
    uint8_t bit_offset;
    uint8_t bit_size; // 0 unless this is a bit field
    bool is_enum;
    bool flexible; // runs to the end of the payload
    bool relative; // a dynamic field whose offset counts from its own end
};

struct pb_layout {
    uint32_t size;
    uint32_t least; // the root's
    uint32_t node_count;
    struct pb_node nodes[];
};

// One member of a layout, at any depth.
struct pb_selection {
    const struct pb_node *node;
    uint32_t offset;      // from the start of the payload
    uint32_t element_end; // where the array element that holds it ends; 0 outside arrays
};

const struct pb_layout *pb_check_layout(lua_State *L, int index);

// Pushes the decoded value. `size` must be at least layout->least; past layout->size is padding.
void pb_layout_push(lua_State *L, const struct pb_layout *layout, const void *data, size_t size);

// Finds a member by a path such as "pid", "inner.x" or "args.1". False if there is none.
bool pb_layout_select(const struct pb_layout *layout, const char *path, struct pb_selection *found);

// Pushes one member, with no allocation if it is a number or a boolean. `size` is as above. An
// element that has been cut off is false.
void pb_selection_push(lua_State *L, const struct pb_selection *selection, const void *data,
                       size_t size);

// Writes the Lua value at `index` as layout->size bytes, or raises naming `what` and the member.
// It calls no metamethod, and allocates only to raise.
void pb_layout_encode(lua_State *L, int layout_index, int index, const char *what, void *out);

#endif
