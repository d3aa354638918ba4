#include "report/report.h"

#include <lauxlib.h>

#include "module.h"

void pb_open_report(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"gzip", pb_gzip},
        {"replace_file", pb_replace_file},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
