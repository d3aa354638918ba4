// The Lua layer, compiled when the library is built: parsing it takes longer than most scripts run.
#ifndef PERFBPF_EMBED_LUA_LAYER_H
#define PERFBPF_EMBED_LUA_LAYER_H

#include <lua.h>
#include <stddef.h>
#include <stdint.h>

struct pb_lua_module {
    const char *name;
    const char *file; // below the Lua layer's directory
    size_t source_size;
    uint32_t source_checksum;
    size_t size;
    const char *code; // a dump without its chunk name
};

// Ends with an entry whose name is NULL.
extern const struct pb_lua_module pb_lua_layer[];

// Puts each module in package.preload. With the index of a string, a module is taken from its file
// in that directory if the file has changed since the build; with 0 no file is looked at.
void pb_preload_lua_layer(lua_State *L, int directory);

#endif
