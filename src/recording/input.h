// Cuts a file or a pipe into records, and unpacks the compressed ones. It never blocks on a pipe.
// Nothing here trusts the bytes, and nothing here calls Lua.
#ifndef PERFBPF_RECORDING_INPUT_H
#define PERFBPF_RECORDING_INPUT_H

#include "recording/perf_data.h"
#include "recording/zstd.h"

// The offset of a record that cannot be read again.
#define PB_NOT_IN_FILE UINT64_MAX

enum { PB_WINDOW_BYTES = 2 * PB_LARGEST_RECORD };

enum pb_ending {
    PB_NOT_ENDED,
    PB_ENDED_WHOLE,
    PB_ENDED_CUT,
    PB_ENDED_DAMAGED,
    PB_ENDED_UNREADABLE, // `error` says why
    PB_ENDED_WITHOUT_ZSTD,
    PB_ENDED_AT_NEW_EVENT,
};

enum pb_supply {
    PB_HAS_RECORD,
    PB_HAS_READ, // and is to be asked again
    PB_STARVED,  // the pipe is empty
    PB_EXHAUSTED,
};

// The unread bytes lie from `at` to `end`.
struct pb_window {
    size_t at, end;
    uint8_t bytes[PB_WINDOW_BYTES];
};

struct pb_input {
    int fd;
    bool is_file;
    uint64_t position; // of the first unread byte of `plain`
    uint64_t stop;     // where the records end; UINT64_MAX if they go on to the input's end
    uint64_t owed;     // the bytes of a payload that come before the next record
    enum pb_ending ending;
    int error;
    void *unpacker;
    struct pb_zstd_input packed; // in `plain`, which does not move until it is used up
    bool is_unpacking;
    struct pb_window plain, unpacked;
};

struct pb_input_record {
    struct pb_bytes bytes;
    uint64_t offset;
    bool is_unpacked;
};

// Looks at the next record, reading at most once. Its bytes last until the next call.
enum pb_supply pb_input_peek(struct pb_input *input, struct pb_input_record *record);

// Moves past it. Its payload, if it has one, is passed over unless it is taken.
void pb_input_consume(struct pb_input *input, const struct pb_input_record *record);

// Takes some bytes that are no record, as many as there are up to `most`.
enum pb_supply pb_input_take(struct pb_input *input, size_t most, struct pb_bytes *bytes);

// Gives false, having ended the input, unless the file has all those bytes.
bool pb_input_read_again(struct pb_input *input, uint64_t offset, size_t size, uint8_t *out);

void pb_input_close(struct pb_input *input);

#endif
