// Decoded tables share one metatable, whose __tostring shows their contents.
#ifndef PERFBPF_BASE_PRINTABLE_H
#define PERFBPF_BASE_PRINTABLE_H

#include <lua.h>

// Pushes that metatable, or nil until the Lua layer has given it.
void pb_push_printable_metatable(lua_State *L);

// As lua_createtable, with that metatable. It takes one more slot.
void pb_new_printable(lua_State *L, int items, int fields);

#endif
