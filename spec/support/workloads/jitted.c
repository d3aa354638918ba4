// A JIT that follows a script. Its code lies in slots of 0x100 bytes, from 0x20000000. The first
// argument is the pid of the profiler, and each later one is a step:
//   SLOT:N   N faults in that slot's code
//   python   100 faults below a trampoline like Python's, in slot 16
//   settle   waits until the profiler has read all that came before
//   fork     a child takes the remaining steps
//   other    a shell command, with the path of the perf map in $MAP
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CODE = 0x20000000, SLOT_SIZE = 0x100, SLOTS = 16, SIZE = (SLOTS + 1) * SLOT_SIZE };

// STORE writes a byte at its argument. TRAMPOLINE calls its second with its first, and on x86-64
// keeps no frame pointer.
#if defined(__x86_64__)
static const unsigned char STORE[] = {0xc6, 0x07, 0x01, 0xc3};
static const unsigned char TRAMPOLINE[] = {0x48, 0x83, 0xec, 8, 0xff, 0xd6,
                                           0x48, 0x83, 0xc4, 8, 0xc3};
#else
static const unsigned STORE[] = {0x3900001f, 0xd65f03c0};
static const unsigned TRAMPOLINE[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
#endif

static char *generate(void)
{
    char *code = mmap((void *)CODE, SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (int slot = 0; slot < SLOTS; slot++)
        memcpy(code + slot * SLOT_SIZE, STORE, sizeof STORE);
    memcpy(code + SLOTS * SLOT_SIZE, TRAMPOLINE, sizeof TRAMPOLINE);
    __builtin___clear_cache(code, code + SIZE);
    return code;
}

static void fault(char *code, long count)
{
    long size = sysconf(_SC_PAGESIZE);
    char *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long i = 0; i < count; i++) {
        ((void (*)(char *))code)(page);
        madvise(page, size, MADV_DONTNEED);
    }
}

static void evaluate(long count)
{
    long size = sysconf(_SC_PAGESIZE);
    char *page = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long i = 0; i < count; i++) {
        *(volatile char *)page = 1;
        madvise(page, size, MADV_DONTNEED);
    }
}

__attribute__((noinline)) static void interpret(char *code)
{
    ((void (*)(long, void *))(code + SLOTS * SLOT_SIZE))(100, evaluate);
}

static long sleeps_of(const char *pid)
{
    char line[256];
    long count = -1;
    snprintf(line, sizeof line, "/proc/%s/status", pid);
    FILE *status = fopen(line, "r");
    if (!status)
        exit(2);
    while (fgets(line, sizeof line, status))
        sscanf(line, "voluntary_ctxt_switches: %ld", &count);
    fclose(status);
    return count;
}

// It reads its rings each time that it wakes, however busy the machine is.
static void settle(const char *profiler)
{
    for (int round = 0; round < 5; round++)
        for (long sleeps = sleeps_of(profiler); sleeps_of(profiler) == sleeps;)
            usleep(15000);
}

static void run_shell(const char *command)
{
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", (int)getpid());
    setenv("MAP", path, 1);
    if (system(command) != 0) // NOLINT(cert-env33-c)
        exit(2);
}

int main(int argc, char **argv)
{
    char *code = generate();
    for (int i = 2; i < argc; i++) {
        long slot, count;
        if (sscanf(argv[i], "%ld:%ld", &slot, &count) == 2)
            fault(code + slot * SLOT_SIZE, count);
        else if (strcmp(argv[i], "python") == 0)
            interpret(code);
        else if (strcmp(argv[i], "settle") == 0)
            settle(argv[1]);
        else if (strcmp(argv[i], "fork") != 0)
            run_shell(argv[i]);
        else if (fork() > 0)
            return wait(NULL) < 0;
    }
    return 0;
}
