#include "report/report.h"

#include <lauxlib.h>

#include "module.h"

void pb_open_report(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"gzip", pb_gzip},
        {"replace_file", pb_replace_file},
        {"watch_lua", pb_watch_lua},
        {"interpreter_address", pb_interpreter_address},
        {NULL, NULL},
    };
    pb_define_lua_watch(L);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
