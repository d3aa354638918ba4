// Faults exactly known pages. Its arguments are pairs of a step and a number, as in
// `touched globals 1 threads 25`.
// variant fixed: -no-pie -fno-pie
// variant gaps: -no-pie -fno-pie -Wl,-z,max-page-size=0x200000
// variant lld: -fuse-ld=lld
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, BIG = 600, SMALL = 50, ROUND_PAGES = 10000, THREADS = 4 };

#define PLACE ((char *)0x2000000000UL)
#define OTHER_PLACE ((char *)0x3000000000UL)
#define STEP __attribute__((noinline)) static void

// The first lies in .bss, and the second in the file's .data.
static char big[BIG * PAGE] __attribute__((aligned(PAGE)));
static char small[SMALL * PAGE] __attribute__((aligned(PAGE))) = {1};

// Two variables in one page, in this order whatever the compiler would choose.
__attribute__((visibility("hidden"))) extern char left[], right[];
__asm__(".pushsection .data\n"
        ".balign 4096\n"
        ".type left, STT_OBJECT; .size left, 2048; left: .zero 2048\n"
        ".type right, STT_OBJECT; .size right, 2048; right: .zero 2048\n"
        ".popsection");

static char **arguments;

__attribute__((always_inline)) static inline void touch(volatile char *start, long pages)
{
    for (long i = 0; i < pages; i++)
        start[i * PAGE] = 1;
}

STEP fill_big(void)
{
    touch(big, BIG);
}

STEP fill_small(void)
{
    touch(small, SMALL);
}

STEP fill(char *start, long pages)
{
    touch(start, pages);
}

static char *map(char *place, long pages, int fd)
{
    int flags = MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0) | (place ? MAP_FIXED : 0);
    char *start = mmap(place, (size_t)pages * PAGE, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (start == MAP_FAILED)
        exit(1);
    // One huge page would take the place of 512 faults.
    madvise(start, (size_t)pages * PAGE, MADV_NOHUGEPAGE);
    return start;
}

STEP globals(long unused)
{
    (void)unused;
    madvise(big, sizeof big, MADV_NOHUGEPAGE);
    fill_big();
    fill_small();
}

STEP anonymous(long pages)
{
    fill(map(PLACE, pages, -1), pages);
}

STEP rounds(long count)
{
    char *start = map(PLACE, ROUND_PAGES, -1);
    for (long round = 0; round < count; round++) {
        fill(start, ROUND_PAGES);
        madvise(start, (size_t)ROUND_PAGES * PAGE, MADV_DONTNEED);
    }
}

// Pages that lie too far apart for any two to be counted together.
STEP scattered(long pages)
{
    const long stride = 16;
    char *start = map(PLACE, pages * stride, -1);
    for (long i = 0; i < pages; i++)
        fill(start + i * stride * PAGE, 1);
}

// Two files take turns at one address, with 3 pages and 2, and one instruction touches both.
STEP reuse(long turns)
{
    const int files[] = {memfd_create("first", 0), memfd_create("second", 0)};
    for (long turn = 0; turn < 2 * turns; turn++) {
        long pages = 3 - turn % 2;
        if (ftruncate(files[turn % 2], pages * PAGE) != 0)
            exit(1);
        fill(map(PLACE, pages, files[turn % 2]), pages);
        munmap(PLACE, (size_t)pages * PAGE);
    }
}

// As realloc does: a buffer doubles and moves, here to where a file once was.
STEP moved(long pages)
{
    size_t size = (size_t)pages * PAGE;
    munmap(map(OTHER_PLACE, 2 * pages, memfd_create("gone", 0)), 2 * size);
    anonymous(pages);
    if (mremap(PLACE, size, 2 * size, MREMAP_MAYMOVE | MREMAP_FIXED, OTHER_PLACE) == MAP_FAILED)
        exit(1);
    fill(OTHER_PLACE + size, pages);
}

// Three buffers side by side, which the kernel joins, where a reservation once was. The last one
// moves away, and another takes its place.
STEP neighbours(long pages)
{
    size_t size = (size_t)pages * PAGE;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    munmap(mmap(PLACE, 6 * size, PROT_NONE, flags, -1, 0), 6 * size);
    char *starts[] = {PLACE, PLACE + 3 * size, PLACE + 5 * size};
    for (size_t i = 0; i < 3; i++)
        if (mmap(starts[i], (3 - i) * size, PROT_READ | PROT_WRITE, flags, -1, 0) != starts[i])
            exit(1);
    madvise(PLACE, 6 * size, MADV_NOHUGEPAGE);
    mprotect(PLACE, PAGE, PROT_READ);
    mprotect(PLACE, PAGE, PROT_READ | PROT_WRITE);
    fill(PLACE, 6 * pages);
    if (mremap(starts[2], size, 4 * size, MREMAP_MAYMOVE | MREMAP_FIXED, OTHER_PLACE) == MAP_FAILED)
        exit(1);
    fill(OTHER_PLACE + size, 1);
    fill(map(starts[2], pages, -1), 2);
}

