// Walks one sample's stack, from the innermost frame outwards. A walk offers an address, and is
// told what lies there. So it can rest while Lua finds that out.
//
// User frames come from unwind rules where the sample has a copy of the stack, from frame pointers
// where code has no rule, and from the kernel's chain of frame pointers where the copy does not
// reach.
#ifndef PERFBPF_STACK_WALK_H
#define PERFBPF_STACK_WALK_H

#include "ring/decode.h"
#include "stack/step.h"

// More than a record can hold, of either a chain or a stack.
enum { PB_MOST_FRAMES = 8192 };

// What is known of the code at an address. Stacks are lists of the numbers of such spots.
struct pb_spot {
    const struct pb_frame_rule *rule; // NULL to go by the frame pointer
    bool is_entry;                    // a stack that reaches it is whole
    bool is_rule_for_leaves;          // a caller at this address goes by its frame pointer instead
};

// The first spots stand for frames that could not be found.
enum { PB_NO_SPOT, PB_SPOT_UNKNOWN, PB_SPOT_TRUNCATED };

enum pb_phase {
    PB_WALK_DONE,
    PB_WALK_IP, // the exact address of a precise event, which the chain's first has skidded past
    PB_WALK_KERNEL,
    PB_WALK_COPY,
    PB_WALK_CHAIN,
};

// Some entries of the kernel's chain.
struct pb_span {
    uint32_t first, next, end;
};

struct pb_walk {
    // What it offers.
    enum pb_phase phase;
    uint64_t address;
    bool is_in_kernel;
    bool is_caller; // the address lies in a call, and may be noise

    const struct pb_machine *machine; // NULL to use the kernel's chain alone
    uint32_t chain_limit;             // the most addresses that the kernel puts in one

    const uint8_t *record;
    uint32_t chain_offset, copy_offset;
    uint32_t calls_offset; // of the branches that take the place of the chain's user frames, or 0
    struct pb_span kernel, user;
    bool is_chain_full, has_copy, is_copy_full;
    bool is_hidden; // `ip` has taken the place of this frame
    struct pb_stack_copy copy;
    struct pb_frame frame;
    uint64_t first_fp, first_caller;
    bool is_whole;
    uint32_t first_gap; // how many spots there were up to and with the first that marks a gap
    bool has_sure_gap;  // an unwind table said that there are callers, where the copy has ended

    uint32_t count;
    uint32_t spots[PB_MOST_FRAMES];
};

void pb_walk_begin(struct pb_walk *walk, const struct pb_record *record,
                   const struct pb_offsets *offsets);

// Goes on from a copy of the record's bytes.
void pb_walk_move(struct pb_walk *walk, const uint8_t *record);

// Says what lies at the address on offer: PB_NO_SPOT, with a NULL spot, if there is no code.
void pb_walk_advance(struct pb_walk *walk, uint32_t number, const struct pb_spot *spot);

#endif
