// Does what the tools in examples/ measure, in known amounts: `daily JOB [ARGUMENT]`.
// build: -fno-builtin -idirafter "/usr/include/$(cc -dumpmachine)"
#include <arpa/inet.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sdt.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, noipa, used))
#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { BLOCK = 4096, MS = 1000 };

static _Alignas(BLOCK) char buffer[1 << 16];
static void *volatile kept;

static void programs(const char *unused)
{
    (void)unused;
    for (int index = 0; index < 2; index++) {
        if (fork() == 0)
            _exit(execl("/proc/self/exe", "again", "nothing", "two words", NULL));
        wait(NULL);
    }
}

static void calls(const char *unused)
{
    (void)unused;
    MUST(open("/dev/zero", O_RDONLY) >= 0 && open("/no/such/file", O_RDONLY) < 0);
    for (int index = 0; index < 123; index++)
        syscall(SYS_getppid);
}

static void files(const char *directory)
{
    int ends[2];
    MUST(chdir(directory) == 0 && pipe(ends) == 0);
    int big = open("big", O_RDWR | O_CREAT, 0600), small = open("small", O_RDWR | O_CREAT, 0600);
    int copy = open("copy", O_WRONLY | O_CREAT, 0600);
    MUST(ftruncate(big, 1 << 20) == 0 && ftruncate(small, 70) == 0);
    struct iovec part = {buffer, 200};
    MUST(read(big, buffer, 50000) == 50000 && pread(big, buffer, 4000, 0) == 4000);
    MUST(readv(big, &part, 1) == 200 && preadv(big, &part, 1, 0) == 200);
    MUST(sendfile(copy, big, NULL, 30) == 30 && splice(big, NULL, ends[1], NULL, 2, 0) == 2);
    MUST(copy_file_range(big, NULL, copy, NULL, 100000, 0) == 100000);
    MUST(read(small, buffer, 1000) == 70);
    MUST(read(small, buffer, 1000) == 0);
    MUST(read(copy, buffer, 1) < 0 && read(ends[0], buffer, 2) == 2);
}

// Makes 30 reads and 12 writes of a device.
static void disk(const char *path)
{
    int device = open(path, O_RDWR | O_DIRECT);
    for (off_t index = 0; index < 30; index++)
        MUST(pread(device, buffer, BLOCK, index * BLOCK) == BLOCK);
    for (off_t index = 0; index < 12; index++)
        MUST(pwrite(device, buffer, BLOCK, index * BLOCK) == BLOCK);
}

static void receive(int fd, ssize_t size)
{
    MUST(recv(fd, buffer, size, MSG_WAITALL) == size);
}

static void reset(int fd)
{
    MUST(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) == 0);
    close(fd);
}

// Each connection takes 100 bytes and gives 2000, the first after 50 ms. The client closes the
// first, the server closes the second, and the client resets the third.
static void serve(int listener)
{
    prctl(PR_SET_NAME, "server");
    for (int index = 0; index < 3; index++) {
        int fd = accept(listener, NULL, NULL);
        receive(fd, 100);
        usleep(index == 0 ? 50 * MS : 0);
        MUST(write(fd, buffer, 2000) == 2000);
        MUST(index == 1 || read(fd, buffer, 1) <= 0);
        close(fd);
    }
}

union address {
    struct sockaddr any;
    struct sockaddr_in v4; // its port is where v6 has its own
    struct sockaddr_in6 v6;
};

static void ask(const union address *server)
{
    prctl(PR_SET_NAME, "client");
    for (int index = 0; index < 3; index++) {
        union address own = {0};
        int fd = socket(server->any.sa_family, SOCK_STREAM, 0);
        MUST(connect(fd, &server->any, sizeof *server) == 0);
        MUST(getsockname(fd, &own.any, &(socklen_t){sizeof own}) == 0);
        dprintf(1, "ports %d %d\n", ntohs(own.v4.sin_port), ntohs(server->v4.sin_port));
        MUST(write(fd, buffer, 100) == 100);
        receive(fd, 2000);
        MUST(index != 1 || read(fd, buffer, 1) == 0);
        index == 2 ? reset(fd) : (void)close(fd);
    }
}

// The client is a child that was there before the stop, if `version` ends in "-stop".
static void tcp(const char *version)
{
    union address server = {.v6 = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback}};
    if (version[0] == '4')
        server.v4 = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(server.any.sa_family, SOCK_STREAM, 0), gate[2], status = 1;
    MUST(bind(listener, &server.any, sizeof server) == 0 && listen(listener, 4) == 0);
    MUST(getsockname(listener, &server.any, &(socklen_t){sizeof server}) == 0 && pipe(gate) == 0);
    if (fork() == 0) {
        close(gate[1]);
        if (read(gate[0], buffer, 1) == 1)
            ask(&server);
        _exit(0);
    }
    raise(strstr(version, "-stop") ? SIGSTOP : 0);
    MUST(write(gate[1], "", 1) == 1);
    serve(listener);
    MUST(wait(&status) > 0 && status == 0);
}

NAMED void leak_malloc(void)
{
    for (int index = 0; index < 10; index++)
        kept = malloc(900);
}

NAMED void leak_calloc(void)
{
    kept = calloc(8, 1000);
}

