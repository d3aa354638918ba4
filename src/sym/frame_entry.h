// The entries of an unwind table, .eh_frame or .debug_frame: one for each function (an FDE), and
// the common ones that they refer to (CIEs). Any bytes are safe to read.
#ifndef PERFBPF_SYM_FRAME_ENTRY_H
#define PERFBPF_SYM_FRAME_ENTRY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pb_common_entry {
    size_t offset;    // SIZE_MAX for none
    uint8_t encoding; // of its functions' addresses
    bool has_extras;  // each entry has a block of them before its instructions
    size_t instructions;
};

struct pb_frame_table {
    const uint8_t *bytes;
    size_t size;
    uint64_t address;
    unsigned word_size;
    bool is_debug_frame;
    struct pb_common_entry last_common;
};

struct pb_frame_entry {
    size_t instructions, end; // offsets
    uint64_t start, size;     // of a function; the size is 0 for any other entry
    uint8_t encoding;
    bool is_readable;
};

// Gives false at the table's end, or if the entry's length makes no sense.
bool pb_read_frame_entry(struct pb_frame_table *table, size_t offset, struct pb_frame_entry *entry);

// libdw makes room for any register that an instruction names, so one damaged byte can cost it
// gigabytes. This turns each entry that has such an instruction into one that libdw refuses.
void pb_disarm_frame_table(struct pb_frame_table *table, uint8_t *bytes);

#endif
