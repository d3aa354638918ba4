// What debug files need of zlib and liblzma. Few files hold xz, so liblzma is loaded on first use.
#include <zlib.h>

#include "base/check.h"
#include "sym/sym.h"

static int core_crc32(lua_State *L)
{
    size_t size;
    const char *bytes = pb_check_bytes(L, 1, "bytes", &size);
    uLong so_far = (uLong)pb_check_integer(L, 2, "checksum");
    lua_pushinteger(L, (lua_Integer)crc32_z(so_far, (const Bytef *)bytes, size));
    return 1;
}

void pb_open_packed(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"crc32", core_crc32},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
