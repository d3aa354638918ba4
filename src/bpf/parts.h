// What the files of src/bpf share among themselves.
#ifndef PERFBPF_BPF_PARTS_H
#define PERFBPF_BPF_PARTS_H

#include <lua.h>

// Each adds its functions to the table on top of the stack.
void pb_open_map(lua_State *L);
void pb_open_program(lua_State *L);
void pb_open_probe_link(lua_State *L);
void pb_open_probed_file(lua_State *L);
void pb_open_object(lua_State *L);
void pb_open_iterator(lua_State *L);
void pb_open_flag(lua_State *L);
void pb_open_await_runs(lua_State *L);

// Pushes the descriptor that `open` makes from `argument`, or a refusal that names `what`.
int pb_bpf_push_descriptor(lua_State *L, int (*open)(const void *), const void *argument,
                           const char *what);

#endif
