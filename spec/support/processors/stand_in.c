// Preloaded into a program, it answers perf_event_open as the driver of the processor in
// PERFBPF_MODEL would, and opens a software event in place of each hardware one: the clock where a
// frequency is asked for, and otherwise page faults, every one of which is a sample.
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "model.h"

static const struct model MODELS[] = {
    {"skylake", "7.2", intel_accept, TYPE_CPU, .counters = 4},
    {"skylake-smt", "7.2", intel_accept, TYPE_CPU, .counters = 4},
    {"sapphire-rapids", "7.2", intel_accept, TYPE_CPU, .counters = 8, .has_metrics = true},
    {"alder-lake", "7.2", intel_accept, TYPE_CPU, TYPE_ATOM, .counters = 8, .has_metrics = true},
    {"zen3", "7.2", amd_accept, TYPE_CPU, .counters = 6},
    {"zen3-linux6.1", "6.1", amd_accept, TYPE_CPU, .counters = 6, .is_before_6_2 = true},
    {"zen4", "7.2", amd_accept, TYPE_CPU, .counters = 6, .has_l3missonly = true},
    {"neoverse", "7.2", arm_accept, TYPE_ARM, .counters = 6},
    {"neoverse-n2", "7.2", arm_accept, TYPE_ARM, .counters = 6},
    {"big-little", "7.2", arm_accept, TYPE_ARM, TYPE_ARM_LITTLE, .counters = 6},
};

enum { MOST_FDS = 4096, BATCH = 256, ARGUMENTS = 6 };

static struct opened {
    struct event event;
    bool is_open;
    int leader;   // its own descriptor, if it has none
    int real_cpu; // of the software event
    uint64_t id;  // which also tells the order of opening
} opened[MOST_FDS];

static int fds_in_use;

static const struct model *model(void)
{
    static const struct model *found;
    const char *name = getenv("PERFBPF_MODEL");
    for (size_t i = 0; !found && name && i < sizeof MODELS / sizeof MODELS[0]; i++)
        found = strcmp(MODELS[i].name, name) == 0 ? &MODELS[i] : NULL;
    return found;
}

static struct opened *find(int fd)
{
    return fd >= 0 && fd < MOST_FDS && opened[fd].is_open ? &opened[fd] : NULL;
}

const struct event *event_of(int fd, uint64_t id)
{
    for (int other = 0; fd < 0 && id && other < fds_in_use; other++)
        fd = opened[other].id == id ? other : fd;
    return find(fd) ? &opened[fd].event : NULL;
}

// Where there are two core types, each has one CPU. Otherwise -1.
static int cpu_of(int pmu)
{
    const char *cpu =
        getenv(pmu == model()->first_pmu ? "PERFBPF_MODEL_FIRST_CPU" : "PERFBPF_MODEL_SECOND_CPU");
    bool is_core = pmu == model()->first_pmu || pmu == model()->second_pmu;
    return pmu && is_core && model()->second_pmu && cpu ? (int)strtol(cpu, NULL, 10) : -1;
}

// perf_init_event: a generic event names its PMU in the top of config, or goes to the first.
static int pmu_of(const struct perf_event_attr *attr)
{
    uint64_t type = is_generic(attr) ? attr->config >> 32 : attr->type;
    if ((is_generic(attr) && type == 0) || type == PERF_TYPE_RAW)
        return model()->first_pmu;
    return type >= TYPE_ATOM && type <= TYPE_MSR ? (int)type : 0;
}

static struct group group_led_by(int leader)
{
    struct group group = {.count = 0};
    for (uint64_t last_id = 0; find(leader) && group.count < MOST_MEMBERS;) {
        const struct opened *next = NULL;
        for (int fd = 0; fd < fds_in_use; fd++)
            if (find(fd) && opened[fd].leader == leader && opened[fd].id > last_id &&
                (!next || opened[fd].id < next->id))
                next = &opened[fd];
        if (!next)
            break;
        group.members[group.count++] = &next->event;
        last_id = next->id;
    }
    return group;
}

static int consult_driver(struct event *event, int leader)
{
    struct group group = group_led_by(leader);
    group.members[group.count++] = event;
    // msr_event_init. It takes no counter, and so may join any group.
    if (event->pmu == TYPE_MSR)
        return event->attr.sample_period || excludes_a_mode(&event->attr) ? EINVAL : 0;
    // cstate_pmu_event_init, uncore_pmu_event_init, amd_uncore_event_init; and for the modes,
    // perf_try_init_event
    if (event->pmu >= FIRST_UNCORE_TYPE)
        return event->attr.sample_period || event->pid != -1 || excludes_a_mode(&event->attr) ||
                       event->attr.exclude_guest
                   ? EINVAL
                   : 0;
    // x86_pmu_event_init, armpmu_event_init
    if (event->cpu != -1 && cpu_of(event->pmu) != -1 && event->cpu != cpu_of(event->pmu))
        return ENOENT;
    int error = model()->accept(model(), event, &group);
    // perf_event_open: a group has one hardware PMU.
    for (int i = 0; !error && i < group.count; i++)
        error = takes_counter(group.members[i]) && group.members[i]->pmu != event->pmu ? EINVAL : 0;
    return error;
}

