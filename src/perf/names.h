// The sources of event names that need C. Each adds its functions to the table on top of the stack.
#ifndef PERFBPF_PERF_NAMES_H
#define PERFBPF_PERF_NAMES_H

#include <lua.h>

void pb_open_tracefs(lua_State *L);
void pb_open_pfm(lua_State *L);

#endif
