// The two ways in which a call fails. Formats are lua_pushfstring's: %s %d %I %f %p %c.
#ifndef PERFBPF_BASE_ERROR_H
#define PERFBPF_BASE_ERROR_H

#include <lua.h>

// The kernel's own errno, which leaks out of some calls and has no name in libc.
enum { PB_KERNEL_ENOTSUPP = 524 };

// A mistake in the call: raises at the first line outside perfbpf's own Lua files.
_Noreturn void pb_raise(lua_State *L, const char *format, ...);

// Replaces the string on top of the stack with one that is short, and safe to print.
void pb_tidy_message(lua_State *L);

// A refusal from outside: pushes nil, "<message>: <strerror>", error, and returns 3.
int pb_refuse(lua_State *L, int error, const char *format, ...);

// Pushes the end of a message that names the string keys of the table at `choices` that are nearest
// to the value at `name`.
const char *pb_push_hint(lua_State *L, int name, int choices);

// Pushes true and returns 1.
int pb_succeed(lua_State *L);

#endif
