#ifndef PERFBPF_BASE_BOUNDARY_H
#define PERFBPF_BASE_BOUNDARY_H

#include <lua.h>
#include <stdbool.h>

// Replaces the function on top of the stack, as core.enclose does.
void pb_enclose(lua_State *L, bool runs_argument);

#endif
