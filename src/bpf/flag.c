// The first word of a mapped array. Setting it takes no system call, which a probe would see.
#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>

#include "base/check.h"
#include "base/error.h"
#include "base/handle.h"
#include "bpf/parts.h"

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

void pb_open_flag(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {{"bpf_map_flag", core_map_flag}, {NULL, NULL}};
    pb_define_class(L, &FLAG);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
