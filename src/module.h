#ifndef PERFBPF_MODULE_H
#define PERFBPF_MODULE_H

#include <lua.h>

__attribute__((visibility("default"))) int luaopen_perfbpf_core(lua_State *L);

// Each part adds its functions to the table on top of the stack, and leaves that table there.
void pb_open_errors(lua_State *L);
void pb_open_boundary(lua_State *L);
void pb_open_printable(lua_State *L);
void pb_open_files(lua_State *L);
void pb_open_process(lua_State *L);
void pb_open_child(lua_State *L);
void pb_open_tether(lua_State *L);
void pb_open_poller(lua_State *L);
void pb_open_types(lua_State *L);
void pb_open_attr(lua_State *L);
void pb_open_names(lua_State *L);
void pb_open_event(lua_State *L);
void pb_open_bpf(lua_State *L);
void pb_open_ring(lua_State *L);
void pb_open_stack(lua_State *L);
void pb_open_replay(lua_State *L);
void pb_open_writer(lua_State *L);
void pb_open_sym(lua_State *L);
void pb_open_gzip(lua_State *L);
void pb_open_replace(lua_State *L);
void pb_open_lua_watch(lua_State *L);
void pb_open_precompiled(lua_State *L);
void pb_open_close_together(lua_State *L);
void pb_open_spell(lua_State *L);

#endif
