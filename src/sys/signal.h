#ifndef PERFBPF_SYS_SIGNAL_H
#define PERFBPF_SYS_SIGNAL_H

#include <lua.h>

// Adds core.watch_interrupt to the table on top of the stack.
void pb_open_signal(lua_State *L);

#endif
