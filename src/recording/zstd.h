// What `perf record -z` needs of libzstd, which is loaded on first use. The declarations are those
// of its stable interface, so that building needs no further package.
#ifndef PERFBPF_RECORDING_ZSTD_H
#define PERFBPF_RECORDING_ZSTD_H

#include <stddef.h>

struct pb_zstd_input {
    const void *bytes;
    size_t size, position;
};

struct pb_zstd_output {
    void *bytes;
    size_t size, position;
};

struct pb_zstd {
    void *(*create)(void);
    size_t (*decompress)(void *stream, struct pb_zstd_output *, struct pb_zstd_input *);
    unsigned (*is_error)(size_t result);
    size_t (*destroy)(void *stream);
};

// NULL if the library is not installed.
const struct pb_zstd *pb_load_zstd(void);

#endif
