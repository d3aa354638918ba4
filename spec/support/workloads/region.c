// region touch N: writes to N fresh pages that start at REGION.
// region getppid N: makes N getppid calls, moving to the next allowed CPU for each.
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REGION 0x2000000000UL

static int touch(long pages)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *start = mmap((void *)REGION, (size_t)pages * page, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (start == MAP_FAILED)
        return 1;
    // One huge page would take the place of 512 faults.
    madvise(start, (size_t)pages * page, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++)
        ((volatile char *)start)[(size_t)i * page] = 1;
    return 0;
}

static int call_getppid(long calls)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 1;
    for (int cpu = 0; calls > 0; cpu = (cpu + 1) % CPU_SETSIZE) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        sched_setaffinity(0, sizeof one, &one);
        syscall(SYS_getppid);
        calls--;
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    long count = strtol(argv[2], NULL, 10);
    return strcmp(argv[1], "touch") == 0 ? touch(count) : call_getppid(count);
}
