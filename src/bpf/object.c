// A BPF object file in libbpf. Lua names its maps and programs by position, from 1. Each call reads
// all that it needs before it allocates, as a finalizer may close the object.
#include "bpf/object.h"

#include <bpf/btf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "base/libbpf_log.h"
#include "bpf/parts.h"

static const struct pb_class OBJECT;

struct pb_object *pb_check_object(lua_State *L, int index)
{
    return pb_check_handle(L, index, &OBJECT);
}

int pb_object_refuse(lua_State *L, const struct pb_object *object, int error, const char *what)
{
    int results = pb_refuse(L, error, "%s", what);
    lua_pushstring(L, object->log ? object->log : "");
    return results + 1;
}

static struct bpf_program *find_program(const struct pb_object *object, int position)
{
    struct bpf_program *program;
    bpf_object__for_each_program(program, object->object)
    {
        if (--position == 0)
            return program;
    }
    return NULL;
}

static struct bpf_map *find_map(const struct pb_object *object, int position)
{
    struct bpf_map *map;
    bpf_object__for_each_map(map, object->object)
    {
        if (--position == 0)
            return map;
    }
    return NULL;
}

struct bpf_program *pb_object_program(lua_State *L, const struct pb_object *object, int index)
{
    struct bpf_program *program = find_program(object, pb_check_int(L, index, "program"));
    if (!program)
        pb_raise(L, "the object has no such program");
    return program;
}

static struct bpf_map *check_map(lua_State *L)
{
    struct bpf_map *map = find_map(pb_check_object(L, 1), pb_check_int(L, 2, "map"));
    if (!map)
        pb_raise(L, "the object has no such map");
    return map;
}

static int object_map(lua_State *L)
{
    const struct bpf_map *map = find_map(pb_check_object(L, 1), pb_check_int(L, 2, "map"));
    if (!map)
        return 0;
    lua_pushinteger(L, bpf_map__fd(map));
    lua_pushinteger(L, bpf_map__type(map));
    lua_pushinteger(L, bpf_map__btf_key_type_id(map));
    lua_pushinteger(L, bpf_map__btf_value_type_id(map));
    lua_pushboolean(L, bpf_map__is_internal(map));
    lua_pushboolean(L, bpf_map__pin_path(map) != NULL);
    lua_pushstring(L, bpf_map__name(map));
    lua_rotate(L, -7, 1);
    return 7;
}

static bool takes_stacks(const struct bpf_program *program)
{
    const struct bpf_insn *code = bpf_program__insns(program);
    for (size_t i = 0; code && i < bpf_program__insn_cnt(program); i++) {
        bool calls_helper = code[i].code == (BPF_JMP | BPF_CALL) && code[i].src_reg == 0;
        if (calls_helper &&
            (code[i].imm == BPF_FUNC_get_stackid || code[i].imm == BPF_FUNC_get_stack))
            return true;
    }
    return false;
}

static int object_program(lua_State *L)
{
    const struct pb_object *object = pb_check_object(L, 1);
    const struct bpf_program *program = find_program(object, pb_check_int(L, 2, "program"));
    if (!program)
        return 0;
    lua_pushstring(L, bpf_program__name(program));
    pb_check_object(L, 1);
    lua_pushinteger(L, bpf_program__fd(program));
    lua_pushboolean(L, takes_stacks(program));
    lua_pushstring(L, bpf_program__section_name(program));
    return 4;
}

static int object_btf(lua_State *L)
{
    const struct btf *btf = bpf_object__btf(pb_check_object(L, 1)->object);
    __u32 size = 0;
    const char *bytes = btf ? btf__raw_data(btf, &size) : NULL;
    if (!bytes)
        return 0;
    lua_pushlstring(L, bytes, size);
    return 1;
}

static int object_set_max_entries(lua_State *L)
{
    __u32 count = (__u32)pb_check_range(L, 3, "max_entries", 1, UINT32_MAX);
    int error = -bpf_map__set_max_entries(check_map(L), count);
    return error ? pb_refuse(L, error, "max_entries") : pb_succeed(L);
}

// Writes into a data section, before it is loaded.
static int object_set_initial(lua_State *L)
{
    size_t size, section_size = 0;
    const char *bytes = pb_check_bytes(L, 4, "bytes", &size);
    char *section = (char *)bpf_map__initial_value(check_map(L), &section_size);
    if (!section)
        pb_raise(L, "this map is no data section");
    lua_Integer last = (lua_Integer)section_size - (lua_Integer)size;
    memcpy(section + pb_check_range(L, 3, "offset", 0, last), bytes, size);
    return 0;
}

static int object_load(lua_State *L)
{
    struct pb_object *self = pb_check_object(L, 1);
    pb_begin_libbpf_log();
    int error = -bpf_object__load(self->object);
    pb_end_libbpf_log(&self->log);
    return error ? pb_object_refuse(L, self, error, "cannot load") : pb_succeed(L);
}

static void object_release(void *handle)
{
    struct pb_object *self = handle;
    pb_close_links(self);
    bpf_object__close(self->object);
    free(self->log);
    self->log = NULL;
}

static const luaL_Reg METHODS[] = {
    {"map", object_map},
    {"program", object_program},
    {"btf", object_btf},
    {"set_max_entries", object_set_max_entries},
    {"set_initial", object_set_initial},
    {"load", object_load},
    {"attach", pb_object_attach},
    {"attach_usdt", pb_object_attach_usdt},
    {NULL, NULL},
};

static const struct pb_class OBJECT = {
    .name = "perfbpf.core.object",
    .size = sizeof(struct pb_object),
    .user_values = 1,
    .methods = METHODS,
    .release = object_release,
};

static int core_open_object(lua_State *L)
{
    size_t size;
    const char *bytes = pb_check_bytes(L, 1, "bytes", &size);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = pb_check_cstring(L, 2, "name"));
    struct pb_object *self = pb_new_handle(L, &OBJECT);
    // A copy, since libelf may write to the image that it is given.
    void *image = memcpy(lua_newuserdatauv(L, size, 0), bytes, size);
    lua_setiuservalue(L, -2, 1);
    self->handle.open = true;
    pb_begin_libbpf_log();
    self->object = bpf_object__open_mem(image, size, &options);
    pb_end_libbpf_log(&self->log);
    if (self->object)
        return 1;
    int results = pb_object_refuse(L, self, errno, "cannot open");
    pb_close_handle(self, &OBJECT);
    return results;
}

void pb_open_object(lua_State *L)
{
    pb_define_class(L, &OBJECT);
    pb_define_link(L);
    lua_pushcfunction(L, core_open_object);
    lua_setfield(L, -2, "bpf_open_object");
}
