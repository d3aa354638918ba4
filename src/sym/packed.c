// What debug files need of zlib and liblzma. Few files hold xz, so liblzma is loaded on first use.
#include <dlfcn.h>
#include <pthread.h>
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

// From <lzma.h>, whose interface is stable, so that building needs no further package.
enum { LZMA_OK = 0, LZMA_BUF_ERROR = 10 };
static int (*lzma_stream_buffer_decode)(uint64_t *memory_limit, uint32_t flags,
                                        const void *allocator, const uint8_t *in, size_t *in_at,
                                        size_t in_size, uint8_t *out, size_t *out_at,
                                        size_t out_size);

static void load_lzma(void)
{
    void *library = dlopen("liblzma.so.5", RTLD_LAZY | RTLD_LOCAL);
    if (library)
        lzma_stream_buffer_decode =
            (typeof(lzma_stream_buffer_decode))dlsym(library, "lzma_stream_buffer_decode");
}

static int refuse(lua_State *L, const char *reason)
{
    lua_pushnil(L);
    lua_pushstring(L, reason);
    return 2;
}

static int core_unpack_xz(lua_State *L)
{
    enum { USUAL_RATIO = 16, LARGEST = 256 << 20 };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    size_t size;
    const uint8_t *packed = (const uint8_t *)pb_check_bytes(L, 1, "bytes", &size);
    pthread_once(&once, load_lzma);
    if (!lzma_stream_buffer_decode)
        return refuse(L, "needs liblzma.so.5 (Debian: liblzma5)");
    for (size_t room = USUAL_RATIO * size + 1;; room *= 4) {
        room = room < LARGEST ? room : LARGEST;
        uint8_t *bytes = lua_newuserdatauv(L, room, 0);
        uint64_t memory_limit = LARGEST;
        size_t taken = 0;
        size_t given = 0;
        int status = lzma_stream_buffer_decode(&memory_limit, 0, NULL, packed, &taken, size, bytes,
                                               &given, room);
        if (status == LZMA_OK) {
            lua_pushlstring(L, (const char *)bytes, given);
            return 1;
        }
        if (status != LZMA_BUF_ERROR || room == LARGEST)
            return refuse(L, room == LARGEST ? "is damaged, or holds over 256 MiB" : "is damaged");
        lua_pop(L, 1);
    }
}

void pb_open_packed(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"crc32", core_crc32},
        {"unpack_xz", core_unpack_xz},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
