// Serves the Lua layer from the bytecode that is built in.
#include <fcntl.h>
#include <lauxlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/check.h"
#include "embed/lua_layer.h"
#include "module.h"

enum { MODULE_UPVALUE = 1, DIRECTORY_UPVALUE };
enum { HEADER_SIZE = 32, PIECES = 4, LAST_DIGIT = 0x80 };
// Half is the loaded module, and half the garbage that a heap of its size is allowed to make.
enum { HEAP_PER_CODE_BYTE = 4 };

// A file that cannot be opened, for want of descriptors or after a chdir or a setuid, has not.
static bool has_changed(const struct pb_lua_module *module, const char *path)
{
    uint8_t block[16384];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    uLong checksum = adler32(0, NULL, 0);
    size_t size = 0;
    for (ssize_t got = sizeof block; got == sizeof block; size += (size_t)got) {
        got = read(fd, block, sizeof block);
        checksum = adler32(checksum, block, got > 0 ? (uInt)got : 0);
    }
    close(fd);
    return size != module->source_size || checksum != module->source_checksum;
}

struct pieces {
    int next;
    const char *bytes[PIECES];
    size_t sizes[PIECES];
};

static const char *next_piece(lua_State *L, void *context, size_t *size)
{
    (void)L;
    struct pieces *pieces = context;
    *size = pieces->next < PIECES ? pieces->sizes[pieces->next] : 0;
    return *size ? pieces->bytes[pieces->next++] : NULL;
}

// The chunk's name goes in here, because errors and tracebacks need the place of installation. A
// dump gives a string's length plus one, in digits of seven bits.
static int load_code(lua_State *L, const struct pb_lua_module *module, const char *chunk_name)
{
    size_t length = strlen(chunk_name), stored = length + 1;
    char digits[] = {(char)(stored >> 14 & 127), (char)(stored >> 7 & 127),
                     (char)(stored | LAST_DIGIT)};
    struct pieces pieces = {
        .bytes = {module->code, digits, chunk_name, module->code + HEADER_SIZE},
        .sizes = {HEADER_SIZE, sizeof digits, length, module->size - HEADER_SIZE},
    };
    return lua_load(L, next_piece, &pieces, chunk_name, "b");
}

// A module is no garbage, but the collector would take it for such, and go over the growing heap
// again and again while a script starts. A negative step puts its next round off by that many KiB,
// and changes none of its settings. The manual does not promise that, so precompiled_spec.lua tests
// it. On Lua 5.4.4 it saves 7% of the instructions that loading the compiler and pb.probe takes.
static void put_off_collection(lua_State *L, const struct pb_lua_module *module)
{
    if (lua_gc(L, LUA_GCISRUNNING) == 1)
        lua_gc(L, LUA_GCSTEP, -(int)(1 + module->size * HEAP_PER_CODE_BYTE / 1024));
}

static int load_module(lua_State *L)
{
    const struct pb_lua_module *module = lua_touserdata(L, lua_upvalueindex(MODULE_UPVALUE));
    const char *directory = lua_tostring(L, lua_upvalueindex(DIRECTORY_UPVALUE));
    const char *chunk_name = directory ? lua_pushfstring(L, "@%s%s", directory, module->file)
                                       : lua_pushfstring(L, "=(built in) %s", module->file);
    const char *path = chunk_name + 1;
    put_off_collection(L, module);
    bool is_loaded =
        (!directory || !has_changed(module, path)) && load_code(L, module, chunk_name) == LUA_OK;
    if (!is_loaded && (!directory || luaL_loadfile(L, path) != LUA_OK))
        return lua_error(L);
    lua_pushstring(L, module->name);
    lua_call(L, 1, 1);
    return 1;
}

void pb_preload_lua_layer(lua_State *L, int directory)
{
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    for (const struct pb_lua_module *module = pb_lua_layer; module->name; module++) {
        lua_pushlightuserdata(L, (void *)module);
        if (directory)
            lua_pushvalue(L, directory);
        lua_pushcclosure(L, load_module, directory ? 2 : 1);
        lua_setfield(L, -2, module->name);
    }
    lua_pop(L, 1);
}

static int core_use_precompiled(lua_State *L)
{
    pb_check_cstring(L, 1, "directory");
    pb_preload_lua_layer(L, 1);
    return 0;
}

void pb_open_precompiled(lua_State *L)
{
    lua_pushcfunction(L, core_use_precompiled);
    lua_setfield(L, -2, "use_precompiled");
}