NAMED void leak_realloc(void)
{
    void *block = realloc(NULL, 10);
    for (size_t size = 1000; size <= 7000; size += 1000)
        block = realloc(block, size);
    kept = block;
}

NAMED void leak_posix_memalign(void)
{
    void *block = NULL;
    MUST(posix_memalign(&block, 64, 6000) == 0 && posix_memalign(&block, 3, 1) != 0);
}

NAMED void leak_aligned_alloc(void)
{
    kept = aligned_alloc(8, 5000);
}

NAMED void leak_despite_realloc(void)
{
    kept = malloc(4000);
    MUST(realloc(kept, PTRDIFF_MAX) == NULL);
}

NAMED void leak_memalign(void)
{
    kept = memalign(64, 3000);
}

NAMED void leak_valloc(void)
{
    kept = valloc(2000);
}

NAMED void tidy(void)
{
    for (size_t index = 1; index <= 50; index++) {
        free(malloc(index * 10000));
        free(realloc(calloc(index, 10000), 600000));
        kept = realloc(memalign(64, 20000), 0); // NOLINT(clang-analyzer-optin.portability.UnixAPI)
    }
}

static void leaks(const char *unused)
{
    (void)unused;
    leak_malloc();
    leak_calloc();
    leak_realloc();
    leak_posix_memalign();
    leak_aligned_alloc();
    leak_despite_realloc();
    leak_memalign();
    leak_valloc();
    tidy();
}

pthread_mutex_t busy_mutex = PTHREAD_MUTEX_INITIALIZER, quiet_mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t busy_rwlock = PTHREAD_RWLOCK_INITIALIZER;
static atomic_int waiter;

NAMED void *want_mutex(void *unused)
{
    waiter = gettid();
    pthread_mutex_lock(&busy_mutex);
    pthread_mutex_unlock(&busy_mutex);
    return unused;
}

NAMED void *want_rwlock(void *unused)
{
    waiter = gettid();
    pthread_rwlock_rdlock(&busy_rwlock);
    pthread_rwlock_unlock(&busy_rwlock);
    return unused;
}

static int is_in_futex(int tid)
{
    char path[64], call[16] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", tid);
    int fd = open(path, O_RDONLY);
    MUST(read(fd, call, sizeof call - 1) > 0 && close(fd) == 0);
    return strtol(call, NULL, 10) == SYS_futex;
}

// Starts a thread, and returns once it has been blocked for that long.
static pthread_t keep_waiting(void *(*want)(void *), int microseconds)
{
    pthread_t thread;
    waiter = 0;
    MUST(pthread_create(&thread, NULL, want, NULL) == 0);
    while (!waiter || !is_in_futex(waiter))
        usleep(100);
    usleep(microseconds);
    return thread;
}

// Five waits of 2 ms for a mutex, and one of 100 ms for a read lock.
static void locks(const char *unused)
{
    (void)unused;
    for (int round = 0; round < 5; round++) {
        pthread_mutex_lock(&busy_mutex);
        pthread_t thread = keep_waiting(want_mutex, 2 * MS);
        pthread_mutex_unlock(&busy_mutex);
        pthread_join(thread, NULL);
        pthread_mutex_lock(&quiet_mutex);
        pthread_mutex_unlock(&quiet_mutex);
    }
    pthread_rwlock_wrlock(&busy_rwlock);
    pthread_t thread = keep_waiting(want_rwlock, 100 * MS);
    pthread_rwlock_unlock(&busy_rwlock);
    pthread_join(thread, NULL);
}

NAMED void query(const char *text, int microseconds)
{
    STAP_PROBE1(postgresql, query__start, text);
    if (microseconds < 0) // it fails
        return;
    if (microseconds > 0)
        usleep(microseconds);
    STAP_PROBE1(postgresql, query__done, text);
}

static void queries(const char *unused)
{
    (void)unused;
    query(strcpy(buffer, "SELECT wrong"), -1);
    usleep(110 * MS);
    for (int index = 0; index < 20; index++)
        query(strcpy(buffer, "SELECT quick"), 0);
    query(strcpy(buffer, "SELECT slow"), 110 * MS);
}

// Sleeps 50 times, and prints how often it has left a CPU.
static void sleeps(const char *unused)
{
    (void)unused;
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    for (int index = 0; index < 50; index++)
        usleep(2 * MS);
    getrusage(RUSAGE_SELF, &after);
    dprintf(1, "switches %ld to %ld\n", before.ru_nvcsw + before.ru_nivcsw,
            after.ru_nvcsw + after.ru_nivcsw);
}

static const struct {
    const char *name;
    void (*run)(const char *);
} JOBS[] = {
    {"files", files},   {"disk", disk},         {"tcp", tcp},
    {"leaks", leaks},   {"locks", locks},       {"queries", queries},
    {"sleeps", sleeps}, {"programs", programs}, {"calls", calls},
};

// A first word of "stop" makes it stop before the job and after it.
int main(int argc, char **argv)
{
    int stops = argc > 1 && strcmp(argv[1], "stop") == 0;
    argv += stops;
    for (size_t job = 0; argv[1] && job < sizeof JOBS / sizeof *JOBS; job++) {
        if (strcmp(JOBS[job].name, argv[1]) == 0) {
            raise(stops ? SIGSTOP : 0);
            JOBS[job].run(argv[2]);
            raise(stops ? SIGSTOP : 0);
            return 0;
        }
    }
    return 2;
}
