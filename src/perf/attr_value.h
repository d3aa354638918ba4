// Conversions between Lua values and the fields of an attr.
#ifndef PERFBPF_PERF_ATTR_VALUE_H
#define PERFBPF_PERF_ATTR_VALUE_H

#include "perf/attr_fields.h"

// Raises "unknown <what>" about the value at `name`, with the nearest keys of the table `choices`.
_Noreturn void pb_raise_unknown(lua_State *L, int name, const char *what, int choices);

// Gives the bits that the value stands for, or raises.
uint64_t pb_check_attr_value(lua_State *L, int index, const struct pb_attr_field *field);

void pb_push_attr_value(lua_State *L, const struct pb_attr_field *field, uint64_t value);

// Pushes the value as `perf -vv` prints it.
void pb_push_attr_text(lua_State *L, const struct pb_attr_field *field, uint64_t value);

#endif
