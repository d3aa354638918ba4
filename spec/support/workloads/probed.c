// Calls functions a known number of times. Arguments are steps, such as `call 5 fork 10`.
// build: -fPIE -pie -idirafter "/usr/include/$(cc -dumpmachine)"
// variant nopie: -no-pie
// variant lld: $("$1" -fuse-ld=lld -Wl,--version >/dev/null 2>&1 && echo -fuse-ld=lld)
// variant stripped: -s
#define _SDT_HAS_SEMAPHORES 1
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROBED __attribute__((noinline, noipa, used))

enum { THREADS = 4, PAGES = 10 };

static volatile long sink;
static pthread_barrier_t gate;
static jmp_buf escape;

// Makes one getppid call, so that it serves for tracepoints too.
PROBED long work(long first, long second)
{
    syscall(SYS_getppid);
    return first + second;
}

PROBED void empty(void)
{
    __asm__ volatile("");
}

// NOLINTNEXTLINE(misc-no-recursion)
PROBED long recurse(long depth)
{
    syscall(SYS_getppid);
    sink = depth > 1 ? recurse(depth - 1) : 0;
    return depth;
}

// Faults in ten pages, and sleeps half way.
PROBED void touch(volatile char *pages, long page_size)
{
    for (long page = 0; page < PAGES; page++) {
        pages[page * page_size] = 1;
        if (page == PAGES / 2)
            usleep(200);
    }
}

PROBED void leave(int by_jump)
{
    syscall(SYS_getppid);
    if (by_jump)
        longjmp(escape, 1);
}

PROBED void pong(long count);

__attribute__((optimize("O2"))) PROBED void ping(long count)
{
    syscall(SYS_getppid);
    if (count > 1)
        pong(count - 1);
}

__attribute__((optimize("O2"))) PROBED void pong(long count)
{
    ping(count);
}

// Runs 2 * count instructions, and a few more. A probe at the entry must not be in the loop.
PROBED void spin(long count)
{
#ifdef __aarch64__
    __asm__ volatile("nop; 1: subs %0, %0, 1; b.ne 1b" : "+r"(count) : : "cc");
#else
    __asm__ volatile("nop; 1: dec %0; jnz 1b" : "+r"(count) : : "cc");
#endif
}

PROBED void area_of_one(void) __asm__("_ZN6shapes4areaEi");
PROBED void area_of_two(void) __asm__("_ZN6shapes4areaEii");
PROBED void specialised(void) __asm__("cloned.constprop.0");
void area_of_one(void)
{
    sink = 1;
}
void area_of_two(void)
{
    sink = 2;
}
void specialised(void)
{
    sink = 3;
}

PROBED void chosen_plain(void)
{
    sink = 4;
}
PROBED void chosen_fast(void)
{
    sink = 5;
}
PROBED void (*choose(void))(void)
{
    return sink < 0 ? chosen_plain : chosen_fast;
}
void chosen(void) __attribute__((ifunc("choose")));

__attribute__((section(".probes"))) volatile unsigned short demo_tick_semaphore;
__attribute__((section(".probes"))) volatile unsigned short demo_guarded_semaphore;
__attribute__((section(".probes"))) volatile unsigned short demo_global_semaphore;
long global_value = 77;

static void usdt(long count)
{
    for (long index = 0; index < count; index++) {
        STAP_PROBE2(demo, tick, index, (int)-index);
        STAP_PROBE2(demo, tick, 1000, (short)-7);
        STAP_PROBE1(demo, global, global_value);
        if (demo_guarded_semaphore)
            STAP_PROBE1(demo, guarded, "hello");
    }
}

static void call(long count)
{
    for (long index = 1; index <= count; index++)
        sink = work(index, -2 * index);
}

