// A mapping of a file that is about to be probed. The kernel looks at the instruction under a
// uprobe only when it finds the file mapped, and if that is later, it keeps a refusal to itself.
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "base/handle.h"
#include "bpf/parts.h"

struct mapping {
    struct pb_handle handle;
    void *start;
    size_t size;
};

static void mapping_release(void *handle)
{
    struct mapping *self = handle;
    munmap(self->start, self->size);
}

static const struct pb_class MAPPING = {
    .name = "perfbpf.core.mapping",
    .size = sizeof(struct mapping),
    .release = mapping_release,
};

static int core_map_probed_file(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    struct mapping *self = pb_new_handle(L, &MAPPING);
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return pb_refuse(L, ENOEXEC, "%s", path);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return pb_refuse(L, errno, "%s", path);
    self->size = (size_t)status.st_size;
    self->start = mmap(NULL, self->size, PROT_READ, MAP_PRIVATE, fd, 0);
    int error = errno;
    close(fd);
    self->handle.open = self->start != MAP_FAILED;
    return self->handle.open ? 1 : pb_refuse(L, error, "%s", path);
}

void pb_open_probed_file(lua_State *L)
{
    pb_define_class(L, &MAPPING);
    lua_pushcfunction(L, core_map_probed_file);
    lua_setfield(L, -2, "map_probed_file");
}
