// Positions are spelt out, not taken from the headers, which may be older than the kernel.
#include "perf/attr_fields.h"

#include <stddef.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bit positions are little-endian");

#define BIT(number) (UINT64_C(1) << (number))

static const struct pb_constant TYPES_LIST[] = {
    {"hardware", 0}, {"software", 1},   {"tracepoint", 2}, {"hw_cache", 3},
    {"raw", 4},      {"breakpoint", 5}, {NULL, 0},
};
static const struct pb_constants TYPES = {"perf_type_", false, TYPES_LIST};

static const struct pb_constant SAMPLES_LIST[] = {
    {"ip", BIT(0)},
    {"tid", BIT(1)},
    {"time", BIT(2)},
    {"addr", BIT(3)},
    {"read", BIT(4)},
    {"callchain", BIT(5)},
    {"id", BIT(6)},
    {"cpu", BIT(7)},
    {"period", BIT(8)},
    {"stream_id", BIT(9)},
    {"raw", BIT(10)},
    {"branch_stack", BIT(11)},
    {"regs_user", BIT(12)},
    {"stack_user", BIT(13)},
    {"weight", BIT(14)},
    {"data_src", BIT(15)},
    {"identifier", BIT(16)},
    {"transaction", BIT(17)},
    {"regs_intr", BIT(18)},
    {"phys_addr", BIT(19)},
    {"aux", BIT(20)},
    {"cgroup", BIT(21)},
    {"data_page_size", BIT(22)},
    {"code_page_size", BIT(23)},
    {"weight_struct", BIT(24)},
    {NULL, 0},
};
static const struct pb_constants SAMPLES = {"perf_sample_", true, SAMPLES_LIST};

static const struct pb_constant FORMATS_LIST[] = {
    {"total_time_enabled", BIT(0)},
    {"total_time_running", BIT(1)},
    {"id", BIT(2)},
    {"group", BIT(3)},
    {"lost", BIT(4)},
    {NULL, 0},
};
static const struct pb_constants FORMATS = {"perf_format_", true, FORMATS_LIST};

static const struct pb_constant BRANCHES_LIST[] = {
    {"user", BIT(0)},       {"kernel", BIT(1)},     {"hv", BIT(2)},
    {"any", BIT(3)},        {"any_call", BIT(4)},   {"any_return", BIT(5)},
    {"ind_call", BIT(6)},   {"abort_tx", BIT(7)},   {"in_tx", BIT(8)},
    {"no_tx", BIT(9)},      {"cond", BIT(10)},      {"call_stack", BIT(11)},
    {"ind_jump", BIT(12)},  {"call", BIT(13)},      {"no_flags", BIT(14)},
    {"no_cycles", BIT(15)}, {"type_save", BIT(16)}, {"hw_index", BIT(17)},
    {"priv_save", BIT(18)}, {"counters", BIT(19)},  {NULL, 0},
};
static const struct pb_constants BRANCHES = {"perf_sample_branch_", true, BRANCHES_LIST};

static const struct pb_constant ACCESSES_LIST[] = {
    {"r", 1}, {"w", 2}, {"x", 4}, {"rw", 3}, {"empty", 0}, {NULL, 0},
};
static const struct pb_constants ACCESSES = {"hw_breakpoint_", true, ACCESSES_LIST};

static const struct pb_constant CLOCKS_LIST[] = {
    {"realtime", 0}, {"monotonic", 1}, {"monotonic_raw", 4},
    {"boottime", 7}, {"tai", 11},      {NULL, 0},
};
static const struct pb_constants CLOCKS = {"clock_", false, CLOCKS_LIST};

#define AT(offset, bits) .first_bit = (offset)*8, .width = (bits)
#define HEX(offset) AT(offset, 64), .style = PB_ATTR_HEX
#define FLAG(number) .first_bit = 40 * 8 + (number), .width = 1
#define AUX_FLAG(number) .first_bit = 116 * 8 + (number), .width = 1

