// Two ways for the script to keep in step with programs that are running.
#include <bpf/bpf.h>
#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "base/handle.h"
#include "module.h"

// The first word of a mapped array. Setting it takes no system call, which a probe would see.
struct flag {
    struct pb_handle handle;
    uint64_t *word;
};

static int flag_set(lua_State *L);

static void flag_release(void *handle)
{
    munmap(((struct flag *)handle)->word, sizeof(uint64_t));
}

static const luaL_Reg FLAG_METHODS[] = {{"set", flag_set}, {NULL, NULL}};

static const struct pb_class FLAG = {
    .name = "perfbpf.flag",
    .size = sizeof(struct flag),
    .methods = FLAG_METHODS,
    .release = flag_release,
};

static int flag_set(lua_State *L)
{
    struct flag *flag = pb_check_handle(L, 1, &FLAG);
    __atomic_store_n(flag->word, lua_toboolean(L, 2), __ATOMIC_SEQ_CST);
    return 0;
}

static int core_map_flag(lua_State *L)
{
    int fd = pb_check_int(L, 1, "fd");
    struct flag *flag = pb_new_handle(L, &FLAG);
    void *word =
        mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (word == MAP_FAILED)
        return pb_refuse(L, errno, "cannot map a BPF array");
    flag->word = word;
    flag->handle.open = true;
    return 1;
}

// Filling a slot of a map of maps returns only when every run that had begun has ended.
static int fill_slot(int inner)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .inner_map_fd = (__u32)inner);
    int outer = bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, NULL, 4, 4, 1, &options);
    if (outer < 0)
        return errno;
    __u32 slot = 0;
    int code = bpf_map_update_elem(outer, &slot, &inner, BPF_ANY) == 0 ? 0 : errno;
    close(outer);
    return code;
}

static int core_await_runs(lua_State *L)
{
    int inner = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 4, 1, NULL);
    int code = inner < 0 ? errno : fill_slot(inner);
    if (inner >= 0)
        close(inner);
    return code == 0 ? pb_succeed(L) : pb_refuse(L, code, "cannot wait for running BPF programs");
}

void pb_open_sync(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"bpf_map_flag", core_map_flag},
        {"bpf_await_runs", core_await_runs},
        {NULL, NULL},
    };
    pb_define_class(L, &FLAG);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
