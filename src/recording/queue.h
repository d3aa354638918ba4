// Puts a recording's records in order of time. They are added as they lie in it, in chunks. Of a
// chunk that waits, only its earliest time is known, and its bytes are kept only if they cannot be
// read again. It is opened and sorted when that time has come. So memory follows the number of
// chunks that overlap in time, which is about that of the CPUs.
#ifndef PERFBPF_RECORDING_QUEUE_H
#define PERFBPF_RECORDING_QUEUE_H

#include "recording/events.h"
#include "recording/input.h"

enum { PB_CHUNK_BYTES = 32 << 10, PB_MOST_QUEUED_BYTES = 128 << 20 };

struct pb_chunk {
    uint64_t number;      // in the order of the file, which decides between equal times
    uint64_t offset;      // or PB_NOT_IN_FILE
    uint64_t time_before; // of the record that precedes it
    uint64_t time;        // of its next record
    uint32_t size;
    uint32_t next, count;
    uint8_t *bytes;
    struct pb_entry *entries; // once it is open
};

// The chunk with the earliest record is the first.
struct pb_heap {
    struct pb_chunk *chunks;
    size_t count, room;
};

struct pb_queue {
    const struct pb_events *events;
    struct pb_input *input;
    struct pb_heap waiting, open;
    size_t held; // bytes of memory
    bool lacks_memory;
    uint64_t last_added, newest; // times
    uint64_t newest_in_last_round;
    uint64_t promised; // no earlier record is still to come, by perf's rounds
    uint64_t horizon;  // the same, of the chunks that are in the heaps
    struct pb_chunk filling;
    uint8_t staged[PB_CHUNK_BYTES + PB_LARGEST_RECORD];
};

// Takes a record of the kernel's, or the end of a round.
void pb_queue_add(struct pb_queue *queue, const struct pb_input_record *record);

// Lets out all that has been added, as no more is to be had for now.
void pb_queue_flush(struct pb_queue *queue);

// Whether no record that is still to be added can come before the earliest.
bool pb_queue_is_settled(const struct pb_queue *queue);

// Gives the earliest record, or false if there is none. It is the earliest only of the open chunks
// when there is no room to open another.
bool pb_queue_peek(struct pb_queue *queue, struct pb_bytes *record, uint64_t *time);
void pb_queue_pop(struct pb_queue *queue);

void pb_queue_clear(struct pb_queue *queue);

#endif
