// Makes a known number of things for readers to see. Its arguments are steps, run in order:
//   calls N      getpgid(MARK + i) for i from 0, so that each record can be told from the others
//   pages N      touches N fresh pages from REGION on
//   hits N       writes N times to the word at WATCHED
//   spin MS      computes for so many milliseconds of CPU
//   sleep MS, cpu N (the Nth allowed CPU), name TEXT, time (prints the seconds since the last one)
//   fork, threads N   the steps that follow run in both processes, or in N threads
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// No process has such an id.
#define MARK 0x40000000L
#define REGION ((char *)0x2000000000)
#define WATCHED ((char *)0x3000000000)

enum { MOST_THREADS = 16 };

static cpu_set_t allowed;
static int thread_count;

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static volatile char *map_at(char *address, size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0) != address)
        abort();
    madvise(address, size, MADV_NOHUGEPAGE);
    return address;
}

static void calls(long count)
{
    for (long i = 0; i < count; i++)
        syscall(SYS_getpgid, MARK + i % MARK);
}

static void pages(long count)
{
    long size = sysconf(_SC_PAGESIZE);
    volatile char *region = map_at(REGION, (size_t)(count * size));
    for (long i = 0; i < count; i++)
        region[i * size] = 1;
}

static void hits(long count)
{
    volatile char *watched = map_at(WATCHED, 1);
    for (long i = 0; i < count; i++)
        *watched = 1;
}

static void spin(long milliseconds)
{
    double end = seconds(CLOCK_THREAD_CPUTIME_ID) + (double)milliseconds / 1e3;
    while (seconds(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 20000; i++) {
        }
}

static void sleep_for(long milliseconds)
{
    usleep((useconds_t)milliseconds * 1000);
}

static void move_to(long nth)
{
    nth %= CPU_COUNT(&allowed);
    int cpu = 0;
    while (!CPU_ISSET(cpu, &allowed) || nth-- > 0)
        cpu++;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void run(char **steps);

static void *run_thread(void *steps)
{
    move_to(__atomic_fetch_add(&thread_count, 1, __ATOMIC_RELAXED));
    run(steps);
    return NULL;
}

static void run_threads(long count, char **steps)
{
    pthread_t threads[MOST_THREADS];
    for (long i = 0; i < count && i < MOST_THREADS; i++)
        pthread_create(&threads[i], NULL, run_thread, steps);
    for (long i = 0; i < count && i < MOST_THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void run_counted(const char *name, long count)
{
    static const struct {
        const char *name;
        void (*run)(long count);
    } STEPS[] = {{"calls", calls}, {"pages", pages},     {"hits", hits},
                 {"spin", spin},   {"sleep", sleep_for}, {"cpu", move_to}};
    for (size_t i = 0; i < sizeof STEPS / sizeof STEPS[0]; i++) {
        if (strcmp(name, STEPS[i].name) == 0) {
            STEPS[i].run(count);
            return;
        }
    }
    abort();
}

static void run(char **steps)
{
    double last = seconds(CLOCK_MONOTONIC);
    for (; *steps; steps++) {
        const char *step = *steps;
        if (strcmp(step, "fork") == 0) {
            if (fork() < 0)
                abort();
        } else if (strcmp(step, "time") == 0) {
            printf("%.9f\n", seconds(CLOCK_MONOTONIC) - last);
            last = seconds(CLOCK_MONOTONIC);
        } else if (!*++steps) {
            abort();
        } else if (strcmp(step, "name") == 0) {
            prctl(PR_SET_NAME, *steps);
        } else if (strcmp(step, "threads") == 0) {
            run_threads(strtol(*steps, NULL, 10), steps + 1);
            return;
        } else {
            run_counted(step, strtol(*steps, NULL, 10));
        }
    }
}

int main(int count, char **arguments)
{
    (void)count;
    sched_getaffinity(0, sizeof allowed, &allowed);
    run(arguments + 1);
    while (wait(NULL) > 0) {
    }
    return 0;
}
