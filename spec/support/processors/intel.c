// arch/x86/events/core.c, and core.c and ds.c in its folder intel.
#include <errno.h>

#include "model.h"

enum { SLOTS = 0x0400, LOAD_LATENCY = 0x01cd, ATOM_LOAD_LATENCY = 0x05d0, LOADS_AUX = 0x8203 };
enum { ATOM_COUNTERS = 6, MEMORY_COUNTERS = 4, SHORTEST_PDIST_PERIOD = 128 };

// intel_perfmon_event_map
static const uint64_t CODES[PERF_COUNT_HW_MAX] = {
    [PERF_COUNT_HW_CPU_CYCLES] = 0x003c,          [PERF_COUNT_HW_INSTRUCTIONS] = 0x00c0,
    [PERF_COUNT_HW_CACHE_REFERENCES] = 0x4f2e,    [PERF_COUNT_HW_CACHE_MISSES] = 0x412e,
    [PERF_COUNT_HW_BRANCH_INSTRUCTIONS] = 0x00c4, [PERF_COUNT_HW_BRANCH_MISSES] = 0x00c5,
    [PERF_COUNT_HW_BUS_CYCLES] = 0x013c,          [PERF_COUNT_HW_REF_CPU_CYCLES] = 0x0300,
};

static const uint64_t BATCHED_FIELDS =
    PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_CPU |
    PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_PERIOD |
    PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_WEIGHT_TYPE | PERF_SAMPLE_TIME;

// The event select and unit mask of a raw event.
static unsigned code_of(const struct event *event)
{
    return event->pmu && !is_generic(&event->attr) ? event->attr.config & 0xffff : 0;
}

static bool has_metrics(const struct model *model, const struct event *event)
{
    return model->has_metrics && event->pmu == TYPE_CPU;
}

// is_metric_event
static bool is_metric(const struct model *model, const struct event *event)
{
    return has_metrics(model, event) && (code_of(event) & 0xf8ff) == 0x8000;
}

static bool is_memory_event(const struct event *event)
{
    return (code_of(event) & 0xff) >= 0xd0 && (code_of(event) & 0xff) <= 0xd4;
}

static int check_precision(const struct model *model, struct event *event)
{
    const struct perf_event_attr *attr = &event->attr;
    // x86_pmu_hw_config: PEBS is only for sampling.
    if (attr->sample_period == 0)
        return EINVAL;
    if (attr->precise_ip == 3 && has_metrics(model, event)) {
        // glc_get_event_constraints: level 3 needs counter 0, where load latency cannot go.
        // glc_limit_period: it also has a shortest period.
        if (code_of(event) == LOAD_LATENCY ||
            (!attr->freq && attr->sample_period < SHORTEST_PDIST_PERIOD))
            return EINVAL;
    }
    // intel_pmu_hw_config, intel_pmu_large_pebs_flags
    uint64_t fields = BATCHED_FIELDS & ~(uint64_t)(attr->use_clockid ? PERF_SAMPLE_TIME : 0);
    event->is_batched =
        !attr->freq && !(attr->wakeup_events && !attr->watermark) && !(attr->sample_type & ~fields);
    // get_data_src, and the tables of PEBS constraints that set its flags
    if (code_of(event) == (event->pmu == TYPE_ATOM ? ATOM_LOAD_LATENCY : LOAD_LATENCY))
        event->data = SLOW_LOADS;
    else if (is_memory_event(event))
        event->data = ADDRESS;
    return 0;
}

// intel_pmu_hw_config
static int check_leader(const struct model *model, const struct event *event,
                        const struct group *group)
{
    const struct event *leader = group->members[0];
    if (is_metric(model, event) &&
        (event->attr.sample_period || event->attr.config1 || event->attr.config >> 16 ||
         code_of(leader) != SLOTS || leader->attr.sample_period))
        return EINVAL;
    if (!has_metrics(model, event) || code_of(event) != LOAD_LATENCY ||
        !(event->attr.sample_type & PERF_SAMPLE_DATA_SRC))
        return 0;
    for (int i = 0; i < group->count; i++)
        if (code_of(group->members[i]) == LOADS_AUX)
            return 0;
    return ENODATA;
}

// validate_group schedules the group on an empty PMU. On the real one, the NMI watchdog has the
// fixed counter of cycles.
static int check_size(const struct model *model, struct event *event, const struct group *group)
{
    int general = 0, memory = 0, cycles = 0, instructions = 0, slots = 0;
    unsigned metrics = 0;
    for (int i = 0; i < group->count; i++) {
        const struct event *member = group->members[i];
        if (is_metric(model, member)) {
            unsigned metric = 1U << (code_of(member) >> 8 & 7);
            if (metrics & metric)
                return EINVAL;
            metrics |= metric;
        } else if (has_metrics(model, member) && code_of(member) == SLOTS) {
            slots++;
        } else if (member->is_cycles) {
            general += cycles++ > 0;
        } else if (member->pmu && member->code == CODES[PERF_COUNT_HW_INSTRUCTIONS]) {
            general += instructions++ > 0;
        } else if (takes_counter(member)) {
            general++;
            memory += member->pmu == TYPE_CPU && is_memory_event(member);
        }
    }
    int counters = event->pmu == TYPE_ATOM ? ATOM_COUNTERS : model->counters;
    event->is_starved = cycles > 0 && general == counters;
    return general > counters || memory > MEMORY_COUNTERS || slots > 1 ? EINVAL : 0;
}

int intel_accept(const struct model *model, struct event *event, const struct group *group)
{
    const struct perf_event_attr *attr = &event->attr;
    // x86_setup_perfctr: these have no code on these cores.
    if (is_hardware(attr, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND) ||
        is_hardware(attr, PERF_COUNT_HW_STALLED_CYCLES_BACKEND))
        return ENOENT;
    encode(event, CODES);
    int error = attr->precise_ip ? check_precision(model, event) : 0;
    error = error ? error : check_leader(model, event, group);
    return error ? error : check_size(model, event, group);
}
