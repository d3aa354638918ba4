// The file system calls that Lua's io library lacks.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "sys/descriptor.h"

struct directory {
    struct pb_handle handle;
    DIR *stream;
};

static void directory_release(void *handle)
{
    closedir(((struct directory *)handle)->stream);
}

static const struct pb_class DIRECTORY = {
    .name = "perfbpf.directory",
    .size = sizeof(struct directory),
    .release = directory_release,
};

static int core_list_directory(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    struct directory *directory = pb_new_handle(L, &DIRECTORY);
    directory->stream = opendir(path);
    if (!directory->stream)
        return pb_refuse(L, errno, "%s", path);
    directory->handle.open = true;
    lua_newtable(L);
    lua_Integer count = 0;
    for (struct dirent *entry; (entry = readdir(directory->stream));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        lua_pushstring(L, entry->d_name);
        lua_rawseti(L, -2, ++count);
    }
    pb_close_handle(directory, &DIRECTORY);
    return 1;
}

static int core_open_path(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    struct pb_descriptor *descriptor = pb_new_descriptor(L);
    if (!pb_adopt_descriptor(descriptor, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)))
        return pb_refuse(L, errno, "%s", path);
    return 1;
}

static int core_make_temporary_directory(lua_State *L)
{
    const char *template = pb_check_cstring(L, 1, "template");
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s", template);
    if (!mkdtemp(path))
        return pb_refuse(L, errno, "%s", template);
    lua_pushstring(L, path);
    return 1;
}

static int core_make_directories(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    char above[PATH_MAX];
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        (void)snprintf(above, sizeof above, "%.*s", (int)(end - path), path);
        if (mkdir(above, 0700) != 0 && errno != EEXIST)
            return pb_refuse(L, errno, "%s", above);
    }
    return pb_succeed(L);
}

static int core_make_link(lua_State *L)
{
    const char *path = pb_check_cstring(L, 2, "path");
    if (symlink(pb_check_cstring(L, 1, "target"), path) != 0)
        return pb_refuse(L, errno, "%s", path);
    return pb_succeed(L);
}

static int core_read_link(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    if (length < 0)
        return pb_refuse(L, errno, "%s", path);
    lua_pushlstring(L, target, (size_t)length);
    return 1;
}

static int core_real_path(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    char resolved[PATH_MAX];
    if (!realpath(path, resolved))
        return pb_refuse(L, errno, "%s", path);
    lua_pushstring(L, resolved);
    return 1;
}

static void set_integer(lua_State *L, const char *name, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

static lua_Integer nanoseconds(struct timespec time)
{
    // Unsigned, as a file's time may be set to anything.
    return (lua_Integer)((lua_Unsigned)time.tv_sec * 1000000000 + (lua_Unsigned)time.tv_nsec);
}

static int core_stat(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    struct stat status;
    if (stat(path, &status) != 0)
        return pb_refuse(L, errno, "%s", path);
    lua_createtable(L, 0, 8);
    const char *special = S_ISDIR(status.st_mode) ? "directory" : "other";
    lua_pushstring(L, S_ISREG(status.st_mode) ? "file" : special);
    lua_setfield(L, -2, "kind");
    lua_pushboolean(L, access(path, X_OK) == 0);
    lua_setfield(L, -2, "executable");
    set_integer(L, "size", status.st_size);
    set_integer(L, "device", (lua_Integer)status.st_dev);
    set_integer(L, "inode", (lua_Integer)status.st_ino);
    set_integer(L, "uid", status.st_uid);
    set_integer(L, "modified", nanoseconds(status.st_mtim));
    set_integer(L, "changed", nanoseconds(status.st_ctim));
    return 1;
}

static int core_wall_time(lua_State *L)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    lua_pushinteger(L, nanoseconds(now));
    return 1;
}

static int core_is_terminal(lua_State *L)
{
    lua_pushboolean(L, isatty(pb_check_int(L, 1, "fd")));
    return 1;
}

// Lua's `print` ignores a failure, which only the stream remembers.
static int core_has_output_failed(lua_State *L)
{
    lua_pushboolean(L, fflush(stdout) != 0 || ferror(stdout));
    return 1;
}

void pb_open_files(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"list_directory", core_list_directory},
        {"open_path", core_open_path},
        {"make_temporary_directory", core_make_temporary_directory},
        {"make_directories", core_make_directories},
        {"make_link", core_make_link},
        {"read_link", core_read_link},
        {"real_path", core_real_path},
        {"stat", core_stat},
        {"wall_time", core_wall_time},
        {"is_terminal", core_is_terminal},
        {"has_output_failed", core_has_output_failed},
        {NULL, NULL},
    };
    pb_define_class(L, &DIRECTORY);
    pb_define_descriptor(L);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
