#include "recording/input.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

// The first cause stands.
static enum pb_supply end(struct pb_input *input, enum pb_ending ending)
{
    if (input->ending <= PB_ENDED_WHOLE)
        input->ending = ending;
    return PB_EXHAUSTED;
}

static enum pb_supply fail(struct pb_input *input)
{
    input->error = errno;
    return end(input, PB_ENDED_UNREADABLE);
}

static size_t unread(const struct pb_window *window)
{
    return window->end - window->at;
}

static void compact(struct pb_window *window)
{
    memmove(window->bytes, window->bytes + window->at, unread(window));
    window->end = unread(window);
    window->at = 0;
}

static void advance(struct pb_input *input, size_t size)
{
    input->plain.at += size;
    input->position += size;
}

// A FIFO that has yet to get a writer reads as ended, but does not poll so.
static bool is_pipe_ready(const struct pb_input *input)
{
    return poll(&(struct pollfd){.fd = input->fd, .events = POLLIN}, 1, 0) > 0;
}

static enum pb_supply read_more(struct pb_input *input)
{
    struct pb_window *plain = &input->plain;
    if (!input->is_file && !is_pipe_ready(input))
        return PB_STARVED;
    compact(plain);
    uint64_t offset = input->position + plain->end, left = input->stop - offset;
    size_t room = sizeof plain->bytes - plain->end, wanted = left < room ? left : room;
    ssize_t got = input->is_file
                      ? pread(input->fd, plain->bytes + plain->end, wanted, (off_t)offset)
                      : read(input->fd, plain->bytes + plain->end, wanted);
    if (got < 0)
        return errno == EINTR || errno == EAGAIN ? PB_STARVED : fail(input);
    plain->end += (size_t)got;
    if (got > 0)
        return PB_HAS_READ;
    bool is_short = left > 0 && input->stop != UINT64_MAX;
    bool has_rest = plain->end > 0 || input->owed > 0 || unread(&input->unpacked) > 0;
    return end(input, is_short || has_rest ? PB_ENDED_CUT : PB_ENDED_WHOLE);
}

// A payload may be far larger than the window, and so in a file is not read, but for its last byte.
static void pass_over_payload(struct pb_input *input)
{
    size_t at_hand = input->owed < unread(&input->plain) ? input->owed : unread(&input->plain);
    advance(input, at_hand);
    input->owed -= at_hand;
    uint64_t limit = input->stop < INT64_MAX / 2 ? input->stop : INT64_MAX / 2;
    if (input->is_file && input->owed > 1 && input->position < limit &&
        input->owed <= limit - input->position) {
        input->position += input->owed - 1;
        input->owed = 1;
    }
}

// Any record may be cut in two by the end of a compressed one, so they are all one stream.
static enum pb_supply unpack(struct pb_input *input)
{
    const struct pb_zstd *zstd = pb_load_zstd();
    if (!zstd)
        return end(input, PB_ENDED_WITHOUT_ZSTD);
    if (!input->unpacker)
        input->unpacker = zstd->create();
    if (!input->unpacker)
        return fail(input);
    struct pb_window *window = &input->unpacked;
    compact(window);
    struct pb_zstd_output output = {window->bytes, sizeof window->bytes, window->end};
    if (zstd->is_error(zstd->decompress(input->unpacker, &output, &input->packed)))
        return end(input, PB_ENDED_DAMAGED);
    window->end = output.position;
    input->is_unpacking = input->packed.position < input->packed.size || window->end == output.size;
    return PB_HAS_READ;
}

static enum pb_supply begin_unpacking(struct pb_input *input, struct pb_bytes record)
{
    bool is_aligned = pb_u32(record.at) == PB_COMPRESSED_ALIGNED;
    size_t start = PB_HEADER_SIZE + (is_aligned ? PB_WORD : 0);
    if (record.size < start)
        return end(input, PB_ENDED_DAMAGED);
    uint64_t size = is_aligned ? pb_u64(record.at + PB_HEADER_SIZE) : record.size - start;
    if (size > record.size - start)
        return end(input, PB_ENDED_DAMAGED);
    input->packed = (struct pb_zstd_input){record.at + start, size, 0};
    advance(input, record.size);
    return unpack(input);
}

