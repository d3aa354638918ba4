// Iterators over tasks and over a map's entries.
#include "fixture.h"

#define RELOCATED __attribute__((preserve_access_index))

struct seq_file;

struct bpf_iter_meta {
    struct seq_file *seq;
} RELOCATED;

struct task_struct {
    int pid, tgid;
} RELOCATED;

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
} RELOCATED;

struct bpf_iter__bpf_map_elem {
    struct bpf_iter_meta *meta;
    void *key, *value;
} RELOCATED;

struct entry {
    __u32 key, twice;
};

const struct entry *unused;
const volatile int watched_pid;

SEC("iter/task")
int threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || (watched_pid && task->tgid != watched_pid))
        return 0;
    char format[] = "%d %d\n";
    __u64 values[] = {task->tgid, task->pid};
    bpf_seq_printf(context->meta->seq, format, sizeof format, values, sizeof values);
    return 0;
}

SEC("iter/bpf_map_elem")
int entries(struct bpf_iter__bpf_map_elem *context)
{
    const __u32 *key = context->key, *value = context->value;
    if (!key || !value)
        return 0;
    struct entry entry = {*key, 2 * *value};
    bpf_seq_write(context->meta->seq, &entry, sizeof entry);
    return 0;
}

SEC("iter/task")
int stubborn(void)
{
    return 1;
}
