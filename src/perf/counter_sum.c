#include "perf/counter_sum.h"

static uint64_t scale(uint64_t count, int64_t whole, int64_t part)
{
    if (part <= 0 || whole <= part)
        return count;
    __uint128_t product = (__uint128_t)count * (uint64_t)whole;
    return (uint64_t)((product + (uint64_t)part / 2) / (uint64_t)part);
}

const uint32_t *pb_sum_part(const uint32_t *term, struct pb_interval interval, struct pb_sum *sum)
{
    *sum = (struct pb_sum){.enabled = INT64_MAX};
    int64_t clock = 0;
    uint32_t flags = 0;
    while (!(flags & PB_TERM_ENDS_PART)) {
        const struct pb_reading *from = &interval.from[*term >> PB_TERM_SHIFT];
        const struct pb_reading *to = &interval.to[*term >> PB_TERM_SHIFT];
        int64_t enabled = (int64_t)(to->enabled - from->enabled);
        int64_t running = (int64_t)(to->running - from->running);
        flags |= *term;
        if (*term++ & PB_TERM_CLOCK) {
            clock += running;
            continue;
        }
        sum->raw += to->count - (flags & PB_TERM_LEVEL ? 0 : from->count);
        sum->running += running;
        // They are enabled one after another. Only the shortest time is covered by them all.
        sum->enabled = enabled < sum->enabled ? enabled : sum->enabled;
        sum->evicted |= to->evicted || from->evicted;
    }
    sum->never_ran = sum->raw == 0 && sum->running <= 0 && sum->enabled > sum->running;
    if (flags & PB_TERM_CLOCK)
        sum->enabled = clock;
    sum->count = flags & PB_TERM_SCALED ? scale(sum->raw, sum->enabled, sum->running) : sum->raw;
    return term;
}

const uint32_t *pb_sum_event(const uint32_t *term, struct pb_interval interval, struct pb_sum *sum)
{
    term = pb_sum_part(term, interval, sum);
    int64_t unobserved = sum->never_ran ? sum->enabled : 0;
    while (!(term[-1] & PB_TERM_ENDS_EVENT)) {
        struct pb_sum part;
        term = pb_sum_part(term, interval, &part);
        sum->count += part.count;
        sum->raw += part.raw;
        sum->enabled += part.enabled;
        sum->running += part.running;
        sum->evicted |= part.evicted;
        sum->never_ran |= part.never_ran;
        unobserved += part.never_ran ? part.enabled : 0;
    }
    sum->never_ran &= sum->raw == 0 && sum->running <= 0;
    // Parts that never got a counter are taken to be like the others.
    if (term[-1] & PB_TERM_SCALED)
        sum->count = scale(sum->count, sum->enabled, sum->enabled - unobserved);
    return term;
}
