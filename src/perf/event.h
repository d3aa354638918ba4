// One perf event descriptor.
#ifndef PERFBPF_PERF_EVENT_H
#define PERFBPF_PERF_EVENT_H

#include <stdint.h>
#include <sys/types.h>

#include "base/handle.h"

enum {
    PB_LARGEST_READ = 16 * 1024, // the kernel refuses a group that would need more
    PB_FORMAT_LOST = 1 << 4,     // PERF_FORMAT_LOST, which older headers lack
};

struct pb_event {
    struct pb_handle handle;
    int fd;
    uint64_t read_format;
};

// Raises unless the value is an open event.
struct pb_event *pb_check_event(lua_State *L, int index);

// read(2), repeated while the kernel says that an inherited group is changing.
ssize_t pb_read_event(const struct pb_event *event, uint64_t *words, size_t size);

// Adds core.counter to the table on top of the stack.
void pb_open_counter(lua_State *L);

// Adds core.exec_privilege likewise.
void pb_open_privileged(lua_State *L);

#endif
