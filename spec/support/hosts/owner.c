// owner SCRIPT: a host with signal handlers, a signal mask and children of its own. It runs the
// script, closes the state, and fails if any of those has changed or anything has leaked.
#include <signal.h>

#include "host.h"

enum { LAST_STANDARD_SIGNAL = 31, EXIT_CODE = 42 };

struct signals {
    struct sigaction actions[LAST_STANDARD_SIGNAL + 1];
    sigset_t mask;
};

static void on_signal(int number)
{
    (void)number;
}

static void read_signals(struct signals *signals)
{
    for (int number = 1; number <= LAST_STANDARD_SIGNAL; number++)
        sigaction(number, NULL, &signals->actions[number]);
    sigprocmask(SIG_SETMASK, NULL, &signals->mask);
}

static void set_up_signals(struct signals *signals)
{
    static const int HANDLED[] = {SIGINT, SIGTERM, SIGCHLD, SIGPIPE, SIGALRM};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < sizeof HANDLED / sizeof HANDLED[0]; i++)
        sigaction(HANDLED[i], &action, NULL);
    sigaddset(&action.sa_mask, SIGUSR1);
    sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
    read_signals(signals);
}

static void require_same_signals(const struct signals *before)
{
    struct signals after;
    read_signals(&after);
    for (int number = 1; number <= LAST_STANDARD_SIGNAL; number++) {
        const struct sigaction *old = &before->actions[number], *new = &after.actions[number];
        if (old->sa_handler != new->sa_handler ||
            (old->sa_handler == on_signal && old->sa_flags != new->sa_flags))
            fail("the action of signal %d changed", number);
        if (sigismember(&before->mask, number) != sigismember(&after.mask, number))
            fail("the masking of signal %d changed", number);
    }
}

// The child exits at once, or when the gate's writing end is closed.
static pid_t start_child(const int *gate)
{
    pid_t child = fork();
    if (child == 0) {
        char byte;
        _exit(!gate || (close(gate[1]) == 0 && read(gate[0], &byte, 1) == 0) ? EXIT_CODE : 1);
    }
    return child;
}

static void require_exit_code(pid_t child)
{
    int status;
    if (waitpid(child, &status, 0) != child || !WIFEXITED(status) ||
        WEXITSTATUS(status) != EXIT_CODE)
        fail("a child of the host was reaped or killed");
}

int main(int count, char **arguments)
{
    struct census before = take_census();
    struct signals signals;
    int gate[2];
    if (count != 2 || pipe(gate) != 0)
        fail("usage: owner SCRIPT");
    set_up_signals(&signals);
    pid_t exited = start_child(NULL), running = start_child(gate);

    lua_State *L = luaL_newstate();
    open_libraries(L);
    run_file(L, arguments[1]);
    lua_close(L);

    require_same_signals(&signals);
    close(gate[0]);
    close(gate[1]);
    require_exit_code(exited);
    require_exit_code(running);
    require_no_leak(before);
    puts("the host is as it was");
    return 0;
}
