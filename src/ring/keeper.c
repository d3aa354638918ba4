// A thread that empties an ordered cursor's rings into their backlogs while Lua is busy. A sample
// with a stack is so large that a ring may last only 16 ms, and reading one file's symbols can take
// longer.
//
// The thread works only between `pb_leave_rings` and `pb_reclaim_rings`, and never touches Lua.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "ring/cursor.h"

enum { NAP_NS = 1000000, THREAD_STACK_BYTES = 256 << 10 };

struct pb_keeper {
    struct pb_cursor *cursor;
    pthread_t thread;
    pid_t process; // a forked child has no such thread
    sem_t rings;   // whoever has taken it may touch the rings
    sem_t wake;
    bool is_lua_away; // read and written by Lua's thread alone
    bool is_asleep, must_stop;
};

static void take(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) // a signal came
        continue;
}

// Gives false once Lua is back.
static bool nap_and_gather(struct pb_keeper *keeper)
{
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    // Said first, so that a Lua which leaves just after the try will wake it.
    __atomic_store_n(&keeper->is_asleep, true, __ATOMIC_SEQ_CST);
    if (sem_trywait(&keeper->rings) != 0)
        return false;
    __atomic_store_n(&keeper->is_asleep, false, __ATOMIC_SEQ_CST);
    pb_order_gather(keeper->cursor);
    sem_post(&keeper->rings);
    return true;
}

static void *keep(void *argument)
{
    struct pb_keeper *keeper = argument;
    for (take(&keeper->wake); !__atomic_load_n(&keeper->must_stop, __ATOMIC_SEQ_CST);)
        if (!nap_and_gather(keeper))
            take(&keeper->wake);
    return NULL;
}

// Signals are the script's, so the thread starts with all of them blocked.
static int start_thread(struct pb_keeper *keeper)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&keeper->thread, &attributes, keep, keeper);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (!error)
        pthread_setname_np(keeper->thread, "perfbpf");
    return error;
}

static void set_keeper(struct pb_cursor *cursor, struct pb_keeper *keeper)
{
    cursor->keeper = keeper;
    for (int i = 0; i < cursor->source_count; i++)
        cursor->sources[i].ring->keeper = keeper;
}

bool pb_start_keeper(struct pb_cursor *cursor)
{
    for (int i = 0; i < cursor->source_count; i++) {
        const struct pb_ring *ring = cursor->sources[i].ring;
        if (ring->keeper || ring->kind != PB_PERF_RING || !ring->handle.open)
            return false;
    }
    struct pb_keeper *keeper =
        cursor->order.enabled && !cursor->keeper ? malloc(sizeof *keeper) : NULL;
    if (!keeper)
        return false;
    *keeper = (struct pb_keeper){.cursor = cursor, .process = getpid(), .is_asleep = true};
    sem_init(&keeper->rings, 0, 0);
    sem_init(&keeper->wake, 0, 0);
    if (start_thread(keeper) != 0) {
        free(keeper);
        return false;
    }
    set_keeper(cursor, keeper);
    return true;
}

void pb_leave_rings(struct pb_keeper *keeper)
{
    if (!keeper || keeper->is_lua_away)
        return;
    keeper->is_lua_away = true;
    sem_post(&keeper->rings);
    if (__atomic_exchange_n(&keeper->is_asleep, false, __ATOMIC_SEQ_CST))
        sem_post(&keeper->wake);
}

void pb_reclaim_rings(struct pb_keeper *keeper)
{
    if (!keeper || !keeper->is_lua_away)
        return;
    keeper->is_lua_away = false;
    if (sem_trywait(&keeper->rings) != 0 && keeper->process == getpid())
        take(&keeper->rings);
}

void pb_stop_keeper(struct pb_keeper *keeper)
{
    if (!keeper)
        return;
    pb_reclaim_rings(keeper);
    __atomic_store_n(&keeper->must_stop, true, __ATOMIC_SEQ_CST);
    sem_post(&keeper->wake);
    if (keeper->process == getpid())
        pthread_join(keeper->thread, NULL);
    set_keeper(keeper->cursor, NULL);
    free(keeper);
}
