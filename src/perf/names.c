#include "perf/names.h"

#include "module.h"

void pb_open_names(lua_State *L)
{
    pb_open_tracefs(L);
    pb_open_pfm(L);
}
