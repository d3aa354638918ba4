// Samples, and the sample_id that ends the other kinds of record.
#include "base/printable.h"
#include "ring/decode.h"

enum { DECODER_SLOTS = 10 };

const struct pb_sample_field PB_SAMPLE_FIELDS[] = {
    {"identifier", PB_PART_IDENTIFIER, 0, 8, NULL},
    {"ip", PB_PART_IP, 0, 8, NULL},
    {"pid", PB_PART_TID, 0, 4, NULL},
    {"tid", PB_PART_TID, 4, 4, NULL},
    {"time", PB_PART_TIME, 0, 8, NULL},
    {"addr", PB_PART_ADDR, 0, 8, NULL},
    {"id", PB_PART_ID, 0, 8, NULL},
    {"stream_id", PB_PART_STREAM_ID, 0, 8, NULL},
    {"cpu", PB_PART_CPU, 0, 4, NULL},
    {"period", PB_PART_PERIOD, 0, 8, NULL},
    {"read", PB_PART_READ, 0, 0, pb_push_read},
    {"callchain", PB_PART_CALLCHAIN, 0, 0, pb_push_callchain},
    {"branch_stack", PB_PART_BRANCH_STACK, 0, 0, pb_push_branch_stack},
    {"regs_user", PB_PART_REGS_USER, 0, 0, pb_push_regs_user},
    {"stack_user", PB_PART_STACK_USER, 0, 0, pb_push_stack_user},
    {"weight", PB_PART_WEIGHT, 0, 8, NULL},
    {"weight", PB_PART_WEIGHT_STRUCT, 0, 0, pb_push_first_weight},
    {"weight_struct", PB_PART_WEIGHT_STRUCT, 0, 0, pb_push_weight_struct},
    {"data_src", PB_PART_DATA_SRC, 0, 0, pb_push_data_source},
    {"transaction", PB_PART_TRANSACTION, 0, 8, NULL},
    {"regs_intr", PB_PART_REGS_INTR, 0, 0, pb_push_regs_intr},
    {"phys_addr", PB_PART_PHYS_ADDR, 0, 8, NULL},
    {"cgroup", PB_PART_CGROUP, 0, 8, NULL},
    {"data_page_size", PB_PART_DATA_PAGE_SIZE, 0, 8, NULL},
    {"code_page_size", PB_PART_CODE_PAGE_SIZE, 0, 8, NULL},
    {"aux", PB_PART_AUX, 0, 0, pb_push_aux},
    {NULL, 0, 0, 0, NULL},
};

_Static_assert(sizeof PB_SAMPLE_FIELDS / sizeof PB_SAMPLE_FIELDS[0] <= PB_MOST_SAMPLE_FIELDS,
               "a stream has room for every field");

const char *pb_cpumode(const struct pb_record *record)
{
    static const char *const MODES[PERF_RECORD_MISC_CPUMODE_MASK + 1] = {
        "unknown",      "kernel",     "user",    "hypervisor",
        "guest_kernel", "guest_user", "unknown", "unknown",
    };
    return MODES[pb_record_misc(record) & PERF_RECORD_MISC_CPUMODE_MASK];
}

static bool set_payload(lua_State *L, const struct pb_layout *layout, struct pb_payload payload)
{
    if (layout && payload.size >= layout->least) {
        pb_layout_push(L, layout, payload.bytes, payload.size);
        lua_setfield(L, -2, "data");
        return true;
    }
    lua_pushlstring(L, (const char *)payload.bytes, payload.size);
    lua_setfield(L, -2, "raw");
    return !layout;
}

bool pb_push_sample(lua_State *L, const struct pb_record *record, const struct pb_offsets *offsets)
{
    const struct pb_stream *stream = record->stream;
    const struct pb_format *format = &stream->format;
    bool has_payload = stream->bare || format->sample_type & PERF_SAMPLE_RAW;
    bool has_ip = format->sample_type & PERF_SAMPLE_IP;
    bool is_exact = has_ip && pb_record_misc(record) & PERF_RECORD_MISC_EXACT_IP;
    struct pb_record common = *record;
    if (format->sample_type & PERF_SAMPLE_CPU)
        common.cpu = -1;
    pb_start_record(L, &common, "sample", stream->field_count + has_payload + has_ip + is_exact);
    for (unsigned i = 0; i < stream->field_count; i++) {
        const struct pb_sample_field *field = stream->fields[i];
        pb_push_located_field(L, field, record, offsets);
        lua_setfield(L, -2, field->name);
    }
    if (has_ip)
        pb_set_string(L, "cpumode", pb_cpumode(record));
    if (is_exact)
        pb_set_boolean(L, "exact_ip", true);
    return !has_payload || set_payload(L, stream->layout, pb_payload_of(record, offsets));
}

