// Work for profiles and symbols, whose shares and addresses are known.
//   split MS      3 parts of MS milliseconds of CPU time in heavy, and 1 in light
//   faults N      3N page faults in touch_many, and N in touch_few
//   fork N        N faults in touch_few; a forked child and a thread named "worker" do the same
//   deep N        10 faults below N nested calls
//   named N       N faults in a C++ function, and N in one whose name is full of markup
//   jit N NAME    N faults in generated code, which a perf map calls NAME
//   load N PATH   N faults in the function plugin_touch of a library
//   clock MS      reads the clock through the vdso
//   varied MS     thousands of distinct stacks
//   addresses     prints some, then waits until its input ends
//   brief N       N children, one after another, that each end within a millisecond
//   pool N FIFO   a process and its child each wait for a byte from FIFO, and then do `faults N`
//   headless N FIFO   one thread does so, and the main thread exits at once
// A last argument `stamp` prints the time at the end.
// variant fixed: -no-pie
// variant noframes: -O2 -fomit-frame-pointer
// variant stripped: -s
// variant renamed: -Dtouch_many=touch_most -Dtouch_few=touch_odd
// variant plugin: -shared -fPIC -DPLUGIN
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// The call gives each function a frame of its own, which compilers leave out of leaves.
#define TOUCHER(name)                                                                              \
    __attribute__((noinline)) void name(long count)                                                \
    {                                                                                              \
        long size = sysconf(_SC_PAGESIZE);                                                         \
        volatile char *pages = fresh_pages(count * size);                                          \
        for (long i = 0; i < count; i++)                                                           \
            pages[i * size] = __LINE__ % 100;                                                      \
    }

static char *fresh_pages(long size)
{
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        exit(2);
    madvise(pages, size, MADV_NOHUGEPAGE);
    return pages;
}

#ifdef PLUGIN
TOUCHER(plugin_touch)
#else

#define QUOTED(name) __asm__("\"" name "\"")
void touch_in_cxx(long count) __asm__("_ZN4shop4CartIiE3addEl");
void touch_in_markup(long count) QUOTED("<b>&amp;a;b'c]]>");

TOUCHER(touch_many)
TOUCHER(touch_few)
TOUCHER(touch_in_cxx)
TOUCHER(touch_in_markup)

static volatile unsigned long sink;

static long cpu_milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// A chain of multiplications takes the same time wherever its code lies. The call gives it a frame.
#define BURNER(name)                                                                               \
    __attribute__((noinline)) void name(long steps)                                                \
    {                                                                                              \
        unsigned long value = cpu_milliseconds();                                                  \
        for (long i = 0; i < steps; i++)                                                           \
            value = value * value + __LINE__;                                                      \
        sink = value;                                                                              \
    }

BURNER(heavy)
BURNER(light)

// The shares are of work and not of time, since a virtual CPU that stalls takes no samples.
static void split(long milliseconds, const char *unused)
{
    enum { STEPS = 4000000 };
    (void)unused;
    for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;) {
        heavy(3 * STEPS);
        light(STEPS);
    }
}

static void faults(long count, const char *unused)
{
    (void)unused;
    touch_many(3 * count);
    touch_few(count);
    sink++;
}

static void *worker(void *count)
{
    prctl(PR_SET_NAME, "worker");
    touch_few(*(long *)count);
    return NULL;
}

static void spread(long count, const char *unused)
{
    (void)unused;
    pid_t child = fork();
    touch_few(count);
    if (child == 0)
        _exit(0);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, &count);
    pthread_join(thread, NULL);
    waitpid(child, NULL, 0);
}

__attribute__((noinline)) static void deep(long depth, const char *unused)
{
    if (depth > 0)
        deep(depth - 1, unused);
    else
        touch_few(10);
    sink++;
}

static void named(long count, const char *unused)
{
    (void)unused;
    touch_in_cxx(count);
    touch_in_markup(count);
    sink++;
}

// Each stores a byte at its argument, and returns.
#if defined(__x86_64__)
static const unsigned char STORE[] = {0xc6, 0x07, 0x01, 0xc3};
#else
static const unsigned int STORE[] = {0x3900001f, 0xd65f03c0};
#endif

