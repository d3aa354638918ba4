// BTF through libbpf. Types go to Lua as their raw records, which types/btf.lua reads.
#include <bpf/btf.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "base/handle.h"
#include "base/libbpf_log.h"
#include "types/btf_record.h"
#include "types/types.h"

struct btf_handle {
    struct pb_handle handle;
    struct btf *btf;
};

static const struct pb_class BTF;

static struct btf *check_btf(lua_State *L)
{
    return ((struct btf_handle *)pb_check_handle(L, 1, &BTF))->btf;
}

static int btf_record(lua_State *L)
{
    __u32 id = (__u32)pb_check_range(L, 2, "type id", 0, UINT32_MAX);
    const struct btf_type *type = btf__type_by_id(check_btf(L), id);
    size_t size = type ? pb_btf_record_size(type) : 0;
    if (size == 0)
        return 0;
    lua_pushlstring(L, (const char *)type, size);
    return 1;
}

static int btf_text(lua_State *L)
{
    __u32 offset = (__u32)pb_check_range(L, 2, "string offset", 0, UINT32_MAX);
    const char *text = btf__str_by_offset(check_btf(L), offset);
    lua_pushstring(L, text && *text ? text : NULL);
    return 1;
}

static int btf_find(lua_State *L)
{
    const char *name = pb_check_cstring(L, 2, "name");
    __u32 kind = (__u32)pb_check_range(L, 3, "kind", 0, UINT8_MAX);
    __s32 id = btf__find_by_name_kind(check_btf(L), name, kind);
    if (id <= 0)
        return 0;
    lua_pushinteger(L, id);
    return 1;
}

static int btf_count(lua_State *L)
{
    lua_pushinteger(L, btf__type_cnt(check_btf(L)) - 1);
    return 1;
}

static int btf_has_signed_enum(lua_State *L)
{
    const struct btf *btf = check_btf(L);
    bool found = false;
    for (__u32 id = 1; id < btf__type_cnt(btf) && !found; id++) {
        const struct btf_type *type = btf__type_by_id(btf, id);
        found = btf_is_any_enum(type) && btf_kflag(type);
    }
    lua_pushboolean(L, found);
    return 1;
}

static void print_to_stream(void *stream, const char *format, va_list arguments)
{
    (void)vfprintf(stream, format, arguments);
}

static bool is_kfunc_tag(const struct btf *btf, const struct btf_type *type)
{
    return btf_is_decl_tag(type) && btf_decl_tag(type)->component_idx == -1 &&
           strcmp(btf__name_by_offset(btf, type->name_off), "bpf_kfunc") == 0;
}

// Kernels tag their kfuncs since Linux 6.10. They are weak, so that one may be missing elsewhere.
static int dump_kfuncs(const struct btf *btf, struct btf_dump *dump, FILE *stream)
{
    int error = 0;
    (void)fputs("#ifndef BPF_NO_KFUNC_PROTOTYPES\n", stream);
    for (__u32 id = 1; id < btf__type_cnt(btf) && !error; id++) {
        const struct btf_type *tag = btf__type_by_id(btf, id);
        if (!is_kfunc_tag(btf, tag))
            continue;
        const struct btf_type *function = btf__type_by_id(btf, tag->type);
        LIBBPF_OPTS(btf_dump_emit_type_decl_opts, options,
                    .field_name = btf__name_by_offset(btf, function->name_off));
        (void)fputs("extern ", stream);
        error = -btf_dump__emit_type_decl(dump, function->type, &options);
        (void)fputs(" __attribute__((weak, section(\".ksyms\")));\n", stream);
    }
    (void)fputs("#endif\n", stream);
    return error;
}

static int dump_types(const struct btf *btf, FILE *stream)
{
    struct btf_dump *dump = btf_dump__new(btf, print_to_stream, stream, NULL);
    if (!dump)
        return errno;
    int error = 0;
    for (__u32 id = 1; id < btf__type_cnt(btf) && !error; id++)
        error = -btf_dump__dump_type(dump, id);
    if (!error)
        error = dump_kfuncs(btf, dump, stream);
    btf_dump__free(dump);
    return error;
}

static int btf_write_c(lua_State *L)
{
    const char *path = pb_check_cstring(L, 2, "path");
    const struct btf *btf = check_btf(L);
    FILE *stream = fopen(path, "we");
    if (!stream)
        return pb_refuse(L, errno, "%s", path);
    pb_begin_libbpf_log();
    int error = dump_types(btf, stream);
    pb_end_libbpf_log(NULL);
    if (fclose(stream) != 0 && !error)
        error = errno;
    return error ? pb_refuse(L, error, "%s", path) : pb_succeed(L);
}

static void btf_release(void *handle)
{
    btf__free(((struct btf_handle *)handle)->btf);
}

static const luaL_Reg METHODS[] = {
    {"record", btf_record},
    {"text", btf_text},
    {"find", btf_find},
    {"count", btf_count},
    {"has_signed_enum", btf_has_signed_enum},
    {"write_c", btf_write_c},
    {NULL, NULL},
};

static const struct pb_class BTF = {
    .name = "perfbpf.btf",
    .size = sizeof(struct btf_handle),
    .methods = METHODS,
    .release = btf_release,
};

// From bytes, from an id in the kernel or, given nothing, the kernel's own types.
static int core_btf(lua_State *L)
{
    size_t size = 0;
    const char *bytes = lua_type(L, 1) == LUA_TSTRING ? lua_tolstring(L, 1, &size) : NULL;
    __u32 id = bytes || lua_isnoneornil(L, 1) ? 0 : (__u32)pb_check_range(L, 1, "id", 1, INT32_MAX);
    struct btf_handle *self = pb_new_handle(L, &BTF);
    pb_begin_libbpf_log();
    if (bytes)
        self->btf = btf__new(bytes, (__u32)size);
    else
        self->btf = id ? btf__load_from_kernel_by_id(id) : btf__load_vmlinux_btf();
    pb_end_libbpf_log(NULL);
    if (!self->btf)
        return pb_refuse(L, errno, "cannot read BTF");
    self->handle.open = true;
    return 1;
}

void pb_open_btf(lua_State *L)
{
    pb_define_class(L, &BTF);
    lua_pushcfunction(L, core_btf);
    lua_setfield(L, -2, "btf");
}
