// A BPF object file in libbpf. Lua names its maps and programs by position, from 1. Each call looks
// them up again after it allocates, as a finalizer may close the object.
#include "bpf/object.h"

#include <bpf/btf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "base/libbpf_log.h"
#include "base/set_field.h"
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

struct bpf_map *pb_object_map(lua_State *L, const struct pb_object *object, int index)
{
    struct bpf_map *map = find_map(object, pb_check_int(L, index, "map"));
    if (!map)
        pb_raise(L, "the object has no such map");
    return map;
}

static const struct bpf_map *check_map(lua_State *L)
{
    return pb_object_map(L, pb_check_object(L, 1), 2);
}

static int object_map(lua_State *L)
{
    if (!find_map(pb_check_object(L, 1), pb_check_int(L, 2, "map")))
        return 0;
    lua_newtable(L);
    const char *type = libbpf_bpf_map_type_str(bpf_map__type(check_map(L)));
    pb_set_string(L, "type", type ? type : "unknown");
    pb_set_string(L, "name", bpf_map__name(check_map(L)));
    // A newer libbpf gives a placeholder descriptor even to a map that is switched off.
    bool is_on = bpf_map__autocreate(check_map(L));
    pb_set_integer(L, "fd", is_on ? bpf_map__fd(check_map(L)) : -1);
    pb_set_integer(L, "key_size", bpf_map__key_size(check_map(L)));
    pb_set_integer(L, "value_size", bpf_map__value_size(check_map(L)));
    pb_set_integer(L, "max_entries", bpf_map__max_entries(check_map(L)));
    pb_set_integer(L, "flags", bpf_map__map_flags(check_map(L)));
    pb_set_integer(L, "key_type_id", bpf_map__btf_key_type_id(check_map(L)));
    pb_set_integer(L, "value_type_id", bpf_map__btf_value_type_id(check_map(L)));
    pb_set_boolean(L, "is_section", bpf_map__is_internal(check_map(L)));
    pb_set_boolean(L, "is_pinned", bpf_map__pin_path(check_map(L)) != NULL);
    return 1;
}

static bool takes_stack(const struct bpf_insn *instruction)
{
    bool calls_helper = instruction->code == (BPF_JMP | BPF_CALL) && instruction->src_reg == 0;
    return calls_helper &&
           (instruction->imm == BPF_FUNC_get_stackid || instruction->imm == BPF_FUNC_get_stack);
}

static bool makes_result_zero(const struct bpf_insn *instruction)
{
    bool moves_constant = instruction->code == (BPF_ALU64 | BPF_MOV | BPF_K) ||
                          instruction->code == (BPF_ALU | BPF_MOV | BPF_K);
    return moves_constant && instruction->dst_reg == BPF_REG_0 && instruction->imm == 0;
}

static bool any_instruction(const struct bpf_program *program,
                            bool (*matches)(const struct bpf_insn *))
{
    const struct bpf_insn *code = bpf_program__insns(program);
    for (size_t i = 0; code && i < bpf_program__insn_cnt(program); i++)
        if (matches(&code[i]))
            return true;
    return false;
}

static const struct bpf_program *check_program(lua_State *L)
{
    return pb_object_program(L, pb_check_object(L, 1), 2);
}

static int object_program(lua_State *L)
{
    if (!find_program(pb_check_object(L, 1), pb_check_int(L, 2, "program")))
        return 0;
    lua_newtable(L);
    pb_set_string(L, "name", bpf_program__name(check_program(L)));
    pb_set_string(L, "section", bpf_program__section_name(check_program(L)));
    pb_set_integer(L, "fd", bpf_program__fd(check_program(L)));
    pb_set_boolean(L, "is_on", bpf_program__autoload(check_program(L)));
    pb_set_boolean(L, "takes_stacks", any_instruction(check_program(L), takes_stack));
    pb_set_boolean(L, "can_return_zero", any_instruction(check_program(L), makes_result_zero));
    return 1;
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

static int object_load(lua_State *L)
{
    struct pb_object *self = pb_check_object(L, 1);
    pb_begin_libbpf_log();
    int error = -bpf_object__load(self->object);
    pb_end_libbpf_log(&self->log);
    self->holds_modules = false;
    return error ? pb_object_refuse(L, self, error, "cannot load") : pb_succeed(L);
}

// libbpf 1.1 closes the descriptors of modules' BTF at the end of a load, and not with the object.
static void load_nothing(struct bpf_object *object)
{
    struct bpf_program *program;
    struct bpf_map *map;
    pb_begin_libbpf_log();
    bpf_object__for_each_program(program, object)
    {
        bpf_program__set_autoload(program, false);
    }
    bpf_object__for_each_map(map, object)
    {
        bpf_map__set_autocreate(map, false);
    }
    bpf_object__load(object);
    pb_end_libbpf_log(NULL);
}

static void object_release(void *handle)
{
    struct pb_object *self = handle;
    if (self->holds_modules)
        load_nothing(self->object);
    pb_close_links(self);
    bpf_object__close(self->object);
    free(self->log);
    self->log = NULL;
}

static const luaL_Reg METHODS[] = {
    {"map", object_map},
    {"program", object_program},
    {"btf", object_btf},
    {"set_map_property", pb_object_set_map_property},
    {"set_pin_path", pb_object_set_pin_path},
    {"set_initial", pb_object_set_initial},
    {"set_autoload", pb_object_set_autoload},
    {"set_attach_target", pb_object_set_attach_target},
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
