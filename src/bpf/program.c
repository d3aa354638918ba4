// BPF programs, as descriptors.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "base/set_field.h"
#include "bpf/parts.h"
#include "sys/descriptor.h"

// Only a GPL-compatible program may call the tracing helpers.
#define LICENCE "Dual MIT/GPL"

enum { LARGEST_LOG = (1 << 24) - 1, MOST_FUNCTIONS = 256, LONGEST_MODULE_NAME = 64 };

struct request {
    enum bpf_prog_type type;
    const char *name;
    const struct bpf_insn *instructions;
    size_t count;
    struct bpf_prog_load_opts *options;
};

static int load_program(const void *argument)
{
    const struct request *request = argument;
    return bpf_prog_load(request->type, request->name, LICENCE, request->instructions,
                         request->count, request->options);
}

// Leaves the string on the stack, where it stays alive.
static const void *records_field(lua_State *L, const char *name, size_t record_size, __u32 *count)
{
    size_t size = 0;
    const char *bytes = NULL;
    if (lua_getfield(L, 1, name) != LUA_TNIL)
        bytes = pb_check_bytes(L, -1, name, &size);
    *count = (__u32)(size / record_size);
    return bytes;
}

static int int_field(lua_State *L, const char *name, lua_Integer max)
{
    return lua_getfield(L, 1, name) == LUA_TNIL ? 0 : (int)pb_check_range(L, -1, name, 0, max);
}

static void read_line_information(lua_State *L, struct bpf_prog_load_opts *options)
{
    options->prog_btf_fd = (__u32)int_field(L, "btf_fd", INT32_MAX);
    if (!options->prog_btf_fd)
        return;
    options->func_info_rec_size = sizeof(struct bpf_func_info);
    options->line_info_rec_size = sizeof(struct bpf_line_info);
    options->func_info =
        records_field(L, "functions", options->func_info_rec_size, &options->func_info_cnt);
    options->line_info =
        records_field(L, "lines", options->line_info_rec_size, &options->line_info_cnt);
}

// libbpf's names are those that program:info() gives. The kernel's numbers have no gaps.
static enum bpf_prog_type type_field(lua_State *L)
{
    lua_getfield(L, 1, "type");
    const char *wanted = pb_check_cstring(L, -1, "type");
    const char *name;
    for (int type = 0; (name = libbpf_bpf_prog_type_str(type)); type++)
        if (strcmp(name, wanted) == 0)
            return type;
    pb_raise(L, "unknown program type '%s'", wanted);
}

static int core_load_program(lua_State *L)
{
    pb_check_table(L, 1, "program");
    LIBBPF_OPTS(bpf_prog_load_opts, options);
    struct request request = {.type = type_field(L), .options = &options};
    options.expected_attach_type = int_field(L, "expected_attach_type", INT32_MAX);
    options.attach_btf_id = (__u32)int_field(L, "attach_btf_id", INT32_MAX);
    options.attach_btf_obj_fd = (__u32)int_field(L, "attach_btf_fd", INT32_MAX);
    lua_getfield(L, 1, "name");
    request.name = pb_opt_cstring(L, -1, "name");
    __u32 count;
    request.instructions = records_field(L, "instructions", sizeof(struct bpf_insn), &count);
    request.count = count;
    read_line_information(L, &options);
    options.log_size = (__u32)int_field(L, "log_size", LARGEST_LOG);
    if (options.log_size) {
        options.log_level = 1;
        options.log_buf = lua_newuserdatauv(L, options.log_size, 0);
        options.log_buf[0] = '\0';
    }
    int results = pb_bpf_push_descriptor(L, load_program, &request, "cannot load the program");
    if (results == 1 || !options.log_size)
        return results;
    lua_pushlstring(L, options.log_buf, strnlen(options.log_buf, options.log_size));
    return results + 1;
}

// The kernel finds a module's BTF only by its id, so each is asked for its name.
static int open_module_btf(const void *module)
{
    __u32 id = 0;
    int status;
    while ((status = bpf_btf_get_next_id(id, &id)) == 0) {
        int fd = bpf_btf_get_fd_by_id(id);
        if (fd == -ENOENT)
            continue;
        if (fd < 0)
            return fd;
        char name[LONGEST_MODULE_NAME] = "";
        struct bpf_btf_info info = {.name = (uintptr_t)name, .name_len = sizeof name};
        __u32 size = sizeof info;
        if (bpf_obj_get_info_by_fd(fd, &info, &size) == 0 && info.kernel_btf &&
            strcmp(name, module) == 0)
            return fd;
        close(fd);
    }
    return status;
}

