// A tether kills a process when it is closed, as it is when this process ends in any way.
//
// It is a pipe whose ends both ask for SIGKILL as their signal of readiness: whichever closes first
// makes the other ready. PR_SET_PDEATHSIG would not do, as it fires when the forking thread ends,
// and is cleared when the child changes its user or runs a setuid program.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "base/handle.h"
#include "module.h"

struct tether {
    struct pb_handle handle;
    int ends[2];
};

static void tether_release(void *handle)
{
    struct tether *tether = handle;
    close(tether->ends[0]);
    close(tether->ends[1]);
}

static const struct pb_class TETHER;

static int tether_cut(lua_State *L)
{
    struct tether *tether = pb_check_handle(L, 1, &TETHER);
    fcntl(tether->ends[0], F_SETFL, 0);
    fcntl(tether->ends[1], F_SETFL, 0);
    pb_close_handle(tether, &TETHER);
    return 0;
}

static const luaL_Reg METHODS[] = {{"cut", tether_cut}, {NULL, NULL}};

static const struct pb_class TETHER = {
    .name = "perfbpf.tether",
    .size = sizeof(struct tether),
    .methods = METHODS,
    .release = tether_release,
};

// The kernel keeps the process itself, so a later one with the same id is safe.
static bool arm(int end, pid_t owner)
{
    return fcntl(end, F_SETOWN, owner) == 0 && fcntl(end, F_SETSIG, SIGKILL) == 0 &&
           fcntl(end, F_SETFL, O_ASYNC) == 0;
}

// core.tether(pid, as_group). A child that has yet to exec can be made to lead a group.
static int core_tether(lua_State *L)
{
    pid_t pid = (pid_t)pb_check_range(L, 1, "pid", 1, INT_MAX);
    bool as_group = lua_toboolean(L, 2);
    pid_t owner = as_group && setpgid(pid, pid) == 0 ? -pid : pid;
    struct tether *tether = pb_new_handle(L, &TETHER);
    if (pipe2(tether->ends, O_CLOEXEC) != 0)
        return pb_refuse(L, errno, "pipe");
    tether->handle.open = true;
    if (arm(tether->ends[0], owner) && arm(tether->ends[1], owner))
        return 1;
    int error = errno;
    pb_close_handle(tether, &TETHER);
    return pb_refuse(L, error, "fcntl");
}

void pb_open_tether(lua_State *L)
{
    pb_define_class(L, &TETHER);
    lua_pushcfunction(L, core_tether);
    lua_setfield(L, -2, "tether");
}
