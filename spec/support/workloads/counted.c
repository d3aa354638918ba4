// Does an exactly known amount of work. Its arguments are pairs of a step and a number, as in
// `counted calls 10 worker 100`. With none it reads such pairs as lines, and answers each with one.
// build: -no-pie -fno-pie
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_SIZE = 256 * 1024, BREEDING_PAUSE_US = 300 };

static sem_t work_offered, work_done;
static long thread_count, calls_each, newcomers;
static pthread_t breeder;
static volatile long watched;
static bool dismissed;

__attribute__((noinline)) void marked(void)
{
    watched++;
}

static void calls(long count)
{
    for (long i = 0; i < count; i++)
        syscall(SYS_getppid);
}

static void marks(long count)
{
    for (long i = 0; i < count; i++)
        marked();
}

static void in_child(void (*step)(long), long count)
{
    pid_t pid = fork();
    if (pid == 0) {
        step(count);
        _exit(0);
    }
    if (pid < 0 || waitpid(pid, NULL, 0) != pid)
        exit(1);
}

static void worker(long count)
{
    in_child(calls, count);
}

static void marking_worker(long count)
{
    in_child(marks, count);
}

static void *wait_for_work(void *unused)
{
    while (sem_wait(&work_offered) == 0 && !dismissed) {
        calls(calls_each);
        sem_post(&work_done);
        pause();
    }
    return unused;
}

// Each of these threads works once.
static void threads(long count)
{
    pthread_attr_t options;
    pthread_attr_init(&options);
    pthread_attr_setstacksize(&options, STACK_SIZE);
    for (pthread_t thread; count > 0; count--, thread_count++)
        if (pthread_create(&thread, &options, wait_for_work, NULL) != 0)
            exit(1);
}

static void *breed_slowly(void *unused)
{
    for (long i = 0; i < newcomers; i++) {
        threads(1);
        usleep(BREEDING_PAUSE_US);
    }
    return unused;
}

// Starts threads one by one in the background.
static void breed(long count)
{
    newcomers = count;
    pthread_create(&breeder, NULL, breed_slowly, NULL);
}

// Every waiting thread makes so many calls.
static void each(long count)
{
    if (newcomers)
        pthread_join(breeder, NULL);
    calls_each = count;
    for (long i = 0; i < thread_count; i++)
        sem_post(&work_offered);
    for (; thread_count > 0; thread_count--)
        sem_wait(&work_done);
    newcomers = 0;
}

// So many of the waiting threads exit. None may be given work afterwards.
static void dismiss(long count)
{
    dismissed = true;
    for (; count > 0; count--, thread_count--)
        sem_post(&work_offered);
}

static void pages(long count)
{
    long size = sysconf(_SC_PAGESIZE);
    volatile char *memory =
        mmap(NULL, count * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, count * size, MADV_NOHUGEPAGE);
    for (long i = 0; i < count; i++)
        memory[i * size] = 1;
}

// Two instructions for each round.
static void loop(long rounds)
{
#if defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(rounds) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds) : : "cc");
#endif
}

static void pin(long cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        exit(1);
}

static void *serve(void *unused);

// A new thread takes over the steps, and this one prints its id and exits.
static void hand_over(long unused)
{
    (void)unused;
    pthread_t successor;
    if (pthread_create(&successor, NULL, serve, NULL) != 0 || printf("%d\n", gettid()) < 0 ||
        fflush(stdout) != 0)
        exit(1);
    syscall(SYS_exit, 0); // pthread_exit would load libgcc_s
}

static void leave(long status)
{
    exit((int)status);
}

static void address(long of_variable)
{
    printf("%#lx", of_variable ? (unsigned long)&watched : (unsigned long)marked);
}

static const struct {
    const char *name;
    void (*run)(long);
} STEPS[] = {
    {"calls", calls},     {"marks", marks},
    {"worker", worker},   {"marking_worker", marking_worker},
    {"threads", threads}, {"breed", breed},
    {"each", each},       {"pages", pages},
    {"loop", loop},       {"pin", pin},
    {"exit", leave},      {"address", address},
    {"dismiss", dismiss}, {"hand_over", hand_over},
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
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        char *rest;
        const char *name = strtok_r(line, " ", &rest);
        run(name, rest);
        if (puts("") < 0 || fflush(stdout) != 0)
            exit(1);
    }
    (void)unused;
    exit(0);
}

int main(int argc, char **argv)
{
    sem_init(&work_offered, 0, 0);
    sem_init(&work_done, 0, 0);
    for (int i = 1; i < argc; i += 2)
        run(argv[i], argv[i + 1]);
    if (argc == 1)
        serve(NULL);
    return 0;
}
