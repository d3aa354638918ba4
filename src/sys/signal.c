// Ctrl-C. The handler is the process's, so the watches of all Lua states share it: the first
// installs it, and the last puts the host's back.
#include "sys/signal.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "base/handle.h"

// A second Ctrl-C this long after one that nobody noticed goes to the host: a callback is stuck.
enum { PATIENCE_MS = 1000 };

struct watch {
    struct pb_handle handle;
    unsigned seen;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned watch_count;         // under the lock
static struct sigaction host_action; // written under the lock, while our handler is not installed
static atomic_uint interrupts;
static atomic_llong unnoticed_since; // in milliseconds; 0 when there is none

static void on_interrupt(int number)
{
    int saved_errno = errno;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    long long now = clock.tv_sec * 1000LL + clock.tv_nsec / 1000000, since = 0;
    if (!atomic_compare_exchange_strong(&unnoticed_since, &since, now) &&
        now - since >= PATIENCE_MS) {
        sigaction(number, &host_action, NULL);
        (void)raise(number);
    }
    atomic_fetch_add(&interrupts, 1);
    errno = saved_errno;
}

// Call with the lock held. A process that ignores Ctrl-C, as background jobs do, goes on doing so.
static void install(void)
{
    struct sigaction current, ours = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, NULL, &current);
    if (current.sa_handler == on_interrupt || current.sa_handler == SIG_IGN)
        return;
    host_action = current;
    atomic_store(&unnoticed_since, 0);
    sigemptyset(&ours.sa_mask);
    sigaction(SIGINT, &ours, NULL);
}

// Call with the lock held. A handler that the host installed meanwhile stays.
static void uninstall(void)
{
    struct sigaction current;
    sigaction(SIGINT, NULL, &current);
    if (current.sa_handler == on_interrupt)
        sigaction(SIGINT, &host_action, NULL);
}

static void watch_release(void *handle)
{
    (void)handle;
    pthread_mutex_lock(&lock);
    if (--watch_count == 0)
        uninstall();
    pthread_mutex_unlock(&lock);
}

static const struct pb_class WATCH;

// Whether Ctrl-C was pressed since the last call.
static int watch_pressed(lua_State *L)
{
    struct watch *watch = pb_check_handle(L, 1, &WATCH);
    unsigned count = atomic_load(&interrupts);
    lua_pushboolean(L, count != watch->seen);
    if (count != watch->seen)
        atomic_store(&unnoticed_since, 0);
    watch->seen = count;
    return 1;
}

static const luaL_Reg METHODS[] = {{"pressed", watch_pressed}, {NULL, NULL}};

static const struct pb_class WATCH = {
    .name = "perfbpf.interrupt_watch",
    .size = sizeof(struct watch),
    .methods = METHODS,
    .release = watch_release,
};

static int core_watch_interrupt(lua_State *L)
{
    struct watch *watch = pb_new_handle(L, &WATCH);
    watch->seen = atomic_load(&interrupts);
    pthread_mutex_lock(&lock);
    watch_count++;
    install();
    pthread_mutex_unlock(&lock);
    watch->handle.open = true;
    return 1;
}

void pb_open_signal(lua_State *L)
{
    pb_define_class(L, &WATCH);
    lua_pushcfunction(L, core_watch_interrupt);
    lua_setfield(L, -2, "watch_interrupt");
}
