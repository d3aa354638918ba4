// Turns the bytes of a record into Lua values. Any bytes are safe to decode, but they must stay put
// meanwhile: decoding allocates, and a finalizer may then unmap or drain a ring.
#ifndef PERFBPF_RING_DECODE_H
#define PERFBPF_RING_DECODE_H

#include <lua.h>

#include "base/set_field.h"
#include "ring/format.h"
#include "types/layout.h"

// The record types that we know; all others count as type 0, "unknown".
enum { PB_RECORD_TYPES = 23 };
_Static_assert(PB_RECORD_TYPES <= 32, "a cursor's `handled` has one bit for each type");

enum { PB_MOST_SAMPLE_FIELDS = 32 };

// A named value in a sample.
struct pb_sample_field {
    const char *name;
    enum pb_part part;
    uint8_t offset; // within the part
    uint8_t width;  // of an integer: 8, or 4 for a signed one; 0 if `push` decodes it
    void (*push)(lua_State *L, const struct pb_format *format, const uint8_t *at);
};

// What the records of one event look like. It is a plain userdata, with nothing to close.
struct pb_stream {
    const char *name;               // NULL if the event is unknown
    const struct pb_layout *layout; // of the payload; NULL if that is unknown
    bool bare;                      // a BPF ring buffer's: each record is all payload
    uint32_t shows_padding_below;   // a smaller payload ends in a list that padding can lengthen
    struct pb_format format;
    uint8_t field_count;
    const struct pb_sample_field *fields[PB_MOST_SAMPLE_FIELDS];
};

struct pb_record {
    const uint8_t *bytes; // a whole header at least, unless the stream is bare
    uint32_t size;
    uint32_t type; // below PB_RECORD_TYPES
    int cpu;       // the ring's; -1 if it has none
    const struct pb_stream *stream;
};

struct pb_payload {
    const uint8_t *bytes;
    uint32_t size;
};

static inline uint32_t pb_record_type(const uint8_t *header)
{
    uint32_t type = pb_u32(header);
    return type < PB_RECORD_TYPES ? type : 0;
}

static inline uint16_t pb_record_misc(const struct pb_record *record)
{
    return pb_u16(record->bytes + offsetof(struct perf_event_header, misc));
}

// Whether the sample is whole. A bare one has no parts to find.
static inline bool pb_locate_sample(const struct pb_record *record, struct pb_offsets *offsets)
{
    offsets->has_group_counters = false;
    return record->stream->bare ||
           pb_locate(&record->stream->format, record->bytes, record->size, offsets);
}

// For a located sample that has a payload.
static inline struct pb_payload pb_payload_of(const struct pb_record *record,
                                              const struct pb_offsets *offsets)
{
    if (record->stream->bare)
        return (struct pb_payload){record->bytes, record->size};
    const uint8_t *raw = record->bytes + offsets->of[PB_PART_RAW];
    return (struct pb_payload){raw + sizeof(uint32_t), pb_u32(raw)};
}

// Four-byte fields are pids and CPUs, where -1 has a meaning.
static inline void pb_push_sample_field(lua_State *L, const struct pb_sample_field *field,
                                        const struct pb_format *format, const uint8_t *part)
{
    if (field->width == sizeof(uint64_t))
        lua_pushinteger(L, (lua_Integer)pb_u64(part));
    else if (field->width == sizeof(uint32_t))
        lua_pushinteger(L, (int32_t)pb_u32(part + field->offset));
    else
        field->push(L, format, part);
}

static inline void pb_push_located_field(lua_State *L, const struct pb_sample_field *field,
                                         const struct pb_record *record,
                                         const struct pb_offsets *offsets)
{
    const struct pb_format *format = &record->stream->format;
    const uint8_t *part = record->bytes + pb_offset_of(format, offsets, field->part);
    if (field->part == PB_PART_BRANCH_STACK && offsets->has_group_counters) {
        struct pb_format counted = pb_with_branch_counters(*format);
        field->push(L, &counted, part);
    } else {
        pb_push_sample_field(L, field, format, part);
    }
}

// stream.c
void pb_open_streams(lua_State *L);
const struct pb_stream *pb_check_stream(lua_State *L, int index);

// From an attr, or a table with some of its fields, at an absolute index.
struct pb_format pb_format_of_attr(lua_State *L, int attr);

// registers.c. The machine is named as by uname.
const pb_register_names *pb_registers_of(const char *machine);

// record.c
const char *pb_record_kind(uint32_t type);

// Pushes a record's table. Gives false if some of it had to be left as bytes, in `raw`.
bool pb_push_record(lua_State *L, const struct pb_record *record);

// Pushes a table with `kind`, `event`, the ring's `cpu`, and room for `more` keys.
void pb_start_record(lua_State *L, const struct pb_record *record, const char *kind, int more);

// sample.c
extern const struct pb_sample_field PB_SAMPLE_FIELDS[]; // ends with a NULL name
const char *pb_cpumode(const struct pb_record *record);
bool pb_push_sample(lua_State *L, const struct pb_record *record, const struct pb_offsets *offsets);

// Calls the builder on top of the stack with a sample's values, which leaves its table there. Gives
// false, having popped the builder, if the sample is one that builders do not cover. `metatable`
// is a pseudo-index.
bool pb_build_sample(lua_State *L, const struct pb_record *record, int metatable);
void pb_push_sample_id(lua_State *L, const struct pb_record *record);

// parts.c and data_source.c: each takes a part whose size has been checked.
void pb_push_read(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_callchain(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_branch_stack(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_regs_user(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_regs_intr(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_stack_user(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_weight_struct(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_first_weight(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_aux(lua_State *L, const struct pb_format *format, const uint8_t *at);
void pb_push_data_source(lua_State *L, const struct pb_format *format, const uint8_t *at);

#endif
