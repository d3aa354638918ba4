// lessons NAME [spin | disk DEVICE]: takes that name, and then does a known amount of what the
// lessons of docs/coming-from.md ask about. It is static, so no loader opens or reads anything.
// build: -static
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static _Alignas(4096) char buffer[65536];

static long must(long result)
{
    if (result < 0)
        _exit(1);
    return result;
}

// The path goes on the stack, as a probe cannot read a page that has not been touched.
static int open_file(const char *path, int flags)
{
    char copy[256] = {0};
    strncpy(copy, path, sizeof copy - 1);
    return (int)must(openat(AT_FDCWD, copy, flags));
}

static void read_times(int fd, int times, size_t size)
{
    while (times--)
        must(read(fd, buffer, size));
}

// 2 opens, 11 reads, 4 sleeps, and 3 children that each take a clone, a wait and an exit.
static void do_chores(void)
{
    int zero = open_file("/dev/zero", O_RDONLY), null = open_file("/dev/null", O_RDONLY);
    read_times(null, 1, 100);
    read_times(zero, 3, 100);
    read_times(zero, 5, 700);
    read_times(zero, 2, 5000);
    for (int i = 0; i < 4; i++)
        must(nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL));
    for (int i = 0; i < 3; i++) {
        // libc's fork would add calls of its own.
        if (must(syscall(SYS_clone, 0, 0, 0, 0, 0)) == 0)
            _exit(0);
        must(syscall(SYS_wait4, -1, NULL, __WALL, NULL));
    }
}

// 0.3 s of CPU time, nearly all of it in the kernel.
static void spin(void)
{
    for (clock_t end = clock() + CLOCKS_PER_SEC * 3 / 10; clock() < end;)
        must(syscall(SYS_getrandom, buffer, sizeof buffer, 0));
}

// Linux 6.1 leaves the request of a plain write to a worker, but io_submit issues its own.
static void write_blocks(const char *device)
{
    int disk = open_file(device, O_WRONLY | O_DIRECT);
    aio_context_t context = 0;
    must(syscall(SYS_io_setup, 1, &context));
    for (int i = 0; i < 5; i++) {
        struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE,
                               .aio_fildes = (unsigned)disk,
                               .aio_buf = (unsigned long)buffer,
                               .aio_nbytes = i < 3 ? 4096 : sizeof buffer};
        struct iocb *requests[] = {&request};
        struct io_event done;
        must(syscall(SYS_io_submit, context, 1L, requests));
        must(syscall(SYS_io_getevents, context, 1L, 1L, &done, NULL));
        must(done.res);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    // An ordinary task can lose the CPU again as it wakes, in a switch that has its sleep's stack.
    // Where a real-time priority is refused, that rare switch is all that is at stake.
    if (argc == 2)
        (void)sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    must(prctl(PR_SET_NAME, argv[1]));
    if (argc == 2)
        do_chores();
    if (argc == 3)
        spin();
    if (argc == 4)
        write_blocks(argv[3]);
    _exit(0);
}
