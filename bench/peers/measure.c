// measure REPORT COMMAND...: runs the command, and writes its wall, user and system seconds, its
// peak resident bytes, its wait status and the time at which it ended to the file REPORT.
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double seconds(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

int main(int count, char **arguments)
{
    if (count < 3)
        return 2;
    double start = now();
    pid_t child = fork();
    if (child == 0) {
        execvp(arguments[2], arguments + 2);
        perror(arguments[2]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0)
        return 1;
    double ended = now();
    FILE *report = fopen(arguments[1], "w");
    if (!report)
        return 1;
    fprintf(report, "%.9f %.6f %.6f %ld %d %.9f\n", ended - start, seconds(usage.ru_utime),
            seconds(usage.ru_stime), usage.ru_maxrss * 1024, status, ended);
    return fclose(report) != 0;
}
