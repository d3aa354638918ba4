// Whether running a program would leave a child undumpable, at which the kernel removes its events.
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/check.h"
#include "perf/event.h"

static bool grants_privileges(const char *path)
{
    struct statvfs mount;
    return prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 && statvfs(path, &mount) == 0 &&
           !(mount.f_flag & ST_NOSUID);
}

static const char *privilege_of(const char *path, const struct stat *status)
{
    const mode_t setgid = S_ISGID | S_IXGRP;
    if (status->st_mode & S_ISUID && status->st_uid != getuid())
        return "setuid";
    if ((status->st_mode & setgid) == setgid && status->st_gid != getgid())
        return "setgid";
    if (geteuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        return "capabilities";
    return NULL;
}

static int core_exec_privilege(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    struct stat status;
    if (stat(path, &status) != 0)
        return 0;
    const char *privilege = privilege_of(path, &status);
    if (!privilege || !grants_privileges(path))
        privilege = access(path, R_OK) != 0 ? "unreadable" : NULL;
    lua_pushstring(L, privilege);
    return 1;
}

void pb_open_privileged(lua_State *L)
{
    lua_pushcfunction(L, core_exec_privilege);
    lua_setfield(L, -2, "exec_privilege");
}
