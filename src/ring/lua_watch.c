// Finds out which Lua function a sample fell in. The running function changes only at a call or a
// return, so a hook there checks whether a sample has arrived, and if so calls back.
//
// Everything happens on the state's own thread, through Lua's public interface: no signal, no other
// thread, and no knowledge of the interpreter's structures.
#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "ring/ring.h"

enum { MOST_RINGS = 16 };
enum { RINGS = 1, CALLBACK, RUNNING };

struct watch {
    struct pb_handle handle;
    int ring_count;
    const struct pb_ring *rings[MOST_RINGS];
    uint64_t written;
};

// The hook finds the watch closed and removes itself, from each coroutine that inherited it.
static void watch_release(void *handle)
{
    (void)handle;
}

static const struct pb_class WATCH = {
    .name = "perfbpf.lua_watch",
    .size = sizeof(struct watch),
    .user_values = RUNNING,
    .release = watch_release,
};

// Pushes the weak table that holds the state's watch, then the watch. Gives it if it is open.
static struct watch *push_watch(lua_State *L)
{
    lua_rawgetp(L, LUA_REGISTRYINDEX, &WATCH);
    lua_rawgeti(L, -1, 1);
    struct watch *watch = lua_touserdata(L, -1);
    return watch && watch->handle.open ? watch : NULL;
}

static uint64_t bytes_written(const struct watch *watch)
{
    uint64_t written = 0;
    for (int i = 0; i < watch->ring_count; i++)
        written += pb_ring_head(watch->rings[i]);
    return written;
}

static void call_back(lua_State *L, struct watch *watch, int event)
{
    int self = lua_gettop(L);
    lua_getiuservalue(L, self, CALLBACK);
    lua_pushinteger(L, (lua_Integer)bytes_written(watch));
    lua_pushboolean(L, event != LUA_HOOKRET);
    if (event == LUA_HOOKTAILCALL)
        lua_getiuservalue(L, self, RUNNING);
    // The profiled function must not see our errors, such as a stack overflow that it is near to.
    lua_pcall(L, lua_gettop(L) - self - 1, 0, 0);
    lua_settop(L, self);
    watch->written = bytes_written(watch);
}

// A tail call has overwritten its caller by the time that the hook runs.
static void remember_running(lua_State *L, lua_Debug *frame)
{
    lua_Debug caller;
    if (frame->event == LUA_HOOKRET && lua_getstack(L, 1, &caller))
        frame = &caller;
    lua_getinfo(L, "f", frame);
    lua_setiuservalue(L, -2, RUNNING);
}

static void perfbpf_lua_hook(lua_State *L, lua_Debug *frame)
{
    struct watch *watch = push_watch(L);
    if (!watch) {
        lua_sethook(L, NULL, 0, 0);
        return;
    }
    if (bytes_written(watch) != watch->written)
        call_back(L, watch, frame->event);
    remember_running(L, frame);
}

// Into a table of the watch's own, so that no script can have them collected under it.
static void copy_rings(lua_State *L, struct watch *watch)
{
    lua_createtable(L, MOST_RINGS, 0);
    while (lua_rawgeti(L, 1, watch->ring_count + 1) != LUA_TNIL) {
        if (watch->ring_count == MOST_RINGS)
            pb_raise(L, "cannot watch more than %d rings", MOST_RINGS);
        watch->rings[watch->ring_count++] = pb_check_ring(L, lua_gettop(L));
        lua_rawseti(L, -2, watch->ring_count);
    }
    lua_pop(L, 1);
    lua_setiuservalue(L, -2, RINGS);
}

static int core_watch_lua(lua_State *L)
{
    pb_check_table(L, 1, "rings");
    lua_settop(L, 2);
    struct watch *watch = pb_new_handle(L, &WATCH);
    copy_rings(L, watch);
    lua_pushvalue(L, 2);
    lua_setiuservalue(L, 3, CALLBACK);
    if (push_watch(L) || lua_gethook(L))
        return 0;
    lua_pushvalue(L, 3);
    lua_rawseti(L, 4, 1);
    watch->handle.open = true;
    lua_sethook(L, perfbpf_lua_hook, LUA_MASKCALL | LUA_MASKRET, 0);
    lua_settop(L, 3);
    return 1;
}

// lua_dump hands out a function's instructions where they lie, as the first block of that size
// after its header and the function's line numbers.
enum { DUMP_HEADER_SIZE = 32, INSTRUCTION_SIZE = 4 };

struct dump {
    size_t offset;
    const void *instructions;
};

static int stop_at_instructions(lua_State *L, const void *block, size_t size, void *state)
{
    (void)L;
    struct dump *dump = state;
    if (dump->offset >= DUMP_HEADER_SIZE && size > 0 && size % INSTRUCTION_SIZE == 0)
        dump->instructions = block;
    dump->offset += size;
    return dump->instructions != NULL;
}

// A number that the closures of one function share, and no other function has while they live.
static int core_prototype_of(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_settop(L, 1);
    struct dump dump = {0};
    lua_dump(L, stop_at_instructions, &dump, true);
    lua_pushinteger(L, (lua_Integer)(uintptr_t)dump.instructions);
    return 1;
}

// An address inside the interpreter, which tells its module from the others.
static int core_interpreter_address(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)(uintptr_t)lua_callk);
    return 1;
}

void pb_open_lua_watch(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"watch_lua", core_watch_lua},
        {"prototype_of", core_prototype_of},
        {"interpreter_address", core_interpreter_address},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
    pb_define_class(L, &WATCH);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &WATCH) == LUA_TNIL) {
        lua_createtable(L, 1, 0);
        lua_createtable(L, 0, 1);
        lua_pushliteral(L, "v");
        lua_setfield(L, -2, "__mode");
        lua_setmetatable(L, -2);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &WATCH);
    }
    lua_pop(L, 1);
}
