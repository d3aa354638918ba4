#include "perf/counter_user.h"

#include <stdatomic.h>

#if defined(__x86_64__)

// Top-down metrics share one register that holds fractions, and the kernel resets the slots counter
// as it reads them: neither gives a count.
enum { TOPDOWN_METRICS = 1 << 29, TOPDOWN_SLOTS = (1 << 30) | 3 };

static bool read_register(uint32_t counter, uint64_t *value)
{
    if ((counter & TOPDOWN_METRICS) || counter == TOPDOWN_SLOTS)
        return false;
    *value = __builtin_ia32_rdpmc((int)counter);
    return true;
}

static uint64_t read_clock(void)
{
    return __builtin_ia32_rdtsc();
}

#elif defined(__aarch64__)

// A system register's name is a part of the instruction.
#define READ(number, name)                                                                         \
    case number:                                                                                   \
        __asm__ volatile("mrs %0, " name : "=r"(*value));                                          \
        return true;
#define EVENT(number) READ(number, "pmevcntr" #number "_el0")

static bool read_register(uint32_t counter, uint64_t *value)
{
    // clang-format off
    switch (counter) {
        EVENT(0)  EVENT(1)  EVENT(2)  EVENT(3)  EVENT(4)  EVENT(5)  EVENT(6)  EVENT(7)
        EVENT(8)  EVENT(9)  EVENT(10) EVENT(11) EVENT(12) EVENT(13) EVENT(14) EVENT(15)
        EVENT(16) EVENT(17) EVENT(18) EVENT(19) EVENT(20) EVENT(21) EVENT(22) EVENT(23)
        EVENT(24) EVENT(25) EVENT(26) EVENT(27) EVENT(28) EVENT(29) EVENT(30)
        READ(31, "pmccntr_el0")
    default:
        return false;
    }
    // clang-format on
}

static uint64_t read_clock(void)
{
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}

#else

static bool read_register(uint32_t counter, uint64_t *value)
{
    (void)counter, (void)value;
    return false;
}

static uint64_t read_clock(void)
{
    return 0;
}

#endif

static uint64_t sign_extend(uint64_t value, unsigned width)
{
    unsigned unused = (64 - width) % 64;
    return (uint64_t)((int64_t)(value << unused) >> unused);
}

static uint64_t time_since_update(const volatile struct perf_event_mmap_page *page)
{
    uint64_t ticks = read_clock();
    if (page->cap_user_time_short)
        ticks = page->time_cycles + ((ticks - page->time_cycles) & page->time_mask);
    return page->time_offset + (uint64_t)((__uint128_t)ticks * page->time_mult >> page->time_shift);
}

static enum pb_user_read read_once(const volatile struct perf_event_mmap_page *page,
                                   struct pb_reading *reading)
{
    uint32_t index = page->index; // 0 while the event is on no counter
    uint64_t value;
    if (!page->cap_user_rdpmc || index == 0 || !read_register(index - 1, &value))
        return PB_NEEDS_SYSTEM_CALL;
    bool has_clock = page->cap_user_time;
    uint64_t elapsed = has_clock ? time_since_update(page) : 0;
    *reading = (struct pb_reading){
        .count = (uint64_t)page->offset + sign_extend(value, page->pmc_width),
        .enabled = page->time_enabled + elapsed,
        .running = page->time_running + elapsed,
    };
    return has_clock ? PB_COUNT_AND_TIMES : PB_COUNT_ONLY;
}

enum pb_user_read pb_read_user_page(const volatile struct perf_event_mmap_page *page,
                                    struct pb_reading *reading)
{
    enum pb_user_read result;
    uint32_t sequence;
    // The kernel changes the page only while it has interrupted this very thread.
    do {
        sequence = page->lock;
        atomic_signal_fence(memory_order_seq_cst);
        result = read_once(page, reading);
        atomic_signal_fence(memory_order_seq_cst);
    } while (page->lock != sequence);
    return result;
}
