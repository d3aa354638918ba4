// A modelled processor: what its driver makes of an attr. Each rule names the function of Linux 7.2
// that it comes from. trees.lua describes the same PMUs in sysfs.
#ifndef MODEL_H
#define MODEL_H

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    TYPE_CPU = PERF_TYPE_RAW,
    TYPE_ATOM = 40,
    TYPE_IBS_OP,
    TYPE_ARM,
    TYPE_ARM_LITTLE,
    FIRST_UNCORE_TYPE, // these only count, and for a core or a socket rather than a task
    LAST_UNCORE_TYPE = 59,
    TYPE_MSR,
};

enum { MOST_MEMBERS = 64 };

// What a sample says of the memory that was accessed.
enum data {
    NO_ADDRESS,
    ADDRESS,     // and no more
    SLOW_LOADS,  // Intel's load latency, from every level
    ALL_OPS,     // IBS, of which some are no loads or stores
    MISSING_OPS, // IBS with l3missonly
};

struct event {
    struct perf_event_attr attr; // as it was asked for
    int pid, cpu;
    int pmu; // the type of the PMU that takes it; 0 if that is the real kernel's
    // The driver fills these in.
    uint64_t code; // its config, or for a generic event the processor's own code, if it has one
    bool is_cycles;
    enum data data;
    bool is_batched; // a program sees only the last sample of each batch
    bool is_starved; // its group opens, and never gets its counters
};

// The members that a group has so far, the leader first, and then the event that is being opened.
struct group {
    const struct event *members[MOST_MEMBERS + 1];
    int count;
};

struct model {
    const char *name;
    const char *release;                                                       // of Linux
    int (*accept)(const struct model *, struct event *, const struct group *); // gives an errno
    int first_pmu, second_pmu;                                                 // its core types
    int counters;                                                              // of the first
    bool has_metrics;                                                          // Intel
    bool has_l3missonly, is_before_6_2;                                        // AMD
};

int intel_accept(const struct model *model, struct event *event, const struct group *group);
int amd_accept(const struct model *model, struct event *event, const struct group *group);
int arm_accept(const struct model *model, struct event *event, const struct group *group);

static inline bool is_generic(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

static inline bool is_hardware(const struct perf_event_attr *attr, uint32_t which)
{
    return attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == which;
}

static inline bool takes_counter(const struct event *event)
{
    return event->pmu && event->pmu != TYPE_MSR;
}

static inline bool excludes_a_mode(const struct perf_event_attr *attr)
{
    return attr->exclude_user || attr->exclude_kernel || attr->exclude_hv;
}

// Looks a generic event up in a driver's table of codes.
static inline void encode(struct event *event, const uint64_t codes[PERF_COUNT_HW_MAX])
{
    uint32_t which = (uint32_t)event->attr.config;
    if (event->attr.type == PERF_TYPE_HARDWARE && which < PERF_COUNT_HW_MAX)
        event->code = codes[which];
    event->is_cycles = event->code == codes[PERF_COUNT_HW_CPU_CYCLES];
}

bool has_fixed_counts(void);
void note_reaped_child(void);

// Puts the group's fixed counts and times in what a read of it gave.
void fix_counts(const struct group *group, uint64_t *words);

// Makes one sample of the software event read as the modelled event's would.
void dress_sample(const struct event *event, uint64_t *words);

// The event whose descriptor, or else whose id, this is. NULL for any other.
const struct event *event_of(int fd, uint64_t id);

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

#endif
