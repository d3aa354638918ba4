// `stamp COMMAND...` notes the time and becomes the command. A plain `stamp` that the command
// starts prints the nanoseconds since then.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long long now = time.tv_sec * 1000000000LL + time.tv_nsec;
    const char *began = getenv("STAMP_BEGAN");
    if (argc == 1)
        return !began || printf("stamp %lld\n", now - atoll(began)) < 0;

    char text[32];
    snprintf(text, sizeof text, "%lld", now);
    setenv("STAMP_BEGAN", text, 1);
    execvp(argv[1], argv + 1);
    perror(argv[1]);
    return 127;
}
