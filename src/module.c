#include <lauxlib.h>

#include "module.h"

static void (*const PARTS[])(lua_State *) = {
    pb_open_errors,         pb_open_boundary, pb_open_printable,
    pb_open_files,          pb_open_process,  pb_open_child,
    pb_open_poller,         pb_open_types,    pb_open_attr,
    pb_open_names,          pb_open_event,    pb_open_bpf,
    pb_open_ring,           pb_open_sym,      pb_open_tether,
    pb_open_gzip,           pb_open_replace,  pb_open_lua_watch,
    pb_open_precompiled,    pb_open_stack,    pb_open_spell,
    pb_open_close_together, pb_open_replay,   pb_open_writer,
};

int luaopen_perfbpf_core(lua_State *L)
{
    luaL_checkversion(L);
    lua_newtable(L);
    for (size_t i = 0; i < sizeof PARTS / sizeof PARTS[0]; i++)
        PARTS[i](L);
    return 1;
}
