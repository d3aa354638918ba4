// Argument checks. Unlike lauxlib's they never coerce, and they raise at the script's own line.
// `what` names the argument in the message.
#ifndef PERFBPF_BASE_CHECK_H
#define PERFBPF_BASE_CHECK_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

_Noreturn void pb_raise_type(lua_State *L, int index, const char *what, const char *expected);

// A float passes only if it is whole and too small to have been rounded.
bool pb_to_integer(lua_State *L, int index, lua_Integer *value);

lua_Integer pb_check_integer(lua_State *L, int index, const char *what);
lua_Integer pb_check_range(lua_State *L, int index, const char *what, lua_Integer min,
                           lua_Integer max);
int pb_check_int(lua_State *L, int index, const char *what);
int pb_opt_int(lua_State *L, int index, const char *what, int fallback);
bool pb_check_boolean(lua_State *L, int index, const char *what);
void pb_check_table(lua_State *L, int index, const char *what);

// The length of a list, and its integer items, from 0.
int pb_check_list(lua_State *L, int index, const char *what);
lua_Integer pb_check_item(lua_State *L, int list, int item, lua_Integer min, lua_Integer max);

const char *pb_check_bytes(lua_State *L, int index, const char *what, size_t *size);

// A string without NUL bytes, which C would cut short.
const char *pb_check_cstring(lua_State *L, int index, const char *what);
const char *pb_opt_cstring(lua_State *L, int index, const char *what);

#endif
