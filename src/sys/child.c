// A child process that is held before exec. Every wait returns to Lua when a signal arrives.
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "sys/child_exec.h"
#include "sys/descriptor.h"

// P_PIDFD, which older C libraries lack.
enum { WAIT_FOR_PIDFD = 3 };

enum { LONGEST_WAIT_MS = 1000 };

struct child {
    struct pb_handle handle;
    pid_t pid;
    pid_t parent;
    int gate;
    int pidfd; // unlike the pid, it cannot come to mean another process
};

static int send_signal(const struct child *child, int number)
{
    return (int)syscall(SYS_pidfd_send_signal, child->pidfd, number, NULL, 0);
}

static int reap(const struct child *child, int flags, siginfo_t *status, struct rusage *usage)
{
    return (int)syscall(SYS_waitid, WAIT_FOR_PIDFD, child->pidfd, status, WEXITED | flags, usage);
}

static void child_release(void *handle)
{
    struct child *child = handle;
    siginfo_t status;
    // A forked copy of the host does not own its parent's children.
    if (child->parent == getpid() && send_signal(child, SIGKILL) == 0)
        while (reap(child, 0, &status, NULL) < 0 && errno == EINTR)
            continue;
    close(child->gate);
    close(child->pidfd);
}

static const struct pb_class CHILD;

static int child_pid(lua_State *L)
{
    lua_pushinteger(L, ((struct child *)pb_check_handle(L, 1, &CHILD))->pid);
    return 1;
}

static int child_fileno(lua_State *L)
{
    lua_pushinteger(L, ((struct child *)pb_check_handle(L, 1, &CHILD))->pidfd);
    return 1;
}

// process:open_gate(when_orphaned)
static int child_open_gate(lua_State *L)
{
    struct child *child = pb_check_handle(L, 1, &CHILD);
    char order = lua_toboolean(L, 2) ? PB_RUN_WHEN_ORPHANED : PB_RUN_NOW;
    // This fails only if the child has died, which reaping it shows.
    send(child->gate, &order, 1, MSG_NOSIGNAL);
    return 0;
}

static bool is_readable(int fd, int milliseconds)
{
    struct pollfd request = {.fd = fd, .events = POLLIN};
    return poll(&request, 1, milliseconds) > 0;
}

static int child_report(lua_State *L)
{
    static const char *const STEPS[PB_STEP_COUNT] = {
        "stdin", "stdout", "stderr", "cwd", "exec", "held", "held by pipe",
    };
    struct child *child = pb_check_handle(L, 1, &CHILD);
    if (!is_readable(child->gate, (int)pb_check_range(L, 2, "timeout", 0, LONGEST_WAIT_MS)))
        return 0;
    struct pb_child_report report;
    ssize_t size = recv(child->gate, &report, sizeof report, MSG_DONTWAIT);
    // A child that died before it read the gate resets the connection, ahead of its last report.
    if (size < 0 && errno == ECONNRESET)
        size = recv(child->gate, &report, sizeof report, MSG_DONTWAIT);
    if (size != sizeof report) {
        lua_pushliteral(L, "gone");
        return 1;
    }
    lua_pushstring(L, STEPS[report.step]);
    lua_pushinteger(L, report.error);
    return 2;
}

static void push_nanoseconds(lua_State *L, struct timeval time)
{
    lua_pushinteger(L, (lua_Integer)time.tv_sec * 1000000000 + (lua_Integer)time.tv_usec * 1000);
}

static int child_reap(lua_State *L)
{
    struct child *child = pb_check_handle(L, 1, &CHILD);
    siginfo_t status = {0};
    struct rusage usage = {0};
    if (reap(child, WNOHANG, &status, &usage) < 0)
        return pb_refuse(L, errno, "waitid");
    if (status.si_pid == 0) {
        lua_pushboolean(L, false);
        return 1;
    }
    lua_pushstring(L, status.si_code == CLD_EXITED ? "exit" : "signal");
    lua_pushinteger(L, status.si_status);
    push_nanoseconds(L, usage.ru_utime);
    push_nanoseconds(L, usage.ru_stime);
    return 4;
}

static int child_kill(lua_State *L)
{
    struct child *child = pb_check_handle(L, 1, &CHILD);
    if (send_signal(child, pb_check_int(L, 2, "signal")) != 0)
        return pb_refuse(L, errno, "cannot signal process %d", child->pid);
    return pb_succeed(L);
}

