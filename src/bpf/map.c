// A BPF map. Keys and values arrive encoded, and values leave decoded.
#include "bpf/map.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "base/libbpf_log.h"
#include "base/set_field.h"
#include "bpf/parts.h"
#include "sys/descriptor.h"
#include "base/printable.h"

static const struct pb_class MAP;

struct pb_map *pb_check_map(lua_State *L, int index)
{
    struct pb_map *map = pb_check_handle(L, index, &MAP);
    if (!map->value)
        pb_raise(L, "this map has no layouts yet");
    return map;
}

void pb_map_push_value(lua_State *L, int index, const struct pb_map *map,
                       const unsigned char *bytes)
{
    if (!map->cpu_count) {
        pb_layout_push(L, map->value, bytes, map->info.value_size);
        return;
    }
    size_t stride = map->value_bytes / map->cpu_count;
    lua_getiuservalue(L, index, PB_MAP_CPUS);
    pb_new_printable(L, (int)map->cpu_count - 1, 1);
    for (size_t slot = 0; slot < map->cpu_count; slot++) {
        lua_rawgeti(L, -2, (lua_Integer)slot + 1);
        pb_layout_push(L, map->value, bytes + slot * stride, map->info.value_size);
        lua_rawset(L, -3);
    }
    lua_remove(L, -2);
}

static const char *check_exact(lua_State *L, int index, const char *what, size_t expected)
{
    size_t size;
    const char *bytes = pb_check_bytes(L, index, what, &size);
    if (size != expected)
        pb_raise(L, "%s must be %I bytes long, got %I", what, (lua_Integer)expected,
                 (lua_Integer)size);
    return size ? bytes : NULL; // A queue takes no key.
}

static const char *check_key(lua_State *L, const struct pb_map *map)
{
    return check_exact(L, 2, "key", map->info.key_size);
}

static int map_set_layouts(lua_State *L)
{
    struct pb_map *map = pb_check_handle(L, 1, &MAP);
    const struct pb_layout *key = pb_check_layout(L, 2);
    const struct pb_layout *value = pb_check_layout(L, 3);
    pb_check_table(L, 4, "CPUs");
    if (map->value || key->size > map->info.key_size || value->size > map->info.value_size ||
        lua_rawlen(L, 4) != map->cpu_count)
        pb_raise(L, "these layouts do not fit the map");
    lua_settop(L, 4);
    for (int slot = PB_MAP_CPUS; slot >= PB_MAP_KEY_LAYOUT; slot--)
        lua_setiuservalue(L, 1, slot);
    map->key = key;
    map->value = value;
    return 0;
}

static int look_up(lua_State *L, int (*command)(int, const void *, void *))
{
    const struct pb_map *map = pb_check_map(L, 1);
    const char *key = check_key(L, map);
    unsigned char small[256];
    unsigned char *value = small;
    if (map->value_bytes > sizeof small)
        value = lua_newuserdatauv(L, map->value_bytes, 0);
    if (command(pb_check_map(L, 1)->fd, key, value) == 0)
        pb_map_push_value(L, 1, map, value);
    else if (errno == ENOENT)
        lua_pushnil(L);
    else
        return pb_refuse(L, errno, "lookup");
    return 1;
}

static int map_lookup(lua_State *L)
{
    return look_up(L, bpf_map_lookup_elem);
}

static int map_take(lua_State *L)
{
    return look_up(L, bpf_map_lookup_and_delete_elem);
}

static int map_update(lua_State *L)
{
    const struct pb_map *map = pb_check_map(L, 1);
    const char *key = check_key(L, map);
    const char *value = check_exact(L, 3, "value", map->value_bytes);
    if (bpf_map_update_elem(map->fd, key, value, (__u64)pb_opt_int(L, 4, "flags", 0)) != 0)
        return pb_refuse(L, errno, "update");
    return pb_succeed(L);
}

static int map_delete(lua_State *L)
{
    const struct pb_map *map = pb_check_map(L, 1);
    if (bpf_map_delete_elem(map->fd, check_key(L, map)) != 0)
        return pb_refuse(L, errno, "delete");
    return pb_succeed(L);
}

static int map_next_key(lua_State *L)
{
    const struct pb_map *map = pb_check_map(L, 1);
    const char *key = lua_isnoneornil(L, 2) ? NULL : check_key(L, map);
    luaL_Buffer buffer;
    char *next = luaL_buffinitsize(L, &buffer, map->info.key_size);
    memset(next, 0, map->info.key_size);
    if (bpf_map_get_next_key(pb_check_map(L, 1)->fd, key, next) != 0)
        return errno == ENOENT ? 0 : pb_refuse(L, errno, "next key");
    luaL_pushresultsize(&buffer, map->info.key_size);
    return 1;
}

// Global variables go through a mapping, so that writing one leaves its neighbours alone.
static unsigned char *reach(lua_State *L, struct pb_map *map, size_t size)
{
    lua_Integer last = (lua_Integer)map->info.value_size - (lua_Integer)size;
    lua_Integer offset = pb_check_range(L, 2, "offset", 0, last);
    if (!map->memory) {
        int protection = PROT_READ | (map->info.map_flags & BPF_F_RDONLY_PROG ? 0 : PROT_WRITE);
        void *memory = mmap(NULL, map->info.value_size, protection, MAP_SHARED, map->fd, 0);
        if (memory == MAP_FAILED)
            return NULL;
        map->memory = memory;
    }
    return map->memory + offset;
}

static int map_read(lua_State *L)
{
    size_t size = (size_t)pb_check_range(L, 3, "size", 0, INT32_MAX);
    const unsigned char *source = reach(L, pb_check_map(L, 1), size);
    if (!source)
        return pb_refuse(L, errno, "mmap");
    lua_pushlstring(L, (const char *)source, size);
    return 1;
}

