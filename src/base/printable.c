#include "base/printable.h"

#include "base/check.h"
#include "module.h"

// Its address is the metatable's key in the registry, which is quicker to look up than a name.
static const char KEY;

void pb_push_printable_metatable(lua_State *L)
{
    lua_rawgetp(L, LUA_REGISTRYINDEX, &KEY);
}

void pb_new_printable(lua_State *L, int items, int fields)
{
    lua_createtable(L, items, fields);
    pb_push_printable_metatable(L);
    lua_setmetatable(L, -2);
}

static int core_set_up_printing(lua_State *L)
{
    pb_check_table(L, 1, "metatable");
    lua_settop(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &KEY);
    return 0;
}

void pb_open_printable(lua_State *L)
{
    lua_pushcfunction(L, core_set_up_printing);
    lua_setfield(L, -2, "set_up_printing");
}
