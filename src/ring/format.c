#include "ring/format.h"

// Each part's bit in sample_type. They are numbers because older headers lack the later names.
static const uint8_t PART_BITS[PB_PART_COUNT] = {
    [PB_PART_IDENTIFIER] = 16,
    [PB_PART_IP] = 0,
    [PB_PART_TID] = 1,
    [PB_PART_TIME] = 2,
    [PB_PART_ADDR] = 3,
    [PB_PART_ID] = 6,
    [PB_PART_STREAM_ID] = 9,
    [PB_PART_CPU] = 7,
    [PB_PART_PERIOD] = 8,
    [PB_PART_READ] = 4,
    [PB_PART_CALLCHAIN] = 5,
    [PB_PART_RAW] = 10,
    [PB_PART_BRANCH_STACK] = 11,
    [PB_PART_REGS_USER] = 12,
    [PB_PART_STACK_USER] = 13,
    [PB_PART_WEIGHT] = 14,
    [PB_PART_WEIGHT_STRUCT] = 24,
    [PB_PART_DATA_SRC] = 15,
    [PB_PART_TRANSACTION] = 17,
    [PB_PART_REGS_INTR] = 18,
    [PB_PART_PHYS_ADDR] = 19,
    [PB_PART_CGROUP] = 21,
    [PB_PART_DATA_PAGE_SIZE] = 22,
    [PB_PART_CODE_PAGE_SIZE] = 23,
    [PB_PART_AUX] = 20,
};

// The parts of a sample_id, last first.
static const enum pb_part TRAILER_PARTS[] = {
    PB_PART_IDENTIFIER, PB_PART_CPU, PB_PART_STREAM_ID, PB_PART_ID, PB_PART_TIME, PB_PART_TID,
};

bool pb_format_has(const struct pb_format *format, enum pb_part part)
{
    return format->sample_type >> PART_BITS[part] & 1;
}

static void compile_trailer(struct pb_format *format)
{
    for (size_t i = 0; i < sizeof TRAILER_PARTS / sizeof TRAILER_PARTS[0]; i++) {
        if (!pb_format_has(format, TRAILER_PARTS[i]))
            continue;
        format->trailer_size += PB_WORD;
        format->trailer_offset[TRAILER_PARTS[i]] = format->trailer_size;
    }
}

void pb_format_compile(struct pb_format *format)
{
    format->fixed_size = PB_HEADER_SIZE;
    for (enum pb_part part = 0; part < PB_PART_COUNT; part++) {
        if (!pb_format_has(format, part))
            continue;
        if (part < PB_PART_READ) {
            format->fixed_offset[part] = format->fixed_size;
            format->fixed_size += PB_WORD;
        } else {
            format->later_parts[format->later_count++] = part;
        }
    }
    format->ends_in_raw = format->later_count == 1 && format->later_parts[0] == PB_PART_RAW;
    if (format->sample_id_all)
        compile_trailer(format);
}

// The size of a prefix and `count` items, or 0 if they do not fit.
static size_t list_size(size_t prefix, uint64_t count, size_t item, size_t available)
{
    if (prefix > available || count > (available - prefix) / item)
        return 0;
    return prefix + count * item;
}

static size_t words_for(uint64_t bits)
{
    return (size_t)__builtin_popcountll(bits) * PB_WORD;
}

