#include "ring/ring.h"

#include <errno.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "ring/decode.h"

enum { LARGEST_RING = 1 << 30 };

// A forked copy of the process has no mappings, so there every ring is empty. Only a child that has
// just been forked, and so has one thread, writes this.
static unsigned forks;
static pthread_once_t counts_forks = PTHREAD_ONCE_INIT;

static void count_fork(void)
{
    forks++;
}

static void start_counting_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

uint64_t pb_ring_head(const struct pb_ring *ring)
{
    if (!ring->handle.open || ring->forks != forks)
        return ring->position;
    uint64_t head = __atomic_load_n(ring->shared_head, __ATOMIC_ACQUIRE);
    return ring->kind == PB_OVERWRITE_RING ? -head : head;
}

// The room that the oldest record in a BPF ring takes, which is the best guess at the next one's.
static uint64_t oldest_stride(const struct pb_ring *ring, uint64_t head)
{
    if (ring->kind != PB_BPF_RING || head == ring->published || !ring->handle.open ||
        ring->forks != forks)
        return 0;
    const uint32_t *header = (const uint32_t *)(ring->data + (ring->published & (ring->size - 1)));
    uint32_t word = __atomic_load_n(header, __ATOMIC_ACQUIRE);
    return pb_bpf_stride(word & ~(uint32_t)(BPF_RINGBUF_BUSY_BIT | BPF_RINGBUF_DISCARD_BIT));
}

// A ring is at its fullest just before space is given back. It is full when the next record does
// not fit, and that one's size is unknown.
static void check_fullness(struct pb_ring *ring, uint64_t head)
{
    uint64_t margin = ring->size / 4 < PB_LARGEST_RECORD ? ring->size / 4 : PB_LARGEST_RECORD;
    uint64_t stride = oldest_stride(ring, head);
    margin = stride > margin ? stride : margin;
    if (head - ring->published + margin >= ring->size && ring->kind != PB_OVERWRITE_RING) {
        ring->full_at = head;
        ring->has_filled = true;
    }
}

void pb_ring_publish(struct pb_ring *ring)
{
    uint64_t tail = pb_ring_tail(ring);
    if (ring->published == tail)
        return;
    check_fullness(ring, pb_ring_head(ring));
    if (ring->shared_tail && ring->forks == forks)
        __atomic_store_n(ring->shared_tail, tail, __ATOMIC_RELEASE);
    ring->published = tail;
}

void pb_ring_scan(struct pb_ring *ring)
{
    ring->limit = ring->last_head = pb_ring_head(ring);
    if (ring->limit == ring->position)
        pb_spill_release(ring);
    check_fullness(ring, ring->limit);
    pb_ring_publish(ring);
}

void pb_ring_copy(const struct pb_ring *ring, uint64_t position, size_t size, uint8_t *out)
{
    size_t offset = position & (ring->size - 1);
    size_t first = size < ring->size - offset ? size : ring->size - offset;
    memcpy(out, ring->data + offset, first);
    memcpy(out + first, ring->data, size - first);
}

// Leaves the ring empty rather than invalid, since a reader may be in the middle of a pass.
static void ring_release(void *handle)
{
    struct pb_ring *ring = handle;
    pb_stop_keeper(ring->keeper);
    pb_ring_publish(ring);
    for (size_t i = 0; i < sizeof ring->mappings / sizeof ring->mappings[0]; i++)
        if (ring->mappings[i].start && ring->forks == forks)
            munmap(ring->mappings[i].start, ring->mappings[i].size);
    pb_spill_release(ring);
    free(ring->backlog.bytes);
    free(ring->backlog.entries);
    ring->backlog = (struct pb_backlog){0};
    ring->shared_tail = NULL;
    ring->limit = ring->position;
    ring->version++;
}

static int ring_tally(lua_State *L)
{
    struct pb_ring *ring = pb_check_ring(L, 1);
    check_fullness(ring, pb_ring_head(ring)); // it may have filled since the last pass
    struct pb_tally tally = ring->tally;
    // The kernel reports a loss in front of the next record that fits.
    bool may_have_lost = ring->full_at != 0 && ring->full_at == pb_ring_head(ring);
    lua_createtable(L, 0, 9);
    pb_set_integer(L, "records", tally.records);
    pb_set_integer(L, "samples", tally.samples);
    pb_set_integer(L, "lost", tally.lost);
    pb_set_integer(L, "lost_samples", tally.lost_samples);
    pb_set_integer(L, "throttled", tally.throttled);
    pb_set_integer(L, "overwritten", tally.overwritten);
    pb_set_integer(L, "full_at", ring->full_at);
    pb_set_boolean(L, "was_full", ring->full_at != 0);
    pb_set_boolean(L, "ended_full", may_have_lost);
    return 1;
}

// ring:announce(total): how many of that many losses the script has not been told of, until now.
static int ring_announce(lua_State *L)
{
    struct pb_ring *ring = pb_check_ring(L, 1);
    uint64_t total = (uint64_t)pb_check_range(L, 2, "total", 0, LUA_MAXINTEGER);
    uint64_t fresh = total > ring->tally.announced ? total - ring->tally.announced : 0;
    ring->tally.announced += fresh;
    lua_pushinteger(L, (lua_Integer)fresh);
    return 1;
}