static const luaL_Reg METHODS[] = {
    {"pid", child_pid},
    {"fileno", child_fileno},
    {"open_gate", child_open_gate},
    {"report", child_report},
    {"reap", child_reap},
    {"kill", child_kill},
    {NULL, NULL},
};

static const struct pb_class CHILD = {
    .name = "perfbpf.process",
    .size = sizeof(struct child),
    .methods = METHODS,
    .release = child_release,
};

// Pushes the array. Its strings belong to the list, which the caller must not change.
static const char **push_string_array(lua_State *L, int list, const char *what)
{
    pb_check_table(L, list, what);
    size_t count = lua_rawlen(L, list);
    const char **array = (const char **)lua_newuserdatauv(L, (count + 1) * sizeof *array, 0);
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, list, (lua_Integer)i + 1);
        array[i] = pb_check_cstring(L, -1, what);
        lua_pop(L, 1);
    }
    array[count] = NULL;
    return array;
}

// Gives fork's result, with errno set. No handler of the host's runs in the child.
static pid_t fork_held(const struct pb_command *command, const int gate[2])
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    // vfork copies no page tables. The child makes only system calls, and writes only to errno.
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t pid = command->at_once ? vfork() : fork();
    if (pid == 0) {
        close(gate[0]);
        pb_hold_and_exec(command, gate[1]);
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    int error = errno;
    close(gate[1]);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = error;
    return pid;
}

static int open_pidfd(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

static int launch(lua_State *L, struct child *child, const struct pb_command *command)
{
    int gate[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, gate) != 0)
        return pb_refuse(L, errno, "socketpair");
    child->gate = gate[0];
    child->parent = getpid();
    child->pid = fork_held(command, gate);
    child->pidfd = child->pid < 0 ? -1 : open_pidfd(child->pid);
    if (child->pidfd >= 0) {
        child->handle.open = true;
        return 1;
    }
    int error = errno;
    close(child->gate);
    if (child->pid > 0 && error != ESRCH && kill(child->pid, SIGKILL) == 0)
        while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    return pb_refuse(L, error, child->pid < 0 ? "fork" : "pidfd_open");
}

static int core_spawn(lua_State *L)
{
    enum { PATH = 1, ARGUMENTS, ENVIRONMENT, CWD, STREAMS, AT_ONCE = STREAMS + 3 };
    lua_settop(L, AT_ONCE);
    struct pb_command command = {
        .path = pb_check_cstring(L, PATH, "path"),
        .cwd = pb_opt_cstring(L, CWD, "cwd"),
        .at_once = lua_toboolean(L, AT_ONCE),
    };
    for (int stream = 0; stream < PB_STANDARD_STREAMS; stream++)
        command.streams[stream] = pb_opt_cstring(L, STREAMS + stream, "stream");
    command.arguments = push_string_array(L, ARGUMENTS, "arguments");
    command.environment =
        lua_isnil(L, ENVIRONMENT) ? NULL : push_string_array(L, ENVIRONMENT, "env");
    struct child *child = pb_new_handle(L, &CHILD);
    if (!command.environment)
        command.environment = (const char **)environ;
    return launch(L, child, &command);
}

static int core_environment(lua_State *L)
{
    lua_newtable(L);
    for (int i = 0; environ && environ[i]; i++) {
        lua_pushstring(L, environ[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static int core_pidfd_open(lua_State *L)
{
    pid_t pid = pb_check_int(L, 1, "pid");
    struct pb_descriptor *descriptor = pb_new_descriptor(L);
    if (!pb_adopt_descriptor(descriptor, open_pidfd(pid)))
        return pb_refuse(L, errno, "process %d", pid);
    return 1;
}

static int core_wait_readable(lua_State *L)
{
    lua_pushboolean(L, is_readable(pb_check_int(L, 1, "fd"), pb_check_int(L, 2, "timeout")));
    return 1;
}

static int core_thread_times(lua_State *L)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    push_nanoseconds(L, usage.ru_utime);
    push_nanoseconds(L, usage.ru_stime);
    return 2;
}

void pb_open_child(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"spawn", core_spawn},
        {"environment", core_environment},
        {"pidfd_open", core_pidfd_open},
        {"wait_readable", core_wait_readable},
        {"thread_times", core_thread_times},
        {NULL, NULL},
    };
    pb_define_class(L, &CHILD);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