static bool is_compressed(uint32_t type)
{
    return type == PB_COMPRESSED || type == PB_COMPRESSED_ALIGNED;
}

static bool is_plausible(const uint8_t *header, bool is_unpacked)
{
    uint32_t type = pb_u32(header), size = pb_size_in_header(header);
    if (type == 0 || type > PB_LAST_PLAUSIBLE || size < PB_HEADER_SIZE)
        return false;
    if (type < PB_FIRST_OF_PERF)
        return size % sizeof(uint32_t) == 0;
    if (type == PB_TRACING_DATA || type == PB_AUXTRACE)
        return !is_unpacked && size >= PB_HEADER_SIZE + (type == PB_AUXTRACE ? PB_WORD : 4);
    return !(is_unpacked && is_compressed(type));
}

// Gives PB_STARVED while the window holds no whole record.
static enum pb_supply find_record(struct pb_input *input, struct pb_input_record *record,
                                  bool is_unpacked)
{
    const struct pb_window *window = is_unpacked ? &input->unpacked : &input->plain;
    const uint8_t *header = window->bytes + window->at;
    if (unread(window) < PB_HEADER_SIZE)
        return PB_STARVED;
    if (!is_plausible(header, is_unpacked))
        return end(input, PB_ENDED_DAMAGED);
    record->bytes = (struct pb_bytes){header, pb_size_in_header(header)};
    record->offset = input->is_file && !is_unpacked ? input->position : PB_NOT_IN_FILE;
    record->is_unpacked = is_unpacked;
    return record->bytes.size <= unread(window) ? PB_HAS_RECORD : PB_STARVED;
}

enum pb_supply pb_input_peek(struct pb_input *input, struct pb_input_record *record)
{
    if (input->ending)
        return PB_EXHAUSTED;
    enum pb_supply supply = find_record(input, record, true);
    if (supply != PB_STARVED)
        return supply;
    if (input->is_unpacking)
        return unpack(input);
    if (input->owed)
        pass_over_payload(input);
    supply = find_record(input, record, false);
    if (supply == PB_HAS_RECORD && is_compressed(pb_u32(record->bytes.at)))
        return begin_unpacking(input, record->bytes);
    return supply == PB_STARVED ? read_more(input) : supply;
}

void pb_input_consume(struct pb_input *input, const struct pb_input_record *record)
{
    const uint8_t *header = record->bytes.at;
    if (record->is_unpacked) {
        input->unpacked.at += record->bytes.size;
        return;
    }
    advance(input, record->bytes.size);
    if (pb_u32(header) == PB_AUXTRACE)
        input->owed = pb_u64(header + PB_HEADER_SIZE);
    else if (pb_u32(header) == PB_TRACING_DATA)
        input->owed = pb_u32(header + PB_HEADER_SIZE);
}

enum pb_supply pb_input_take(struct pb_input *input, size_t most, struct pb_bytes *bytes)
{
    if (input->ending || input->is_unpacking)
        return PB_EXHAUSTED;
    if (unread(&input->plain) == 0)
        return read_more(input);
    size_t size = most < unread(&input->plain) ? most : unread(&input->plain);
    *bytes = (struct pb_bytes){input->plain.bytes + input->plain.at, (uint32_t)size};
    advance(input, size);
    input->owed -= size < input->owed ? size : input->owed;
    return PB_HAS_RECORD;
}

bool pb_input_read_again(struct pb_input *input, uint64_t offset, size_t size, uint8_t *out)
{
    ssize_t got = pread(input->fd, out, size, (off_t)offset);
    if (got == (ssize_t)size)
        return true;
    if (got < 0)
        fail(input);
    end(input, PB_ENDED_CUT);
    input->position = offset < input->position ? offset : input->position;
    return false;
}

void pb_input_close(struct pb_input *input)
{
    if (input->unpacker)
        pb_load_zstd()->destroy(input->unpacker);
    close(input->fd);
}
