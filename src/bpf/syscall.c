// The bpf(2) commands that concern no one kind of object: ids, pins and BTF.
#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>

#include "base/check.h"
#include "base/error.h"
#include "base/libbpf_log.h"
#include "bpf/parts.h"
#include "module.h"
#include "sys/descriptor.h"

int pb_bpf_push_descriptor(lua_State *L, int (*open)(const void *), const void *argument,
                           const char *what)
{
    struct pb_descriptor *descriptor = pb_new_descriptor(L);
    pb_begin_libbpf_log();
    int fd = open(argument);
    pb_end_libbpf_log(NULL);
    return pb_adopt_descriptor(descriptor, fd) ? 1 : pb_refuse(L, errno, "%s", what);
}

static int open_map_id(const void *id)
{
    return bpf_map_get_fd_by_id(*(const __u32 *)id);
}

static int open_program_id(const void *id)
{
    return bpf_prog_get_fd_by_id(*(const __u32 *)id);
}

static int open_pinned(const void *path)
{
    return bpf_obj_get(path);
}

static int open_copy(const void *fd)
{
    return fcntl(*(const int *)fd, F_DUPFD_CLOEXEC, 3);
}

struct bytes {
    const char *data;
    size_t size;
};

static int open_btf(const void *argument)
{
    const struct bytes *btf = argument;
    return bpf_btf_load(btf->data, btf->size, NULL);
}

static int core_map_by_id(lua_State *L)
{
    __u32 id = (__u32)pb_check_range(L, 1, "id", 0, UINT32_MAX);
    return pb_bpf_push_descriptor(L, open_map_id, &id, "BPF map");
}

static int core_program_by_id(lua_State *L)
{
    __u32 id = (__u32)pb_check_range(L, 1, "id", 0, UINT32_MAX);
    return pb_bpf_push_descriptor(L, open_program_id, &id, "BPF program");
}

static int core_open_pinned(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    return pb_bpf_push_descriptor(L, open_pinned, path, path);
}

static int core_duplicate(lua_State *L)
{
    int fd = pb_check_int(L, 1, "fd");
    return pb_bpf_push_descriptor(L, open_copy, &fd, "cannot copy a descriptor");
}

static int core_load_btf(lua_State *L)
{
    struct bytes btf;
    btf.data = pb_check_bytes(L, 1, "BTF", &btf.size);
    return pb_bpf_push_descriptor(L, open_btf, &btf, "BTF");
}

static int core_pin(lua_State *L)
{
    const char *path = pb_check_cstring(L, 2, "path");
    if (bpf_obj_pin(pb_check_int(L, 1, "fd"), path) != 0)
        return pb_refuse(L, errno, "%s", path);
    return pb_succeed(L);
}

static int core_program_ids(lua_State *L)
{
    lua_newtable(L);
    __u32 id = 0;
    for (lua_Integer count = 1; bpf_prog_get_next_id(id, &id) == 0; count++) {
        lua_pushinteger(L, id);
        lua_rawseti(L, -2, count);
    }
    return errno == ENOENT ? 1 : pb_refuse(L, errno, "cannot list BPF programs");
}

void pb_open_bpf(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"bpf_map_by_id", core_map_by_id},     {"bpf_program_by_id", core_program_by_id},
        {"bpf_open_pinned", core_open_pinned}, {"bpf_duplicate", core_duplicate},
        {"bpf_load_btf", core_load_btf},       {"bpf_pin", core_pin},
        {"bpf_program_ids", core_program_ids}, {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
    pb_open_map(L);
    pb_open_program(L);
    pb_open_probe_link(L);
    pb_open_probed_file(L);
    pb_open_object(L);
    pb_open_iterator(L);
    pb_open_flag(L);
    pb_open_await_runs(L);
}
