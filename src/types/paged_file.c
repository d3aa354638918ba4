#include "types/paged_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PAGE = 4096, // the most that sysfs gives at a time
    MOST_PRESENT = 128,
    // Whoever goes through the file more often is better served by keeping it.
    MOST_PASSES = 16,
    LARGEST_FILE = 1 << 30,
};

static size_t page_count(const struct pb_paged_file *file)
{
    return (file->size + PAGE - 1) / PAGE;
}

// These functions return an errno, or 0.
static int open_descriptor(struct pb_paged_file *file)
{
    if (file->fd < 0)
        file->fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return file->fd < 0 ? errno : 0;
}

static int read_page(struct pb_paged_file *file, size_t page)
{
    int error = open_descriptor(file);
    if (error)
        return error;
    size_t at = page * PAGE, end = at + PAGE < file->size ? at + PAGE : file->size;
    while (at < end) {
        ssize_t count = pread(file->fd, file->bytes + at, end - at, (off_t)at);
        if (count == 0)
            return EILSEQ;
        if (count < 0 && errno != EINTR)
            return errno;
        at += count < 0 ? 0 : (size_t)count;
    }
    file->is_present[page] = true;
    file->pages_read++;
    file->is_complete = ++file->present == page_count(file);
    return 0;
}

static int map(struct pb_paged_file *file, int protection, int flags, int fd)
{
    void *mapping = mmap(NULL, file->size, protection, MAP_PRIVATE | flags, fd, 0);
    if (mapping == MAP_FAILED)
        return errno;
    file->bytes = mapping;
    return 0;
}

static int make_room(struct pb_paged_file *file)
{
    file->is_present = calloc(page_count(file), sizeof *file->is_present);
    int error = file->is_present ? map(file, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1) : ENOMEM;
    // With huge pages, the first read would make 2 MiB resident.
    if (!error)
        madvise(file->bytes, file->size, MADV_NOHUGEPAGE);
    return error;
}

int pb_paged_open(struct pb_paged_file *file, const char *path, enum pb_paging paging)
{
    *file = (struct pb_paged_file){.fd = -1, .path = strdup(path)};
    int error = file->path ? open_descriptor(file) : ENOMEM;
    if (error)
        return error;
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return errno;
    if (status.st_size <= 0 || status.st_size > LARGEST_FILE)
        return EILSEQ;
    file->size = (size_t)status.st_size;
    file->is_complete = paging != PB_PAGE && map(file, PROT_READ, 0, file->fd) == 0;
    error = file->is_complete ? 0 : make_room(file);
    if (!error && paging == PB_MAP_OR_READ && !pb_paged_fetch(file, 0, file->size))
        return file->error;
    return error;
}

void pb_paged_close(struct pb_paged_file *file)
{
    pb_paged_rest(file);
    if (file->bytes)
        munmap(file->bytes, file->size);
    free(file->is_present);
    free(file->path);
}

const void *pb_paged_fetch(struct pb_paged_file *file, size_t offset, size_t size)
{
    if (offset > file->size || size > file->size - offset)
        return NULL;
    for (size_t page = offset / PAGE; !file->is_complete && page * PAGE < offset + size; page++) {
        if (!file->error && !file->is_present[page])
            file->error = read_page(file, page);
        if (file->error)
            return NULL;
    }
    return file->bytes + offset;
}

const char *pb_paged_fetch_text(struct pb_paged_file *file, size_t offset)
{
    for (size_t at = offset; at < file->size;) {
        size_t end = (at / PAGE + 1) * PAGE;
        size_t size = (end < file->size ? end : file->size) - at;
        const char *part = pb_paged_fetch(file, at, size);
        if (!part)
            return NULL;
        if (memchr(part, '\0', size))
            return file->bytes + offset;
        at = end;
    }
    return NULL;
}

void pb_paged_trim(struct pb_paged_file *file)
{
    if (file->is_complete || file->present <= MOST_PRESENT)
        return;
    if (file->pages_read > MOST_PASSES * page_count(file)) {
        pb_paged_fetch(file, 0, file->size);
        return;
    }
    madvise(file->bytes, file->size, MADV_DONTNEED);
    memset(file->is_present, 0, page_count(file) * sizeof *file->is_present);
    file->present = 0;
}

int pb_paged_rest(struct pb_paged_file *file)
{
    int error = file->error;
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
    file->error = 0;
    return error;
}
