// Ctrl-C and SIGTERM during a run. Handlers are the process's, so the watches of all Lua states
// share them: the first installs them, and the last puts the host's back.
#include "sys/signal.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "base/handle.h"

// A second signal this long after one that nobody noticed goes to the host: a callback is stuck.
enum { PATIENCE_MS = 1000 };

struct watch {
    struct pb_handle handle;
    unsigned seen;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned watch_count; // under the lock
// Written under the lock, while our handler for that signal is not installed.
static struct sigaction host_on_sigint, host_on_sigterm;
static atomic_uint interrupts;
static atomic_uint noticed; // what `interrupts` was when a run last looked
static atomic_int last_signal;
static atomic_bool has_ended_a_run;
static atomic_llong unnoticed_since; // in milliseconds; 0 when there is none

static struct sigaction *host_action(int number)
{
    return number == SIGINT ? &host_on_sigint : &host_on_sigterm;
}

static void on_interrupt(int number)
{
    int saved_errno = errno;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    long long now = clock.tv_sec * 1000LL + clock.tv_nsec / 1000000, since = 0;
    if (!atomic_compare_exchange_strong(&unnoticed_since, &since, now) &&
        now - since >= PATIENCE_MS) {
        sigaction(number, host_action(number), NULL);
        (void)raise(number);
        number = 0;
    }
    atomic_store(&last_signal, number);
    atomic_fetch_add(&interrupts, 1);
    errno = saved_errno;
}

// Call with the lock held. A process that ignores Ctrl-C, as background jobs do, goes on doing so,
// and one that has made any arrangement for SIGTERM keeps it.
static void install(int number)
{
    struct sigaction current, ours = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(number, NULL, &current);
    if (current.sa_handler == on_interrupt || current.sa_handler == SIG_IGN ||
        (number == SIGTERM && current.sa_handler != SIG_DFL))
        return;
    *host_action(number) = current;
    sigemptyset(&ours.sa_mask);
    sigaction(number, &ours, NULL);
}

// Call with the lock held. A handler that the host installed meanwhile stays.
static void uninstall(int number)
{
    struct sigaction current;
    sigaction(number, NULL, &current);
    if (current.sa_handler == on_interrupt)
        sigaction(number, host_action(number), NULL);
}

static void watch_release(void *handle)
{
    (void)handle;
    int missed = 0;
    pthread_mutex_lock(&lock);
    if (--watch_count == 0) {
        uninstall(SIGINT);
        uninstall(SIGTERM);
        missed = atomic_exchange(&last_signal, 0);
        if (atomic_exchange(&has_ended_a_run, false))
            missed = 0;
        atomic_store(&noticed, atomic_load(&interrupts));
        atomic_store(&unnoticed_since, 0);
    }
    pthread_mutex_unlock(&lock);
    // It came as the run was ending anyway, so it is the host's.
    if (missed)
        kill(getpid(), missed);
}

static const struct pb_class WATCH;

// Whether a signal has come since the last call.
static int watch_pressed(lua_State *L)
{
    struct watch *watch = pb_check_handle(L, 1, &WATCH);
    unsigned count = atomic_load(&interrupts);
    lua_pushboolean(L, count != watch->seen);
    if (count != watch->seen) {
        atomic_store(&noticed, count);
        atomic_store(&has_ended_a_run, true);
        atomic_store(&unnoticed_since, 0);
    }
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
    pthread_mutex_lock(&lock);
    // A tool's loop must see what came while the tool was starting its command.
    watch->seen = atomic_load(&noticed);
    watch_count++;
    install(SIGINT);
    install(SIGTERM);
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