// As a thread's arena does: a reservation is opened up a page at a time.
STEP reserved(long pages)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(PLACE, (size_t)pages * PAGE, PROT_NONE, flags, -1, 0) == MAP_FAILED)
        exit(1);
    for (long i = 0; i < pages; i++) {
        mprotect(PLACE + i * PAGE, PAGE, PROT_READ | PROT_WRITE);
        fill(PLACE + i * PAGE, 1);
    }
}

// Two pieces of shared anonymous memory, and two files of one name: 4, 3, 2 and 1 times `pages`.
STEP namesakes(long pages)
{
    for (long times = 4; times > 0; times--) {
        size_t size = (size_t)(times * pages) * PAGE;
        int fd = times > 2 ? -1 : memfd_create("twin", 0);
        if (fd >= 0 && ftruncate(fd, (off_t)size) != 0)
            exit(1);
        int flags = MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0);
        fill(mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0), times * pages);
    }
}

STEP heap(long pages)
{
    for (long i = 0; i < pages; i++)
        fill(sbrk(PAGE), 1);
}

STEP stack(long pages)
{
    volatile char *bottom = alloca((size_t)pages * PAGE);
    for (long i = pages - 1; i >= 0; i--)
        bottom[i * PAGE] = 1;
}

static sigjmp_buf recovery;

static void recover(int signal_number)
{
    siglongjmp(recovery, signal_number);
}

STEP unmapped(long times)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover}, NULL);
    for (volatile long time = 0; time < times; time++)
        if (sigsetjmp(recovery, 1) == 0)
            fill(PLACE, 1);
}

STEP poke_right(void)
{
    touch(right, 1);
}

// Each turn faults the shared page twice through `left`, and once through `right`.
STEP pair(long turns)
{
    for (long turn = 0; turn < 3 * turns; turn++) {
        madvise(left, PAGE, MADV_DONTNEED);
        if (turn % 3 == 2)
            poke_right();
        else
            fill(left, 1);
    }
}

// The same, but one instruction touches both.
STEP blurred(long turns)
{
    for (long turn = 0; turn < 3 * turns; turn++) {
        madvise(left, PAGE, MADV_DONTNEED);
        fill(turn % 3 == 2 ? right : left, 1);
    }
}

struct share {
    char *start;
    long pages;
};

static void *work(void *argument)
{
    const struct share *share = argument;
    prctl(PR_SET_NAME, "worker");
    fill(share->start, share->pages);
    return NULL;
}

// The nth thread touches n times `pages`.
STEP threads(long pages)
{
    pthread_t ids[THREADS];
    struct share shares[THREADS];
    char *next = map(PLACE, pages * THREADS * (THREADS + 1) / 2, -1);
    for (long i = 0; i < THREADS; next += shares[i++].pages * PAGE) {
        shares[i] = (struct share){next, (i + 1) * pages};
        pthread_create(&ids[i], NULL, work, &shares[i]);
    }
    for (long i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
}

static void *outlive(void *milliseconds)
{
    usleep((useconds_t)strtol(milliseconds, NULL, 10) * 1000);
    globals(0);
    return NULL;
}

// The main thread exits. Another waits for so many milliseconds, and fills the globals.
STEP orphan(long milliseconds)
{
    (void)milliseconds;
    pthread_t id;
    pthread_create(&id, NULL, outlive, arguments[1]);
    pthread_exit(NULL);
}

// The child does the remaining steps first, and then the parent.
STEP forked(long unused)
{
    (void)unused;
    if (fork() != 0)
        wait(NULL);
}

// The remaining steps are done by a fresh copy of the program.
STEP again(long unused)
{
    (void)unused;
    arguments[1] = "touched";
    execv("/proc/self/exe", arguments + 1);
}

STEP pin(long cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

STEP rest(long milliseconds)
{
    usleep((useconds_t)milliseconds * 1000);
}

static const struct {
    const char *name;
    void (*run)(long);
} STEPS[] = {
    {"globals", globals},     {"anonymous", anonymous}, {"rounds", rounds},
    {"reuse", reuse},         {"scattered", scattered}, {"reserved", reserved},
    {"moved", moved},         {"heap", heap},           {"stack", stack},
    {"blurred", blurred},     {"pair", pair},           {"threads", threads},
    {"forked", forked},       {"again", again},         {"pin", pin},
    {"rest", rest},           {"unmapped", unmapped},   {"neighbours", neighbours},
    {"namesakes", namesakes}, {"orphan", orphan},
};

int main(int argc, char **argv)
{
    const size_t count = sizeof STEPS / sizeof STEPS[0];
    for (arguments = argv + 1; arguments + 1 < argv + argc; arguments += 2) {
        size_t step = 0;
        while (step < count && strcmp(STEPS[step].name, arguments[0]) != 0)
            step++;
        if (step == count)
            return 2;
        STEPS[step].run(strtol(arguments[1], NULL, 10));
    }
    return 0;
}
