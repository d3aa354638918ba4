// Gives a ring's space back to the kernel early, by moving what is unread into private memory. A
// burst then costs the workload nothing, and loses nothing, even if callbacks are slower than it.
#include <linux/bpf.h>
#include <sys/mman.h>

#include "ring/ring.h"

enum { RINGS_WORTH = 16, MOST_BYTES_IN_ALL = 256 << 20 };

void pb_spill_allow(struct pb_ring *ring, int ring_count)
{
    if (ring->spill.bytes || ring->kind == PB_OVERWRITE_RING)
        return;
    uint64_t capacity = ring->size * RINGS_WORTH;
    while (capacity * (uint64_t)ring_count > MOST_BYTES_IN_ALL)
        capacity /= 2;
    ring->spill.capacity = capacity < ring->size ? 0 : capacity;
}

// Past the capacity is room for one more ring's worth, so that no record wraps.
static size_t mapped_size(const struct pb_ring *ring)
{
    return ring->spill.capacity + ring->size;
}

void pb_spill_release(struct pb_ring *ring)
{
    if (ring->spill.bytes)
        munmap(ring->spill.bytes, mapped_size(ring));
    ring->spill.bytes = NULL;
    ring->spill.end = 0;
}

// A BPF program may still be writing a record that lies before the head.
static uint64_t end_of_committed(const struct pb_ring *ring, uint64_t position, uint64_t head)
{
    while (position < head) {
        const uint8_t *header = ring->data + (position & (ring->size - 1));
        uint32_t word = __atomic_load_n((const uint32_t *)header, __ATOMIC_ACQUIRE);
        uint64_t next = position + pb_bpf_stride(word & ~(uint32_t)BPF_RINGBUF_DISCARD_BIT);
        if (word & BPF_RINGBUF_BUSY_BIT || next > head)
            break;
        position = next;
    }
    return position;
}

static bool map_spill(struct pb_ring *ring)
{
    void *bytes = mmap(NULL, mapped_size(ring), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ring->spill.bytes = bytes == MAP_FAILED ? NULL : bytes;
    return ring->spill.bytes;
}

void pb_spill_if_crowded(struct pb_ring *ring)
{
    struct pb_spill *spill = &ring->spill;
    uint64_t head = pb_ring_head(ring), start = pb_ring_tail(ring);
    bool is_growing = head != ring->last_head;
    ring->last_head = head;
    if (!is_growing || head - start < ring->size / 2 || head - start > ring->size ||
        head - ring->position > spill->capacity || (!spill->bytes && !map_spill(ring)))
        return;
    if (!pb_is_spilled(ring))
        spill->origin = start;
    uint64_t end = ring->kind == PB_BPF_RING ? end_of_committed(ring, start, head) : head;
    size_t offset = (start - spill->origin) & (spill->capacity - 1);
    pb_ring_copy(ring, start, end - start, spill->bytes + offset);
    if (offset + (end - start) > spill->capacity)
        memcpy(spill->bytes, spill->bytes + spill->capacity,
               offset + (end - start) - spill->capacity);
    spill->end = end;
    pb_ring_publish(ring);
}

void pb_spill_copy(const struct pb_ring *ring, size_t size, uint8_t *out)
{
    const struct pb_spill *spill = &ring->spill;
    size_t spilled = pb_ring_tail(ring) - ring->position;
    if (spilled > 0) {
        const uint8_t *next = pb_spilled_record(ring);
        size_t to_the_end = spill->capacity - (size_t)(next - spill->bytes);
        size_t first = spilled < to_the_end ? spilled : to_the_end;
        memcpy(out, next, first);
        memcpy(out + first, spill->bytes, spilled - first);
    }
    pb_ring_copy(ring, pb_ring_tail(ring), size - spilled, out + spilled);
}
