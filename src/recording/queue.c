#include "recording/queue.h"

#include <stdlib.h>

#include "ring/ring.h"

// Beyond what may wait, so that a full queue can still be emptied in order.
enum { FIRST_ROOM = 128, ROOM_FOR_OPENING = 32 << 20 };

static bool is_earlier(const struct pb_chunk *a, const struct pb_chunk *b)
{
    return a->time != b->time ? a->time < b->time : a->number < b->number;
}

static void sift_down(struct pb_heap *heap)
{
    struct pb_chunk *chunks = heap->chunks;
    for (size_t place = 0, child; (child = 2 * place + 1) < heap->count; place = child) {
        child += child + 1 < heap->count && is_earlier(&chunks[child + 1], &chunks[child]);
        if (!is_earlier(&chunks[child], &chunks[place]))
            return;
        struct pb_chunk later = chunks[place];
        chunks[place] = chunks[child];
        chunks[child] = later;
    }
}

static struct pb_chunk remove_first(struct pb_heap *heap)
{
    struct pb_chunk first = heap->chunks[0];
    heap->chunks[0] = heap->chunks[--heap->count];
    sift_down(heap);
    return first;
}

static bool insert(struct pb_heap *heap, const struct pb_chunk *chunk)
{
    if (heap->count == heap->room) {
        size_t room = heap->room ? 2 * heap->room : FIRST_ROOM;
        struct pb_chunk *chunks = realloc(heap->chunks, room * sizeof *chunks);
        if (!chunks)
            return false;
        heap->chunks = chunks;
        heap->room = room;
    }
    size_t place = heap->count++;
    for (; place > 0 && is_earlier(chunk, &heap->chunks[(place - 1) / 2]); place = (place - 1) / 2)
        heap->chunks[place] = heap->chunks[(place - 1) / 2];
    heap->chunks[place] = *chunk;
    return true;
}

// Its place in a heap counts twice, as a heap may be half empty.
static size_t memory_of(const struct pb_chunk *chunk)
{
    return 2 * sizeof *chunk + (chunk->bytes ? chunk->size : 0) +
           (chunk->entries ? chunk->count * sizeof *chunk->entries : 0);
}

static void discard(struct pb_chunk *chunk)
{
    free(chunk->bytes);
    free(chunk->entries);
}

static void keep(struct pb_queue *queue, struct pb_heap *heap, struct pb_chunk *chunk)
{
    if (insert(heap, chunk)) {
        queue->held += memory_of(chunk);
    } else {
        queue->lacks_memory = true;
        discard(chunk);
    }
}

static void *allocate(struct pb_queue *queue, size_t size)
{
    void *memory = malloc(size);
    queue->lacks_memory |= !memory;
    return memory;
}

void pb_queue_flush(struct pb_queue *queue)
{
    struct pb_chunk chunk = queue->filling;
    queue->horizon = queue->promised;
    if (chunk.size == 0)
        return;
    queue->filling = (struct pb_chunk){.number = chunk.number + 1};
    if (chunk.offset == PB_NOT_IN_FILE) {
        chunk.bytes = allocate(queue, chunk.size);
        if (!chunk.bytes)
            return;
        memcpy(chunk.bytes, queue->staged, chunk.size);
    }
    keep(queue, &queue->waiting, &chunk);
}

static bool continues(const struct pb_chunk *chunk, uint64_t offset)
{
    return offset ==
           (chunk->offset == PB_NOT_IN_FILE ? chunk->offset : chunk->offset + chunk->size);
}

// perf empties each CPU's ring in turn, and then ends a round. A record may lie a round behind one
// that is later, and no further.
static void end_round(struct pb_queue *queue, const struct pb_input_record *record)
{
    struct pb_chunk *chunk = &queue->filling;
    queue->promised = queue->newest_in_last_round;
    queue->newest_in_last_round = queue->newest;
    bool lies_within = chunk->size > 0 && chunk->size < PB_CHUNK_BYTES &&
                       record->offset != PB_NOT_IN_FILE && continues(chunk, record->offset);
    chunk->size += lies_within ? record->bytes.size : 0;
}

static uint32_t stage(struct pb_queue *queue, struct pb_bytes record)
{
    static const struct pb_format UNKNOWN;
    const struct pb_events *events = queue->events;
    int event = pb_event_of(events, record);
    return pb_copy_trimmed(event < events->count ? &events->list[event].format : &UNKNOWN,
                           record.at, record.size, queue->staged + queue->filling.size);
}

