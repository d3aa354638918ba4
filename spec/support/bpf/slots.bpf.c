// Uses what is in slot 0 of a map of maps, of programs and of cgroups.
#include "fixture.h"

struct counts {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u64);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, 2);
    __type(key, __u32);
    __array(values, struct counts);
} declared SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
    __uint(max_entries, 2);
    __type(key, __u32);
    __type(value, __u32);
} undeclared SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 2);
    __type(key, __u32);
    __type(value, __u32);
} jumps SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} groups SEC(".maps");

__u64 calls_in_group;

static __always_inline int count_in(void *outer)
{
    __u32 zero = 0;
    void *inner = bpf_map_lookup_elem(outer, &zero);
    __u64 *count = inner ? bpf_map_lookup_elem(inner, &zero) : 0;
    if (count)
        __sync_fetch_and_add(count, 1);
    return count != 0;
}

SEC("raw_tp")
int count_twice(void)
{
    return count_in(&declared) + count_in(&undeclared);
}

SEC("raw_tp")
int jump(void *context)
{
    bpf_tail_call(context, &jumps, 0);
    return 1;
}

SEC("raw_tp")
int landing(void)
{
    return 42;
}

SEC("uprobe")
int on_call(void)
{
    if (bpf_current_task_under_cgroup(&groups, 0) == 1)
        __sync_fetch_and_add(&calls_in_group, 1);
    return 1;
}
