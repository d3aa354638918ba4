// What every BPF fixture includes. It needs no vmlinux.h, so one object loads on every guest.
#ifndef FIXTURE_H
#define FIXTURE_H

#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#endif
