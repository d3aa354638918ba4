// The kinds of record. One table gives each kind's name and fields.
#include "base/printable.h"
#include "ring/decode.h"

enum { MISC_MMAP_BUILD_ID = 1 << 14, LONGEST_BUILD_ID = 20, BPF_TAG_BYTES = 8 };

// What is left of a record's body.
struct input {
    const struct pb_record *record;
    const uint8_t *at;
    size_t left;
};

// Sets `key`, or more than one key, from the input. Gives false if that is too short.
typedef bool field_reader(lua_State *L, struct input *input, const char *key);

static const uint8_t *consume(struct input *input, size_t size)
{
    if (size > input->left)
        return NULL;
    input->at += size;
    input->left -= size;
    return input->at - size;
}

static bool u64(lua_State *L, struct input *input, const char *key)
{
    const uint8_t *at = consume(input, sizeof(uint64_t));
    if (at)
        pb_set_integer(L, key, pb_u64(at));
    return at;
}

static bool u32(lua_State *L, struct input *input, const char *key)
{
    const uint8_t *at = consume(input, sizeof(uint32_t));
    if (at)
        pb_set_integer(L, key, pb_u32(at));
    return at;
}

static bool u16(lua_State *L, struct input *input, const char *key)
{
    const uint8_t *at = consume(input, sizeof(uint16_t));
    if (at)
        pb_set_integer(L, key, pb_u16(at));
    return at;
}

// A task that has been reaped has the id -1.
static bool task(lua_State *L, struct input *input, const char *key)
{
    const uint8_t *at = consume(input, sizeof(uint32_t));
    if (at)
        pb_set_integer(L, key, (uint64_t)(int32_t)pb_u32(at));
    return at;
}

static bool bytes(lua_State *L, struct input *input, const char *key, size_t size)
{
    const uint8_t *at = consume(input, size);
    if (at) {
        lua_pushlstring(L, (const char *)at, size);
        lua_setfield(L, -2, key);
    }
    return at;
}

static bool text(lua_State *L, struct input *input, const char *key)
{
    return bytes(L, input, key, strnlen((const char *)input->at, input->left));
}

static void set_hexadecimal(lua_State *L, const char *key, const uint8_t *at, size_t size)
{
    static const char DIGITS[] = "0123456789abcdef";
    char digits[2 * LONGEST_BUILD_ID];
    for (size_t i = 0; i < size; i++) {
        digits[2 * i] = DIGITS[at[i] >> 4];
        digits[2 * i + 1] = DIGITS[at[i] & 15];
    }
    lua_pushlstring(L, digits, 2 * size);
    lua_setfield(L, -2, key);
}

static bool tag(lua_State *L, struct input *input, const char *key)
{
    const uint8_t *at = consume(input, BPF_TAG_BYTES);
    if (at)
        set_hexadecimal(L, key, at, BPF_TAG_BYTES);
    return at;
}

// An mmap2 record names its file either by device and inode or by build id.
static bool file_identity(lua_State *L, struct input *input, const char *key)
{
    if (!(pb_record_misc(input->record) & MISC_MMAP_BUILD_ID))
        return u32(L, input, "maj") && u32(L, input, "min") && u64(L, input, "ino") &&
               u64(L, input, "ino_generation");
    const uint8_t *at = consume(input, 4 + LONGEST_BUILD_ID);
    if (!at || at[0] > LONGEST_BUILD_ID)
        return false;
    set_hexadecimal(L, key, at + 4, at[0]);
    return true;
}

// Bits 13 and 14 of the header's `misc` mean something different in each kind.
static bool misc_13(lua_State *L, struct input *input, const char *key)
{
    pb_set_boolean(L, key, pb_record_misc(input->record) >> 13 & 1);
    return true;
}

static bool misc_14(lua_State *L, struct input *input, const char *key)
{
    pb_set_boolean(L, key, pb_record_misc(input->record) >> 14 & 1);
    return true;
}

