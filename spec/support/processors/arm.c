// drivers/perf/arm_pmu.c and arm_pmuv3.c. Nothing there looks at precise_ip, or gives an address.
#include <errno.h>

#include "model.h"

enum { CHAIN = 0x1e, USER_ACCESS = 2 };

int arm_accept(const struct model *model, struct event *event, const struct group *group)
{
    const struct perf_event_attr *attr = &event->attr;
    // armpmu_event_init, armv8pmu_set_event_filter
    if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK || attr->exclude_idle)
        return EOPNOTSUPP;
    // armpmu_map_hw_event: armv8_pmuv3_perf_map has no such event.
    if (is_hardware(attr, PERF_COUNT_HW_REF_CPU_CYCLES))
        return ENOENT;
    // __armv8_pmuv3_map_event
    if ((!is_generic(attr) && attr->config == CHAIN) ||
        (attr->config1 & USER_ACCESS && event->pid == -1))
        return EINVAL;
    // validate_event passes over an event that is disabled and waits for no exec.
    int checked = 0, needed = 0, cycles = 0;
    for (int i = 0; i < group->count; i++) {
        const struct perf_event_attr *member = &group->members[i]->attr;
        // armv8pmu_get_event_idx: cycles have one counter of their own.
        if (!group->members[i]->pmu || (is_hardware(member, PERF_COUNT_HW_CPU_CYCLES) && !cycles++))
            continue;
        needed++;
        checked += !member->disabled || member->enable_on_exec;
    }
    event->is_starved = needed > model->counters;
    return checked > model->counters ? EINVAL : 0;
}
