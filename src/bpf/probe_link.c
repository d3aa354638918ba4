// Links that give a program a cookie at each of its sites. Those that cover many sites are newer
// than the oldest libbpf and headers that this builds with, so their requests are laid out here.
#include <errno.h>
#include <linux/bpf.h>
#include <lauxlib.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "bpf/parts.h"
#include "sys/descriptor.h"

enum { ATTACH_PERF_EVENT = 41, ATTACH_KPROBE_MULTI = 42, ATTACH_UPROBE_MULTI = 48 };
enum { ON_RETURN = 1, MOST_SITES = 1 << 20 };

// The part of `union bpf_attr` that BPF_LINK_CREATE reads. What is unused must be zero.
struct request {
    __u32 program, target, attach_type, flags;
    union {
        __u64 cookie;
        struct {
            __u32 flags, count;
            __u64 symbols, addresses, cookies;
        } kprobes;
        struct {
            __u64 path, offsets, semaphores, cookies;
            __u32 count, flags, pid;
        } uprobes;
    };
};

static void start_request(struct request *request, __u32 attach_type)
{
    memset(request, 0, sizeof *request);
    request->attach_type = attach_type;
}

static int create_link(const void *request)
{
    return (int)syscall(SYS_bpf, BPF_LINK_CREATE, request, sizeof(struct request));
}

// The program is the first argument. It is checked last, as any allocation may close it.
static int push_link(lua_State *L, struct request *request)
{
    struct pb_descriptor *link = pb_new_descriptor(L);
    request->program = (__u32)pb_check_descriptor(L, 1);
    if (pb_adopt_descriptor(link, create_link(request)))
        return 1;
    return pb_refuse(L, errno, "cannot attach the program");
}

static __u32 count_sites(lua_State *L)
{
    pb_check_table(L, 2, "sites");
    size_t count = lua_rawlen(L, 2);
    if (count > MOST_SITES)
        pb_raise(L, "a link takes at most %d sites", MOST_SITES);
    return (__u32)count;
}

// The address of an array with one field of every site, which stays on the stack. A string gives
// its own address, and the site keeps it alive.
static __u64 column(lua_State *L, const char *field, __u32 count, bool is_text)
{
    __u64 *items = lua_newuserdatauv(L, count * sizeof *items, 0);
    for (__u32 i = 0; i < count; i++) {
        lua_rawgeti(L, 2, (lua_Integer)i + 1);
        pb_check_table(L, -1, "a site");
        lua_pushstring(L, field);
        lua_rawget(L, -2);
        items[i] = is_text ? (uintptr_t)pb_check_cstring(L, -1, field)
                           : (__u64)pb_check_integer(L, -1, field);
        lua_pop(L, 2);
    }
    return (uintptr_t)items;
}

static int core_attach_perf_event(lua_State *L)
{
    struct request request;
    start_request(&request, ATTACH_PERF_EVENT);
    request.target = (__u32)pb_check_int(L, 2, "event");
    request.cookie = (__u64)pb_check_integer(L, 3, "cookie");
    return push_link(L, &request);
}

static int core_attach_uprobes(lua_State *L)
{
    struct request request;
    start_request(&request, ATTACH_UPROBE_MULTI);
    __u32 count = request.uprobes.count = count_sites(L);
    request.uprobes.flags = pb_check_boolean(L, 3, "on_return") ? ON_RETURN : 0;
    request.uprobes.path = (uintptr_t)pb_check_cstring(L, 4, "path");
    request.uprobes.pid = (__u32)pb_check_range(L, 5, "pid", 0, INT32_MAX);
    request.uprobes.offsets = column(L, "offset", count, false);
    request.uprobes.semaphores = column(L, "semaphore", count, false);
    request.uprobes.cookies = column(L, "cookie", count, false);
    return push_link(L, &request);
}

static int core_attach_kprobes(lua_State *L)
{
    struct request request;
    start_request(&request, ATTACH_KPROBE_MULTI);
    __u32 count = request.kprobes.count = count_sites(L);
    request.kprobes.flags = pb_check_boolean(L, 3, "on_return") ? ON_RETURN : 0;
    if (pb_check_boolean(L, 4, "by_symbol"))
        request.kprobes.symbols = column(L, "symbol", count, true);
    else
        request.kprobes.addresses = column(L, "offset", count, false);
    request.kprobes.cookies = column(L, "cookie", count, false);
    return push_link(L, &request);
}

void pb_open_probe_link(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"bpf_attach_perf_event", core_attach_perf_event},
        {"bpf_attach_uprobes", core_attach_uprobes},
        {"bpf_attach_kprobes", core_attach_kprobes},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