static int core_open_module_btf(lua_State *L)
{
    const char *module = pb_check_cstring(L, 1, "module");
    return pb_bpf_push_descriptor(L, open_module_btf, module, "cannot open the module's BTF");
}

static void set_symbols(lua_State *L, const __u64 *addresses, const __u32 *sizes, __u32 count)
{
    lua_newtable(L);
    for (__u32 i = 0; i < count && i < MOST_FUNCTIONS; i++) {
        lua_createtable(L, 0, 2);
        pb_set_integer(L, "address", (lua_Integer)addresses[i]);
        pb_set_integer(L, "size", sizes[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "symbols");
}

static void set_tag(lua_State *L, const __u8 *tag)
{
    char text[2 * BPF_TAG_SIZE + 1];
    for (size_t i = 0; i < BPF_TAG_SIZE; i++)
        (void)snprintf(text + 2 * i, 3, "%02x", tag[i]);
    pb_set_string(L, "tag", text);
}

static int core_program_info(lua_State *L)
{
    int fd = lua_isuserdata(L, 1) ? pb_check_descriptor(L, 1) : pb_check_int(L, 1, "fd");
    __u64 addresses[MOST_FUNCTIONS] = {0};
    __u32 sizes[MOST_FUNCTIONS] = {0};
    struct bpf_prog_info info;
    memset(&info, 0, sizeof info);
    info.nr_jited_ksyms = info.nr_jited_func_lens = MOST_FUNCTIONS;
    info.jited_ksyms = (uintptr_t)addresses;
    info.jited_func_lens = (uintptr_t)sizes;
    __u32 size = sizeof info;
    if (bpf_obj_get_info_by_fd(fd, &info, &size) != 0)
        return pb_refuse(L, errno, "cannot inspect the program");
    const char *type = libbpf_bpf_prog_type_str(info.type);
    lua_newtable(L);
    pb_set_string(L, "type", type ? type : "unknown");
    pb_set_string(L, "name", info.name);
    pb_set_integer(L, "id", info.id);
    pb_set_integer(L, "instructions", info.xlated_prog_len / (int)sizeof(struct bpf_insn));
    pb_set_integer(L, "load_time", (lua_Integer)info.load_time);
    pb_set_integer(L, "run_time_ns", (lua_Integer)info.run_time_ns);
    pb_set_integer(L, "run_count", (lua_Integer)info.run_cnt);
    pb_set_integer(L, "recursion_misses", (lua_Integer)info.recursion_misses);
    set_tag(L, info.tag);
    set_symbols(L, addresses, sizes, info.jited_ksyms ? info.nr_jited_ksyms : 0);
    return 1;
}

static const char *optional_bytes(lua_State *L, int index, const char *what, __u32 *size)
{
    size_t length = 0;
    const char *bytes = lua_isnoneornil(L, index) ? NULL : pb_check_bytes(L, index, what, &length);
    *size = (__u32)length;
    return bytes;
}

static int core_run_program(lua_State *L)
{
    LIBBPF_OPTS(bpf_test_run_opts, run);
    run.ctx_in = optional_bytes(L, 2, "context", &run.ctx_size_in);
    run.data_in = optional_bytes(L, 3, "data", &run.data_size_in);
    run.repeat = pb_opt_int(L, 4, "count", 0);
    if (bpf_prog_test_run_opts(pb_check_descriptor(L, 1), &run) != 0)
        return pb_refuse(L, errno, "cannot run the program");
    lua_pushinteger(L, run.retval);
    lua_pushinteger(L, run.duration);
    return 2;
}

struct raw_tracepoint {
    int program;
    const char *name;
};

static int open_raw_tracepoint(const void *argument)
{
    const struct raw_tracepoint *request = argument;
    return bpf_raw_tracepoint_open(request->name, request->program);
}

// Without a name it attaches a program that was told of its place when it was loaded.
static int core_attach_raw_tracepoint(lua_State *L)
{
    struct raw_tracepoint request = {pb_check_descriptor(L, 1), pb_opt_cstring(L, 2, "name")};
    return pb_bpf_push_descriptor(L, open_raw_tracepoint, &request, "cannot attach the program");
}

void pb_open_program(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"bpf_load_program", core_load_program},
        {"bpf_open_module_btf", core_open_module_btf},
        {"bpf_program_info", core_program_info},
        {"bpf_run_program", core_run_program},
        {"bpf_attach_raw_tracepoint", core_attach_raw_tracepoint},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
