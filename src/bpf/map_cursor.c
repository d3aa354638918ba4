// Iterates over a hash or an array in batches.
#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "bpf/map.h"

// Small enough that a batch is still in the cache when Lua reads it.
enum { BATCH_BYTES = 64 * 1024, SMALLEST_BATCH = 16 };

// The iterator's upvalues.
enum { CURSOR = 1, OWNER };

// Its user value is the buffer that `keys` and `values` point into.
struct cursor {
    const struct pb_map *map;
    unsigned char *keys;
    unsigned char *values;
    size_t capacity, count, position;
    const unsigned char *zeros; // one value, for an array that is being drained
    __u64 token;                // where the kernel goes on
    bool started, finished, deleting, busy;
};

// Allocating may run a finalizer that calls this very iterator, hence `busy`.
static void resize(lua_State *L, int index, struct cursor *cursor, size_t capacity)
{
    size_t key_size = cursor->map->info.key_size;
    size_t value_bytes = cursor->map->value_bytes;
    unsigned char *keys = lua_newuserdatauv(L, capacity * (key_size + value_bytes), 0);
    unsigned char *values = keys + capacity * key_size;
    if (cursor->count) {
        memcpy(keys, cursor->keys, cursor->count * key_size);
        memcpy(values, cursor->values, cursor->count * value_bytes);
    }
    lua_setiuservalue(L, index, 1);
    cursor->keys = keys;
    cursor->values = values;
    cursor->capacity = capacity;
}

// An array's entries cannot be deleted. Those that are not zero are read again just before they are
// zeroed, so that a program has the least time to change one in between.
static int take_from_array(const struct cursor *cursor, size_t count)
{
    const struct pb_map *map = cursor->map;
    for (size_t i = cursor->count; i < cursor->count + count; i++) {
        const unsigned char *key = cursor->keys + i * map->info.key_size;
        unsigned char *value = cursor->values + i * map->value_bytes;
        if (memcmp(value, cursor->zeros, map->value_bytes) != 0 &&
            (bpf_map_lookup_elem(map->fd, key, value) != 0 ||
             bpf_map_update_elem(map->fd, key, cursor->zeros, BPF_ANY) != 0))
            return errno;
    }
    return 0;
}

// Appends one batch. Gives 0 or an errno, which is ENOSPC when the next bucket does not fit.
static int fetch(struct cursor *cursor)
{
    const struct pb_map *map = cursor->map;
    size_t room = cursor->capacity - cursor->count;
    if (room == 0)
        return ENOSPC;
    __u32 count = room < UINT32_MAX ? (__u32)room : UINT32_MAX;
    __u64 next = 0;
    bool deletes = cursor->deleting && !cursor->zeros;
    int failed = (deletes ? bpf_map_lookup_and_delete_batch : bpf_map_lookup_batch)(
        map->fd, cursor->started ? &cursor->token : NULL, &next,
        cursor->keys + cursor->count * map->info.key_size,
        cursor->values + cursor->count * map->value_bytes, &count, NULL);
    if (failed && errno != ENOENT)
        return errno;
    // The last entries may come together with ENOENT.
    cursor->finished = failed;
    cursor->started = true;
    cursor->token = next;
    int error = cursor->zeros ? take_from_array(cursor, count) : 0;
    cursor->count += count;
    return error;
}

// Reads until there is an entry or, when deleting, until the map is empty.
static int fill(lua_State *L, int index, struct cursor *cursor)
{
    while (!cursor->finished && (cursor->deleting || cursor->count == 0)) {
        if (!cursor->map->handle.open)
            return EBADF;
        int error = fetch(cursor);
        if (error == ENOSPC)
            resize(L, index, cursor, cursor->capacity * 2);
        else if (error)
            return error;
    }
    return 0;
}

