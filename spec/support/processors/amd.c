// arch/x86/events/amd/core.c and ibs.c.
#include <errno.h>

#include "model.h"

enum { CYCLES = 0x76, RETIRED_OPS = 0xc1, SHORTEST_IBS_PERIOD = 0x90 };
enum { MAX_CNT = 0xffff, L3MISSONLY = 1 << 16, CNT_CTL = 1 << 19, SWFILT = 1 };

// amd_zen2_perfmon_event_map
static const uint64_t CODES[PERF_COUNT_HW_MAX] = {
    [PERF_COUNT_HW_CPU_CYCLES] = CYCLES,
    [PERF_COUNT_HW_INSTRUCTIONS] = 0x00c0,
    [PERF_COUNT_HW_CACHE_REFERENCES] = 0xff60,
    [PERF_COUNT_HW_CACHE_MISSES] = 0x0964,
    [PERF_COUNT_HW_BRANCH_INSTRUCTIONS] = 0x00c2,
    [PERF_COUNT_HW_BRANCH_MISSES] = 0x00c3,
    [PERF_COUNT_HW_STALLED_CYCLES_FRONTEND] = 0x00a9,
};

// perf_ibs_init
static int accept_ibs(const struct model *model, struct event *event, const struct group *group,
                      uint64_t config)
{
    const struct perf_event_attr *attr = &event->attr;
    if (config & ~(uint64_t)(MAX_CNT | CNT_CTL | (model->has_l3missonly ? L3MISSONLY : 0)))
        return EINVAL;
    if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
        return EOPNOTSUPP;
    if (attr->exclude_host || attr->exclude_guest || attr->exclude_idle)
        return EINVAL;
    // In 6.1 the PMU has PERF_PMU_CAP_NO_EXCLUDE, and no context for tasks (find_get_context).
    if (model->is_before_6_2 && (excludes_a_mode(attr) || event->pid != -1))
        return EINVAL;
    if (excludes_a_mode(attr) && !(attr->config2 & SWFILT))
        return EINVAL;
    uint64_t period = attr->sample_period ? attr->sample_period : (config & MAX_CNT) << 4;
    if ((attr->sample_period && config & MAX_CNT) || (!attr->freq && period < SHORTEST_IBS_PERIOD))
        return EINVAL;
    // validate_group: there is one counter.
    for (int i = 0; i < group->count - 1; i++)
        if (group->members[i]->pmu == TYPE_IBS_OP)
            return EINVAL;
    event->pmu = TYPE_IBS_OP;
    // perf_ibs_parse_ld_st_data
    event->data = config & L3MISSONLY ? MISSING_OPS : ALL_OPS;
    return 0;
}

// forward_event_to_ibs, core_pmu_ibs_config
static int forward(const struct model *model, struct event *event, const struct group *group)
{
    const struct perf_event_attr *attr = &event->attr;
    bool is_raw = attr->type == PERF_TYPE_RAW;
    if (attr->precise_ip > 2)
        return EOPNOTSUPP;
    if (is_hardware(attr, PERF_COUNT_HW_CPU_CYCLES) || (is_raw && attr->config == CYCLES))
        return accept_ibs(model, event, group, 0);
    return is_raw && attr->config == RETIRED_OPS ? accept_ibs(model, event, group, CNT_CTL)
                                                 : ENOENT;
}

int amd_accept(const struct model *model, struct event *event, const struct group *group)
{
    const struct perf_event_attr *attr = &event->attr;
    if (event->pmu == TYPE_IBS_OP)
        return accept_ibs(model, event, group, attr->config);
    // amd_pmu_hw_config
    if (attr->precise_ip)
        return forward(model, event, group);
    // set_ext_hw_attr: amd_hw_cache_event_ids_f17h has no codes for the last level.
    if (attr->type == PERF_TYPE_HW_CACHE && (attr->config & 0xff) == PERF_COUNT_HW_CACHE_LL)
        return ENOENT;
    encode(event, CODES);
    // validate_group schedules the group on an empty PMU, where the NMI watchdog has no counter.
    int taken = 0;
    for (int i = 0; i < group->count; i++)
        taken += group->members[i]->pmu == TYPE_CPU;
    event->is_starved = taken == model->counters;
    return taken > model->counters ? EINVAL : 0;
}
