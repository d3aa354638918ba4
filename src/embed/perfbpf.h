// perfbpf inside a C or C++ program. Build with `pkg-config --cflags --libs perfbpf`.
#ifndef PERFBPF_H
#define PERFBPF_H

#ifdef __cplusplus
extern "C" {
#endif

struct lua_State;

// Opens the library, with no file on disk, in a state that has Lua's standard libraries:
//
//     luaL_openlibs(L);
//     luaL_requiref(L, "perfbpf", luaopen_perfbpf, 0);
//
// States are independent, and may run on different threads. lua_close releases all that a state
// opened: descriptors, mappings, links and children.
__attribute__((visibility("default"))) int luaopen_perfbpf(struct lua_State *L);

#ifdef __cplusplus
}
#endif

#endif
