// Streams: the description of one event's records, as Lua makes it.
#include <lauxlib.h>
#include <sys/utsname.h>

#include "base/check.h"
#include "base/error.h"
#include "ring/decode.h"

#define STREAM "perfbpf.record_stream"

enum { NAME_VALUE = 1, LAYOUT_VALUE };

const struct pb_stream *pb_check_stream(lua_State *L, int index)
{
    const struct pb_stream *stream = luaL_testudata(L, index, STREAM);
    if (!stream)
        pb_raise_type(L, index, "stream", "a record stream");
    return stream;
}

static uint64_t attr_integer(lua_State *L, int attr, const char *name)
{
    lua_getfield(L, attr, name);
    uint64_t value = lua_isnil(L, -1) ? 0 : (uint64_t)pb_check_integer(L, -1, name);
    lua_pop(L, 1);
    return value;
}

struct pb_format pb_format_of_attr(lua_State *L, int attr)
{
    struct pb_format format = {
        .sample_type = attr_integer(L, attr, "sample_type"),
        .read_format = attr_integer(L, attr, "read_format"),
        .branch_sample_type = attr_integer(L, attr, "branch_sample_type"),
        .regs_user = attr_integer(L, attr, "sample_regs_user"),
        .regs_intr = attr_integer(L, attr, "sample_regs_intr"),
    };
    lua_getfield(L, attr, "sample_id_all");
    format.sample_id_all = lua_toboolean(L, -1);
    lua_pop(L, 1);
    pb_format_compile(&format);
    return format;
}

// core.record_stream(name, attr, layout, machine, shows_padding_below); without an attr it
// describes a BPF ring buffer.
static int core_record_stream(lua_State *L)
{
    lua_settop(L, 5);
    struct utsname own = {0};
    uname(&own);
    const char *machine = pb_opt_cstring(L, 4, "machine");
    struct pb_stream described = {
        .name = pb_opt_cstring(L, 1, "name"),
        .bare = lua_isnil(L, 2),
        .layout = lua_isnil(L, 3) ? NULL : pb_check_layout(L, 3),
        .shows_padding_below = (uint32_t)pb_opt_int(L, 5, "size", 0),
    };
    if (!described.bare)
        described.format = pb_format_of_attr(L, 2);
    described.format.registers = pb_registers_of(machine ? machine : own.machine);
    for (const struct pb_sample_field *field = PB_SAMPLE_FIELDS; field->name; field++)
        if (pb_format_has(&described.format, field->part))
            described.fields[described.field_count++] = field;
    *(struct pb_stream *)lua_newuserdatauv(L, sizeof described, 2) = described;
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, NAME_VALUE);
    lua_pushvalue(L, 3);
    lua_setiuservalue(L, -2, LAYOUT_VALUE);
    luaL_setmetatable(L, STREAM);
    return 1;
}

static int stream_decode(lua_State *L)
{
    struct pb_record record = {.stream = pb_check_stream(L, 1), .cpu = -1};
    size_t size;
    record.bytes = (const uint8_t *)pb_check_bytes(L, 2, "record", &size);
    if (size > INT32_MAX || (!record.stream->bare && size < PB_HEADER_SIZE))
        pb_raise(L, "a record cannot be %I bytes long", (lua_Integer)size);
    record.size = (uint32_t)size;
    record.type = record.stream->bare ? PERF_RECORD_SAMPLE : pb_record_type(record.bytes);
    lua_pushboolean(L, pb_push_record(L, &record));
    return 2;
}

static int stream_field_names(lua_State *L)
{
    const struct pb_stream *stream = pb_check_stream(L, 1);
    lua_createtable(L, stream->field_count, 0);
    for (int i = 0; i < stream->field_count; i++) {
        lua_pushstring(L, stream->fields[i]->name);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static int core_record_types(lua_State *L)
{
    lua_createtable(L, 0, PB_RECORD_TYPES);
    for (uint32_t type = 0; type < PB_RECORD_TYPES; type++)
        pb_set_integer(L, pb_record_kind(type), type);
    return 1;
}

static int core_data_source(lua_State *L)
{
    uint64_t word = (uint64_t)pb_check_integer(L, 1, "data_src");
    pb_push_data_source(L, NULL, (const uint8_t *)&word);
    return 1;
}

void pb_open_streams(lua_State *L)
{
    static const luaL_Reg METHODS[] = {
        {"decode", stream_decode},
        {"field_names", stream_field_names},
        {NULL, NULL},
    };
    static const luaL_Reg FUNCTIONS[] = {
        {"record_stream", core_record_stream},
        {"record_types", core_record_types},
        {"data_source", core_data_source},
        {NULL, NULL},
    };
    luaL_newmetatable(L, STREAM);
    luaL_newlib(L, METHODS);
    lua_setfield(L, -2, "__index");
    pb_set_string(L, "__metatable", STREAM);
    lua_pop(L, 1);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
