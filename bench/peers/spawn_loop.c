// spawn_loop N PROGRAM: runs the program N times, and measures nothing.
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    for (long left = count == 3 ? strtol(arguments[1], NULL, 10) : 0; left > 0; left--) {
        pid_t pid;
        if (posix_spawn(&pid, arguments[2], NULL, NULL, &arguments[2], environ) != 0 ||
            waitpid(pid, NULL, 0) != pid)
            return 1;
    }
    return count != 3;
}
