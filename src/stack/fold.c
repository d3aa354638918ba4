// The folding of one sample. Nothing here calls Lua.
#include "stack/folder.h"

// What is remembered of the addresses where the walk stands; NULL if memory runs out.
static struct pb_index *memo_of(struct pb_folder *folder)
{
    if (folder->walk.is_in_kernel)
        return &folder->in_kernel;
    uint32_t pid = (uint32_t)folder->sample.pid, number = pb_index_get(&folder->by_pid, pid);
    if (!number) {
        number = pb_array_add(&folder->processes, sizeof(struct pb_index));
        if (!number || !pb_index_put(&folder->by_pid, pid, number))
            return NULL;
    }
    return pb_process_of(folder, number);
}

static struct pb_thread *find_thread(const struct pb_folder *folder, int32_t tid)
{
    return pb_thread_of(folder, pb_index_get(&folder->by_tid, (uint32_t)tid));
}

static uint64_t thread_key(uint32_t root, int32_t tid)
{
    return (uint64_t)root << 32 | (uint32_t)tid;
}

static void count(struct pb_tree_node *node, struct pb_thread *thread, uint64_t samples,
                  uint64_t events)
{
    node->samples += samples;
    node->events += events;
    if (thread) {
        thread->samples += samples;
        thread->events += events;
    }
}

void pb_fold_count(struct pb_folder *folder, uint32_t node, int32_t tid, uint64_t samples,
                   uint64_t events)
{
    uint32_t root = node;
    while (pb_tree_node(&folder->tree, root)->parent)
        root = pb_tree_node(&folder->tree, root)->parent;
    uint32_t number = pb_index_get(&folder->by_root_and_tid, thread_key(root, tid));
    count(pb_tree_node(&folder->tree, node), pb_thread_of(folder, number), samples, events);
}

static enum pb_progress place_stack(struct pb_folder *folder, struct pb_thread *thread)
{
    uint32_t node = thread->root;
    struct pb_folded_sample *sample = &folder->sample;
    const struct pb_walk *walk = &folder->walk;
    for (uint32_t i = walk->count; i > 0 && node; i--)
        node = pb_tree_child(&folder->tree, node, walk->spots[i - 1]);
    if (!node)
        return PB_FOLD_NO_MEMORY;
    sample->node = node;
    folder->full_chains +=
        walk->is_chain_full && !walk->has_copy && walk->user.next >= walk->user.end;
    if (sample->is_handed_over)
        return PB_FOLD_HAS_NODE;
    count(pb_tree_node(&folder->tree, node), thread, 1, sample->period);
    return PB_FOLD_IDLE;
}

static enum pb_progress proceed(struct pb_folder *folder)
{
    struct pb_walk *walk = &folder->walk;
    while (walk->phase != PB_WALK_DONE) {
        const struct pb_index *memo = memo_of(folder);
        if (!memo)
            return PB_FOLD_NO_MEMORY;
        bool is_in_kernel = walk->is_in_kernel;
        do {
            uint32_t spot = pb_index_get(memo, walk->address);
            if (!spot)
                return PB_FOLD_ASKS_ADDRESS;
            pb_walk_advance(walk, spot, pb_spot_of(folder, spot));
        } while (walk->phase != PB_WALK_DONE && walk->is_in_kernel == is_in_kernel);
    }
    struct pb_thread *thread = find_thread(folder, folder->sample.tid);
    return thread && !thread->is_renamed ? place_stack(folder, thread) : PB_FOLD_ASKS_THREAD;
}

static uint64_t word_of(const struct pb_record *record, enum pb_part part, uint64_t otherwise)
{
    uint32_t offset = record->stream->format.fixed_offset[part];
    return offset ? pb_u64(record->bytes + offset) : otherwise;
}

bool pb_fold(struct pb_folder *folder, const struct pb_record *record, int stream, bool hand_over)
{
    struct pb_offsets offsets;
    if (record->stream->bare || record->size > PB_LARGEST_RECORD ||
        !pb_locate_sample(record, &offsets))
        return false;
    uint64_t ids = word_of(record, PB_PART_TID, UINT64_MAX);
    int32_t pid_and_tid[2];
    memcpy(pid_and_tid, &ids, sizeof ids);
    folder->sample = (struct pb_folded_sample){
        .pid = pid_and_tid[0],
        .tid = pid_and_tid[1],
        .time = word_of(record, PB_PART_TIME, 0),
        .period = word_of(record, PB_PART_PERIOD, folder->fixed_period),
        .stream = stream,
        .is_handed_over = hand_over,
    };
    if (folder->seen++ == 0)
        folder->first_period = folder->sample.period;
    folder->period_varies |= folder->sample.period != folder->first_period;
    pb_walk_begin(&folder->walk, record, &offsets);
    folder->progress = proceed(folder);
    if (folder->progress == PB_FOLD_ASKS_ADDRESS)
        pb_walk_move(&folder->walk, memcpy(folder->kept, record->bytes, record->size));
    return true;
}

static bool learn_address(struct pb_folder *folder, uint32_t spot, bool remember)
{
    struct pb_index *memo = memo_of(folder);
    if (!memo || (spot && remember && !pb_index_put(memo, folder->walk.address, spot)))
        return false;
    pb_walk_advance(&folder->walk, spot, pb_spot_of(folder, spot));
    return true;
}

static bool learn_thread(struct pb_folder *folder, uint32_t spot)
{
    const struct pb_folded_sample *sample = &folder->sample;
    uint32_t root = pb_tree_child(&folder->tree, 0, spot ? spot : PB_SPOT_UNKNOWN);
    if (!root)
        return false;
    uint64_t key = thread_key(root, sample->tid);
    uint32_t number = pb_index_get(&folder->by_root_and_tid, key);
    if (!number) {
        number = pb_array_add(&folder->threads, sizeof(struct pb_thread));
        if (!number || !pb_index_put(&folder->by_root_and_tid, key, number))
            return false;
        *pb_thread_of(folder, number) =
            (struct pb_thread){.pid = sample->pid, .tid = sample->tid, .root = root};
    }
    pb_thread_of(folder, number)->is_renamed = false;
    return pb_index_put(&folder->by_tid, (uint32_t)sample->tid, number);
}

void pb_fold_answer(struct pb_folder *folder, uint32_t spot, bool remember)
{
    bool has_learnt = folder->progress == PB_FOLD_ASKS_THREAD
                          ? learn_thread(folder, spot)
                          : learn_address(folder, spot, remember);
    folder->progress = has_learnt ? proceed(folder) : PB_FOLD_NO_MEMORY;
}

void pb_fold_forget_thread(struct pb_folder *folder, int32_t tid)
{
    struct pb_thread *thread = find_thread(folder, tid);
    if (thread)
        thread->is_renamed = true;
}
