// A folder takes samples straight from a cursor, walks their stacks and counts them in a tree. It
// remembers what lies at each address and what each thread is called. When it meets a new one, it
// keeps the sample, and the cursor calls back so that Lua can answer.
#ifndef PERFBPF_STACK_FOLDER_H
#define PERFBPF_STACK_FOLDER_H

#include "base/handle.h"
#include "stack/tree.h"
#include "stack/walk.h"

// A thread under one of its names.
struct pb_thread {
    int32_t pid, tid;
    uint32_t root; // the node of its name
    bool is_renamed;
    uint64_t samples, events;
};

enum pb_progress {
    PB_FOLD_IDLE,
    PB_FOLD_ASKS_ADDRESS,
    PB_FOLD_ASKS_THREAD,
    PB_FOLD_HAS_NODE, // which is for Lua to count
    PB_FOLD_NO_MEMORY,
};

struct pb_folded_sample {
    int32_t pid, tid;
    uint64_t time, period;
    int stream;
    bool is_handed_over;
    uint32_t node;
};

struct pb_folder {
    struct pb_handle handle;
    bool hands_over; // Lua counts every sample itself
    uint64_t fixed_period;

    struct pb_array spots;
    struct pb_index in_kernel; // spots, by address
    struct pb_array processes; // an index like that for each
    struct pb_index by_pid;
    struct pb_array threads;
    struct pb_index by_tid; // under the name that each has now
    struct pb_index by_root_and_tid;
    struct pb_tree tree;

    uint64_t seen, full_chains, first_period;
    bool period_varies;

    enum pb_progress progress;
    struct pb_folded_sample sample;
    struct pb_walk walk;
    uint8_t kept[PB_LARGEST_RECORD];
};

static inline struct pb_spot *pb_spot_of(const struct pb_folder *folder, uint32_t number)
{
    return number ? (struct pb_spot *)folder->spots.items + number : NULL;
}

static inline struct pb_index *pb_process_of(const struct pb_folder *folder, uint32_t number)
{
    return number ? (struct pb_index *)folder->processes.items + number : NULL;
}

static inline struct pb_thread *pb_thread_of(const struct pb_folder *folder, uint32_t number)
{
    return number ? (struct pb_thread *)folder->threads.items + number : NULL;
}

// Each goes as far with the sample as it can, and sets `progress`. The first gives false, and does
// nothing, for a sample that is not whole.
bool pb_fold(struct pb_folder *folder, const struct pb_record *record, int stream, bool hand_over);
void pb_fold_answer(struct pb_folder *folder, uint32_t spot, bool remember);

// Counts for the thread under the name at the node's root, which it may have given up since.
void pb_fold_count(struct pb_folder *folder, uint32_t node, int32_t tid, uint64_t samples,
                   uint64_t events);
void pb_fold_forget_thread(struct pb_folder *folder, int32_t tid);

#endif
