// threads COUNT SCRIPT: runs the script in COUNT states, each on its own thread, all at once.
#include <pthread.h>

#include "host.h"

enum { MOST_THREADS = 64 };

static pthread_barrier_t start;

static void *run_state(void *script)
{
    lua_State *L = luaL_newstate();
    pthread_barrier_wait(&start);
    open_libraries(L);
    run_file(L, script);
    lua_close(L);
    return NULL;
}

int main(int count, char **arguments)
{
    int thread_count = count == 3 ? atoi(arguments[1]) : 0;
    if (thread_count < 1 || thread_count > MOST_THREADS)
        fail("usage: threads COUNT SCRIPT");
    struct census before = take_census();
    pthread_t threads[MOST_THREADS];
    pthread_barrier_init(&start, NULL, (unsigned)thread_count);
    for (int i = 0; i < thread_count; i++)
        if (pthread_create(&threads[i], NULL, run_state, arguments[2]) != 0)
            fail("cannot start a thread");
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    require_no_leak(before);
    printf("%d states finished\n", thread_count);
    return 0;
}