// How many throttle records a perf ring has been given, whether or not they have been read.
static int ring_throttles(lua_State *L)
{
    const struct pb_ring *ring = pb_check_ring(L, 1);
    const struct pb_backlog *backlog = &ring->backlog;
    uint64_t count = ring->tally.throttled;
    for (size_t i = backlog->next; i < backlog->count; i++)
        count += pb_u32(backlog->bytes + backlog->entries[i].offset) == PERF_RECORD_THROTTLE;
    uint64_t head = ring->kind == PB_PERF_RING ? pb_ring_head(ring) : 0;
    for (uint64_t position = ring->position; position < head;) {
        const uint8_t *header = position < ring->spill.end
                                    ? pb_spilled_at(ring, position)
                                    : ring->data + (position & (ring->size - PB_WORD));
        uint16_t size = pb_u16(header + offsetof(struct perf_event_header, size));
        if (size < PB_HEADER_SIZE)
            break;
        count += pb_u32(header) == PERF_RECORD_THROTTLE;
        position += size;
    }
    lua_pushinteger(L, (lua_Integer)count);
    return 1;
}

static const luaL_Reg METHODS[] = {
    {"tally", ring_tally},
    {"announce", ring_announce},
    {"throttles", ring_throttles},
    {NULL, NULL},
};

static const struct pb_class RING = {
    .name = "perfbpf.ring",
    .size = sizeof(struct pb_ring),
    .methods = METHODS,
    .release = ring_release,
};

struct pb_ring *pb_check_ring(lua_State *L, int index)
{
    struct pb_ring *ring = pb_check_handle(L, index, &RING);
    pb_reclaim_rings(ring->keeper);
    return ring;
}

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static uint64_t check_size(lua_State *L, lua_Integer largest)
{
    uint64_t size = (uint64_t)pb_check_range(L, 2, "ring size", (lua_Integer)page_size(), largest);
    if (size & (size - 1))
        pb_raise(L, "a ring's size must be a power of two");
    return size;
}

static struct pb_ring *new_ring(lua_State *L, enum pb_ring_kind kind, uint64_t size)
{
    struct pb_ring *ring = pb_new_handle(L, &RING);
    pthread_once(&counts_forks, start_counting_forks);
    ring->forks = forks;
    ring->kind = kind;
    ring->cpu = -1;
    ring->size = size;
    return ring;
}

static void *add_mapping(struct pb_ring *ring, int fd, size_t offset, size_t size, int protection)
{
    void *start = mmap(NULL, size, protection, MAP_SHARED, fd, (off_t)offset);
    if (start == MAP_FAILED)
        return NULL;
    size_t slot = ring->mappings[0].start ? 1 : 0;
    ring->mappings[slot].start = start;
    ring->mappings[slot].size = size;
    ring->handle.open = true;
    // A forked child must not keep the event or the map alive.
    madvise(start, size, MADV_DONTFORK);
    return start;
}

static int start_at(struct pb_ring *ring, uint64_t position)
{
    ring->position = ring->limit = ring->published = position;
    return 1;
}

// core.map_perf_ring(fd, size, cpu, overwrite)
static int core_map_perf_ring(lua_State *L)
{
    int fd = pb_check_int(L, 1, "fd");
    int cpu = pb_check_int(L, 3, "cpu");
    bool overwrite = lua_toboolean(L, 4);
    struct pb_ring *ring =
        new_ring(L, overwrite ? PB_OVERWRITE_RING : PB_PERF_RING, check_size(L, LARGEST_RING));
    // A mapping that cannot be written is what tells the kernel to overwrite.
    int protection = overwrite ? PROT_READ : PROT_READ | PROT_WRITE;
    struct perf_event_mmap_page *control =
        add_mapping(ring, fd, 0, page_size() + ring->size, protection);
    if (!control)
        return pb_refuse(L, errno, "mmap");
    ring->cpu = cpu;
    ring->data = (const uint8_t *)control + page_size();
    ring->shared_head = (const uint64_t *)&control->data_head;
    ring->shared_tail = overwrite ? NULL : (uint64_t *)&control->data_tail;
    // Takes the page's write fault now, or a thread that samples its own faults would see it.
    if (!overwrite)
        __atomic_fetch_add(ring->shared_tail, 0, __ATOMIC_RELAXED);
    return start_at(ring, overwrite ? 0 : control->data_tail);
}

// core.map_bpf_ring(fd, size). The kernel maps the data twice in a row, so no record wraps.
static int core_map_bpf_ring(lua_State *L)
{
    int fd = pb_check_int(L, 1, "fd");
    struct pb_ring *ring = new_ring(L, PB_BPF_RING, check_size(L, UINT32_MAX));
    uint64_t *consumer = add_mapping(ring, fd, 0, page_size(), PROT_READ | PROT_WRITE);
    const uint64_t *producer =
        consumer ? add_mapping(ring, fd, page_size(), page_size() + 2 * ring->size, PROT_READ)
                 : NULL;
    if (!producer) {
        int error = errno;
        pb_close_handle(ring, &RING);
        return pb_refuse(L, error, "mmap");
    }
    ring->data = (const uint8_t *)producer + page_size();
    ring->shared_head = producer;
    ring->shared_tail = consumer;
    return start_at(ring, __atomic_load_n(consumer, __ATOMIC_ACQUIRE));
}

// Its head never moves, so nothing ever looks for its data.
static int core_fed_ring(lua_State *L)
{
    struct pb_ring *ring = new_ring(L, PB_FED_RING, page_size());
    ring->shared_head = &ring->position;
    ring->handle.open = true;
    return 1;
}

void pb_open_rings(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"map_perf_ring", core_map_perf_ring},
        {"map_bpf_ring", core_map_bpf_ring},
        {"fed_ring", core_fed_ring},
        {NULL, NULL},
    };
    pb_define_class(L, &RING);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