static void jit(long count, const char *name)
{
    long size = sysconf(_SC_PAGESIZE);
    char *code = memcpy(fresh_pages(size), STORE, sizeof STORE);
    mprotect(code, size, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(code, code + sizeof STORE);
    char *pages = fresh_pages(count * size);
    for (long i = 0; i < count; i++)
        ((void (*)(char *))code)(pages + i * size);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", (int)getpid());
    FILE *map = name ? fopen(path, "w") : NULL;
    if (map) {
        fprintf(map, "%lx %zx stale\n%lx %zx %s\n", (long)code, sizeof STORE, (long)code,
                sizeof STORE, name);
        fclose(map);
    }
    printf("%ld\n", (long)code);
}

static void load(long count, const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        exit(2);
    ((void (*)(long))dlsym(library, "plugin_touch"))(count);
    sink++;
}

static void read_clock(long milliseconds, const char *unused)
{
    (void)unused;
    struct timespec now;
    while (cpu_milliseconds() < milliseconds)
        for (int i = 0; i < 10000; i++)
            clock_gettime(CLOCK_MONOTONIC, &now);
}

static void branch(unsigned long path, int depth);

#define BRANCH(name)                                                                               \
    __attribute__((noinline)) static void name(unsigned long path, int depth)                      \
    {                                                                                              \
        branch(path, depth);                                                                       \
        sink += __LINE__;                                                                          \
    }

BRANCH(north)
BRANCH(east)
BRANCH(south)
BRANCH(west)

static void branch(unsigned long path, int depth)
{
    static void (*const WAYS[])(unsigned long, int) = {north, east, south, west};
    if (depth > 0)
        WAYS[path & 3](path >> 2, depth - 1);
    for (int i = 0; depth == 0 && i < 1000; i++)
        sink++;
}

static void varied(long milliseconds, const char *unused)
{
    (void)unused;
    for (unsigned long path = 0; path % 64 || cpu_milliseconds() < milliseconds; path++)
        branch(path, 6);
}

static void addresses(long unused, const char *name)
{
    (void)unused;
    printf("%d %ld %ld %ld\n", (int)getpid(), (long)heavy, (long)touch_in_cxx,
           (long)dlsym(RTLD_NEXT, "getpid"));
    jit(1, name);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
}

static void brief(long count, const char *unused)
{
    (void)unused;
    for (long i = 0; i < count; i++) {
        if (fork() == 0) {
            light(100000);
            _exit(0);
        }
        wait(NULL);
    }
}

static long served_count;

// Prints its pid when it is ready, and exits after one piece of work.
static void *serve_once(void *path)
{
    int gate = open(path, O_RDWR);
    char byte;
    printf("%d %ld\n", (int)getpid(), (long)touch_many);
    fflush(stdout);
    if (read(gate, &byte, 1) == 1)
        faults(served_count, NULL);
    while (wait(NULL) > 0)
        continue;
    exit(0);
}

static void headless(long count, const char *path)
{
    pthread_t thread;
    served_count = count;
    pthread_create(&thread, NULL, serve_once, (void *)path);
    pthread_exit(NULL);
}

static void pool(long count, const char *path)
{
    served_count = count;
    if (fork() < 0)
        exit(2);
    serve_once((void *)path);
}

static void print_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("ended %ld%09ld\n", (long)now.tv_sec, now.tv_nsec);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(long number, const char *text);
    } MODES[] = {
        {"split", split},         {"faults", faults}, {"fork", spread},
        {"deep", deep},           {"named", named},   {"jit", jit},
        {"load", load},           {"varied", varied}, {"clock", read_clock},
        {"addresses", addresses}, {"brief", brief},   {"headless", headless},
        {"pool", pool},
    };
    for (size_t i = 0; argc > 2 && i < sizeof MODES / sizeof MODES[0]; i++) {
        if (strcmp(argv[1], MODES[i].name) == 0) {
            MODES[i].run(strtol(argv[2], NULL, 10), argv[3]);
            if (argv[3] && strcmp(argv[3], "stamp") == 0)
                print_time();
            return 0;
        }
    }
    return 1;
}
#endif
