// Stacks that only unwind tables lead through. Each mode but the last two has `touch` take 40 page
// faults.
//   plain        below outer and middle
//   sorted       below qsort
//   spread       in a forked child, and in a thread
//   signal       in a signal's handler
//   altstack     in one that has a stack of its own
//   realigned    below a frame that only an expression describes
//   generated    below generated code that keeps its frame pointer
//   load PATH    in a library that is loaded later
//   deep N       below N frames of 1,000 bytes
//   smashed      once as in `plain`, and once below a return address that is noise
//   clock MS     calls through a stub into the vdso, for MS milliseconds of CPU time
//   split MS     spends 3 parts of that time in heavy, and 1 in light
// build: -O2 -fomit-frame-pointer -fno-optimize-sibling-calls -Wl,-z,now
// variant frames: -fno-omit-frame-pointer
// variant debug-frame: -fno-asynchronous-unwind-tables -fno-unwind-tables -gz
// variant no-tables: -fno-asynchronous-unwind-tables -fno-unwind-tables -g0
// variant static: -static -DSTATIC
// variant plugin: -shared -fPIC
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "use_stack.h"

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa)) // nor cloned, nor merged with its like
#endif

enum { FAULTS = 40, LARGEST_PAGE = 65536, DEEP_FRAME = 1000, SIGNAL_STACK = 65536 };

static volatile unsigned long sink;

static void *map(size_t size, int protection)
{
    void *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        exit(2);
    madvise(pages, size, MADV_NOHUGEPAGE);
    return pages;
}

FRAME void touch(volatile char *pages)
{
    for (long i = 0; i < FAULTS; i++)
        pages[i * LARGEST_PAGE] = 1;
}

FRAME void middle(void)
{
    touch(map((size_t)FAULTS * LARGEST_PAGE, PROT_READ | PROT_WRITE));
}

FRAME void outer(void)
{
    middle();
}

FRAME static int compare(const void *left, const void *right)
{
    middle();
    return memcmp(left, right, 1);
}

FRAME static void *in_thread(void *unused)
{
    outer();
    return unused;
}

FRAME static void spread(void)
{
    if (fork() == 0) {
        use_stack();
        outer();
        _exit(0);
    }
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    wait(NULL);
}

FRAME static void handler(int number)
{
    (void)number;
    middle();
}

FRAME static void interrupted(int flags)
{
    stack_t stack = {.ss_sp = map(SIGNAL_STACK, PROT_READ | PROT_WRITE), .ss_size = SIGNAL_STACK};
    memset(stack.ss_sp, 0, SIGNAL_STACK);
    sigaltstack(&stack, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    kill(getpid(), SIGUSR1);
}

FRAME static void keep(void *first, void *second)
{
    __asm__ volatile("" : : "r"(first), "r"(second) : "memory");
}

FRAME static void realigned(size_t size)
{
    char aligned[64] __attribute__((aligned(256)));
    keep(aligned, alloca(size));
    middle();
}

// It makes a frame, calls its argument, and returns.
#ifdef __x86_64__
static const uint8_t CALLER[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x83,
                                 0xec, 0x20, 0xff, 0xd7, 0xc9, 0xc3};
#else
static const uint32_t CALLER[] = {0xa9bd7bfd, 0x910003fd, 0xd63f0000, 0xa8c37bfd, 0xd65f03c0};
#endif

FRAME static void generated(void)
{
    char *code =
        memcpy(map(sizeof CALLER, PROT_READ | PROT_WRITE | PROT_EXEC), CALLER, sizeof CALLER);
#ifdef __aarch64__
    keep(__builtin_frame_address(0),
         NULL); // nothing else there leads from a frame record to a frame
#endif
    __builtin___clear_cache(code, code + sizeof CALLER);
    ((void (*)(void (*)(void)))code)(middle);
}

FRAME static void load(const char *path)
{
#ifdef STATIC
    (void)path;
#else
    ((void (*)(void))dlsym(dlopen(path, RTLD_NOW), "outer"))();
#endif
}

FRAME static void deep(long levels) // NOLINT(misc-no-recursion)
{
    char room[DEEP_FRAME];
    keep(memset(room, 1, sizeof room), NULL);
    if (levels > 1)
        deep(levels - 1);
    else
        middle();
}

// The word after a frame record's first is its return address.
FRAME static void smashed(void)
{
    volatile uintptr_t *record = __builtin_frame_address(0);
    uintptr_t caller = record[1];
    record[1] = 0x1234567;
    middle();
    record[1] = caller;
}

static long cpu_milliseconds(void)
{
    return clock() / (CLOCKS_PER_SEC / 1000);
}

FRAME static void read_clock(long milliseconds)
{
    struct timespec now;
    for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
        for (int i = 0; i < 10000; i++) {
            clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
            sink += (unsigned long)sched_getcpu();
        }
}

FRAME static void heavy(void)
{
    for (int i = 0; i < 90000; i++)
        sink = sink * 3 + 1;
}

FRAME static void light(void)
{
    for (int i = 0; i < 30000; i++)
        sink = sink * 3 + 1;
}

FRAME static void split(long milliseconds)
{
    for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;) {
        heavy();
        light();
    }
}

int main(int count, char **arguments)
{
    const char *mode = count > 1 ? arguments[1] : "", *argument = count > 2 ? arguments[2] : "0";
    long number = strtol(argument, NULL, 10);
    char pair[2] = {0};
    if (strcmp(mode, "plain") == 0 || strcmp(mode, "smashed") == 0)
        outer();
    if (strcmp(mode, "smashed") == 0)
        smashed();
    if (strcmp(mode, "sorted") == 0)
        qsort(pair, sizeof pair, 1, compare);
    if (strcmp(mode, "spread") == 0)
        spread();
    if (strcmp(mode, "signal") == 0 || strcmp(mode, "altstack") == 0)
        interrupted(mode[0] == 'a' ? SA_ONSTACK : 0);
    if (strcmp(mode, "realigned") == 0)
        realigned((size_t)count);
    if (strcmp(mode, "generated") == 0)
        generated();
    if (strcmp(mode, "load") == 0)
        load(argument);
    if (strcmp(mode, "deep") == 0)
        deep(number);
    if (strcmp(mode, "clock") == 0)
        read_clock(number);
    if (strcmp(mode, "split") == 0)
        split(number);
    return 0;
}
