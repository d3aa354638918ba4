// Walks a map of u64 to u64 with libbpf's batch lookups, and fills one.
// build: -lbpf
#include <bpf/bpf.h>
#include <errno.h>
#include <lauxlib.h>

enum { BATCH = 4096 };

static __u64 keys[BATCH];
static __u64 values[BATCH];

static int fill(lua_State *L)
{
    int fd = (int)luaL_checkinteger(L, 1);
    for (__u64 key = 1; key <= (__u64)luaL_checkinteger(L, 2); key++)
        if (bpf_map_update_elem(fd, &key, &key, BPF_ANY) != 0)
            return luaL_error(L, "cannot fill the map");
    return 0;
}

static int total(lua_State *L)
{
    int fd = (int)luaL_checkinteger(L, 1);
    __u64 sum = 0;
    __u64 token = 0;
    for (bool first = true, more = true; more; first = false) {
        __u32 count = BATCH;
        more = !bpf_map_lookup_batch(fd, first ? NULL : &token, &token, keys, values, &count, NULL);
        if (!more && errno != ENOENT)
            return luaL_error(L, "cannot read the map");
        for (__u32 i = 0; i < count; i++)
            sum += values[i];
    }
    lua_pushinteger(L, (lua_Integer)sum);
    return 1;
}

int luaopen_map_batch(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {{"fill", fill}, {"total", total}, {NULL, NULL}};
    luaL_newlib(L, FUNCTIONS);
    return 1;
}
