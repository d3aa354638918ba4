// Punycode (RFC 3492) as Rust's names have it, with `_` in place of `-`.
#ifndef PERFBPF_SYM_PUNYCODE_H
#define PERFBPF_SYM_PUNYCODE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PB_LONGEST_UNICODE = 256 };

struct pb_unicode {
    uint32_t codes[PB_LONGEST_UNICODE];
    size_t count;
};

static inline bool pb_is_unicode(uint64_t code)
{
    return code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
}

// False if the text is malformed, or too long.
bool pb_decode_punycode(const char *text, size_t size, struct pb_unicode *decoded);

#endif
