#ifndef PERFBPF_EMBED_LUA_LAYER_H
#define PERFBPF_EMBED_LUA_LAYER_H

#include <stddef.h>

struct pb_lua_module {
    const char *name;
    const char *chunk_name;
    size_t size;
    const char *source;
};

// Every file under lua/, written by make/embed.lua. The last entry has no name.
extern const struct pb_lua_module pb_lua_layer[];

#endif
