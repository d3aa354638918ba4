// Writes a file so that a reader sees the old contents or the new, and never a part.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"

enum { MOST_ATTEMPTS = 100 };

// Closes `fd`. Like the functions below, it returns an errno, or 0.
static int write_and_close(int fd, const char *bytes, size_t size)
{
    int error = 0;
    while (size > 0 && !error) {
        ssize_t written = write(fd, bytes, size);
        if (written < 0) {
            error = errno;
        } else {
            bytes += written;
            size -= (size_t)written;
        }
    }
    return close(fd) != 0 && !error ? errno : error;
}

// A hidden name with another ending, which collectors that watch the directory pass over.
static int create_beside(const char *path, char temporary[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    int directory_length = slash ? (int)(slash - path) + 1 : 0;
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        if (snprintf(temporary, PATH_MAX, "%.*s.perfbpf-%d-%d.tmp", directory_length, path,
                     (int)getpid(), attempt) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            return -1;
        }
        int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
    return -1;
}

static int replace(const char *path, const struct stat *old, const char *bytes, size_t size)
{
    char temporary[PATH_MAX];
    int fd = create_beside(path, temporary);
    if (fd < 0)
        return errno;
    if (old)
        fchmod(fd, old->st_mode & 0777);
    int error = write_and_close(fd, bytes, size);
    if (!error && rename(temporary, path) != 0)
        error = errno;
    if (error)
        unlink(temporary);
    return error;
}

static int write_file(const char *path, const char *bytes, size_t size)
{
    struct stat old;
    if (stat(path, &old) != 0)
        return replace(path, NULL, bytes, size);
    // Renaming over a link, or over /dev/stdout, would destroy it.
    char resolved[PATH_MAX];
    if (S_ISREG(old.st_mode) && strncmp(path, "/dev/std", 8) != 0 && realpath(path, resolved))
        return replace(resolved, &old, bytes, size);
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? errno : write_and_close(fd, bytes, size);
}

static int core_replace_file(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    size_t size;
    const char *bytes = pb_check_bytes(L, 2, "contents", &size);
    int error = write_file(path, bytes, size);
    return error ? pb_refuse(L, error, "cannot write %s", path) : pb_succeed(L);
}

void pb_open_replace(lua_State *L)
{
    lua_pushcfunction(L, core_replace_file);
    lua_setfield(L, -2, "replace_file");
}
