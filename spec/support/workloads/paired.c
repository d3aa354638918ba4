// paired MODE N: makes calls whose results follow from their arguments, so that a return which is
// given the wrong entry shows. It exits with 7.
// build: -O2
#include <fcntl.h>
#include <glob.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))

enum { THREADS = 8, DONE = 7, NAP_NS = 20000000, NO_FD = 1000 };

static volatile long sum;
static jmp_buf landing;
static int ends[2];

// Each function whose name starts with "same" gives its first argument.
// NOLINTNEXTLINE(misc-no-recursion)
PROBED long same_deep(long n)
{
    sum += n > 1 ? same_deep(n - 1) : 0;
    return n;
}

PROBED long same_odd(long n);

// NOLINTNEXTLINE(misc-no-recursion)
PROBED long same_even(long n)
{
    sum += n > 1 ? same_odd(n - 1) : 0;
    return n;
}

// NOLINTNEXTLINE(misc-no-recursion)
PROBED long same_odd(long n)
{
    sum += n > 1 ? same_even(n - 1) : 0;
    return n;
}

PROBED long same_yielding(long n)
{
    sched_yield();
    return n;
}

PROBED long same_napping(long n)
{
    nanosleep(&(struct timespec){.tv_nsec = n}, NULL);
    return n;
}

PROBED long same_unless_odd(long n)
{
    if (n % 2)
        longjmp(landing, 1);
    return n;
}

// Its children end inside it.
PROBED long same_forking(long n)
{
    for (long i = 0; i < n; i++) {
        if (fork() == 0)
            _exit((int)same_forking(-1));
        wait(NULL);
    }
    if (n < 0)
        _exit(0);
    return n;
}

// Its child returns from it too.
PROBED long same_twice(long n)
{
    sum = fork();
    return n;
}

// Given an id, it has a child with that id return from it too. Given none, it ends its process.
PROBED long same_reborn(long id)
{
    pid_t wanted = (pid_t)id;
    struct clone_args request = {
        .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&wanted, .set_tid_size = 1};
    if (id == 0 || syscall(SYS_clone3, &request, sizeof request) < 0)
        _exit(0);
    return id;
}

// Its only instruction returns.
PROBED void nothing(__attribute__((unused)) long n)
{
}

PROBED long same_of_nine(long a, long b, long c, long d, long e, long f, long g, long h, long i)
{
    sum += b + c + d + e + f + g + h + i;
    return a;
}

PROBED long hop_back(long n);

// These two leave only by jumps to each other.
// NOLINTNEXTLINE(misc-no-recursion)
PROBED long hop_forth(long n)
{
    return n > 1 ? hop_back(n - 1) : 0;
}

// NOLINTNEXTLINE(misc-no-recursion)
PROBED long hop_back(long n)
{
    return n > 1 ? hop_forth(n - 1) : 0;
}

static char state_in(const char *path)
{
    char state;
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%*d %*s %c", &state) != 1)
        _exit(1);
    fclose(file);
    return state;
}

static void *yield_often(void *first)
{
    for (long i = 0; i < 100; i++)
        same_yielding(*(long *)first + i);
    return NULL;
}

static void *nap(void *unused)
{
    same_napping(NAP_NS * 10);
    return unused;
}

static void *read_byte(void *unused)
{
    char byte;
    sum += read(ends[0], &byte, 1);
    return unused;
}

// Whether that many threads of this process are asleep.
static int are_asleep(long count)
{
    glob_t found;
    if (glob("/proc/self/task/*/stat", 0, NULL, &found))
        return 0;
    for (size_t i = 0; i < found.gl_pathc; i++)
        count -= state_in(found.gl_pathv[i]) == 'S';
    globfree(&found);
    return count <= 0;
}

// Has that many reads of a pipe under way at once.
static void gather(long count)
{
    pthread_t threads[THREADS * THREADS];
    count = count < THREADS * THREADS ? count : THREADS * THREADS;
    sum += pipe(ends);
    for (long i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, read_byte, NULL);
    while (!are_asleep(count))
        sched_yield();
    close(ends[1]);
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void in_threads(void *(*work)(void *), long count)
{
    pthread_t threads[THREADS * THREADS];
    long firsts[THREADS * THREADS];
    count = count < THREADS * THREADS ? count : THREADS * THREADS;
    for (long i = 0; i < count; i++) {
        firsts[i] = i * 100 + 1;
        pthread_create(&threads[i], NULL, work, &firsts[i]);
    }
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void jump_out_of(long n)
{
    if (!setjmp(landing))
        same_unless_odd(n);
}

// Both children are in the function at the same place.
static void reuse_id(void)
{
    pid_t id = fork();
    wait(NULL);
    same_reborn(id);
    wait(NULL);
}

static void change_cpu(void)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(0, &set);
    sched_setaffinity(0, sizeof set, &set);
    CPU_ZERO(&set);
    CPU_SET(1, &set);
    sched_setaffinity(0, sizeof set, &set);
}

static void feed(int number)
{
    sum += write(ends[1], "abc", 3) + number;
}

// The signal comes once the read waits, and its handler gives the restarted read its three bytes.
static void restart_read(void)
{
    char bytes[77];
    sum += pipe(ends);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = feed, .sa_flags = SA_RESTART}, NULL);
    pid_t parent = getpid();
    if (fork() == 0) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/stat", parent);
        while (state_in(path) != 'S')
            sched_yield();
        _exit(kill(parent, SIGUSR1));
    }
    sum += read(ends[0], bytes, sizeof bytes);
    wait(NULL);
}

static void *exec_again(void *program)
{
    execl(program, program, "nothing", "0", NULL);
    return NULL;
}

static void make_calls(long count)
{
    for (long i = 1; i <= count; i++) {
        sum += openat(AT_FDCWD, "/no/such/file", O_RDONLY);
        sum += syscall(SYS_lseek, NO_FD, i, SEEK_SET);
        sum += close(NO_FD + 1);
    }
}

int main(int argc, char **argv)
{
    const char *mode = argc == 3 ? argv[1] : "";
    long n = argc == 3 ? atol(argv[2]) : 0;
    if (!strcmp(mode, "mixed")) {
        same_deep(n);
        same_even(n);
        same_of_nine(1, 2, 3, 4, 5, 6, 7, 8, 9);
        same_napping(NAP_NS);
        in_threads(yield_often, THREADS);
        for (long i = 1; i <= n; i++)
            jump_out_of(i);
        same_twice(n);
        wait(NULL);
    } else if (!strcmp(mode, "deep")) {
        same_deep(n);
    } else if (!strcmp(mode, "empty")) {
        for (long i = 1; i <= n; i++)
            nothing(i);
    } else if (!strcmp(mode, "hop")) {
        hop_forth(n);
        hop_back(n);
    } else if (!strcmp(mode, "abandon")) {
        same_forking(n);
        same_forking(1);
    } else if (!strcmp(mode, "reuse")) {
        reuse_id();
    } else if (!strcmp(mode, "nap")) {
        in_threads(nap, n);
    } else if (!strcmp(mode, "gather")) {
        gather(n);
    } else if (!strcmp(mode, "migrate")) {
        change_cpu();
    } else if (!strcmp(mode, "calls")) {
        make_calls(n);
    } else if (!strcmp(mode, "restart")) {
        restart_read();
    } else if (!strcmp(mode, "exec")) {
        pthread_t thread;
        pthread_create(&thread, NULL, exec_again, argv[0]);
        pause();
    }
    return DONE;
}