const struct pb_attr_field PB_ATTR_FIELDS[] = {
    {"type", AT(0, 32), .constants = &TYPES},
    {"size", AT(4, 32), .style = PB_ATTR_LENGTH},
    {"config", HEX(8)},
    {"sample_period", AT(16, 64), .label = "{ sample_period, sample_freq }"},
    {"sample_freq", AT(16, 64), .is_alias = true},
    {"sample_type", AT(24, 64), .constants = &SAMPLES},
    {"read_format", AT(32, 64), .constants = &FORMATS},
    {"disabled", FLAG(0)},
    {"inherit", FLAG(1)},
    {"pinned", FLAG(2)},
    {"exclusive", FLAG(3)},
    {"exclude_user", FLAG(4)},
    {"exclude_kernel", FLAG(5)},
    {"exclude_hv", FLAG(6)},
    {"exclude_idle", FLAG(7)},
    {"mmap", FLAG(8)},
    {"comm", FLAG(9)},
    {"freq", FLAG(10)},
    {"inherit_stat", FLAG(11)},
    {"enable_on_exec", FLAG(12)},
    {"task", FLAG(13)},
    {"watermark", FLAG(14)},
    {"precise_ip", .first_bit = 40 * 8 + 15, .width = 2},
    {"mmap_data", FLAG(17)},
    {"sample_id_all", FLAG(18)},
    {"exclude_host", FLAG(19)},
    {"exclude_guest", FLAG(20)},
    {"exclude_callchain_kernel", FLAG(21)},
    {"exclude_callchain_user", FLAG(22)},
    {"mmap2", FLAG(23)},
    {"comm_exec", FLAG(24)},
    {"use_clockid", FLAG(25)},
    {"context_switch", FLAG(26)},
    {"write_backward", FLAG(27)},
    {"namespaces", FLAG(28)},
    {"ksymbol", FLAG(29)},
    {"bpf_event", FLAG(30)},
    {"aux_output", FLAG(31)},
    {"cgroup", FLAG(32)},
    {"text_poke", FLAG(33)},
    {"build_id", FLAG(34)},
    {"inherit_thread", FLAG(35)},
    {"remove_on_exec", FLAG(36)},
    {"sigtrap", FLAG(37)},
    {"defer_callchain", FLAG(38)},
    {"defer_output", FLAG(39)},
    {"wakeup_events", AT(48, 32), .label = "{ wakeup_events, wakeup_watermark }"},
    {"wakeup_watermark", AT(48, 32), .is_alias = true},
    {"bp_type", AT(52, 32), .constants = &ACCESSES},
    {"config1", HEX(56), .label = "{ bp_addr, config1 }"},
    {"bp_addr", HEX(56), .is_alias = true},
    {"kprobe_func", AT(56, 64), .style = PB_ATTR_STRING, .is_alias = true},
    {"uprobe_path", AT(56, 64), .style = PB_ATTR_STRING, .is_alias = true},
    {"config2", HEX(64), .label = "{ bp_len, config2 }"},
    {"bp_len", HEX(64), .is_alias = true},
    {"kprobe_addr", HEX(64), .is_alias = true},
    {"probe_offset", HEX(64), .is_alias = true},
    {"branch_sample_type", AT(72, 64), .constants = &BRANCHES},
    {"sample_regs_user", HEX(80)},
    {"sample_stack_user", AT(88, 32)},
    {"clockid", AT(92, 32), .style = PB_ATTR_SIGNED, .constants = &CLOCKS},
    {"sample_regs_intr", HEX(96)},
    {"aux_watermark", AT(104, 32)},
    {"sample_max_stack", AT(108, 16)},
    {"aux_sample_size", AT(112, 32)},
    {"aux_start_paused", AUX_FLAG(0)},
    {"aux_pause", AUX_FLAG(1)},
    {"aux_resume", AUX_FLAG(2)},
    {"aux_action", AT(116, 32), .is_alias = true},
    {"sig_data", AT(120, 64)},
    {"config3", HEX(128)},
    {"config4", HEX(136)},
    {.name = NULL},
};

// No field straddles a 64-bit word.
static size_t word_offset(const struct pb_attr_field *field)
{
    return field->first_bit / 64 * sizeof(uint64_t);
}

static uint64_t mask_of(const struct pb_attr_field *field)
{
    return UINT64_MAX >> (64 - field->width) << (field->first_bit % 64);
}

uint64_t pb_attr_get(const union pb_attr *attr, const struct pb_attr_field *field)
{
    uint64_t word;
    memcpy(&word, attr->bytes + word_offset(field), sizeof word);
    return (word & mask_of(field)) >> (field->first_bit % 64);
}

void pb_attr_set(union pb_attr *attr, const struct pb_attr_field *field, uint64_t value)
{
    uint64_t word;
    memcpy(&word, attr->bytes + word_offset(field), sizeof word);
    word = (word & ~mask_of(field)) | (value << (field->first_bit % 64) & mask_of(field));
    memcpy(attr->bytes + word_offset(field), &word, sizeof word);
}
