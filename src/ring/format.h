// Where the fields of a record lie. That depends on the event's attr, so it is worked out once for
// each event. Nothing here trusts a record's bytes, and nothing here calls Lua.
#ifndef PERFBPF_RING_FORMAT_H
#define PERFBPF_RING_FORMAT_H

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// The parts of a sample, in the order in which the kernel writes them.
enum pb_part {
    PB_PART_IDENTIFIER,
    PB_PART_IP,
    PB_PART_TID,
    PB_PART_TIME,
    PB_PART_ADDR,
    PB_PART_ID,
    PB_PART_STREAM_ID,
    PB_PART_CPU,
    PB_PART_PERIOD,
    PB_PART_READ, // the first whose size varies: those before it have fixed offsets
    PB_PART_CALLCHAIN,
    PB_PART_RAW,
    PB_PART_BRANCH_STACK,
    PB_PART_REGS_USER,
    PB_PART_STACK_USER,
    PB_PART_WEIGHT,
    PB_PART_WEIGHT_STRUCT,
    PB_PART_DATA_SRC,
    PB_PART_TRANSACTION,
    PB_PART_REGS_INTR,
    PB_PART_PHYS_ADDR,
    PB_PART_CGROUP,
    PB_PART_DATA_PAGE_SIZE,
    PB_PART_CODE_PAGE_SIZE,
    PB_PART_AUX,
    PB_PART_COUNT,
};

// Values that older headers lack.
enum {
    PB_FORMAT_LOST = 1 << 4,
    PB_BRANCH_HW_INDEX = 1 << 17,
    PB_BRANCH_COUNTERS = 1 << 19,
};

enum { PB_WORD = 8, PB_HEADER_SIZE = sizeof(struct perf_event_header) };

// A record's size has 16 bits.
enum { PB_LARGEST_RECORD = 65536 };

typedef const char *pb_register_names[64];

struct pb_format {
    uint64_t sample_type;
    uint64_t read_format;
    uint64_t branch_sample_type;
    uint64_t regs_user;
    uint64_t regs_intr;
    const pb_register_names *registers; // NULL for a machine that is not known
    bool sample_id_all;
    // pb_format_compile works out the rest.
    bool ends_in_raw; // and has no other part of varying size
    uint8_t later_count;
    uint8_t later_parts[PB_PART_COUNT];
    uint16_t fixed_size;
    uint16_t fixed_offset[PB_PART_READ];   // 0 for a part that is absent
    uint16_t trailer_size;                 // of the sample_id that ends every other kind of record
    uint16_t trailer_offset[PB_PART_READ]; // back from the record's end; 0 if absent
};

// Offsets of one sample's later parts.
struct pb_offsets {
    uint32_t of[PB_PART_COUNT];
    bool has_group_counters; // its branches have counters that only another event asked for
};

static inline uint64_t pb_u64(const uint8_t *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint32_t pb_u32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint16_t pb_u16(const uint8_t *at)
{
    uint16_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline struct pb_format pb_with_branch_counters(struct pb_format format)
{
    format.branch_sample_type |= PB_BRANCH_COUNTERS;
    return format;
}

// A sample's copy of the user stack, which follows the word at `at`.
struct pb_user_stack {
    uint64_t reserved; // the bytes that it takes in the record
    uint64_t filled;
};

// For a part whose size has been checked.
static inline struct pb_user_stack pb_user_stack_at(const uint8_t *at)
{
    uint64_t reserved = pb_u64(at);
    uint64_t filled = reserved ? pb_u64(at + PB_WORD + reserved) : 0;
    return (struct pb_user_stack){reserved, filled < reserved ? filled : reserved};
}

void pb_format_compile(struct pb_format *format);
bool pb_format_has(const struct pb_format *format, enum pb_part part);

// The size of a read_format block, or 0 if it does not fit in `available` bytes.
size_t pb_read_size(uint64_t read_format, const uint8_t *at, size_t available);

bool pb_locate_later_parts(const struct pb_format *format, const uint8_t *record, uint32_t size,
                           struct pb_offsets *offsets);

// Finds a sample's parts. After it returns true, all of them lie within `size`.
static inline bool pb_locate(const struct pb_format *format, const uint8_t *record, uint32_t size,
                             struct pb_offsets *offsets)
{
    uint32_t fixed = format->fixed_size;
    offsets->of[PB_PART_RAW] = fixed;
    if (format->ends_in_raw)
        return size >= fixed + 4 && pb_u32(record + fixed) <= size - fixed - 4;
    return size >= fixed &&
           (format->later_count == 0 || pb_locate_later_parts(format, record, size, offsets));
}

static inline uint32_t pb_offset_of(const struct pb_format *format,
                                    const struct pb_offsets *offsets, enum pb_part part)
{
    return part < PB_PART_READ ? format->fixed_offset[part] : offsets->of[part];
}

// Copies a record, but for the room that its user stack left unused. Gives the copy's size.
uint32_t pb_copy_trimmed(const struct pb_format *format, const uint8_t *record, uint32_t size,
                         uint8_t *out);

// Where a record of any kind holds one of the fixed parts, such as its time; NULL if it does not.
static inline const uint8_t *pb_find_part(const struct pb_format *format, const uint8_t *record,
                                          uint32_t size, enum pb_part part)
{
    if (pb_u32(record) == PERF_RECORD_SAMPLE) {
        uint32_t offset = format->fixed_offset[part];
        return offset && size >= offset + PB_WORD ? record + offset : NULL;
    }
    uint32_t back = format->trailer_offset[part];
    return back && size >= (uint32_t)PB_HEADER_SIZE + format->trailer_size ? record + size - back
                                                                           : NULL;
}

#endif
