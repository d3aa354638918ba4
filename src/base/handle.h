// A handle is a userdata that owns a resource. It is created closed and gets its metatable before
// it acquires anything, so that no error can leak the resource.
//
// Any Lua allocation may run a finalizer, and a finalizer may close a handle. So check a handle
// after the last allocation that precedes the use of its resource.
#ifndef PERFBPF_BASE_HANDLE_H
#define PERFBPF_BASE_HANDLE_H

#include <lauxlib.h>
#include <stdbool.h>
#include <stddef.h>

// The first member of every handle's struct. Set `open` once there is something to release.
struct pb_handle {
    bool open;
};

struct pb_class {
    const char *name; // the metatable's name, such as "perfbpf.event"
    size_t size;
    int user_values;
    const luaL_Reg *methods;
    void (*release)(void *handle);                // runs at most once; must not call Lua
    void (*describe)(lua_State *L, void *handle); // optional: pushes the text of an open handle
};

// Registers the metatable, with close, is_closed, __close, __gc and __tostring.
void pb_define_class(lua_State *L, const struct pb_class *type);

// Pushes a zeroed, closed handle.
void *pb_new_handle(lua_State *L, const struct pb_class *type);

// Raises unless the value is an open handle of this class.
void *pb_check_handle(lua_State *L, int index, const struct pb_class *type);

void pb_close_handle(void *handle, const struct pb_class *type);

#endif