static void make_software(struct perf_event_attr *attr)
{
    attr->type = PERF_TYPE_SOFTWARE;
    attr->config = attr->freq ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_PAGE_FAULTS;
    // The kernel takes long over its first and its last event of page faults.
    if (has_fixed_counts())
        attr->config = PERF_COUNT_SW_DUMMY;
    attr->config1 = attr->config2 = attr->precise_ip = 0;
    if (attr->sample_period && !attr->freq)
        attr->sample_period = 1;
}

// With PERFBPF_MODEL_LOG set, shows what a program such as perf asks for.
static void log_request(const struct perf_event_attr *attr)
{
    if (getenv("PERFBPF_MODEL_LOG"))
        fprintf(stderr, "asked for %u 0x%llx 0x%llx\n", attr->type, attr->config, attr->config1);
}

static long open_event(const struct perf_event_attr *asked, int pid, int cpu, int leader,
                       long flags)
{
    union {
        struct perf_event_attr attr;
        char room[1024]; // for an attr that is newer than our headers
    } real = {0};
    memcpy(&real, asked, asked->size < sizeof real ? asked->size : sizeof real);
    struct event event = {.attr = real.attr, .pid = pid, .cpu = cpu, .pmu = pmu_of(asked)};
    event.code = is_generic(asked) ? (uint32_t)asked->config | 1ULL << 63 : asked->config;
    if (event.pmu) {
        log_request(asked);
        errno = consult_driver(&event, leader);
        if (errno)
            return -1;
        make_software(&real.attr);
    }
    // A task's event of one core type stays enabled, and does not run, while it is on the other.
    if (cpu == -1)
        cpu = find(leader) && opened[leader].event.cpu == -1 ? opened[leader].real_cpu
                                                             : cpu_of(event.pmu);
    long fd = REAL(syscall)(SYS_perf_event_open, &real, pid, cpu, leader, flags);
    if (fd < 0 || fd >= MOST_FDS)
        return fd;
    event.is_starved &= !getenv("PERFBPF_MODEL_NO_WATCHDOG");
    opened[fd] = (struct opened){event, true, find(leader) ? leader : (int)fd, cpu, 0};
    opened[opened[fd].leader].event.is_starved |= event.is_starved;
    fds_in_use = fd < fds_in_use ? fds_in_use : (int)fd + 1;
    REAL(ioctl)((int)fd, PERF_EVENT_IOC_ID, &opened[fd].id);
    return fd;
}

long syscall(long number, ...)
{
    va_list list;
    va_start(list, number);
    void *first = va_arg(list, void *);
    long rest[ARGUMENTS - 1];
    for (int i = 0; i < ARGUMENTS - 1; i++)
        rest[i] = va_arg(list, long);
    va_end(list);
    if (number == SYS_perf_event_open && model())
        return open_event(first, (int)rest[0], (int)rest[1], (int)rest[2], rest[3]);
    long result = REAL(syscall)(number, first, rest[0], rest[1], rest[2], rest[3], rest[4]);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (number == SYS_waitid && result == 0 && ((const siginfo_t *)rest[1])->si_pid != 0)
        note_reaped_child();
    return result;
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list list;
    va_start(list, request);
    void *argument = va_arg(list, void *);
    va_end(list);
    // __intel_pmu_pebs_events: only the last record of a batch goes through the program.
    if (request == PERF_EVENT_IOC_SET_BPF && find(fd) && opened[fd].event.is_batched)
        REAL(ioctl)(fd, PERF_EVENT_IOC_PERIOD, &(uint64_t){BATCH});
    return REAL(ioctl)(fd, request, argument);
}

// A starved group has been enabled, and has neither run nor counted.
ssize_t read(int fd, void *buffer, size_t size)
{
    ssize_t length = REAL(read)(fd, buffer, size);
    if (length > 0 && find(fd) && has_fixed_counts()) {
        bool is_group = opened[fd].event.attr.read_format & PERF_FORMAT_GROUP;
        struct group alone = {{&opened[fd].event}, 1};
        struct group group = is_group ? group_led_by(opened[fd].leader) : alone;
        fix_counts(&group, buffer);
    }
    const size_t through_enabled = 2 * sizeof(uint64_t);
    if (length > (ssize_t)through_enabled && find(fd) && opened[fd].event.is_starved &&
        opened[fd].event.attr.read_format & PERF_FORMAT_GROUP)
        memset((char *)buffer + through_enabled, 0, (size_t)length - through_enabled);
    return length;
}

int close(int fd)
{
    if (find(fd))
        opened[fd] = (struct opened){.is_open = false};
    return REAL(close)(fd);
}

int uname(struct utsname *names)
{
    int result = REAL(uname)(names);
    if (model())
        snprintf(names->release, sizeof names->release, "%s.0-model", model()->release);
    return result;
}

// A sysctl in the model's tree takes the place of the real one.
FILE *fopen64(const char *path, const char *mode)
{
    char modelled[4096];
    const char *tree = getenv("SYSFS_PATH");
    if (tree && strncmp(path, "/proc/sys/", strlen("/proc/sys/")) == 0) {
        snprintf(modelled, sizeof modelled, "%s%s", tree, path);
        path = access(modelled, F_OK) == 0 ? modelled : path;
    }
    return REAL(fopen64)(path, mode);
}
