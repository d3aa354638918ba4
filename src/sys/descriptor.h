// A handle that owns one file descriptor and nothing else.
#ifndef PERFBPF_SYS_DESCRIPTOR_H
#define PERFBPF_SYS_DESCRIPTOR_H

#include "base/handle.h"

struct pb_descriptor {
    struct pb_handle handle;
    int fd;
};

// Pushes a closed descriptor: call this before the system call that makes the fd.
struct pb_descriptor *pb_new_descriptor(lua_State *L);

// Takes over `fd`. Returns false, with errno untouched, if it is negative.
bool pb_adopt_descriptor(struct pb_descriptor *descriptor, int fd);

int pb_check_descriptor(lua_State *L, int index);

// Gives the fd to the caller, and leaves the descriptor closed.
int pb_take_descriptor(lua_State *L, int index);

bool pb_is_open_descriptor(lua_State *L, int index);

void pb_define_descriptor(lua_State *L);

#endif