static void refill(lua_State *L, struct cursor *cursor)
{
    if (cursor->busy)
        pb_raise(L, "this iteration was interrupted; start a new one");
    cursor->busy = true;
    cursor->position = cursor->count = 0;
    int error = fill(L, lua_upvalueindex(CURSOR), cursor);
    cursor->busy = false;
    if (error) {
        pb_refuse(L, error, "cannot read the map");
        pb_raise(L, "%s", lua_tostring(L, -2));
    }
}

static inline struct cursor *advance(lua_State *L)
{
    struct cursor *cursor = lua_touserdata(L, lua_upvalueindex(CURSOR));
    if (__builtin_expect(!cursor->map->handle.open && !cursor->deleting, 0))
        pb_raise(L, "attempt to use a closed map");
    if (__builtin_expect(cursor->position == cursor->count, 0))
        refill(L, cursor);
    return cursor->position < cursor->count ? cursor : NULL;
}

static int next_entry(lua_State *L)
{
    struct cursor *cursor = advance(L);
    if (!cursor)
        return 0;
    const struct pb_map *map = cursor->map;
    const unsigned char *key = cursor->keys + cursor->position * map->info.key_size;
    const unsigned char *value = cursor->values + cursor->position * map->value_bytes;
    cursor->position++;
    // On the stack, the buffer outlives any finalizer that replaces it.
    lua_getiuservalue(L, lua_upvalueindex(CURSOR), 1);
    pb_layout_push(L, map->key, key, map->info.key_size);
    pb_map_push_value(L, lua_upvalueindex(OWNER), map, value);
    return 2;
}

static inline lua_Integer read_word(const unsigned char *bytes, size_t size, size_t position)
{
    if (size == sizeof(uint32_t)) {
        uint32_t narrow;
        memcpy(&narrow, bytes + position * size, sizeof narrow);
        return narrow;
    }
    lua_Integer wide;
    memcpy(&wide, bytes + position * size, sizeof wide);
    return wide;
}

// The commonest maps, from one integer to another, skip the codec.
static int next_words(lua_State *L)
{
    struct cursor *cursor = advance(L);
    if (!cursor)
        return 0;
    size_t position = cursor->position++;
    lua_pushinteger(L, read_word(cursor->keys, cursor->map->info.key_size, position));
    lua_pushinteger(L, read_word(cursor->values, cursor->map->value_bytes, position));
    return 2;
}

static bool is_word(const struct pb_layout *layout, size_t size)
{
    enum pb_kind kind = layout->nodes[0].kind;
    return layout->size == size &&
           (size == 8 ? kind <= PB_SIGNED : size == 4 && kind == PB_UNSIGNED);
}

static size_t first_capacity(const struct pb_map *map)
{
    size_t capacity = BATCH_BYTES / (map->info.key_size + map->value_bytes + 1);
    if (capacity > map->info.max_entries)
        capacity = map->info.max_entries;
    return capacity < SMALLEST_BATCH ? SMALLEST_BATCH : capacity;
}

int pb_map_entries(lua_State *L)
{
    const struct pb_map *map = pb_check_map(L, 1);
    if (!pb_has_batches(map))
        return pb_refuse(L, EOPNOTSUPP, "batches");
    bool deleting = lua_toboolean(L, 2);
    lua_settop(L, 1);
    size_t zero_count = deleting && pb_is_array(map) ? map->value_bytes : 0;
    struct cursor *cursor = lua_newuserdatauv(L, sizeof *cursor + zero_count, 1);
    *cursor = (struct cursor){.map = map, .deleting = deleting};
    if (zero_count)
        cursor->zeros = memset(cursor + 1, 0, zero_count);
    resize(L, 2, cursor, zero_count ? (size_t)map->info.max_entries + 1 : first_capacity(map));
    int error = fill(L, 2, cursor);
    if (error)
        return pb_refuse(L, error, "batches");
    lua_pushvalue(L, 1);
    bool are_words = !map->cpu_count && is_word(map->key, map->info.key_size) &&
                     is_word(map->value, map->value_bytes);
    lua_pushcclosure(L, are_words ? next_words : next_entry, 2);
    return 1;
}