static void touch_fresh_pages(long count)
{
    long page_size = sysconf(_SC_PAGESIZE);
    usleep(1);
    for (long index = 0; index < count; index++) {
        char *pages = mmap(NULL, PAGES * page_size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        touch(pages, page_size);
        munmap(pages, PAGES * page_size);
    }
}

struct job {
    void (*run)(long);
    long count;
};

static void *run_job(void *argument)
{
    const struct job *job = argument;
    pthread_barrier_wait(&gate);
    job->run(job->count);
    return NULL;
}

static void in_threads(struct job job, int stop_first)
{
    pthread_t threads[THREADS];
    pthread_barrier_init(&gate, NULL, THREADS + 1);
    for (int index = 0; index < THREADS; index++)
        pthread_create(&threads[index], NULL, run_job, &job);
    if (stop_first)
        raise(SIGSTOP);
    pthread_barrier_wait(&gate);
    for (int index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
}

static void in_child(void (*run)(long), long count)
{
    int status = 1;
    pid_t child = fork();
    if (child == 0) {
        run(count);
        _exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
        exit(1);
}

static void threads(long count)
{
    in_threads((struct job){call, count}, 0);
}
static void pool(long count)
{
    in_threads((struct job){call, count}, 1);
}
static void touchers(long count)
{
    in_threads((struct job){touch_fresh_pages, count}, 0);
}
static void child(long count)
{
    in_child(call, count);
}
static void grandchild(long count)
{
    in_child(child, count);
}
static void stop(long count)
{
    raise(count ? SIGSTOP : 0);
}
static void recursion(long depth)
{
    recurse(depth);
}

static void children(long count)
{
    while (count-- > 0)
        child(1);
}

static void empties(long count)
{
    while (count-- > 0)
        empty();
}

PROBED void leave_repeatedly(long count, int by_jump)
{
    for (volatile long index = 0; index < count; index++)
        if (!setjmp(escape))
            leave(by_jump);
}

static void jumps(long count)
{
    leave_repeatedly(count, 1);
}

static void returns(long count)
{
    leave_repeatedly(count, 0);
}

// As `returns`, from below the stack that an earlier call used.
static void deeper(long count)
{
    volatile char padding[1024];
    for (size_t index = 0; index < sizeof padding; index++)
        padding[index] = 0;
    while (count-- > 0)
        leave(padding[0]);
}

// Waits for SIGUSR1. The first process of a pid namespace cannot stop itself.
PROBED void idle(long unused)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    sink = unused + sigwaitinfo(&wanted, NULL);
}

// Makes each getppid call on the next CPU.
PROBED void migrate(long count)
{
    cpu_set_t allowed, next;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; count > 0; cpu = (cpu + 1) % CPU_SETSIZE) {
        CPU_ZERO(&next);
        CPU_SET(cpu, &next);
        if (CPU_ISSET(cpu, &allowed) && sched_setaffinity(0, sizeof next, &next) == 0)
            count -= syscall(SYS_getppid) >= 0;
    }
}

// Faults all the time, for so many seconds.
static void faults(long seconds)
{
    alarm(seconds);
    for (;;) {
        char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 1;
        munmap(page, 1);
    }
}

static void named(long count)
{
    while (count-- > 0) {
        area_of_one();
        area_of_two();
        specialised();
        chosen();
    }
}

static void lengths(long count)
{
    size_t (*volatile length)(const char *) = strlen;
    while (count-- > 0)
        sink = (long)length("text");
}

// Calls the default version of fmemopen, and its first version, which does not call the other.
static void versions(long count)
{
    static char buffer[8];
    FILE *(*old)(void *, size_t, const char *) = dlvsym(RTLD_DEFAULT, "fmemopen", "GLIBC_2.2.5");
    old = old ? old : dlvsym(RTLD_DEFAULT, "fmemopen", "GLIBC_2.17");
    for (long index = 0; index < count; index++)
        fclose(fmemopen(buffer, sizeof buffer, "r"));
    fclose(old(buffer, sizeof buffer, "r"));
}

// Takes `id` as its real user, and the next three numbers as its real group and effective ids.
static void become(long id)
{
    if (setresgid(id + 1, id + 3, 0) != 0 || setresuid(id, id + 2, 0) != 0)
        exit(1);
}

static const struct {
    const char *name;
    void (*run)(long);
} STEPS[] = {
    {"call", call},         {"threads", threads},   {"pool", pool},
    {"fork", child},        {"forks", children},    {"grandchild", grandchild},
    {"stop", stop},         {"recurse", recursion}, {"touch", touch_fresh_pages},
    {"touchers", touchers}, {"empty", empties},     {"jump", jumps},
    {"return", returns},    {"tail", ping},         {"spin", spin},
    {"named", named},       {"strlen", lengths},    {"versions", versions},
    {"usdt", usdt},         {"deeper", deeper},     {"idle", idle},
    {"migrate", migrate},   {"faults", faults},     {"become", become},
};

int main(int argc, char **argv)
{
    for (int index = 1; index + 1 < argc; index += 2) {
        size_t step = 0;
        while (strcmp(STEPS[step].name, argv[index]) != 0)
            if (++step == sizeof STEPS / sizeof *STEPS)
                return 2;
        STEPS[step].run(strtol(argv[index + 1], NULL, 10));
    }
    return 0;
}
