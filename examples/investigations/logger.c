// Writes 20,000 lines to requests.log. docs/investigations.md compares two builds, one with -DNEW.
#include <stdio.h>
#include <time.h>

enum { LINES = 20000 };

__attribute__((noinline)) void format_time(time_t when, char *text, size_t size)
{
#ifdef NEW
    strftime(text, size, "%F %T", localtime(&when));
#else
    struct tm parts;
    strftime(text, size, "%F %T", localtime_r(&when, &parts));
#endif
}

int main(void)
{
    FILE *log = fopen("requests.log", "w");
    if (!log) {
        perror("requests.log");
        return 1;
    }
    for (int line = 0; line < LINES; line++) {
        char stamp[32];
        format_time(1700000000 + line, stamp, sizeof stamp);
        fprintf(log, "%s request %d served\n", stamp, line);
    }
    return fclose(log) != 0;
}
