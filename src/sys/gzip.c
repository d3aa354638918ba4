// gzip, which pprof files are wrapped in.
#define ZLIB_CONST
#include <lauxlib.h>
#include <limits.h>
#include <zlib.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"

enum { GZIP_WINDOW = MAX_WBITS + 16, MEMORY_LEVEL = 8, GZIP_FRAME_SIZE = 32 };

static int core_gzip(lua_State *L)
{
    size_t size;
    const char *bytes = pb_check_bytes(L, 1, "bytes", &size);
    if (size > INT_MAX)
        pb_raise(L, "cannot compress more than 2 GiB");
    // All Lua allocation comes first, so that no error can skip deflateEnd.
    luaL_Buffer buffer;
    size_t room = compressBound(size) + GZIP_FRAME_SIZE;
    z_stream stream = {
        .next_in = (const Bytef *)bytes,
        .avail_in = (uInt)size,
        .next_out = (Bytef *)luaL_buffinitsize(L, &buffer, room),
        .avail_out = (uInt)room,
    };
    int status = deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
                              Z_DEFAULT_STRATEGY);
    if (status == Z_OK) {
        status = deflate(&stream, Z_FINISH);
        deflateEnd(&stream);
    }
    if (status != Z_STREAM_END)
        pb_raise(L, "cannot compress: %s", zError(status));
    luaL_pushresultsize(&buffer, stream.total_out);
    return 1;
}

void pb_open_gzip(lua_State *L)
{
    lua_pushcfunction(L, core_gzip);
    lua_setfield(L, -2, "gzip");
}
