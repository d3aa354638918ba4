#ifndef PERFBPF_BPF_MAP_H
#define PERFBPF_BPF_MAP_H

#include <bpf/bpf.h>

#include "base/handle.h"
#include "types/layout.h"

// The user values of a map.
enum { PB_MAP_KEY_LAYOUT = 1, PB_MAP_VALUE_LAYOUT, PB_MAP_CPUS };

// Sizes come from the kernel, never from Lua, as the kernel writes that many bytes.
struct pb_map {
    struct pb_handle handle;
    int fd;
    struct bpf_map_info info;
    size_t cpu_count;   // 0 unless values are per CPU
    size_t value_bytes; // what one lookup writes
    const struct pb_layout *key;
    const struct pb_layout *value;
    unsigned char *memory; // the first value of an array that has been mapped
};

static inline bool pb_is_array(const struct pb_map *map)
{
    return map->info.type == BPF_MAP_TYPE_ARRAY || map->info.type == BPF_MAP_TYPE_PERCPU_ARRAY;
}

// Only these types mark the place in a batched walk with a token of at most 64 bits.
static inline bool pb_has_batches(const struct pb_map *map)
{
    __u32 type = map->info.type;
    return pb_is_array(map) || type == BPF_MAP_TYPE_HASH || type == BPF_MAP_TYPE_PERCPU_HASH ||
           type == BPF_MAP_TYPE_LRU_HASH || type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
}

// The map must have been given its layouts.
struct pb_map *pb_check_map(lua_State *L, int index);

// Pushes one value as a lookup wrote it; a per-CPU value becomes a table indexed by CPU.
void pb_map_push_value(lua_State *L, int index, const struct pb_map *map,
                       const unsigned char *bytes);

int pb_map_entries(lua_State *L);
int pb_map_clear(lua_State *L);

#endif
