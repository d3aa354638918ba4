// Code and data whose names are hard to find. It takes any number of these steps:
//   hidden N    3N faults in a static function that follows an unsized symbol, and N in another
//   copy N      copies `movable` to anonymous memory at the same address; stops halfway if N is 1
//   moved N     N faults in `movable`
//   load PATH   takes `movable` from a library instead
//   unload N    unloads that library, and faults N times in generated code at the same address
//   write N     writes each of some variables N times
//   parent N    N calls of getppid
//   tell 0      prints some addresses
//   stop 0      stops itself
// build: -rdynamic -fno-toplevel-reorder -fasynchronous-unwind-tables
// variant fixed: -no-pie
// variant stripped: -s -no-pie
// variant unindexed: -s -no-pie -Wl,--no-eh-frame-hdr
// variant anonymous: -Wl,--build-id=none
// variant library: -shared -fPIC -DLIBRARY
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef void toucher(volatile char *pages, long count, long size);

#define TOUCHER(name)                                                                              \
    __attribute__((noinline)) void name(volatile char *pages, long count, long size)               \
    {                                                                                              \
        for (long i = 0; i < count; i++)                                                           \
            pages[i * size] = __LINE__ % 100;                                                      \
    }

// Alone in a page of any size.
#define APART __attribute__((section("apart"), aligned(65536)))
APART TOUCHER(movable)
APART void after_movable(void)
{
}

#ifndef LIBRARY

__asm__(".text\n.globl unsized\n.type unsized, %function\nunsized: ret\n");
static toucher hidden_many, hidden_few;
TOUCHER(hidden_many)
TOUCHER(hidden_few)

volatile long initialised = 1;
static volatile short zeroed;
volatile int array[100];
const char constant[] = "constant";
volatile int in_cxx __asm__("_ZN4shop5totalE");

static toucher *current = movable;
static void *library;

static void touch(toucher *function, long count)
{
    long size = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, count * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, count * size, MADV_NOHUGEPAGE);
    function(pages, count, size);
}

static void put_code(const void *code, long stops_halfway)
{
    static char saved[65536];
    long size = sysconf(_SC_PAGESIZE);
    char *page = (char *)current;
    memcpy(saved, code, 256);
    int access = stops_halfway ? PROT_READ | PROT_WRITE | PROT_EXEC : PROT_WRITE;
    if (mmap(page, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != page)
        exit(2);
    if (stops_halfway)
        raise(SIGSTOP);
    memcpy(page, saved, size);
    mprotect(page, size, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(page, page + size);
}

static void write_variables(long count)
{
    static volatile int local_count;
    for (long i = 0; i < count; i++) {
        initialised = i;
        zeroed = 1;
        array[7] = 1;
        in_cxx = 1;
        local_count = 1;
    }
}

static void take_step(const char *step, const char *argument)
{
    long count = strtol(argument, NULL, 10);
    if (strcmp(step, "hidden") == 0) {
        touch(hidden_many, 3 * count);
        touch(hidden_few, count);
    } else if (strcmp(step, "copy") == 0) {
        put_code((void *)current, count);
    } else if (strcmp(step, "moved") == 0) {
        touch(current, count);
    } else if (strcmp(step, "load") == 0) {
        library = dlopen(argument, RTLD_NOW);
        current = (toucher *)dlsym(library, "movable");
    } else if (strcmp(step, "unload") == 0) {
        dlclose(library);
        put_code((void *)hidden_few, 0);
        touch(current, count);
    } else if (strcmp(step, "write") == 0) {
        write_variables(count);
    } else if (strcmp(step, "parent") == 0) {
        for (long i = 0; i < count; i++)
            getppid();
    } else if (strcmp(step, "tell") == 0) {
        printf("%ld %ld %ld %ld %ld %ld %ld\n", (long)current, (long)&initialised, (long)&zeroed,
               (long)array, (long)constant, (long)&in_cxx, (long)stdout);
        fflush(stdout);
    } else if (strcmp(step, "stop") == 0) {
        raise(SIGSTOP);
    }
}

int main(int argc, char **argv)
{
    for (int i = 1; i + 1 < argc; i += 2)
        take_step(argv[i], argv[i + 1]);
    return 0;
}
#endif
