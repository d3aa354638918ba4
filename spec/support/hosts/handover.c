// handover FIRST SECOND: runs the first piece of Lua on a thread, which then ends, and the second
// in the same state on the main thread.
#include <pthread.h>

#include "host.h"

static lua_State *state;

static void *run_source(void *source)
{
    if (luaL_dostring(state, source))
        fail("%s", lua_tostring(state, -1));
    return NULL;
}

int main(int count, char **arguments)
{
    if (count != 3)
        fail("usage: handover FIRST SECOND");
    struct census before = take_census();
    state = luaL_newstate();
    open_libraries(state);
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_source, arguments[1]) != 0)
        fail("cannot start a thread");
    pthread_join(thread, NULL);
    run_source(arguments[2]);
    lua_close(state);
    require_no_leak(before);
    return 0;
}
