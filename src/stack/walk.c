#include "stack/walk.h"

// A word further than this past the copy is on another stack, which no larger copy would reach.
enum { LARGEST_STACK = 8 << 20 };

// Room for a mark after the last frame, and for the thread.
enum { SPARE_SPOTS = 2 };

static uint64_t chain_at(const struct pb_walk *walk, uint32_t index)
{
    return pb_u64(walk->record + walk->chain_offset + (size_t)index * PB_WORD);
}

// With LBR call stacks, each branch is a call that has yet to return. The newest led into the
// innermost function. A caller's address is given as if it lay just past the call's start.
static uint64_t call_at(const struct pb_walk *walk, uint32_t index)
{
    const uint8_t *calls = walk->record + walk->calls_offset;
    if (index == 0)
        return pb_u64(calls + offsetof(struct perf_branch_entry, to));
    return pb_u64(calls + (size_t)(index - 1) * sizeof(struct perf_branch_entry)) + 1;
}

static void take_calls(struct pb_walk *walk, const struct pb_format *format, uint32_t offset)
{
    uint32_t count = (uint32_t)pb_u64(walk->record + offset);
    if (count == 0)
        return;
    walk->calls_offset =
        offset + (format->branch_sample_type & PB_BRANCH_HW_INDEX ? 2 : 1) * PB_WORD;
    walk->user = (struct pb_span){0, 0, count + 1};
}

static void split_chain(struct pb_walk *walk, uint32_t offset)
{
    uint32_t length = (uint32_t)pb_u64(walk->record + offset), addresses = 0;
    struct pb_span other, *span = &other;
    walk->chain_offset = offset + PB_WORD;
    for (uint32_t i = 0; i < length; i++) {
        uint64_t entry = chain_at(walk, i);
        if (entry < (uint64_t)PERF_CONTEXT_MAX) {
            span->end = i + 1;
            addresses++;
            continue;
        }
        if (entry == (uint64_t)PERF_CONTEXT_KERNEL)
            span = &walk->kernel;
        else
            span = entry == (uint64_t)PERF_CONTEXT_USER ? &walk->user : &other;
        *span = (struct pb_span){i + 1, i + 1, i + 1};
    }
    walk->is_chain_full = addresses >= walk->chain_limit;
}

// A kernel thread has no user registers, and a 32-bit program has others.
static bool take_registers(struct pb_walk *walk, uint64_t mask, const uint8_t *at)
{
    if (pb_u64(at) != PERF_SAMPLE_REGS_ABI_64)
        return false;
    walk->frame = (struct pb_frame){.is_interrupted = true};
    for (; mask; mask &= mask - 1) {
        int bit = __builtin_ctzll(mask);
        at += PB_WORD;
        if (bit < PB_REGISTERS && walk->machine->from_perf[bit] >= 0)
            walk->frame.registers[walk->machine->from_perf[bit]] = pb_u64(at);
    }
    walk->first_fp = walk->frame.registers[walk->machine->fp];
    return true;
}

static void take_copy(struct pb_walk *walk, uint32_t offset)
{
    struct pb_user_stack stack = pb_user_stack_at(walk->record + offset);
    walk->copy_offset = offset + PB_WORD;
    walk->copy = (struct pb_stack_copy){walk->record + walk->copy_offset,
                                        walk->frame.registers[walk->machine->sp], stack.filled};
    walk->is_copy_full = stack.filled == stack.reserved;
}

void pb_walk_move(struct pb_walk *walk, const uint8_t *record)
{
    walk->record = record;
    walk->copy.bytes = record + walk->copy_offset;
}

// A return address may lie past the end of its function, so the walk steps back into the call.
static void offer(struct pb_walk *walk, enum pb_phase phase, uint64_t address, bool is_caller)
{
    walk->phase = phase;
    walk->address = address - is_caller;
    walk->is_caller = is_caller;
    walk->is_in_kernel = phase == PB_WALK_KERNEL;
}

static bool offer_from_chain(struct pb_walk *walk, enum pb_phase phase, struct pb_span *span)
{
    if (span->next >= span->end)
        return false;
    bool is_call = phase == PB_WALK_CHAIN && walk->calls_offset;
    offer(walk, phase, (is_call ? call_at : chain_at)(walk, span->next), span->next > span->first);
    span->next++;
    return true;
}

// Beyond a gap, the kernel's chain is believed only if it led all the way to an entry.
static void finish(struct pb_walk *walk)
{
    if (walk->first_gap && !walk->is_whole) {
        walk->count = walk->first_gap;
        walk->count -= !walk->has_sure_gap && walk->spots[walk->count - 1] == PB_SPOT_UNKNOWN;
    }
    if (walk->count == 0)
        walk->spots[walk->count++] = PB_SPOT_UNKNOWN;
    walk->phase = PB_WALK_DONE;
}

static void mark_gap(struct pb_walk *walk, bool is_for_want_of_room)
{
    if (walk->is_whole)
        return;
    walk->spots[walk->count++] = is_for_want_of_room ? PB_SPOT_TRUNCATED : PB_SPOT_UNKNOWN;
    if (!walk->first_gap)
        walk->first_gap = walk->count;
}

static void offer_next_in_kernel(struct pb_walk *walk)
{
    if (offer_from_chain(walk, PB_WALK_KERNEL, &walk->kernel))
        return;
    if (walk->has_copy)
        offer(walk, PB_WALK_COPY, walk->frame.registers[walk->machine->pc], false);
    else if (!offer_from_chain(walk, PB_WALK_CHAIN, &walk->user))
        finish(walk);
}

