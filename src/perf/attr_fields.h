// The one table of perf_event_attr's fields, which drives reading, writing and printing.
#ifndef PERFBPF_PERF_ATTR_FIELDS_H
#define PERFBPF_PERF_ATTR_FIELDS_H

#include <stdbool.h>
#include <stdint.h>

#include "perf/attr.h"

struct pb_constant {
    const char *name;
    uint64_t value;
};

struct pb_constants {
    const char *prefix; // of the C names, which are accepted too
    bool are_flags;
    const struct pb_constant *list; // ends with a NULL name
};

enum pb_attr_style {
    PB_ATTR_DECIMAL,
    PB_ATTR_HEX,
    PB_ATTR_SIGNED,
    PB_ATTR_STRING, // a pointer to text that the attr keeps alive
    PB_ATTR_LENGTH, // the struct's own size
};

struct pb_attr_field {
    const char *name;
    uint16_t first_bit;
    uint8_t width;
    uint8_t style;
    bool is_alias;     // another name for bits that an earlier field covers
    const char *label; // what `perf -vv` prints, if not the name
    const struct pb_constants *constants;
};

// Ends with a NULL name.
extern const struct pb_attr_field PB_ATTR_FIELDS[];

uint64_t pb_attr_get(const union pb_attr *attr, const struct pb_attr_field *field);
void pb_attr_set(union pb_attr *attr, const struct pb_attr_field *field, uint64_t value);

#endif
