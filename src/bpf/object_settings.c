// What can be changed in a BPF object between opening and loading it.
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "base/libbpf_log.h"
#include "bpf/object.h"

// Ends a call of libbpf that gave `status`.
static int finish(lua_State *L, struct pb_object *self, int status)
{
    pb_end_libbpf_log(&self->log);
    return status < 0 ? pb_object_refuse(L, self, -status, "cannot set it") : pb_succeed(L);
}

enum property { TYPE, KEY, VALUE, ENTRIES, FLAGS, NODE, IFINDEX, EXTRA, INNER, REUSE, AUTOCREATE };

static const char *const PROPERTIES[] = {
    [TYPE] = "type",           [KEY] = "key_size",          [VALUE] = "value_size",
    [ENTRIES] = "max_entries", [FLAGS] = "flags",           [NODE] = "numa_node",
    [IFINDEX] = "ifindex",     [EXTRA] = "map_extra",       [INNER] = "inner_fd",
    [REUSE] = "reuse_fd",      [AUTOCREATE] = "autocreate", NULL,
};

static int set_property(struct bpf_map *map, enum property property, __u64 value)
{
    switch (property) {
    case TYPE:
        return bpf_map__set_type(map, (enum bpf_map_type)value);
    case KEY:
        return bpf_map__set_key_size(map, (__u32)value);
    case VALUE:
        return bpf_map__set_value_size(map, (__u32)value);
    case ENTRIES:
        return bpf_map__set_max_entries(map, (__u32)value);
    case FLAGS:
        return bpf_map__set_map_flags(map, (__u32)value);
    case NODE:
        return bpf_map__set_numa_node(map, (__u32)value);
    case IFINDEX:
        return bpf_map__set_ifindex(map, (__u32)value);
    case EXTRA:
        return bpf_map__set_map_extra(map, value);
    case INNER:
        return bpf_map__set_inner_map_fd(map, (int)value);
    case REUSE:
        return bpf_map__reuse_fd(map, (int)value);
    default:
        return bpf_map__set_autocreate(map, value != 0);
    }
}

int pb_object_set_map_property(lua_State *L)
{
    enum property property = luaL_checkoption(L, 3, NULL, PROPERTIES);
    __u64 value = (__u64)pb_check_integer(L, 4, PROPERTIES[property]);
    struct pb_object *self = pb_check_object(L, 1);
    struct bpf_map *map = pb_object_map(L, self, 2);
    pb_begin_libbpf_log();
    return finish(L, self, set_property(map, property, value));
}

int pb_object_set_pin_path(lua_State *L)
{
    const char *path = pb_opt_cstring(L, 3, "path");
    struct pb_object *self = pb_check_object(L, 1);
    struct bpf_map *map = pb_object_map(L, self, 2);
    pb_begin_libbpf_log();
    return finish(L, self, bpf_map__set_pin_path(map, path));
}

// Writes into a data section.
int pb_object_set_initial(lua_State *L)
{
    size_t size, section_size = 0;
    const char *bytes = pb_check_bytes(L, 4, "bytes", &size);
    struct bpf_map *map = pb_object_map(L, pb_check_object(L, 1), 2);
    char *section = (char *)bpf_map__initial_value(map, &section_size);
    if (!section)
        pb_raise(L, "this map is no data section");
    lua_Integer last = (lua_Integer)section_size - (lua_Integer)size;
    memcpy(section + pb_check_range(L, 3, "offset", 0, last), bytes, size);
    return 0;
}

int pb_object_set_autoload(lua_State *L)
{
    struct pb_object *self = pb_check_object(L, 1);
    struct bpf_program *program = pb_object_program(L, self, 2);
    pb_begin_libbpf_log();
    return finish(L, self, bpf_program__set_autoload(program, lua_toboolean(L, 3)));
}

int pb_object_set_attach_target(lua_State *L)
{
    const char *name = pb_check_cstring(L, 3, "attach_target");
    struct pb_object *self = pb_check_object(L, 1);
    struct bpf_program *program = pb_object_program(L, self, 2);
    self->holds_modules = true;
    pb_begin_libbpf_log();
    return finish(L, self, bpf_program__set_attach_target(program, 0, name));
}
