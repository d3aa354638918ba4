// Waits for the runs of BPF programs that are under way.
#include <bpf/bpf.h>
#include <errno.h>
#include <lauxlib.h>
#include <unistd.h>

#include "base/error.h"
#include "bpf/parts.h"

// Filling a slot of a map of maps returns only when every run that had begun has ended.
static int fill_slot(int inner)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .inner_map_fd = (__u32)inner);
    int outer = bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, NULL, 4, 4, 1, &options);
    if (outer < 0)
        return errno;
    __u32 slot = 0;
    int code = bpf_map_update_elem(outer, &slot, &inner, BPF_ANY) == 0 ? 0 : errno;
    close(outer);
    return code;
}

static int core_await_runs(lua_State *L)
{
    int inner = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 4, 1, NULL);
    int code = inner < 0 ? errno : fill_slot(inner);
    if (inner >= 0)
        close(inner);
    return code == 0 ? pb_succeed(L) : pb_refuse(L, code, "cannot wait for running BPF programs");
}

void pb_open_await_runs(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {{"bpf_await_runs", core_await_runs}, {NULL, NULL}};
    luaL_setfuncs(L, FUNCTIONS, 0);
}
