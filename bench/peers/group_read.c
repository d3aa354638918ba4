// Prints the seconds that one read(2) of a group of three software events takes.
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int open_event(uint64_t config, int leader)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof attr,
        .config = config,
        .disabled = leader < 0,
        .read_format =
            PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
    int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0);
    if (fd < 0) {
        perror("perf_event_open");
        exit(1);
    }
    return fd;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    long reads = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    int leader = open_event(PERF_COUNT_SW_TASK_CLOCK, -1);
    open_event(PERF_COUNT_SW_PAGE_FAULTS, leader);
    open_event(PERF_COUNT_SW_CONTEXT_SWITCHES, leader);
    ioctl(leader, PERF_EVENT_IOC_ENABLE, 0);
    uint64_t words[6];
    double start = now();
    for (long i = 0; i < reads; i++)
        if (read(leader, words, sizeof words) != sizeof words)
            return 1;
    printf("%.12f\n", (now() - start) / (double)reads);
    return 0;
}
