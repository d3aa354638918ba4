// run: -max_len=6000
// Any bytes, as a ring of any event, through every way of reading one. The ring is a memory file,
// since a sanitizer cannot see past the end of a mapping; each record is also decoded from a heap
// block of exactly its size.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ring/decode.h"
#include "state.h"

// The input starts with these, and the rest is the ring's contents.
struct settings {
    uint32_t sample_type, branch_sample_type;
    uint16_t regs_user, regs_intr, start;
    uint8_t read_format, choices;
};

static const char SCRIPT[] =
    "local core = require 'perfbpf.native'\n"
    "local Streams = require 'perfbpf.records.streams'\n"
    "local types = require 'perfbpf.types'\n"
    "local byte = types.parse('u8', 'type')\n"
    "local payloads = {\n"
    "  types.parse({ { 'a', 'u64' }, { 'b', 's32', bits = 5 }, { 'c', 'char[6]' } }, 'type'),\n"
    "  types.parse('u16[3]', 'type'),\n"
    "  { kind = 'struct', size = 8, fields = {\n"
    "    { name = 'a', offset = 0, type = { kind = 'dynamic', size = 4, element = byte } },\n"
    "    { name = 'c', offset = 4, type = { kind = 'dynamic', size = 4, relative = true,\n"
    "      element = { kind = 'string', size = 1 } } } } },\n"
    "}\n"
    "local function nothing() end\n"
    "return function(attr, choices, fd, size)\n"
    "  local streams = Streams.new()\n"
    "  attr.sample_id_all = choices & 1 ~= 0\n"
    "  local payload = attr.sample_type & 1024 ~= 0 and payloads[choices >> 1 & 3] or nil\n"
    "  streams:add('first', attr, payload)\n"
    "  streams:add('second', { sample_type = 65540, sample_id_all = true })\n"
    "  local overwrite, ordered = choices & 24 == 24, choices & 8 ~= 0\n"
    "  local ring <close> = assert(core.map_perf_ring(fd, size, 0, overwrite))\n"
    "  local cursor = core.ring_cursor(streams.list, { ring }, { choices >> 5 & 1 },\n"
    "    { 0, 1 }, { 1, 2 }, ordered, true)\n"
    "  cursor:set_handled(0x7fffff)\n"
    "  cursor:begin(false)\n"
    "  local names = streams:field_names()\n"
    "  table.insert(names, choices & 64 ~= 0 and 'cpumode' or 'cpu')\n"
    "  local next_one = choices & 128 ~= 0 and cursor:records(streams.builders, nothing)\n"
    "    or choices & 64 ~= 0 and cursor:fields(nothing, nothing, table.unpack(names))\n"
    "    or cursor:fields(nothing, nothing, 'cpu', payload == payloads[1] and 'data.a' or 'time')\n"
    "  for _ in assert(next_one) do end\n"
    "  return streams.list[1]\n"
    "end\n";

static lua_State *L;
static int ring_file;
static size_t ring_size;
static struct perf_event_mmap_page *control;

static void start(void)
{
    L = start_lua(SCRIPT);
    ring_size = (size_t)sysconf(_SC_PAGESIZE);
    ring_file = memfd_create("ring", MFD_CLOEXEC);
    if (ftruncate(ring_file, (off_t)(2 * ring_size)) != 0)
        abort();
    control = mmap(NULL, 2 * ring_size, PROT_READ | PROT_WRITE, MAP_SHARED, ring_file, 0);
}

static void fill_ring(const struct settings *settings, const uint8_t *bytes, size_t size)
{
    bool backward = (settings->choices & 24) == 24;
    uint64_t tail = backward ? -size : settings->start & ~7U;
    uint8_t *data = (uint8_t *)control + ring_size;
    memset(data, 0, ring_size);
    for (size_t i = 0; i < size; i++)
        data[(tail + i) & (ring_size - 1)] = bytes[i];
    control->data_tail = tail;
    control->data_head = backward ? tail : tail + size;
}

static void decode_alone(const uint8_t *bytes, size_t size)
{
    if (size < PB_HEADER_SIZE)
        return;
    uint8_t *copy = memcpy(malloc(size), bytes, size);
    struct pb_record record = {copy, (uint32_t)size, pb_record_type(copy), 0,
                               pb_check_stream(L, -1)};
    pb_push_record(L, &record);
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct settings settings;
    if (size < sizeof settings)
        return 0;
    if (!L)
        start();
    memcpy(&settings, bytes, sizeof settings);
    fill_ring(&settings, bytes + sizeof settings, size - sizeof settings);
    lua_pushvalue(L, 1);
    lua_newtable(L);
    pb_set_integer(L, "sample_type", settings.sample_type);
    pb_set_integer(L, "branch_sample_type", settings.branch_sample_type);
    pb_set_integer(L, "read_format", settings.read_format);
    pb_set_integer(L, "sample_regs_user", settings.regs_user * 0x0001000100010001U);
    pb_set_integer(L, "sample_regs_intr", settings.regs_intr);
    lua_pushinteger(L, settings.choices);
    lua_pushinteger(L, ring_file);
    lua_pushinteger(L, (lua_Integer)ring_size);
    require_ok(L, lua_pcall(L, 4, 1, 0));
    decode_alone(bytes + sizeof settings, size - sizeof settings);
    lua_settop(L, 1);
    return 0;
}
