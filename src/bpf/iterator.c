// BPF iterators: programs that the kernel runs on each of its tasks, sockets or the like, when
// their link is read.
#include <bpf/bpf.h>
#include <errno.h>
#include <lauxlib.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "bpf/parts.h"
#include "sys/descriptor.h"

enum { CHUNK = 1 << 15 };

// A read gives EAGAIN after a million objects for which the program wrote nothing. It also does
// when the program asks for an object again, which it may do for ever.
enum { MOST_RETRIES = 1000 };

struct request {
    int program;
    const char *scope;
    size_t scope_size;
};

static int open_link(const void *argument)
{
    const struct request *request = argument;
    LIBBPF_OPTS(bpf_link_create_opts, options,
                .iter_info = (union bpf_iter_link_info *)request->scope,
                .iter_info_len = (__u32)request->scope_size);
    return bpf_link_create(request->program, 0, BPF_TRACE_ITER, &options);
}

static int core_attach_iterator(lua_State *L)
{
    struct request request = {.program = pb_check_descriptor(L, 1)};
    if (!lua_isnoneornil(L, 2))
        request.scope = pb_check_bytes(L, 2, "scope", &request.scope_size);
    return pb_bpf_push_descriptor(L, open_link, &request, "cannot attach the iterator");
}

static int core_read_iterator(lua_State *L)
{
    lua_settop(L, 1);
    struct pb_descriptor *run = pb_new_descriptor(L);
    lua_toclose(L, -1);
    if (!pb_adopt_descriptor(run, bpf_iter_create(pb_check_descriptor(L, 1))))
        return pb_refuse(L, errno, "cannot start the iterator");
    luaL_Buffer output;
    luaL_buffinit(L, &output);
    for (int retries = 0;;) {
        ssize_t size = read(run->fd, luaL_prepbuffsize(&output, CHUNK), CHUNK);
        if (size == 0)
            break;
        if (size > 0) {
            luaL_addsize(&output, (size_t)size);
            retries = 0;
        } else if (errno != EINTR && (errno != EAGAIN || ++retries > MOST_RETRIES)) {
            return pb_refuse(L, errno, "cannot read the iterator");
        }
    }
    luaL_pushresult(&output);
    return 1;
}

void pb_open_iterator(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"bpf_attach_iterator", core_attach_iterator},
        {"bpf_read_iterator", core_read_iterator},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
