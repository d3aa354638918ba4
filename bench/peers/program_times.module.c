// Has the kernel time every BPF program, until this process exits.
// build: -lbpf
#include <bpf/bpf.h>
#include <lauxlib.h>

static int enable(lua_State *L)
{
    if (bpf_enable_stats(BPF_STATS_RUN_TIME) < 0)
        return luaL_error(L, "cannot have the kernel time programs");
    return 0;
}

int luaopen_program_times(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {{"enable", enable}, {NULL, NULL}};
    luaL_newlib(L, FUNCTIONS);
    return 1;
}
