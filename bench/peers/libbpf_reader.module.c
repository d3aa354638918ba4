// build: -lbpf
// Reads calls.bpf.c's rings with libbpf, in C. Lua only starts and times it.
#include <bpf/libbpf.h>
#include <lauxlib.h>
#include <poll.h>
#include <string.h>

#include "calls.h"

enum { POLL_MS = 100 };

static struct {
    lua_State *L;
    struct ring_buffer *buffer;
    struct perf_buffer *array;
    lua_Integer count;
    __u64 sum;
} peer;

static int add_up(void *context, void *data, size_t size)
{
    (void)context, (void)size;
    const struct call *call = data;
    peer.sum += call->pid + call->argument;
    peer.count++;
    return 0;
}

static void set_integer(lua_State *L, const char *key, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, key);
}

// Builds the tables that perfbpf does, and gives them to the function at index 1.
static void call_back(const char *event, int cpu, const void *data)
{
    lua_State *L = peer.L;
    struct call call;
    memcpy(&call, data, sizeof call);
    lua_pushvalue(L, 1);
    lua_createtable(L, 0, cpu < 0 ? 3 : 4);
    lua_pushliteral(L, "sample");
    lua_setfield(L, -2, "kind");
    lua_pushstring(L, event);
    lua_setfield(L, -2, "event");
    if (cpu >= 0)
        set_integer(L, "cpu", cpu);
    lua_createtable(L, 0, 5);
    set_integer(L, "time", (lua_Integer)call.time);
    set_integer(L, "argument", (lua_Integer)call.argument);
    set_integer(L, "pid", call.pid);
    set_integer(L, "cpu", call.cpu);
    lua_pushlstring(L, call.comm, strnlen(call.comm, sizeof call.comm));
    lua_setfield(L, -2, "comm");
    lua_setfield(L, -2, "data");
    lua_call(L, 1, 0);
    peer.count++;
}

static int build_tables(void *context, void *data, size_t size)
{
    (void)context, (void)size;
    call_back("buffer", -1, data);
    return 0;
}

static void add_up_sample(void *context, int cpu, void *data, __u32 size)
{
    (void)cpu;
    struct call call;
    memcpy(&call, data, sizeof call);
    add_up(context, &call, size);
}

static void build_sample_tables(void *context, int cpu, void *data, __u32 size)
{
    (void)context, (void)size;
    call_back("array", cpu, data);
}

// open(fd, pages, builds_tables); without pages it is a ring buffer.
static int peer_open(lua_State *L)
{
    int fd = (int)luaL_checkinteger(L, 1);
    size_t pages = (size_t)luaL_optinteger(L, 2, 0);
    bool tables = lua_toboolean(L, 3);
    peer.count = 0;
    if (pages)
        peer.array = perf_buffer__new(fd, pages, tables ? build_sample_tables : add_up_sample, NULL,
                                      NULL, NULL);
    else
        peer.buffer = ring_buffer__new(fd, tables ? build_tables : add_up, NULL, NULL);
    return peer.array || peer.buffer ? 0 : luaL_error(L, "libbpf cannot read the map");
}

// drain(callback): gives the number of records so far.
static int peer_drain(lua_State *L)
{
    peer.L = L;
    if (peer.array)
        perf_buffer__consume(peer.array);
    else
        ring_buffer__consume(peer.buffer);
    lua_pushinteger(L, peer.count);
    return 1;
}

// stream(pidfd): libbpf's usual loop, until the process has exited.
static int peer_stream(lua_State *L)
{
    struct pollfd process = {.fd = (int)luaL_checkinteger(L, 1), .events = POLLIN};
    for (;;) {
        int got = peer.array ? perf_buffer__poll(peer.array, POLL_MS)
                             : ring_buffer__poll(peer.buffer, POLL_MS);
        if (got <= 0 && poll(&process, 1, 0) > 0)
            return peer_drain(L);
    }
}

static int peer_close(lua_State *L)
{
    (void)L;
    perf_buffer__free(peer.array);
    ring_buffer__free(peer.buffer);
    peer.array = NULL;
    peer.buffer = NULL;
    return 0;
}

int luaopen_libbpf_reader(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"open", peer_open},   {"drain", peer_drain}, {"stream", peer_stream},
        {"close", peer_close}, {NULL, NULL},
    };
    luaL_newlib(L, FUNCTIONS);
    return 1;
}
