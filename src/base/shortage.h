// Running out of descriptors makes files look absent, and so breaks a call for reasons that are not
// true. It is recorded where it happens, and named at the boundary.
#ifndef PERFBPF_BASE_SHORTAGE_H
#define PERFBPF_BASE_SHORTAGE_H

#include <lua.h>
#include <stdbool.h>

void pb_record_shortage(void);

// Whether this thread has run into the present limit since it last asked.
bool pb_take_shortage(void);

// Pushes the cause and the remedy.
const char *pb_push_shortage(lua_State *L);

#endif
