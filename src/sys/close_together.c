// Closing a BPF link waits for the kernel's readers. Threads let many such waits overlap.
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <unistd.h>

#include "base/check.h"
#include "module.h"
#include "sys/descriptor.h"

enum { MOST_THREADS = 256, THREAD_STACK_BYTES = 1 << 17 };

static void *close_one(void *fd)
{
    close(*(const int *)fd);
    return NULL;
}

// The calling thread closes the last, and any that gets no thread.
static void close_at_once(int *fds, int count)
{
    pthread_t threads[MOST_THREADS];
    int started = 0;
    sigset_t all, before;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (started < count - 1 &&
           pthread_create(&threads[started], &attributes, close_one, &fds[started]) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    for (int i = started; i < count; i++)
        close(fds[i]);
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
}

// Nothing here allocates or raises while it holds bare descriptors.
static int core_close_together(lua_State *L)
{
    pb_check_table(L, 1, "descriptors");
    int fds[MOST_THREADS];
    int count = 0;
    for (lua_Integer item = 1; lua_rawgeti(L, 1, item) != LUA_TNIL; item++) {
        if (pb_is_open_descriptor(L, -1))
            fds[count++] = pb_take_descriptor(L, -1);
        lua_pop(L, 1);
        if (count == MOST_THREADS) {
            close_at_once(fds, count);
            count = 0;
        }
    }
    close_at_once(fds, count);
    return 0;
}

void pb_open_close_together(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {{"close_together", core_close_together}, {NULL, NULL}};
    luaL_setfuncs(L, FUNCTIONS, 0);
}
