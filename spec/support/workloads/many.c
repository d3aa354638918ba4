// Calls many functions and system calls, each a known number of times. Each argument is a step.
// build: -fPIE -pie
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

// step_N is called N times, with N, and returns -N.
#define STEP(n)                                                                                    \
    __attribute__((noinline, noipa, used)) long step_##n(long value)                               \
    {                                                                                              \
        return value - 2L * (n);                                                                   \
    }
#define CALL(n)                                                                                    \
    for (int i = 0; i < (n); i++)                                                                  \
        step_##n(n);
#define TEN(each, tens)                                                                            \
    each(tens##0) each(tens##1) each(tens##2) each(tens##3) each(tens##4) each(tens##5)            \
        each(tens##6) each(tens##7) each(tens##8) each(tens##9)
#define ALL(each) TEN(each, 1) TEN(each, 2) TEN(each, 3) TEN(each, 4)

ALL(STEP)

#define FUNCTION(name, code)                                                                       \
    __asm__(".text\n.globl " #name "\n.type " #name ",@function\n" #name ":\n" code "\nret\n"      \
            ".size " #name ",.-" #name "\n")

// The kernel refuses a probe on step_atomic, and would skip the first instruction of store_vector.
#ifdef __x86_64__
FUNCTION(step_atomic, "lock incl (%rdi)");
FUNCTION(store_vector, "vmovdqu %xmm0, (%rdi)");
#else
FUNCTION(step_atomic, "ldxr w1, [x0]\nclrex");
FUNCTION(store_vector, "str q0, [x0]");
#endif
void step_atomic(int *counter);
void store_vector(double *pair, double first);

static int steps(void)
{
    int counter = 0;
    ALL(CALL)
    step_atomic(&counter);
    return 0;
}

static void *steps_in_thread(void *unused)
{
    steps();
    return unused;
}

static int thread(void)
{
    pthread_t other;
    return pthread_create(&other, NULL, steps_in_thread, NULL) || pthread_join(other, NULL);
}

static int child(void)
{
    if (fork() == 0)
        _exit(steps());
    return wait(NULL) < 0;
}

static int vector(void)
{
    double pair[2] = {0};
    store_vector(pair, 2.5);
    return pair[0] != 2.5;
}

// The kernel sees only the low half of an int. The first two calls fail.
static int arguments(void)
{
    syscall(SYS_dup3, 0x1fffffffbL, 0x2fffffffaL, 0x3fffffff9L);
    syscall(SYS_splice, 0x1ffffffffL, -2L, 0x3fffffffdL, 4L << 32, 5L, 0x6fffffffaL);
    syscall(SYS_getppid);
    return 0;
}

// Makes every call whose number is below 512 once. Each is denied, so it has an exit and no entry.
static int denied(void)
{
    enum { MARK = 0x5eed, NUMBERS = 512, X86_URETPROBE = 335, X86_UPROBE = 336 };
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof filter[0], filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        return 1;
    for (long number = 0; number < NUMBERS; number++)
        if (number != X86_URETPROBE && number != X86_UPROBE) // which no filter can deny
            syscall(number, 0L, 0L, 0L, 0L, 0L, (long)MARK);
    return (int)syscall(SYS_exit_group, 0L, 0L, 0L, 0L, 0L, 0L);
}

#ifdef __x86_64__
// The 32-bit getpid has the number of the 64-bit writev.
static int narrow(void)
{
    long result = SYS_writev;
    __asm__ volatile("int $0x80"
                     : "+a"(result)
                     : "b"(11), "c"(22), "d"(33), "S"(44), "D"(55)
                     : "memory");
    return result != getpid();
}

// A child calls getpgrp, and its tracer makes that getppid.
static int redirected(void)
{
    pid_t pid = fork();
    if (pid == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && raise(SIGSTOP) == 0)
            syscall(SYS_getpgrp);
        _exit(0);
    }
    int status;
    while (waitpid(pid, &status, 0) == pid && WIFSTOPPED(status)) {
        struct user_regs_struct registers;
        if (ptrace(PTRACE_GETREGS, pid, 0, &registers) == 0 && registers.orig_rax == SYS_getpgrp) {
            registers.orig_rax = SYS_getppid;
            ptrace(PTRACE_SETREGS, pid, 0, &registers);
        }
        ptrace(PTRACE_SYSCALL, pid, 0, 0);
    }
    return 0;
}
#endif

static const struct {
    const char *name;
    int (*run)(void);
} STEPS[] = {
    {"steps", steps},   {"thread", thread},         {"child", child},
    {"vector", vector}, {"arguments", arguments},   {"denied", denied},
#ifdef __x86_64__
    {"narrow", narrow}, {"redirected", redirected},
#endif
};

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        int status = 2;
        for (size_t j = 0; j < sizeof STEPS / sizeof STEPS[0]; j++)
            if (strcmp(argv[i], STEPS[j].name) == 0)
                status = STEPS[j].run();
        if (status != 0) {
            (void)fprintf(stderr, "the step %s failed\n", argv[i]);
            return status;
        }
    }
    return 0;
}