void pb_queue_add(struct pb_queue *queue, const struct pb_input_record *record)
{
    struct pb_chunk *chunk = &queue->filling;
    if (pb_u32(record->bytes.at) == PB_FINISHED_ROUND) {
        end_round(queue, record);
        return;
    }
    if (chunk->size >= PB_CHUNK_BYTES || !continues(chunk, record->offset))
        pb_queue_flush(queue);
    uint64_t time = pb_time_of(queue->events, record->bytes, queue->last_added);
    if (chunk->size == 0) {
        chunk->offset = record->offset;
        chunk->time_before = queue->last_added;
        chunk->time = time;
    }
    chunk->size +=
        record->offset == PB_NOT_IN_FILE ? stage(queue, record->bytes) : record->bytes.size;
    chunk->count++;
    chunk->time = time < chunk->time ? time : chunk->time;
    queue->newest = time > queue->newest ? time : queue->newest;
    queue->last_added = time;
}

// Steps over the kernel's records in a chunk. The file may have changed since they were added.
static bool next_record(const struct pb_chunk *chunk, uint32_t *offset, struct pb_bytes *record)
{
    while (chunk->size - *offset >= PB_HEADER_SIZE) {
        const uint8_t *header = chunk->bytes + *offset;
        *record = (struct pb_bytes){header, pb_size_in_header(header)};
        if (record->size < PB_HEADER_SIZE || record->size > chunk->size - *offset)
            return false;
        *offset += record->size;
        if (pb_u32(header) < PB_FIRST_OF_PERF)
            return true;
    }
    return false;
}

static int compare_entries(const void *left, const void *right)
{
    const struct pb_entry *a = left, *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return a->offset < b->offset ? -1 : 1;
}

static bool index_chunk(struct pb_queue *queue, struct pb_chunk *chunk)
{
    struct pb_bytes record;
    uint32_t count = chunk->count;
    chunk->entries = allocate(queue, count * sizeof *chunk->entries);
    if (!chunk->entries)
        return false;
    chunk->count = 0;
    uint64_t previous = chunk->time_before;
    bool is_sorted = true;
    for (uint32_t offset = 0; chunk->count < count && next_record(chunk, &offset, &record);) {
        uint64_t time = pb_time_of(queue->events, record, previous);
        is_sorted = is_sorted && (chunk->count == 0 || time >= previous);
        chunk->entries[chunk->count++] =
            (struct pb_entry){{time}, offset - record.size, record.size};
        previous = time;
    }
    if (!is_sorted)
        qsort(chunk->entries, chunk->count, sizeof *chunk->entries, compare_entries);
    return chunk->count > 0;
}

static bool load_chunk(struct pb_queue *queue, struct pb_chunk *chunk)
{
    if (chunk->bytes)
        return true;
    chunk->bytes = allocate(queue, chunk->size);
    return chunk->bytes &&
           pb_input_read_again(queue->input, chunk->offset, chunk->size, chunk->bytes);
}

static void open_chunk(struct pb_queue *queue)
{
    struct pb_chunk chunk = remove_first(&queue->waiting);
    queue->held -= memory_of(&chunk);
    if (load_chunk(queue, &chunk) && index_chunk(queue, &chunk)) {
        chunk.time = chunk.entries[0].time;
        keep(queue, &queue->open, &chunk);
    } else {
        discard(&chunk);
    }
}

static bool is_chunk_due(const struct pb_queue *queue)
{
    if (queue->waiting.count == 0 || queue->open.count == 0)
        return queue->waiting.count > 0;
    return is_earlier(queue->waiting.chunks, queue->open.chunks) &&
           queue->held < PB_MOST_QUEUED_BYTES + ROOM_FOR_OPENING;
}

static bool starts_by(const struct pb_heap *heap, uint64_t time)
{
    return heap->count > 0 && heap->chunks->time <= time;
}

bool pb_queue_is_settled(const struct pb_queue *queue)
{
    return starts_by(&queue->open, queue->horizon) || starts_by(&queue->waiting, queue->horizon);
}

bool pb_queue_peek(struct pb_queue *queue, struct pb_bytes *record, uint64_t *time)
{
    while (is_chunk_due(queue))
        open_chunk(queue);
    if (queue->open.count == 0)
        return false;
    const struct pb_chunk *first = queue->open.chunks;
    const struct pb_entry *entry = &first->entries[first->next];
    *record = (struct pb_bytes){first->bytes + entry->offset, entry->size};
    *time = entry->time;
    return true;
}

void pb_queue_pop(struct pb_queue *queue)
{
    struct pb_chunk *first = queue->open.chunks;
    if (++first->next < first->count) {
        first->time = first->entries[first->next].time;
        sift_down(&queue->open);
        return;
    }
    struct pb_chunk done = remove_first(&queue->open);
    queue->held -= memory_of(&done);
    discard(&done);
}

static void clear_heap(struct pb_heap *heap)
{
    for (size_t i = 0; i < heap->count; i++)
        discard(&heap->chunks[i]);
    free(heap->chunks);
}

void pb_queue_clear(struct pb_queue *queue)
{
    clear_heap(&queue->waiting);
    clear_heap(&queue->open);
}