static int map_write(lua_State *L)
{
    struct pb_map *map = pb_check_map(L, 1);
    size_t size;
    const char *bytes = pb_check_bytes(L, 3, "bytes", &size);
    if (map->info.map_flags & BPF_F_RDONLY_PROG)
        return pb_refuse(L, EPERM, "write");
    unsigned char *destination = reach(L, map, size);
    if (!destination)
        return pb_refuse(L, errno, "mmap");
    memcpy(destination, bytes, size);
    return pb_succeed(L);
}

static int map_info(lua_State *L)
{
    const struct pb_map *map = pb_check_handle(L, 1, &MAP);
    const struct bpf_map_info *info = &map->info;
    const char *type = libbpf_bpf_map_type_str(info->type);
    lua_newtable(L);
    pb_set_string(L, "type", type ? type : "unknown");
    pb_set_string(L, "name", info->name);
    pb_set_integer(L, "id", info->id);
    pb_set_integer(L, "key_size", info->key_size);
    pb_set_integer(L, "value_size", info->value_size);
    pb_set_integer(L, "max_entries", info->max_entries);
    pb_set_integer(L, "flags", info->map_flags);
    pb_set_integer(L, "btf_id", info->btf_id);
    pb_set_integer(L, "btf_key_type_id", info->btf_key_type_id);
    pb_set_integer(L, "btf_value_type_id", info->btf_value_type_id);
    pb_set_boolean(L, "per_cpu", map->cpu_count > 0);
    return 1;
}

static int map_fileno(lua_State *L)
{
    lua_pushinteger(L, ((struct pb_map *)pb_check_handle(L, 1, &MAP))->fd);
    return 1;
}

static void map_release(void *handle)
{
    struct pb_map *map = handle;
    if (map->memory)
        munmap(map->memory, map->info.value_size);
    close(map->fd);
}

static const luaL_Reg METHODS[] = {
    {"set_layouts", map_set_layouts},
    {"lookup", map_lookup},
    {"take", map_take},
    {"update", map_update},
    {"delete", map_delete},
    {"next_key", map_next_key},
    {"entries", pb_map_entries},
    {"clear", pb_map_clear},
    {"read", map_read},
    {"write", map_write},
    {"info", map_info},
    {"fileno", map_fileno},
    {NULL, NULL},
};

static const struct pb_class MAP = {
    .name = "perfbpf.core.map",
    .size = sizeof(struct pb_map),
    .user_values = PB_MAP_CPUS,
    .methods = METHODS,
    .release = map_release,
};

static bool is_per_cpu(__u32 type)
{
    return type == BPF_MAP_TYPE_PERCPU_HASH || type == BPF_MAP_TYPE_PERCPU_ARRAY ||
           type == BPF_MAP_TYPE_LRU_PERCPU_HASH || type == BPF_MAP_TYPE_PERCPU_CGROUP_STORAGE;
}

static int read_sizes(struct pb_map *map)
{
    __u32 size = sizeof map->info;
    if (bpf_obj_get_info_by_fd(map->fd, &map->info, &size) != 0)
        return errno;
    map->value_bytes = map->info.value_size;
    if (!is_per_cpu(map->info.type))
        return 0;
    pb_begin_libbpf_log();
    int count = libbpf_num_possible_cpus();
    pb_end_libbpf_log(NULL);
    if (count < 0)
        return -count;
    map->cpu_count = (size_t)count;
    map->value_bytes = (map->value_bytes + 7) / 8 * 8 * map->cpu_count;
    return 0;
}

// Takes the descriptor over, and leaves it closed.
static int core_map(lua_State *L)
{
    lua_settop(L, 1);
    struct pb_map *map = pb_new_handle(L, &MAP);
    map->fd = pb_take_descriptor(L, 1);
    map->handle.open = true;
    int error = read_sizes(map);
    if (!error)
        return 1;
    pb_close_handle(map, &MAP);
    return pb_refuse(L, error, "cannot inspect the map");
}

struct request {
    enum bpf_map_type type;
    const char *name;
    __u32 key_size, value_size, max_entries;
    struct bpf_map_create_opts options;
};

static int create_map(const void *argument)
{
    const struct request *request = argument;
    return bpf_map_create(request->type, request->name, request->key_size, request->value_size,
                          request->max_entries, &request->options);
}

static __u32 u32_field(lua_State *L, const char *name)
{
    if (lua_getfield(L, 1, name) == LUA_TNIL)
        return 0;
    return (__u32)pb_check_range(L, -1, name, 0, UINT32_MAX);
}

static int core_create_map(lua_State *L)
{
    pb_check_table(L, 1, "map");
    struct request request = {0};
    memset(&request.options, 0, sizeof request.options);
    request.options.sz = sizeof request.options;
    lua_getfield(L, 1, "name");
    request.name = pb_opt_cstring(L, -1, "name");
    request.type = u32_field(L, "type");
    request.key_size = u32_field(L, "key_size");
    request.value_size = u32_field(L, "value_size");
    request.max_entries = u32_field(L, "max_entries");
    request.options.map_flags = u32_field(L, "flags");
    request.options.inner_map_fd = u32_field(L, "inner_fd");
    request.options.btf_fd = u32_field(L, "btf_fd");
    request.options.btf_key_type_id = u32_field(L, "btf_key_type_id");
    request.options.btf_value_type_id = u32_field(L, "btf_value_type_id");
    return pb_bpf_push_descriptor(L, create_map, &request, "cannot create the map");
}

void pb_open_map(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"bpf_map", core_map},
        {"bpf_create_map", core_create_map},
        {NULL, NULL},
    };
    pb_define_class(L, &MAP);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
