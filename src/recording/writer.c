// Appends records to a perf.data file so that it is whole after every batch. The header gives the
// size of the records, and the table of features must follow them directly. So each batch is
// written with a new table behind it, and the bytes that cover the old table go last.
#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "recording/perf_data.h"
#include "ring/cursor.h"

enum { BATCH_BYTES = 256 << 10, LARGEST_TABLE = 1024, DATA_SIZE_AT = 48 };

struct writer {
    struct pb_handle handle;
    int fd;
    int error; // the first; no record is written after it
    uint64_t largest_file;
    uint64_t data_start, data_size;
    uint64_t samples, first_time, last_time; // of what has been written
    bool is_in_round;
    size_t table_size;
    uint8_t table[LARGEST_TABLE];
    size_t used;
    uint64_t batch_samples;
    uint8_t batch[BATCH_BYTES + PB_LARGEST_RECORD + LARGEST_TABLE];
};

static const struct pb_class WRITER;

// Gives an errno, or 0. Writing past the limit on files' size would raise SIGXFSZ.
static int write_at(const struct writer *writer, uint64_t offset, const void *bytes, size_t size)
{
    if (offset + size > writer->largest_file)
        return EFBIG;
    for (size_t done = 0; done < size;) {
        ssize_t written =
            pwrite(writer->fd, (const uint8_t *)bytes + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return errno;
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}

// Writes the first `size` bytes of the batch. A full disk fails the first step, which harms
// nothing.
static int commit(struct writer *writer, size_t size)
{
    uint64_t end = writer->data_start + writer->data_size, data_size = writer->data_size + size;
    size_t table_size = writer->table_size;
    memcpy(writer->batch + size, writer->table, table_size);
    int error = write_at(writer, end + table_size, writer->batch + table_size, size);
    if (error && ftruncate(writer->fd, (off_t)(end + table_size)) != 0)
        return error;
    error = error ? error : write_at(writer, end, writer->batch, table_size);
    error = error ? error : write_at(writer, DATA_SIZE_AT, &data_size, sizeof data_size);
    if (!error)
        writer->data_size = data_size;
    return error;
}

// Keeps the whole records in the first half of the batch.
static void halve_batch(struct writer *writer)
{
    size_t kept = 0;
    writer->batch_samples = 0;
    for (;;) {
        size_t size = pb_size_in_header(writer->batch + kept);
        if (size < PB_HEADER_SIZE || kept + size > writer->used / 2)
            break;
        writer->batch_samples += pb_u32(writer->batch + kept) == PERF_RECORD_SAMPLE;
        kept += size;
    }
    writer->used = kept;
}

static void flush(struct writer *writer)
{
    for (int error; writer->used > 0 && (error = commit(writer, writer->used)) != 0;) {
        writer->error = writer->error ? writer->error : error;
        halve_batch(writer);
    }
    writer->samples += writer->batch_samples;
    writer->used = writer->batch_samples = 0;
}

// For a record that has just been put at the batch's end.
static void count_in(struct writer *writer, size_t size)
{
    writer->used += size;
    writer->is_in_round = true;
    if (writer->used >= BATCH_BYTES)
        flush(writer);
}

static void take_record(void *context, const struct pb_record *record)
{
    struct writer *writer = context;
    const struct pb_format *format = &record->stream->format;
    if (!writer->handle.open || writer->error || record->size >= PB_LARGEST_RECORD ||
        record->stream->bare)
        return;
    if (record->type == PERF_RECORD_SAMPLE) {
        const uint8_t *at = pb_find_part(format, record->bytes, record->size, PB_PART_TIME);
        uint64_t time = at ? pb_u64(at) : 0;
        writer->first_time =
            writer->first_time && writer->first_time < time ? writer->first_time : time;
        writer->last_time = writer->last_time > time ? writer->last_time : time;
        writer->batch_samples++;
    }
    count_in(writer,
             pb_copy_trimmed(format, record->bytes, record->size, writer->batch + writer->used));
}

static void add_record(struct writer *writer, const void *bytes, size_t size)
{
    if (writer->error)
        return;
    memcpy(writer->batch + writer->used, bytes, size);
    count_in(writer, size);
}

static struct writer *check_writer(lua_State *L)
{
    return pb_check_handle(L, 1, &WRITER);
}

static int succeed_unless(lua_State *L, int error)
{
    return error ? pb_refuse(L, error, "write") : pb_succeed(L);
}

// core.open_writer(path). Only its owner may read the file, which holds addresses and stacks.
static int core_open_writer(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    struct writer *writer = pb_new_handle(L, &WRITER);
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    writer->largest_file = limit.rlim_cur;
    writer->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
    writer->handle.open = writer->fd >= 0;
    return writer->handle.open ? 1 : pb_refuse(L, errno, "%s", path);
}

// writer:put(offset, bytes): for all that is no record.
static int writer_put(lua_State *L)
{
    uint64_t offset = (uint64_t)pb_check_range(L, 2, "offset", 0, LUA_MAXINTEGER / 2);
    size_t size;
    const char *bytes = pb_check_bytes(L, 3, "bytes", &size);
    return succeed_unless(L, write_at(check_writer(L), offset, bytes, size));
}

// writer:begin(data_start, table, cursor): takes those of the cursor's records that have no
// callback.
static int writer_begin(lua_State *L)
{
    struct writer *writer = check_writer(L);
    size_t size;
    const char *table = pb_check_bytes(L, 3, "table", &size);
    if (size > LARGEST_TABLE)
        pb_raise(L, "the table of features is too large");
    writer->data_start = (uint64_t)pb_check_range(L, 2, "data_start", 0, LUA_MAXINTEGER / 2);
    writer->table_size = size;
    memcpy(writer->table, table, size);
    pb_set_record_tap(L, 4, take_record, 1);
    return 0;
}

static int writer_add(lua_State *L)
{
    size_t size;
    const char *record = pb_check_bytes(L, 2, "record", &size);
    if (size < PB_HEADER_SIZE || size != pb_size_in_header((const uint8_t *)record))
        pb_raise(L, "a record must have the size that its header gives");
    add_record(check_writer(L), record, size);
    return 0;
}

// writer:flush(ends_round): a round ends once every ring has been emptied.
static int writer_flush(lua_State *L)
{
    static const struct perf_event_header ROUND = {PB_FINISHED_ROUND, 0, sizeof ROUND};
    struct writer *writer = check_writer(L);
    if (writer->is_in_round && lua_toboolean(L, 2)) {
        add_record(writer, &ROUND, sizeof ROUND);
        writer->is_in_round = false;
    }
    flush(writer);
    return succeed_unless(L, writer->error);
}

// The size of the records, how many are samples, and the times of the first and the last of those.
static int writer_tally(lua_State *L)
{
    const struct writer *writer = check_writer(L);
    lua_pushinteger(L, (lua_Integer)writer->data_size);
    lua_pushinteger(L, (lua_Integer)writer->samples);
    lua_pushinteger(L, (lua_Integer)writer->first_time);
    lua_pushinteger(L, (lua_Integer)writer->last_time);
    return 4;
}

static void writer_release(void *handle)
{
    close(((struct writer *)handle)->fd);
}

static const luaL_Reg METHODS[] = {
    {"put", writer_put},     {"begin", writer_begin}, {"add", writer_add},
    {"flush", writer_flush}, {"tally", writer_tally}, {NULL, NULL},
};

static const struct pb_class WRITER = {
    .name = "perfbpf.writer",
    .size = sizeof(struct writer),
    .methods = METHODS,
    .release = writer_release,
};

void pb_open_writer(lua_State *L)
{
    pb_define_class(L, &WRITER);
    lua_pushcfunction(L, core_open_writer);
    lua_setfield(L, -2, "open_writer");
}
