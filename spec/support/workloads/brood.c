// A server with workers. It reads lines that hold a step and a number, and answers each with one.
// build: '-Wl,--enable-new-dtags,-rpath,$ORIGIN/lib'
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STACK_SIZE = 256 * 1024, BREEDING_PAUSE_US = 300, SPINS_IN_USER_SPACE = 100000 };

// Pipes, so that the workers end when the server does.
static int offered[2], done[2], released[2];
static long workers, newcomers;
static pthread_t breeder;
static atomic_bool is_relay_over;
static long relay_pause_us;

__attribute__((noinline)) void work(void)
{
    if (getppid() < 0)
        exit(1);
}

static void calls(long count)
{
    for (long i = 0; i < count; i++)
        work();
}

static void put(const int pipe_ends[2], long value)
{
    if (write(pipe_ends[1], &value, sizeof value) != sizeof value)
        _exit(1);
}

static long take(const int pipe_ends[2])
{
    long value;
    if (read(pipe_ends[0], &value, sizeof value) != sizeof value)
        _exit(0);
    return value;
}

static void work_once(void)
{
    calls(take(offered));
    put(done, 0);
    take(released);
    put(done, 0);
}

// Starts a worker, which starts another, and so on.
static void line(long length)
{
    workers += length;
    if (fork() != 0) {
        take(done);
        return;
    }
    close(offered[1]);
    close(released[1]);
    while (--length > 0 && fork() == 0)
        continue;
    if (length == 0)
        put(done, 0);
    for (;;)
        work_once();
}

static void children(long count)
{
    while (count-- > 0)
        line(1);
}

static void *breed_slowly(void *unused)
{
    for (long i = 0; i < newcomers; i++) {
        line(1);
        usleep(BREEDING_PAUSE_US);
    }
    return unused;
}

// Starts workers one by one in the background.
static void breed(long count)
{
    newcomers = count;
    pthread_create(&breeder, NULL, breed_slowly, NULL);
}

static void *run_leg(void *unused);

static void start_leg(void)
{
    pthread_attr_t options;
    pthread_attr_init(&options);
    pthread_attr_setstacksize(&options, STACK_SIZE);
    pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    if (pthread_create(&thread, &options, run_leg, NULL) != 0)
        exit(1);
}

static void *run_leg(void *unused)
{
    if (relay_pause_us)
        usleep(relay_pause_us);
    if (is_relay_over)
        work_once();
    else
        start_leg();
    return unused;
}

// Starts relays, in which each thread starts the next and exits. The last of each works once.
static void relays(long count)
{
    is_relay_over = false;
    newcomers = -count;
    while (count-- > 0)
        start_leg();
}

static void pace(long microseconds)
{
    relay_pause_us = microseconds;
}

// The server, every worker and every relay make so many calls.
static void each(long count)
{
    if (newcomers > 0)
        pthread_join(breeder, NULL);
    long all = workers + (newcomers < 0 ? -newcomers : 0);
    newcomers = 0;
    is_relay_over = true;
    calls(count);
    for (int round = 0; round < 2; round++) {
        for (long i = 0; i < all; i++)
            put(round == 0 ? offered : released, count);
        for (long i = 0; i < all; i++)
            take(done);
    }
}

// Workers that start from now on have the new name too.
static void take_name(long number)
{
    char name[16];
    snprintf(name, sizeof name, "brood%d", (int)number);
    prctl(PR_SET_NAME, name);
}

static void *serve(void *unused);

// A new thread takes over the steps, and the main one exits.
static void hand_over(long unused)
{
    (void)unused;
    pthread_t successor;
    if (puts("") < 0 || fflush(stdout) != 0 || pthread_create(&successor, NULL, serve, NULL) != 0)
        exit(1);
    syscall(SYS_exit, 0); // pthread_exit would load libgcc_s
}

static void spin(long milliseconds)
{
    for (struct timespec used = {0}; used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds;) {
        for (volatile int i = 0; i < SPINS_IN_USER_SPACE; i++)
            continue;
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    }
}

static const struct {
    const char *name;
    void (*run)(long);
} STEPS[] = {
    {"calls", calls},         {"line", line}, {"children", children}, {"breed", breed},
    {"relays", relays},       {"pace", pace}, {"each", each},         {"name", take_name},
    {"hand_over", hand_over}, {"spin", spin},
};

static void run(const char *name, const char *number)
{
    for (size_t i = 0; name && number && i < sizeof STEPS / sizeof STEPS[0]; i++)
        if (strcmp(name, STEPS[i].name) == 0) {
            STEPS[i].run(strtol(number, NULL, 10));
            return;
        }
    exit(2);
}

static void *serve(void *unused)
{
    for (char text[64]; fgets(text, sizeof text, stdin);) {
        char *rest;
        const char *name = strtok_r(text, " ", &rest);
        run(name, rest);
        if (puts("") < 0 || fflush(stdout) != 0)
            exit(1);
    }
    (void)unused;
    exit(0);
}

int main(int argc, char **argv)
{
    if (pipe(offered) != 0 || pipe(done) != 0 || pipe(released) != 0)
        return 1;
    for (int i = 1; i < argc; i += 2)
        run(argv[i], argv[i + 1]);
    if (argc == 1)
        serve(NULL);
    return 0;
}
