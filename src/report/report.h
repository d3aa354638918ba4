#ifndef PERFBPF_REPORT_REPORT_H
#define PERFBPF_REPORT_REPORT_H

#include <lua.h>

int pb_gzip(lua_State *L);
int pb_replace_file(lua_State *L);
int pb_watch_lua(lua_State *L);
int pb_interpreter_address(lua_State *L);
void pb_define_lua_watch(lua_State *L);

#endif