void pb_walk_begin(struct pb_walk *walk, const struct pb_record *record,
                   const struct pb_offsets *offsets)
{
    const struct pb_format *format = &record->stream->format;
    walk->record = record->bytes;
    walk->kernel = walk->user = (struct pb_span){0};
    walk->count = walk->calls_offset = walk->first_gap = walk->first_caller = 0;
    walk->is_chain_full = walk->is_hidden = walk->is_whole = walk->has_sure_gap = false;
    if (format->sample_type & PERF_SAMPLE_CALLCHAIN)
        split_chain(walk, offsets->of[PB_PART_CALLCHAIN]);
    uint64_t both = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    walk->has_copy =
        walk->machine && (format->sample_type & both) == both &&
        take_registers(walk, format->regs_user, record->bytes + offsets->of[PB_PART_REGS_USER]);
    if (walk->has_copy)
        take_copy(walk, offsets->of[PB_PART_STACK_USER]);
    else if (format->sample_type & PERF_SAMPLE_BRANCH_STACK &&
             format->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK)
        take_calls(walk, format, offsets->of[PB_PART_BRANCH_STACK]);

    unsigned mode = pb_record_misc(record) & PERF_RECORD_MISC_CPUMODE_MASK;
    bool is_in_kernel = mode == PERF_RECORD_MISC_KERNEL;
    if (!(format->sample_type & PERF_SAMPLE_IP) ||
        !(is_in_kernel || mode == PERF_RECORD_MISC_USER)) {
        offer_next_in_kernel(walk);
        return;
    }
    offer(walk, PB_WALK_IP, pb_u64(record->bytes + format->fixed_offset[PB_PART_IP]), false);
    walk->is_in_kernel = is_in_kernel;
    // From user space, the interrupt may have slipped into the kernel.
    walk->kernel.next = is_in_kernel ? walk->kernel.next + 1 : walk->kernel.end;
}

// Finds the entry of the kernel's chain that the frame pointer leads to, by retracing the kernel's
// own way over the copy.
static bool join_chain(struct pb_walk *walk)
{
    struct pb_span *user = &walk->user;
    uint64_t record = walk->first_fp, caller = 0;
    user->next = user->first + 1;
    // At a uprobe on a function's entry, newer kernels add the caller that frame pointers skip.
    pb_read_stack(&walk->copy, record + PB_WORD, &caller);
    if (user->next < user->end && chain_at(walk, user->next) == walk->first_caller &&
        caller != walk->first_caller)
        user->next++;
    for (; user->next < user->end; user->next++) {
        if (record == walk->frame.registers[walk->machine->fp])
            return true;
        if (!pb_read_stack(&walk->copy, record, &record))
            break;
    }
    return false;
}

static bool leads_to_caller(const struct pb_walk *walk, const struct pb_spot *spot)
{
    return !spot->rule || spot->is_rule_for_leaves ||
           pb_keeps_frame_pointer(walk->machine, spot->rule);
}

static void leave_copy(struct pb_walk *walk, const struct pb_spot *spot, uint64_t wanted)
{
    walk->is_copy_full = walk->is_copy_full && wanted - walk->copy.start < LARGEST_STACK;
    walk->has_sure_gap = spot->rule && !spot->is_rule_for_leaves;
    bool has_joined = join_chain(walk);
    if (!has_joined || !leads_to_caller(walk, spot))
        mark_gap(walk, walk->is_copy_full);
    if (has_joined)
        offer_from_chain(walk, PB_WALK_CHAIN, &walk->user);
    else
        finish(walk);
}

static struct pb_step step_out(struct pb_walk *walk, const struct pb_spot *spot)
{
    const struct pb_machine *machine = walk->machine;
    if (spot->rule && (!spot->is_rule_for_leaves || walk->frame.is_interrupted))
        return pb_step_by_rule(machine, &walk->copy, spot->rule, &walk->frame);
    return pb_step_by_frame_pointer(machine, &walk->copy, &walk->frame);
}

static void offer_next_in_copy(struct pb_walk *walk, const struct pb_spot *spot)
{
    struct pb_step step = step_out(walk, spot);
    uint64_t pc = walk->frame.registers[walk->machine->pc];
    if (step.outcome == PB_OFF_THE_COPY) {
        leave_copy(walk, spot, step.read_at);
    } else if (step.outcome == PB_BROKEN || pc == 0) {
        finish(walk);
    } else {
        walk->first_caller = walk->first_caller ? walk->first_caller : pc;
        offer(walk, PB_WALK_COPY, pc, !walk->frame.is_interrupted);
    }
}

static void offer_next_in_chain(struct pb_walk *walk, const struct pb_spot *spot)
{
    bool is_cut = walk->is_chain_full && walk->user.next >= walk->user.end;
    if (walk->has_copy && (is_cut || !leads_to_caller(walk, spot)))
        mark_gap(walk, walk->is_copy_full);
    if (!offer_from_chain(walk, PB_WALK_CHAIN, &walk->user))
        finish(walk);
}

void pb_walk_advance(struct pb_walk *walk, uint32_t number, const struct pb_spot *spot)
{
    if (!spot || walk->count + SPARE_SPOTS >= PB_MOST_FRAMES) {
        finish(walk);
        return;
    }
    if (!walk->is_hidden)
        walk->spots[walk->count++] = number;
    walk->is_hidden = walk->phase == PB_WALK_IP && !walk->is_in_kernel;
    walk->is_whole = walk->is_whole || spot->is_entry;
    if (walk->phase == PB_WALK_IP || walk->phase == PB_WALK_KERNEL)
        offer_next_in_kernel(walk);
    else if (spot->rule && spot->rule->is_outermost)
        finish(walk);
    else if (walk->phase == PB_WALK_COPY)
        offer_next_in_copy(walk, spot);
    else
        offer_next_in_chain(walk, spot);
}
