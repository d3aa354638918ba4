#include "perf/counter_read.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bool claim_for_this_thread(struct pb_sources *sources)
{
    void *page =
        mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    if (madvise(page, page_size(), MADV_WIPEONFORK) != 0) {
        munmap(page, page_size());
        return false;
    }
    sources->owner = page;
    *sources->owner = pthread_self();
    return true;
}

bool pb_map_source(struct pb_sources *sources, uint32_t index)
{
    struct pb_source *source = &sources->items[index];
    if (source->page || !source->event->handle.open)
        return source->page != NULL;
    if (!sources->owner && !claim_for_this_thread(sources))
        return false;
    struct perf_event_mmap_page *page =
        mmap(NULL, page_size(), PROT_READ, MAP_SHARED, source->event->fd, 0);
    if (page == MAP_FAILED)
        return false;
    if (page->cap_user_rdpmc)
        source->page = page;
    else
        munmap(page, page_size());
    return source->page != NULL;
}

void pb_unmap_sources(struct pb_sources *sources)
{
    if (!sources->owner)
        return;
    bool is_forked_copy = !*sources->owner;
    for (uint32_t i = 0; i < sources->count; i++) {
        if (sources->items[i].page && !is_forked_copy)
            munmap(sources->items[i].page, page_size());
        sources->items[i].page = NULL;
    }
    munmap(sources->owner, page_size());
    sources->owner = NULL;
}

static uint64_t time_off_counter(const struct pb_reading *reading)
{
    return reading->enabled - reading->running;
}

static bool read_in_user_space(const struct pb_sources *sources, uint32_t first, uint32_t end,
                               struct pb_reading *readings, const struct pb_reading *since)
{
    for (uint32_t i = first; i < end; i++) {
        if (!sources->items[i].page)
            return false;
        enum pb_user_read result = pb_read_user_page(sources->items[i].page, &readings[i]);
        bool counts_suffice =
            since && time_off_counter(&since[i]) == time_off_counter(&readings[i]);
        if (result == PB_NEEDS_SYSTEM_CALL || (result == PB_COUNT_ONLY && !counts_suffice))
            return false;
    }
    return true;
}

// Both layouts put the times after the first word, which is the count or the number of members.
static int read_by_system_call(const struct pb_sources *sources, uint32_t first, uint32_t end,
                               struct pb_reading *readings)
{
    const struct pb_event *leader = sources->items[first].event;
    const uint64_t *words = sources->buffer;
    ssize_t length = pb_read_event(leader, sources->buffer, PB_LARGEST_READ);
    if (length < 0)
        return errno;
    uint64_t format = leader->read_format;
    size_t has_enabled = !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED);
    size_t has_running = !!(format & PERF_FORMAT_TOTAL_TIME_RUNNING);
    size_t stride = 1 + !!(format & PERF_FORMAT_ID) + !!(format & PB_FORMAT_LOST);
    size_t start = format & PERF_FORMAT_GROUP ? 1 + has_enabled + has_running : 0;
    for (uint32_t i = first; i < end; i++) {
        size_t at = start + sources->items[i].position * stride;
        readings[i].evicted = length == 0;
        if (length == 0)
            continue;
        if (at >= (size_t)length / sizeof *words)
            return ENODATA;
        readings[i].count = words[at];
        readings[i].enabled = has_enabled || has_running ? words[1] : 0;
        readings[i].running = has_enabled || has_running ? words[has_enabled + has_running] : 0;
    }
    return 0;
}

// Last group first, the reverse of enabling, so that each one's time lies within the earlier ones'.
int pb_read_sources(const struct pb_sources *sources, struct pb_reading *readings,
                    const struct pb_reading *since)
{
    bool is_owner = sources->owner && pthread_equal(*sources->owner, pthread_self());
    for (uint32_t end = sources->count; end > 0; end = sources->items[end - 1].leader) {
        uint32_t first = sources->items[end - 1].leader;
        if (!sources->items[first].event->handle.open)
            return EBADF;
        if (is_owner && read_in_user_space(sources, first, end, readings, since))
            continue;
        int error = read_by_system_call(sources, first, end, readings);
        if (error)
            return error;
    }
    return 0;
}