size_t pb_read_size(uint64_t read_format, const uint8_t *at, size_t available)
{
    size_t times =
        words_for(read_format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
    size_t value = PB_WORD + words_for(read_format & (PERF_FORMAT_ID | PB_FORMAT_LOST));
    if (!(read_format & PERF_FORMAT_GROUP))
        return list_size(times, 1, value, available);
    return available < PB_WORD ? 0 : list_size(PB_WORD + times, pb_u64(at), value, available);
}

// `at` has at least one word. Gives 0 if the part does not fit.
static size_t part_size(const struct pb_format *format, enum pb_part part, const uint8_t *at,
                        size_t available)
{
    uint64_t first = pb_u64(at);
    switch (part) {
    case PB_PART_READ:
        return pb_read_size(format->read_format, at, available);
    case PB_PART_CALLCHAIN:
        return list_size(PB_WORD, first, PB_WORD, available);
    case PB_PART_RAW:
        return list_size(sizeof(uint32_t), pb_u32(at), 1, available);
    case PB_PART_BRANCH_STACK:
        return list_size(PB_WORD + words_for(format->branch_sample_type & PB_BRANCH_HW_INDEX),
                         first,
                         sizeof(struct perf_branch_entry) +
                             words_for(format->branch_sample_type & PB_BRANCH_COUNTERS),
                         available);
    case PB_PART_REGS_USER:
        return list_size(PB_WORD, first ? words_for(format->regs_user) : 0, 1, available);
    case PB_PART_REGS_INTR:
        return list_size(PB_WORD, first ? words_for(format->regs_intr) : 0, 1, available);
    case PB_PART_STACK_USER: // dyn_size follows the bytes, unless there are none
        return list_size(first ? 2 * PB_WORD : PB_WORD, first, 1, available);
    case PB_PART_AUX:
        return list_size(PB_WORD, first, 1, available);
    default:
        return PB_WORD;
    }
}

// Gives where the last part ends, or 0 if the parts do not fit.
static size_t walk_later_parts(const struct pb_format *format, const uint8_t *record, uint32_t size,
                               struct pb_offsets *offsets)
{
    size_t offset = format->fixed_size;
    for (unsigned i = 0; i < format->later_count; i++) {
        enum pb_part part = format->later_parts[i];
        size_t available = size - offset;
        size_t taken =
            available < PB_WORD ? 0 : part_size(format, part, record + offset, available);
        if (taken == 0)
            return 0;
        offsets->of[part] = (uint32_t)offset;
        offset += taken;
    }
    return offset;
}

bool pb_locate_later_parts(const struct pb_format *format, const uint8_t *record, uint32_t size,
                           struct pb_offsets *offsets)
{
    size_t end = walk_later_parts(format, record, size, offsets);
    if (end == size || !pb_format_has(format, PB_PART_BRANCH_STACK))
        return end != 0;
    // Branches have counters while any member of the event's group asks for them. Members come and
    // go, so only the record's size tells.
    struct pb_format counted = pb_with_branch_counters(*format);
    struct pb_offsets others = {.has_group_counters = true};
    if (walk_later_parts(&counted, record, size, &others) != size)
        return end != 0;
    *offsets = others;
    return true;
}

uint32_t pb_copy_trimmed(const struct pb_format *format, const uint8_t *record, uint32_t size,
                         uint8_t *out)
{
    struct pb_offsets offsets = {.has_group_counters = false};
    bool has_stack = format->sample_type & PERF_SAMPLE_STACK_USER &&
                     pb_u32(record) == PERF_RECORD_SAMPLE &&
                     pb_locate(format, record, size, &offsets);
    uint32_t at = offsets.of[PB_PART_STACK_USER];
    struct pb_user_stack stack =
        has_stack ? pb_user_stack_at(record + at) : (struct pb_user_stack){0};
    // A word of the room stays, to show that the stack ended before the copy did.
    uint64_t kept = (stack.filled / PB_WORD + 1) * PB_WORD;
    if (kept >= stack.reserved) {
        memcpy(out, record, size);
        return size;
    }
    size_t head = at + PB_WORD + kept, rest = at + PB_WORD + stack.reserved;
    uint16_t trimmed = (uint16_t)(head + size - rest);
    memcpy(out, record, head);
    memcpy(out + head, record + rest, size - rest);
    memcpy(out + at, &kept, sizeof kept);
    memcpy(out + offsetof(struct perf_event_header, size), &trimmed, sizeof trimmed);
    return trimmed;
}
