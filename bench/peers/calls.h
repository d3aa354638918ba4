// The record that calls.bpf.c writes for each getpgid call of the producer.
#ifndef CALLS_H
#define CALLS_H

#include <linux/types.h>

struct call {
    __u64 time;
    __u64 argument;
    __u32 pid;
    __u32 cpu;
    char comm[16];
};

#endif