static bool enumerated(lua_State *L, struct input *input, const char *key,
                       const char *const names[3])
{
    const uint8_t *at = consume(input, sizeof(uint16_t));
    if (at)
        pb_set_string(L, key, names[pb_u16(at) < 3 ? pb_u16(at) : 0]);
    return at;
}

static bool ksymbol_type(lua_State *L, struct input *input, const char *key)
{
    return enumerated(L, input, key, (const char *const[]){"unknown", "bpf", "ool"});
}

static bool bpf_event_type(lua_State *L, struct input *input, const char *key)
{
    return enumerated(L, input, key, (const char *const[]){"unknown", "prog_load", "prog_unload"});
}

static bool ksymbol_flags(lua_State *L, struct input *input, const char *key)
{
    if (input->left >= sizeof(uint16_t))
        pb_set_boolean(L, "unregister", pb_u16(input->at) & 1);
    return u16(L, input, key);
}

static bool counts(lua_State *L, struct input *input, const char *key)
{
    const struct pb_format *format = &input->record->stream->format;
    if (pb_read_size(format->read_format, input->at, input->left) == 0)
        return false;
    pb_push_read(L, format, input->at);
    lua_setfield(L, -2, key);
    return true;
}

static bool callchain(lua_State *L, struct input *input, const char *key)
{
    const uint8_t *at = consume(input, PB_WORD);
    if (!at || pb_u64(at) > input->left / PB_WORD)
        return false;
    pb_push_callchain(L, NULL, at);
    lua_setfield(L, -2, key);
    return true;
}

static bool namespaces(lua_State *L, struct input *input, const char *key)
{
    static const char *const NAMES[] = {"net", "uts", "ipc", "pid", "user", "mnt", "cgroup"};
    enum { NAMED = sizeof NAMES / sizeof NAMES[0], ENTRY_SIZE = 2 * PB_WORD };
    const uint8_t *at = consume(input, PB_WORD);
    if (!at || pb_u64(at) > input->left / ENTRY_SIZE)
        return false;
    pb_new_printable(L, 0, NAMED);
    for (size_t i = 0; i < pb_u64(at); i++) {
        pb_new_printable(L, 0, 2);
        u64(L, input, "dev");
        u64(L, input, "inode");
        if (i < NAMED)
            lua_setfield(L, -2, NAMES[i]);
        else
            lua_rawseti(L, -2, (lua_Integer)i);
    }
    lua_setfield(L, -2, key);
    return true;
}

static bool poked_bytes(lua_State *L, struct input *input, const char *key)
{
    (void)key;
    const uint8_t *lengths = input->at;
    return u16(L, input, "old_len") && u16(L, input, "new_len") &&
           bytes(L, input, "old_bytes", pb_u16(lengths)) &&
           bytes(L, input, "new_bytes", pb_u16(lengths + sizeof(uint16_t)));
}

// clang-format off
#define TASK {"pid", task}, {"tid", task}
#define MAPPING TASK, {"addr", u64}, {"len", u64}, {"pgoff", u64}, {"mmap_data", misc_13}
#define FAMILY {"pid", task}, {"ppid", task}, {"tid", task}, {"ptid", task}, {"time", u64}
#define THROTTLING {"time", u64}, {"id", u64}, {"stream_id", u64}
#define SWITCHING {"out", misc_13}, {"preempt", misc_14}

