// What the modelled hardware says in a sample. Where the data was found goes by the number of its
// page, so that a run of pages divides exactly.
#include "model.h"

#define FOUND(flag, number)                                                                        \
    (PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, HIT) | (uint64_t)(flag) << PERF_MEM_LVL_SHIFT |        \
     PERF_MEM_S(LVLNUM, number))
#define REMOTE PERF_MEM_S(REMOTE, REMOTE)

enum { PAGE_SHIFT = 12, KINDS = 5 };

// A source of 0 stands for an op that is no load or store.
static const struct access {
    uint64_t source, cycles;
} ACCESSES[][KINDS] = {
    // pebs_data_source, as __intel_pmu_pebs_data_source_skl leaves it
    [SLOW_LOADS] = {{FOUND(PERF_MEM_LVL_LFB, LFB), 40},
                    {FOUND(PERF_MEM_LVL_L2, L2), 35},
                    {FOUND(PERF_MEM_LVL_L3, L3), 70},
                    {FOUND(PERF_MEM_LVL_LOC_RAM, RAM), 300},
                    {FOUND(0, RAM) | REMOTE, 500}},
    // perf_ibs_get_mem_lvl and g_data_src; perf_ibs_parse_ld_st_data gives no latency for a hit.
    [ALL_OPS] = {{0, 0},
                 {FOUND(PERF_MEM_LVL_L1, L1), 0},
                 {FOUND(PERF_MEM_LVL_L3 | PERF_MEM_LVL_REM_CCE1, ANY_CACHE), 70},
                 {FOUND(PERF_MEM_LVL_LOC_RAM, RAM), 300},
                 {FOUND(PERF_MEM_LVL_REM_RAM1, RAM) | REMOTE, 500}},
};

void dress_sample(const struct event *event, uint64_t *words)
{
    const uint64_t type = event->attr.sample_type;
    const uint64_t before_address =
        PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    const uint64_t before_chain = before_address | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
                                  PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD;
    const uint64_t not_modelled = PERF_SAMPLE_READ | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK |
                                  PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    if (type & not_modelled)
        return;
    uint64_t none = 0, *next = words + __builtin_popcountll(type & before_chain);
    uint64_t *address =
        type & PERF_SAMPLE_ADDR ? words + __builtin_popcountll(type & before_address) : &none;
    if (type & PERF_SAMPLE_CALLCHAIN) {
        // setup_pebs_fixed_sample_data, perf_ibs_handle_irq: the chain starts where the interrupt
        // came. Here that is in the caller.
        if (next[0] >= 3 && next[3] < PERF_CONTEXT_MAX && event->pmu != TYPE_ARM &&
            (event->attr.precise_ip || event->pmu == TYPE_IBS_OP))
            next[2] = next[3];
        next += 1 + next[0];
    }
    if (event->data == NO_ADDRESS)
        *address = 0;
    if (event->data == NO_ADDRESS || event->data == ADDRESS)
        return;
    uint64_t page = *address >> PAGE_SHIFT;
    struct access access = event->data == MISSING_OPS ? ACCESSES[ALL_OPS][3 + page % 2]
                                                      : ACCESSES[event->data][page % KINDS];
    if (!access.source) {
        *address = 0;
        return;
    }
    if (type & PERF_SAMPLE_WEIGHT_TYPE)
        *next++ = access.cycles;
    if (type & PERF_SAMPLE_DATA_SRC)
        *next = access.source;
}
