// The static library's entry point: serves the C core and the Lua layer from package.preload.
#include "embed/perfbpf.h"

#include <lauxlib.h>
#include <lualib.h>

#include "embed/lua_layer.h"
#include "module.h"

static void require_standard_libraries(lua_State *L)
{
    static const char *const GLOBALS[] = {
        "require",      LUA_COLIBNAME,   LUA_TABLIBNAME,  LUA_IOLIBNAME, LUA_OSLIBNAME,
        LUA_STRLIBNAME, LUA_UTF8LIBNAME, LUA_MATHLIBNAME, LUA_DBLIBNAME,
    };
    for (size_t i = 0; i < sizeof GLOBALS / sizeof GLOBALS[0]; i++) {
        if (lua_getglobal(L, GLOBALS[i]) == LUA_TNIL)
            luaL_error(L, "perfbpf needs the global '%s': call luaL_openlibs first", GLOBALS[i]);
        lua_pop(L, 1);
    }
}

int luaopen_perfbpf(lua_State *L)
{
    luaL_checkversion(L);
    require_standard_libraries(L);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    lua_pushcfunction(L, luaopen_perfbpf_core);
    lua_setfield(L, -2, "perfbpf.core");
    pb_preload_lua_layer(L, 0);
    lua_getfield(L, -1, "perfbpf");
    lua_call(L, 0, 1);
    return 1;
}