// By PERF_RECORD_* number. The fields end at the first that has no key.
static const struct kind {
    const char *name;
    struct field {
        const char *key;
        field_reader *read;
    } fields[11];
} KINDS[PB_RECORD_TYPES] = {
    [0] = {"unknown", {{NULL, NULL}}},
    [1] = {"mmap", {MAPPING, {"filename", text}}},
    [2] = {"lost", {{"id", u64}, {"lost", u64}}},
    [3] = {"comm", {TASK, {"comm", text}, {"exec", misc_13}}},
    [4] = {"exit", {FAMILY}},
    [5] = {"throttle", {THROTTLING}},
    [6] = {"unthrottle", {THROTTLING}},
    [7] = {"fork", {FAMILY}},
    [8] = {"read", {TASK, {"read", counts}}},
    [9] = {"sample", {{NULL, NULL}}},
    [10] = {"mmap2", {MAPPING, {"build_id", file_identity}, {"prot", u32}, {"flags", u32},
                      {"filename", text}}},
    [11] = {"aux", {{"aux_offset", u64}, {"aux_size", u64}, {"flags", u64}}},
    [12] = {"itrace_start", {TASK}},
    [13] = {"lost_samples", {{"lost", u64}}},
    [14] = {"switch", {SWITCHING}},
    [15] = {"switch_cpu_wide", {SWITCHING, {"next_prev_pid", task}, {"next_prev_tid", task}}},
    [16] = {"namespaces", {TASK, {"namespaces", namespaces}}},
    [17] = {"ksymbol", {{"addr", u64}, {"len", u32}, {"ksym_type", ksymbol_type},
                        {"flags", ksymbol_flags}, {"name", text}}},
    [18] = {"bpf_event", {{"type", bpf_event_type}, {"flags", u16}, {"id", u32}, {"tag", tag}}},
    [19] = {"cgroup", {{"id", u64}, {"path", text}}},
    [20] = {"text_poke", {{"addr", u64}, {"bytes", poked_bytes}}},
    [21] = {"aux_output_hw_id", {{"hw_id", u64}}},
    [22] = {"callchain_deferred", {{"cookie", u64}, {"callchain", callchain}}},
};
// clang-format on

const char *pb_record_kind(uint32_t type)
{
    return KINDS[type].name;
}

void pb_start_record(lua_State *L, const struct pb_record *record, const char *kind, int more)
{
    pb_new_printable(L, 0, 2 + (record->cpu >= 0) + more);
    pb_set_string(L, "kind", kind);
    pb_set_string(L, "event", record->stream->name);
    if (record->cpu >= 0)
        pb_set_integer(L, "cpu", (uint64_t)record->cpu);
}

static void push_unknown(lua_State *L, const struct pb_record *record)
{
    struct input body = {record, record->bytes + PB_HEADER_SIZE, record->size - PB_HEADER_SIZE};
    pb_start_record(L, record, KINDS[0].name, 3);
    pb_set_integer(L, "type", pb_u32(record->bytes));
    pb_set_integer(L, "misc", pb_record_misc(record));
    bytes(L, &body, "raw", body.left);
}

// Pushes nothing, and gives false, if the record is too short for its kind.
static bool push_side_band(lua_State *L, const struct pb_record *record)
{
    const struct pb_format *format = &record->stream->format;
    size_t framing = (size_t)PB_HEADER_SIZE + format->trailer_size;
    if (record->size < framing)
        return false;
    struct input body = {record, record->bytes + PB_HEADER_SIZE, record->size - framing};
    const struct kind *kind = &KINDS[record->type];
    pb_start_record(L, record, kind->name, 5);
    for (const struct field *field = kind->fields; field->key; field++) {
        if (!field->read(L, &body, field->key)) {
            lua_pop(L, 1);
            return false;
        }
    }
    const uint8_t *cpu = pb_find_part(format, record->bytes, record->size, PB_PART_CPU);
    if (cpu)
        pb_set_integer(L, "cpu", pb_u32(cpu));
    if (format->sample_id_all) {
        pb_push_sample_id(L, record);
        lua_setfield(L, -2, "sample_id");
    }
    return true;
}

bool pb_push_record(lua_State *L, const struct pb_record *record)
{
    struct pb_offsets offsets;
    if (record->type == PERF_RECORD_SAMPLE) {
        if (pb_locate_sample(record, &offsets))
            return pb_push_sample(L, record, &offsets);
    } else if (record->type != 0 && push_side_band(L, record)) {
        return true;
    }
    push_unknown(L, record);
    return record->type == 0;
}
