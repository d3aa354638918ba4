// The host may have had other threads at the fork, so everything here is async-signal-safe.
#include "sys/child_exec.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { GATE = PB_STANDARD_STREAMS, CANNOT_RUN = 127, NEW_FILE_MODE = 0666 };

static void report(int gate, int step, int error)
{
    struct pb_child_report message = {step, error};
    send(gate, &message, sizeof message, MSG_NOSIGNAL);
}

static _Noreturn void fail(int gate, int step)
{
    report(gate, step, errno);
    _exit(CANNOT_RUN);
}

// The host's handlers must not run in this copy of it.
static void reset_signals(void)
{
    const struct sigaction by_default = {.sa_handler = SIG_DFL};
    for (int number = 1; number < NSIG; number++) {
        struct sigaction current;
        if (sigaction(number, NULL, &current) == 0 && current.sa_handler != SIG_IGN &&
            current.sa_handler != SIG_DFL)
            sigaction(number, &by_default, NULL);
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static bool is_named_pipe(const char *path)
{
    struct stat status;
    return path && lstat(path, &status) == 0 && S_ISFIFO(status.st_mode);
}

static bool move_descriptor(int from, int to)
{
    return from == to || (dup2(from, to) == to && close(from) == 0);
}

static bool redirect(const struct pb_command *command, int stream)
{
    const char *path = command->streams[stream];
    const char *output = command->streams[STDOUT_FILENO];
    if (stream == STDERR_FILENO && output && strcmp(path, output) == 0)
        return dup2(STDOUT_FILENO, STDERR_FILENO) >= 0;
    int flags = stream == STDIN_FILENO ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC;
    int fd = open(path, flags | O_NOCTTY, NEW_FILE_MODE);
    return fd >= 0 && move_descriptor(fd, stream);
}

// Opening a named pipe blocks, so those wait until the parent has its handle. Tells if any is left.
static bool redirect_streams(const struct pb_command *command, int gate, bool named_pipes)
{
    bool skipped = false;
    for (int stream = 0; stream < PB_STANDARD_STREAMS; stream++) {
        if (!command->streams[stream])
            continue;
        if (is_named_pipe(command->streams[stream]) != named_pipes)
            skipped = true;
        else if (!redirect(command, stream))
            fail(gate, stream);
    }
    return skipped;
}

static void close_from(int first)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, UINT_MAX, 0) == 0)
        return;
#endif
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (rlim_t fd = (rlim_t)first; fd < limit.rlim_cur && fd < INT_MAX; fd++)
        close((int)fd);
}

// Leaves only the standard streams and the gate, at its fixed number.
static void drop_descriptors(int gate)
{
    if (gate != GATE && dup3(gate, GATE, O_CLOEXEC) < 0)
        fail(gate, PB_STEP_EXEC);
    close_from(GATE + 1);
    // In a host that closed its own streams, these numbers may be events or links.
    for (int fd = 0; fd < PB_STANDARD_STREAMS; fd++)
        if (fcntl(fd, F_GETFD) == FD_CLOEXEC)
            close(fd);
}

static void enter_directory(const struct pb_command *command)
{
    if (command->cwd && chdir(command->cwd) != 0)
        fail(GATE, PB_STEP_CWD);
}

static bool read_order(char *order)
{
    ssize_t received;
    do
        received = read(GATE, order, 1);
    while (received < 0 && errno == EINTR);
    return received == 1;
}

// It must outlive a signal to its parent's group, or to everything of its parent's name.
static void outlive_parent(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "perfbpf-cleanup");
    report(GATE, PB_STEP_HELD, 0);
    for (char order; read_order(&order);)
        continue;
}

static bool wait_at_gate(void)
{
    char order;
    if (!read_order(&order))
        return false;
    if (order == PB_RUN_WHEN_ORPHANED)
        outlive_parent();
    return true;
}

void pb_hold_and_exec(const struct pb_command *command, int gate)
{
    reset_signals();
    if (gate < PB_STANDARD_STREAMS)
        gate = fcntl(gate, F_DUPFD_CLOEXEC, PB_STANDARD_STREAMS);
    bool has_pipes = redirect_streams(command, gate, false);
    drop_descriptors(gate);
    if (has_pipes && command->at_once) {
        errno = ESPIPE; // the parent would sleep until someone opened the other end
        fail(GATE, PB_STEP_EXEC);
    }
    if (has_pipes) {
        report(GATE, PB_STEP_HELD_BY_PIPE, 0);
        redirect_streams(command, GATE, true);
    }
    enter_directory(command);
    if (!has_pipes && !command->at_once)
        report(GATE, PB_STEP_HELD, 0);
    if (!command->at_once && !wait_at_gate())
        _exit(CANNOT_RUN);
    execve(command->path, (char *const *)command->arguments, (char *const *)command->environment);
    fail(GATE, PB_STEP_EXEC);
}
