// Takes the readings of a set's descriptors: from user space where it can, else one read per group.
#ifndef PERFBPF_PERF_COUNTER_READ_H
#define PERFBPF_PERF_COUNTER_READ_H

#include <pthread.h>

#include "perf/counter_user.h"
#include "perf/event.h"

// One descriptor, and so one reading. A group's members follow their leader.
struct pb_source {
    const struct pb_event *event;
    struct perf_event_mmap_page *page; // NULL unless it is mapped for user-space reads
    uint32_t leader;                   // its index; a leader's is its own
    uint32_t position;                 // among the values that reading the leader gives
};

struct pb_sources {
    struct pb_source *items;
    uint32_t count;
    uint64_t *buffer; // of PB_LARGEST_READ bytes
    // The thread that may read from user space, on a page that fork wipes, as it drops the others.
    pthread_t *owner;
};

// Gives 0 or an errno. If `since` is given, the caller wants only the counts from then on, and the
// times may be stale as long as they show that nothing was multiplexed.
int pb_read_sources(const struct pb_sources *sources, struct pb_reading *readings,
                    const struct pb_reading *since);

// Lets the calling thread read this source from user space, if the kernel allows that.
bool pb_map_source(struct pb_sources *sources, uint32_t index);
void pb_unmap_sources(struct pb_sources *sources);

#endif
