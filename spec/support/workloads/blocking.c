// Blocks, spins and calls in known proportions, without frame pointers. A mode that takes a time
// takes it in milliseconds. Those that print give what they measured themselves, in nanoseconds.
// build: -O2 -fomit-frame-pointer -fno-optimize-sibling-calls
// build: -idirafter "/usr/include/$(cc -dumpmachine)"
// variant plain: -O0 -fno-omit-frame-pointer
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "use_stack.h"

#define NAMED __attribute__((noinline, noipa))

enum { MILLISECOND = 1000000, ROUNDS = 4, CALLERS = 3 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t gate;
static int there[2], back[2];
static long amount;

static long time_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static pthread_t start(void *(*function)(void *))
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, NULL) != 0)
        abort();
    return thread;
}

NAMED static void nap(long milliseconds)
{
    usleep((useconds_t)milliseconds * 1000);
}

NAMED static void spin(long milliseconds)
{
    long until = time_on(CLOCK_THREAD_CPUTIME_ID) + milliseconds * MILLISECOND;
    while (time_on(CLOCK_THREAD_CPUTIME_ID) < until)
        for (volatile int count = 0; count < 20000; count++)
            continue;
}

NAMED static void wait_for_mutex(void)
{
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
}

NAMED static void wait_for_byte(int fd)
{
    char byte;
    if (read(fd, &byte, 1) != 1)
        _exit(0);
}

static void send_byte(int fd)
{
    if (write(fd, "x", 1) != 1)
        abort();
}

static void *keep_waiting(void *unused)
{
    pthread_setname_np(pthread_self(), "holder");
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&mutex);
        pthread_barrier_wait(&gate);
        nap(3 * amount / 4 / ROUNDS);
        pthread_mutex_unlock(&mutex);
        nap(amount / 4 / ROUNDS);
        send_byte(there[1]);
        pthread_barrier_wait(&gate);
    }
    return unused;
}

// The main thread blocks 3 parts of its time on a mutex, and 1 in a read.
static void split(void)
{
    pthread_barrier_init(&gate, NULL, 2);
    pthread_t holder = start(keep_waiting);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&gate);
        wait_for_mutex();
        wait_for_byte(there[0]);
        pthread_barrier_wait(&gate);
    }
    pthread_join(holder, NULL);
}

static void *compete(void *unused)
{
    long began = time_on(CLOCK_MONOTONIC);
    pthread_setname_np(pthread_self(), "rival");
    spin(amount);
    printf("%ld\n", time_on(CLOCK_MONOTONIC) - began);
    return unused;
}

// Two threads spin on one CPU, and never block. Each prints how long it lived.
static void rivals(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t first = start(compete), second = start(compete);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
}

static void alternate(void)
{
    spin(amount);
    nap(amount);
}

// Its frame still holds the frames of earlier calls, which an unwinder must not take for its
// callers.
NAMED static void wait_above_litter(void)
{
    volatile char litter[2048];
    litter[0] = 0;
    pthread_mutex_lock(&mutex);
    (void)litter[0];
}

// NOLINTNEXTLINE(misc-no-recursion)
NAMED static void leave_litter(int depth)
{
    if (depth > 0)
        leave_litter(depth - 1);
}

static void *wait_for_ever(void *unused)
{
    pthread_setname_np(pthread_self(), "idler");
    leave_litter(5);
    wait_above_litter();
    return unused;
}

// One thread never wakes. The main one naps once for each byte of its input.
static void serve(void)
{
    pthread_mutex_lock(&mutex);
    start(wait_for_ever);
    for (;;) {
        wait_for_byte(STDIN_FILENO);
        nap(amount);
    }
}

static void *answer(void *unused)
{
    for (long round = 0; round < amount; round++) {
        wait_for_byte(there[0]);
        send_byte(back[1]);
    }
    return unused;
}

static void volley(void)
{
    pthread_t other = start(answer);
    for (long round = 0; round < amount; round++) {
        send_byte(there[1]);
        wait_for_byte(back[0]);
    }
    pthread_join(other, NULL);
}

// Switches so many times while its parent, which would read the records, is stopped.
static void flood(void)
{
    kill(getppid(), SIGSTOP);
    volley();
    kill(getppid(), SIGCONT);
}

static void *exec_nap(void *unused)
{
    execl("/proc/self/exe", "blocking", "nap", "50", NULL);
    return unused;
}

static void exec_in_thread(void)
{
    start(exec_nap);
    pause();
}

static void only_nap(void)
{
    nap(amount);
}

NAMED void probed(void)
{
    STAP_PROBE(blocking, probed);
}

NAMED static void *call_often(void *unused)
{
    for (long call = 0; call < amount; call++)
        probed();
    return unused;
}

// Calls `probed` so many times in the main thread, in each of CALLERS others, and in a child.
static void calls(void)
{
    pthread_t threads[CALLERS];
    pid_t child = fork();
    use_stack();
    for (int index = 0; child != 0 && index < CALLERS; index++)
        threads[index] = start(call_often);
    call_often(NULL);
    if (child == 0)
        _exit(0);
    for (int index = 0; index < CALLERS; index++)
        pthread_join(threads[index], NULL);
    waitpid(child, NULL, 0);
}

static void calls_when_told(void)
{
    wait_for_byte(STDIN_FILENO);
    calls();
}

static const struct {
    const char *name;
    void (*run)(void);
} MODES[] = {
    {"split", split},         {"rivals", rivals}, {"alternate", alternate},
    {"serve", serve},         {"volley", volley}, {"flood", flood},
    {"nap", only_nap},        {"calls", calls},   {"calls_when_told", calls_when_told},
    {"exec", exec_in_thread},
};

int main(int count, char **arguments)
{
    if (count != 3 || pipe(there) != 0 || pipe(back) != 0)
        return 2;
    amount = strtol(arguments[2], NULL, 10);
    for (size_t index = 0; index < sizeof MODES / sizeof MODES[0]; index++) {
        if (strcmp(arguments[1], MODES[index].name) == 0) {
            MODES[index].run();
            return 0;
        }
    }
    return 2;
}
