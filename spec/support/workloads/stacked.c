// Makes calls whose stacks are known. Most modes end up in `leaf`, which calls getppid.
//   calls N        N times from main through `inner`, and 2N times through `outer` and `inner`
//   wait N         the same, once a line has come on standard input
//   recurse N      through N nested calls of `usual`, and then of `unusual`
//   scatter BITS   once by each of the 2^BITS ways through `left` and `right`
//   children N     N children in turn, each of which execs `calls 1`
//   thread         in a second thread
//   touch N        nowhere: it has N page faults in `touch`
//   compat         nowhere: on x86-64 it calls getpid as a 32-bit program would
//   dlopen         with the address of zlib's crc32, and then of `variable`
//   map FILE...    through the `visitor` of each copy of this program, all mapped at one address
//   exec FILE...   through `visitor`, in each copy in turn, under one pid and at the same addresses
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noipa))

extern const char __executable_start[]; // NOLINT(bugprone-reserved-identifier)
long variable[4];

FRAME void leaf(const void *address)
{
    (void)address;
    getppid();
}

FRAME void inner(void)
{
    leaf(NULL);
}

FRAME void outer(void)
{
    inner();
}

FRAME void usual(int depth)
{
    if (depth > 1)
        usual(depth - 1);
    else
        leaf(NULL);
}

// Its first instruction is none by which a kernel recognises a function's entry.
FRAME __attribute__((patchable_function_entry(1))) void unusual(int depth)
{
    if (depth > 1)
        unusual(depth - 1);
    else
        leaf(NULL);
}

typedef void Turn(int bits, int way);
Turn left, right;
static Turn *const TURNS[] = {left, right};

FRAME void left(int bits, int way)
{
    if (bits > 0)
        TURNS[way & 1](bits - 1, way >> 1);
    else
        leaf(NULL);
}

FRAME void right(int bits, int way)
{
    if (bits > 0)
        TURNS[way & 1](bits - 1, way >> 1);
    else
        leaf(NULL);
}

typedef void Visitor(void (*callback)(const void *));

FRAME void visitor(void (*callback)(const void *))
{
    callback(NULL);
}

FRAME void touch(int pages)
{
    size_t page = (size_t)getpagesize(), size = (size_t)pages * page;
    volatile char *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += page)
        memory[at] = 1;
}

FRAME void *worker(void *unused)
{
    inner();
    return unused;
}

// The code of a position-independent program lies at the same offset in the file as in memory.
static Visitor *map_visitor(const char *path)
{
    static char *place;
    size_t offset = (uintptr_t)visitor - (uintptr_t)__executable_start;
    int fd = open(path, O_RDONLY);
    place = mmap(place, offset + 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | (place ? MAP_FIXED : 0),
                 fd, 0);
    if (place == MAP_FAILED)
        exit(1);
    close(fd);
    return (Visitor *)((uintptr_t)place + offset);
}

static void call_as_32_bit(void)
{
#ifdef __x86_64__
    long getpid_on_i386 = 20;
    __asm__ volatile("int $0x80" : "+a"(getpid_on_i386) : : "r8", "r9", "r10", "r11", "memory");
#endif
}

static void run_child(const char *program)
{
    if (fork() == 0) {
        execl(program, program, "calls", "1", NULL);
        _exit(1);
    }
    wait(NULL);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    int count = argc > 2 ? atoi(argv[2]) : 0;
    if (strcmp(mode, "calls") == 0 || (strcmp(mode, "wait") == 0 && getchar() != EOF)) {
        for (int i = 0; i < count; i++) {
            inner();
            outer();
            outer();
        }
    } else if (strcmp(mode, "recurse") == 0) {
        usual(count);
        unusual(count);
    } else if (strcmp(mode, "scatter") == 0) {
        for (int way = 0; way < 1 << count; way++)
            left(count, way);
    } else if (strcmp(mode, "children") == 0) {
        for (int i = 0; i < count; i++)
            run_child(argv[0]);
    } else if (strcmp(mode, "thread") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, worker, NULL);
        pthread_join(thread, NULL);
    } else if (strcmp(mode, "touch") == 0) {
        touch(count);
    } else if (strcmp(mode, "compat") == 0) {
        call_as_32_bit();
    } else if (strcmp(mode, "dlopen") == 0) {
        void *library = dlopen("libz.so.1", RTLD_NOW);
        leaf(dlsym(library, "crc32"));
        leaf(&variable[2]);
        dlclose(library);
    } else if (strcmp(mode, "map") == 0) {
        for (int i = 2; i < argc; i++)
            map_visitor(argv[i])(leaf);
    } else if (strcmp(mode, "exec") == 0 || strcmp(mode, "visit") == 0) {
        if (strcmp(mode, "visit") == 0)
            visitor(leaf);
        personality(ADDR_NO_RANDOMIZE);
        argv[1] = argv[2];
        argv[2] = "visit";
        return argc > 2 && execv(argv[1], argv + 1) != 0;
    }
    return 0;
}
