// A thread that empties an ordered cursor's rings into their backlogs while Lua is busy. A sample
// with a stack is so large that a ring may last only 16 ms, and reading one file's symbols can take
// longer.
//
// The thread works only between `pb_leave_rings` and `pb_reclaim_rings`, and never touches Lua.
// It sleeps on a timer that a quick pass stops in time, since waking it would cost more than the
// pass.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "ring/cursor.h"

enum { PATIENCE_NS = 2000000, NAP_NS = 1000000, THREAD_STACK_BYTES = 256 << 10 };

struct pb_keeper {
    struct pb_cursor *cursor;
    pthread_t thread;
    pid_t process; // a forked child has no such thread
    int timer;
    sem_t rings; // whoever has taken it may touch the rings
    bool must_stop;
    bool is_lua_away, is_timer_set; // for Lua's thread alone
};

static void set_timer(struct pb_keeper *keeper, long first_ns)
{
    struct itimerspec times = {.it_value.tv_nsec = first_ns, .it_interval.tv_nsec = NAP_NS};
    timerfd_settime(keeper->timer, 0, &times, NULL);
    keeper->is_timer_set = first_ns != 0;
}

static void *keep(void *argument)
{
    struct pb_keeper *keeper = argument;
    uint64_t ticks;
    while (read(keeper->timer, &ticks, sizeof ticks) > 0 &&
           !__atomic_load_n(&keeper->must_stop, __ATOMIC_ACQUIRE)) {
        if (sem_trywait(&keeper->rings) == 0) {
            pb_order_gather(keeper->cursor);
            sem_post(&keeper->rings);
        }
    }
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

static void free_keeper(struct pb_keeper *keeper)
{
    if (keeper->timer >= 0)
        close(keeper->timer);
    free(keeper);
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
    *keeper = (struct pb_keeper){.cursor = cursor,
                                 .process = getpid(),
                                 .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
    sem_init(&keeper->rings, 0, 0);
    if (keeper->timer < 0 || start_thread(keeper) != 0) {
        free_keeper(keeper);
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
    if (!keeper->is_timer_set)
        set_timer(keeper, PATIENCE_NS);
}

void pb_reclaim_rings(struct pb_keeper *keeper)
{
    if (!keeper || !keeper->is_lua_away)
        return;
    keeper->is_lua_away = false;
    if (sem_trywait(&keeper->rings) == 0 || keeper->process != getpid())
        return;
    while (sem_wait(&keeper->rings) != 0) // a signal came
        continue;
}

void pb_rest_keeper(struct pb_keeper *keeper)
{
    if (keeper && keeper->is_timer_set)
        set_timer(keeper, 0);
}

void pb_stop_keeper(struct pb_keeper *keeper)
{
    if (!keeper)
        return;
    pb_reclaim_rings(keeper);
    if (keeper->process == getpid()) {
        __atomic_store_n(&keeper->must_stop, true, __ATOMIC_RELEASE);
        set_timer(keeper, 1);
        pthread_join(keeper->thread, NULL);
    }
    set_keeper(keeper->cursor, NULL);
    free_keeper(keeper);
}
