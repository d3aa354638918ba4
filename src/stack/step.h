// One step from a frame to its caller, over the copy of a stack. Nothing here trusts the copy or
// the rule, and nothing here calls Lua.
#ifndef PERFBPF_STACK_STEP_H
#define PERFBPF_STACK_STEP_H

#include "ring/format.h"
#include "sym/frame_rule.h"

// An architecture's registers, by DWARF's numbers.
struct pb_machine {
    const char *name; // as uname gives it
    uint8_t pc, sp, fp;
    bool has_link_register; // a call pushes nothing, and a frame record may lie anywhere in its
                            // frame
    uint64_t address_bits;  // the others sign a return address
    int8_t from_perf[PB_REGISTERS]; // for each bit of sample_regs_user; -1 if it is of no use
};

// NULL for one that cannot be unwound.
const struct pb_machine *pb_find_machine(const char *name);

struct pb_stack_copy {
    const uint8_t *bytes;
    uint64_t start; // the address of the first, which is the sample's stack pointer
    uint64_t size;
};

struct pb_frame {
    uint64_t registers[PB_REGISTERS + 1];
    bool is_interrupted; // its pc is an instruction that was about to run, and no return address
    bool is_sp_unknown;
};

enum pb_outcome {
    PB_STEPPED,
    PB_OFF_THE_COPY, // the return address lies outside it, or in a place that is not known
    PB_BROKEN,
};

struct pb_step {
    enum pb_outcome outcome;
    uint64_t read_at; // the address that was off the copy, or 0
};

static inline bool pb_read_stack(const struct pb_stack_copy *copy, uint64_t address, uint64_t *word)
{
    uint64_t offset = address - copy->start;
    if (copy->size < PB_WORD || offset > copy->size - PB_WORD)
        return false;
    *word = pb_u64(copy->bytes + offset);
    return true;
}

// Each changes the frame to its caller's, but only if the outcome is PB_STEPPED.
struct pb_step pb_step_by_rule(const struct pb_machine *machine, const struct pb_stack_copy *copy,
                               const struct pb_frame_rule *rule, struct pb_frame *frame);
struct pb_step pb_step_by_frame_pointer(const struct pb_machine *machine,
                                        const struct pb_stack_copy *copy, struct pb_frame *frame);

// Whether, under this rule, the frame pointer leads to the frame's own caller.
bool pb_keeps_frame_pointer(const struct pb_machine *machine, const struct pb_frame_rule *rule);

#endif
