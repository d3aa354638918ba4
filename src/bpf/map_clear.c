// Empties a map of any size with one small buffer.
#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "bpf/map.h"

enum { BATCH_BYTES = 64 * 1024 };

// Room for `capacity` entries, of which there are at least two. It starts as zeros.
struct batch {
    const struct pb_map *map;
    void *keys;
    unsigned char *values;
    __u32 capacity;
};

static bool lacks_batches(int error)
{
    return error == EINVAL || error == EOPNOTSUPP || error == PB_KERNEL_ENOTSUPP;
}

static int zero_array(const struct batch *batch)
{
    const struct pb_map *map = batch->map;
    __u32 *keys = batch->keys;
    bool has_batches = true;
    for (__u32 first = 0, count; first < map->info.max_entries; first += count) {
        __u32 left = map->info.max_entries - first;
        count = left < batch->capacity ? left : batch->capacity;
        for (__u32 i = 0; i < count; i++)
            keys[i] = first + i;
        __u32 written = count;
        if (has_batches &&
            bpf_map_update_batch(map->fd, keys, batch->values, &written, NULL) != 0) {
            if (!lacks_batches(errno))
                return errno;
            has_batches = false;
        }
        for (__u32 i = 0; !has_batches && i < count; i++)
            if (bpf_map_update_elem(map->fd, &keys[i], batch->values, BPF_ANY) != 0)
                return errno;
    }
    return 0;
}

// The loops below are bounded, since a busy program could refill the map for ever.
static int pop_all(const struct batch *batch)
{
    for (__u32 i = 0; i < batch->map->info.max_entries; i++)
        if (bpf_map_lookup_and_delete_elem(batch->map->fd, NULL, batch->values) != 0)
            return errno == ENOENT ? 0 : errno;
    return 0;
}

// The kernel finds the next key from one that still exists, so each is deleted a step behind.
static int delete_one_by_one(const struct batch *batch)
{
    const struct pb_map *map = batch->map;
    unsigned char *key = batch->keys, *next = key + map->info.key_size;
    int error = bpf_map_get_next_key(map->fd, NULL, key) != 0 ? errno : 0;
    for (__u32 i = 0; !error && i < map->info.max_entries; i++) {
        error = bpf_map_get_next_key(map->fd, key, next) != 0 ? errno : 0;
        if (bpf_map_delete_elem(map->fd, key) != 0 && errno != ENOENT)
            return errno;
        memcpy(key, next, map->info.key_size);
    }
    return error == ENOENT ? 0 : error;
}

static int delete_all(const struct batch *batch)
{
    __u64 token = 0;
    for (void *from = NULL; pb_has_batches(batch->map); from = &token) {
        __u32 count = batch->capacity;
        if (bpf_map_lookup_and_delete_batch(batch->map->fd, from, &token, batch->keys,
                                            batch->values, &count, NULL) == 0)
            continue;
        if (errno == ENOENT)
            return 0;
        if (errno != ENOSPC && !lacks_batches(errno)) // ENOSPC: one bucket outgrows the batch
            return errno;
        break;
    }
    return delete_one_by_one(batch);
}

int pb_map_clear(lua_State *L)
{
    const struct pb_map *map = pb_check_map(L, 1);
    size_t entry_size = map->info.key_size + map->value_bytes;
    struct batch batch = {.capacity = (__u32)(BATCH_BYTES / (entry_size + 1) + 2)};
    batch.keys = lua_newuserdatauv(L, batch.capacity * entry_size, 0);
    memset(batch.keys, 0, batch.capacity * entry_size);
    batch.values = (unsigned char *)batch.keys + (size_t)batch.capacity * map->info.key_size;
    batch.map = pb_check_map(L, 1);
    int error;
    if (pb_is_array(map))
        error = zero_array(&batch);
    else
        error = map->info.key_size ? delete_all(&batch) : pop_all(&batch);
    return error ? pb_refuse(L, error, "clear") : pb_succeed(L);
}
