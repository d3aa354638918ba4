// A large file that never changes, of which little is in memory at a time. It is mapped if the
// kernel allows that. Otherwise pages are read into their places as they are asked for.
#ifndef PERFBPF_TYPES_PAGED_FILE_H
#define PERFBPF_TYPES_PAGED_FILE_H

#include <stdbool.h>
#include <stddef.h>

struct pb_paged_file {
    char *bytes;
    size_t size;
    bool is_complete; // every byte is in place, and stays there
    char *path;
    int fd;           // open only from a read to the next `pb_paged_rest`
    int error;        // of a read since then
    bool *is_present; // by page
    size_t present;
    size_t pages_read;
};

enum pb_paging {
    PB_MAP_OR_PAGE,
    PB_PAGE,
    PB_MAP_OR_READ, // for a file that may be removed
};

// Gives an errno, or 0. Either way the file must be closed.
int pb_paged_open(struct pb_paged_file *file, const char *path, enum pb_paging paging);
void pb_paged_close(struct pb_paged_file *file);

// Both give NULL if the bytes are past the end, or cannot be read.
const void *pb_paged_fetch(struct pb_paged_file *file, size_t offset, size_t size);
const char *pb_paged_fetch_text(struct pb_paged_file *file, size_t offset);

// Forgets the pages if there are many. What was fetched before must not be used after.
void pb_paged_trim(struct pb_paged_file *file);

// Ends a series of fetches, to hold no descriptor. Gives the errno of one that failed, or 0.
int pb_paged_rest(struct pb_paged_file *file);

#endif