// A struct gives one value for each member, and anything else gives itself.
static void push_payload_values(lua_State *L, const struct pb_layout *layout,
                                struct pb_payload payload)
{
    if (!layout) {
        lua_pushlstring(L, (const char *)payload.bytes, payload.size);
        return;
    }
    const struct pb_node *root = layout->nodes;
    if (root->kind != PB_STRUCT) {
        pb_layout_push(L, layout, payload.bytes, payload.size);
        return;
    }
    for (const struct pb_node *node = root + 1; node < root + root->span; node += node->span) {
        const uint8_t *at = payload.bytes + node->offset;
        bool is_plain = node->kind == PB_UNSIGNED && node->bit_size == 0;
        if (is_plain && node->size == sizeof(uint64_t))
            lua_pushinteger(L, (lua_Integer)pb_u64(at));
        else if (is_plain && node->size == sizeof(uint32_t))
            lua_pushinteger(L, pb_u32(at));
        else
            pb_selection_push(L, &(struct pb_selection){node, node->offset, 0}, payload.bytes,
                              payload.size);
    }
}

// The values are: the ring's CPU, the stream's fields, cpumode if there is an ip, and the payload.
bool pb_build_sample(lua_State *L, const struct pb_record *record, int metatable)
{
    const struct pb_stream *stream = record->stream;
    const struct pb_format *format = &stream->format;
    const struct pb_layout *layout = stream->layout;
    struct pb_offsets offsets;
    struct pb_payload payload = {NULL, 0};
    bool is_whole = pb_locate_sample(record, &offsets);
    if (is_whole && (stream->bare || format->sample_type & PERF_SAMPLE_RAW))
        payload = pb_payload_of(record, &offsets);
    int members = layout && layout->nodes->kind == PB_STRUCT ? (int)layout->nodes->count : 1;
    if (!is_whole || (layout && payload.size < layout->least) ||
        !lua_checkstack(L, stream->field_count + members + DECODER_SLOTS)) {
        lua_pop(L, 1);
        return false;
    }
    int builder = lua_gettop(L);
    if (record->cpu >= 0)
        lua_pushinteger(L, record->cpu);
    else
        lua_pushnil(L);
    for (unsigned i = 0; i < stream->field_count; i++)
        pb_push_located_field(L, stream->fields[i], record, &offsets);
    bool has_ip = format->sample_type & PERF_SAMPLE_IP;
    if (has_ip)
        lua_pushstring(L, pb_cpumode(record));
    if (payload.bytes)
        push_payload_values(L, layout, payload);
    lua_call(L, lua_gettop(L) - builder, 2); // the record, and its `data` if that was built too
    if (!lua_isnil(L, -1)) {
        lua_pushvalue(L, metatable);
        lua_setmetatable(L, -2);
    }
    lua_copy(L, metatable, -1);
    lua_setmetatable(L, -2);
    if (has_ip && pb_record_misc(record) & PERF_RECORD_MISC_EXACT_IP)
        pb_set_boolean(L, "exact_ip", true);
    return true;
}

void pb_push_sample_id(lua_State *L, const struct pb_record *record)
{
    const struct pb_format *format = &record->stream->format;
    pb_new_printable(L, 0, format->trailer_size / PB_WORD + 1);
    for (const struct pb_sample_field *field = PB_SAMPLE_FIELDS; field->part < PB_PART_READ;
         field++) {
        const uint8_t *part = pb_find_part(format, record->bytes, record->size, field->part);
        if (!part)
            continue;
        pb_push_sample_field(L, field, format, part);
        lua_setfield(L, -2, field->name);
    }
}
