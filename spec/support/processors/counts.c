// With PERFBPF_MODEL_RUNNING set to a percentage, every event has a fixed count of its own, and has
// been on a counter for that share of its time. The clock stands still, but for two seconds that
// pass when a child is reaped. So two programs that measure a command get the same numbers.
// A count never grows, so the difference between two readings of it is 0.
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

#include "model.h"

enum { RUN_SECONDS = 2, WHOLE = 100, SLOTS = 0x0400 };
static const uint64_t NANOSECONDS = 1000000000, LEAST_COUNT = 100000000;

static int children_reaped;

bool has_fixed_counts(void)
{
    return getenv("PERFBPF_MODEL_RUNNING") != NULL;
}

void note_reaped_child(void)
{
    children_reaped++;
}

pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage)
{
    pid_t reaped = REAL(wait4)(pid, status, options, usage);
    children_reaped += reaped > 0;
    return reaped;
}

// perf stat does not reap a command whose end its handler has already seen.
sighandler_t signal(int number, sighandler_t handler)
{
    return number == SIGCHLD && has_fixed_counts() ? SIG_DFL : REAL(signal)(number, handler);
}

static __typeof__(&clock_gettime) real_clock;

// AddressSanitizer's allocator reads the clock, and dlsym allocates. So it is looked up only here,
// and until then the time stands still.
__attribute__((constructor)) static void find_real_clock(void)
{
    real_clock = REAL(clock_gettime);
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (real_clock && (clock != CLOCK_MONOTONIC || !has_fixed_counts()))
        return real_clock(clock, time);
    *time = (struct timespec){.tv_sec = (time_t)RUN_SECONDS * (1 + children_reaped)};
    return 0;
}

// Cycles and slots outnumber the rest, as most formulas clamp what is not a fraction of them.
static uint64_t fixed_count(const struct event *event)
{
    const struct perf_event_attr *attr = &event->attr;
    const uint64_t parts[] = {
        event->code,        attr->config1,        event->pmu ? (uint64_t)event->pmu : attr->type,
        attr->exclude_user, attr->exclude_kernel, attr->exclude_host,
    };
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
        hash = (hash + parts[i] + 1) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 29;
    }
    uint64_t count = LEAST_COUNT + hash % (9 * LEAST_COUNT);
    uint64_t weight = event->code == SLOTS ? 60 : event->is_cycles ? 10 : 1;
    return (count + (weight - 1) * 10 * LEAST_COUNT) / WHOLE * WHOLE;
}

void fix_counts(const struct group *group, uint64_t *words)
{
    uint64_t format = group->members[0]->attr.read_format;
    uint64_t *enabled = &words[1], *running = &words[2];
    if (!(format & PERF_FORMAT_TOTAL_TIME_ENABLED) || !(format & PERF_FORMAT_TOTAL_TIME_RUNNING) ||
        *enabled == 0)
        return;
    const char *percentage = getenv("PERFBPF_MODEL_RUNNING");
    uint64_t share = group->members[0]->pmu && percentage ? strtoul(percentage, NULL, 10) : WHOLE;
    *enabled = RUN_SECONDS * NANOSECONDS;
    *running = *enabled / WHOLE * share;
    size_t stride = 1 + !!(format & PERF_FORMAT_ID) + !!(format & PERF_FORMAT_LOST);
    for (int i = 0; i < group->count; i++)
        words[format & PERF_FORMAT_GROUP ? 3 + stride * (size_t)i : 0] =
            fixed_count(group->members[i]) / WHOLE * share;
}
