// The kernel's rings cannot be written to, so the program maps a copy. It is brought up to date,
// with its samples dressed, whenever the program waits.
#include <dlfcn.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

enum { MOST_RINGS = 1024, LARGEST_RECORD = 65536 };

static struct ring {
    struct perf_event_mmap_page *real, *copy;
    size_t size;
    int fd;
    pid_t owner;
} rings[MOST_RINGS];

static uint64_t *word_at(struct perf_event_mmap_page *control, uint64_t position)
{
    return (uint64_t *)((char *)control + control->data_offset + position % control->data_size);
}

static void pump(const struct ring *ring)
{
    static uint64_t words[LARGEST_RECORD / sizeof(uint64_t)];
    uint64_t head = __atomic_load_n(&ring->real->data_head, __ATOMIC_ACQUIRE);
    for (uint64_t at = ring->copy->data_head; at < head;) {
        struct perf_event_header header = *(struct perf_event_header *)word_at(ring->real, at);
        size_t count = header.size / sizeof(uint64_t);
        for (size_t i = 0; i < count; i++)
            words[i] = *word_at(ring->real, at + i * sizeof(uint64_t));
        const struct event *event = event_of(ring->fd, 0);
        if (event && event->attr.sample_type & PERF_SAMPLE_IDENTIFIER)
            event = event_of(-1, words[1]);
        if (header.type == PERF_RECORD_SAMPLE && event && event->pmu)
            dress_sample(event, words + 1);
        for (size_t i = 0; i < count; i++, at += sizeof(uint64_t))
            *word_at(ring->copy, at) = words[i];
    }
    ring->copy->data_head = head;
    __atomic_store_n(&ring->real->data_tail, ring->copy->data_tail, __ATOMIC_RELEASE);
}

static void pump_rings(void)
{
    pid_t self = getpid();
    for (struct ring *ring = rings; ring < rings + MOST_RINGS; ring++)
        if (ring->copy && ring->owner == self && ring->copy->data_size)
            pump(ring);
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    struct perf_event_mmap_page *real = REAL(mmap)(address, size, protection, flags, fd, offset);
    const struct event *event = event_of(fd, 0);
    struct ring *ring = rings;
    while (event && ring < rings + MOST_RINGS && ring->copy)
        ring++;
    if (real == MAP_FAILED || !event || event->attr.write_backward || ring == rings + MOST_RINGS)
        return real;
    struct perf_event_mmap_page *copy =
        REAL(mmap)(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *copy = *real;
    copy->data_head = copy->data_tail;
    // arch_perf_update_userpage. With no `index`, a reader still has to ask the kernel.
    bool is_arm = event->pmu == TYPE_ARM || event->pmu == TYPE_ARM_LITTLE;
    copy->cap_user_rdpmc = is_arm ? event->attr.config1 >> 1 & 1 : event->pmu != 0;
    copy->index = 0;
    *ring = (struct ring){real, copy, size, fd, getpid()};
    return copy;
}

int munmap(void *address, size_t size)
{
    for (struct ring *ring = rings; ring < rings + MOST_RINGS; ring++) {
        if (ring->copy == address) {
            if (ring->copy->data_size)
                pump(ring);
            REAL(munmap)(ring->real, ring->size);
            ring->copy = NULL;
        }
    }
    return REAL(munmap)(address, size);
}

static int after_waiting(int result)
{
    pump_rings();
    return result;
}

int epoll_wait(int epoll, struct epoll_event *events, int count, int timeout)
{
    return after_waiting(REAL(epoll_wait)(epoll, events, count, timeout));
}

int poll(struct pollfd *fds, nfds_t count, int timeout)
{
    return after_waiting(REAL(poll)(fds, count, timeout));
}

int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
    return after_waiting(REAL(ppoll)(fds, count, timeout, mask));
}

int nanosleep(const struct timespec *duration, struct timespec *left)
{
    return after_waiting(REAL(nanosleep)(duration, left));
}
