// Reaches tracefs where it is not mounted, through a mount that is attached to no directory.
#include <errno.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "perf/names.h"
#include "sys/descriptor.h"

// glibc wraps these system calls only from 2.36.
static int mount_detached(void)
{
    int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    if (context < 0)
        return -1;
    int mount = -1;
    if (syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
        mount = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
    int error = errno;
    close(context);
    errno = error;
    return mount;
}

static int core_open_tracefs(lua_State *L)
{
    struct pb_descriptor *descriptor = pb_new_descriptor(L);
    if (!pb_adopt_descriptor(descriptor, mount_detached()))
        return pb_refuse(L, errno, "mounting tracefs");
    return 1;
}

void pb_open_tracefs(lua_State *L)
{
    lua_pushcfunction(L, core_open_tracefs);
    lua_setfield(L, -2, "open_tracefs");
}
