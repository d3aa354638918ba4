// Decoded tables share one metatable, whose __tostring shows their contents.
#ifndef PERFBPF_BASE_PRINTABLE_H
#define PERFBPF_BASE_PRINTABLE_H

#include <lua.h>

// Gives that metatable to the table on top of the stack. It takes one more slot, and never
// allocates.
void pb_make_printable(lua_State *L);

// As lua_createtable, with that metatable.
void pb_new_printable(lua_State *L, int items, int fields);

#endif
