#include "stack/step.h"

enum { MOST_VALUES = 16, FRAME_RECORD_SIZE = 2 * PB_WORD };

static const struct pb_machine MACHINES[] = {
    {
        .name = "x86_64",
        .pc = 16,
        .sp = 7,
        .fp = 6,
        .address_bits = UINT64_MAX,
        .from_perf = {0, 3,  2,  1,  4,  5,  6,  7,  16, -1, -1, -1, -1, -1, -1, -1, 8,
                      9, 10, 11, 12, 13, 14, 15, -1, -1, -1, -1, -1, -1, -1, -1, -1},
    },
    {
        .name = "aarch64",
        .pc = 32,
        .sp = 31,
        .fp = 29,
        .has_link_register = true,
        .address_bits = (UINT64_C(1) << 48) - 1,
        .from_perf = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
                      17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32},
    },
};

const struct pb_machine *pb_find_machine(const char *name)
{
    for (size_t i = 0; i < sizeof MACHINES / sizeof MACHINES[0]; i++)
        if (strcmp(name, MACHINES[i].name) == 0)
            return &MACHINES[i];
    return NULL;
}

// A rule as it runs.
struct evaluation {
    const struct pb_machine *machine;
    const struct pb_stack_copy *copy;
    const uint64_t *registers;
    uint64_t *restored;
    uint64_t cfa;
    uint64_t values[MOST_VALUES];
    unsigned depth;
    bool has_missed; // the expression under way has read outside the copy
    uint64_t read_at;
};

static uint64_t combine(uint8_t code, uint64_t left, uint64_t right)
{
    switch (code) {
    case PB_RULE_ADD:
        return left + right;
    case PB_RULE_SUBTRACT:
        return left - right;
    case PB_RULE_MULTIPLY:
        return left * right;
    case PB_RULE_AND:
        return left & right;
    case PB_RULE_OR:
        return left | right;
    case PB_RULE_SHIFT_LEFT:
        return right < 64 ? left << right : 0;
    case PB_RULE_SHIFT_RIGHT:
        return right < 64 ? left >> right : 0;
    case PB_RULE_AT_LEAST:
        return (int64_t)left >= (int64_t)right;
    default:
        return (int64_t)left < (int64_t)right;
    }
}

static enum pb_outcome push(struct evaluation *run, uint64_t value)
{
    if (run->depth == MOST_VALUES)
        return PB_BROKEN;
    run->values[run->depth++] = value;
    return PB_STEPPED;
}

static inline uint64_t load(struct evaluation *run, uint64_t address)
{
    uint64_t word = 0;
    if (!run->has_missed) {
        run->read_at = address;
        run->has_missed = !pb_read_stack(run->copy, address, &word);
    }
    return word;
}

// Any other register that cannot be read keeps its value. That is right in an epilogue, where the
// table still gives the place from which it was popped.
static inline enum pb_outcome set_register(struct evaluation *run, unsigned reg, uint64_t value)
{
    if (reg == PB_RETURN_ADDRESS && run->has_missed)
        return PB_OFF_THE_COPY;
    if (!run->has_missed)
        run->restored[reg] = value;
    run->has_missed = false;
    run->depth = 0;
    return PB_STEPPED;
}

static inline enum pb_outcome set_cfa(struct evaluation *run, uint64_t value)
{
    if (run->has_missed)
        return PB_OFF_THE_COPY;
    run->cfa = value;
    return set_register(run, run->machine->sp, value);
}

static enum pb_outcome take_values(struct evaluation *run, const struct pb_rule_step *step)
{
    if (run->depth < (step->code >= PB_RULE_ADD ? 2 : 1))
        return PB_BROKEN;
    uint64_t top = run->values[--run->depth];
    switch (step->code) {
    case PB_RULE_LOAD:
        return push(run, load(run, top));
    case PB_RULE_DROP:
        return PB_STEPPED;
    case PB_RULE_SET_CFA:
        return set_cfa(run, top);
    case PB_RULE_SET_REGISTER:
        return set_register(run, step->reg, top);
    default:
        return push(run, combine(step->code, run->values[--run->depth], top));
    }
}

static inline enum pb_outcome run_step(struct evaluation *run, const struct pb_rule_step *step)
{
    uint64_t number = (uint64_t)(int64_t)step->number;
    switch (step->code) {
    case PB_RULE_SAVED_AT:
        return set_register(run, step->reg, load(run, run->cfa + number));
    case PB_RULE_CFA_FROM:
        return set_cfa(run, run->registers[step->reg] + number);
    case PB_RULE_PUSH_NUMBER:
        return push(run, number);
    case PB_RULE_PUSH_REGISTER:
        return push(run, run->registers[step->reg] + number);
    case PB_RULE_PUSH_CFA:
        return push(run, run->cfa);
    case PB_RULE_PICK:
        return number < run->depth ? push(run, run->values[run->depth - 1 - number]) : PB_BROKEN;
    default:
        return take_values(run, step);
    }
}

// The step that restores a register from a fixed place in the frame, or NULL.
static const struct pb_rule_step *place_of(const struct pb_frame_rule *rule, unsigned reg)
{
    for (unsigned i = 0; i < rule->count; i++)
        if (rule->steps[i].code == PB_RULE_SAVED_AT && rule->steps[i].reg == reg)
            return &rule->steps[i];
    return NULL;
}

bool pb_keeps_frame_pointer(const struct pb_machine *machine, const struct pb_frame_rule *rule)
{
    if (!machine->has_link_register)
        return rule->steps->reg == machine->fp;
    const struct pb_rule_step *fp = place_of(rule, machine->fp);
    const struct pb_rule_step *caller = place_of(rule, PB_RETURN_ADDRESS);
    return fp && caller && caller->number - (int64_t)fp->number == PB_WORD;
}

// The rule says where in the frame its record lies, and the frame pointer gives that address.
static bool recover_sp(const struct pb_machine *machine, const struct pb_frame_rule *rule,
                       struct pb_frame *frame)
{
    const struct pb_rule_step *record = place_of(rule, machine->fp), *cfa = rule->steps;
    if (!pb_keeps_frame_pointer(machine, rule) || cfa->code != PB_RULE_CFA_FROM)
        return false;
    if (cfa->reg == machine->sp)
        frame->registers[machine->sp] =
            frame->registers[machine->fp] - (uint64_t)((int64_t)record->number + cfa->number);
    return true;
}

struct pb_step pb_step_by_rule(const struct pb_machine *machine, const struct pb_stack_copy *copy,
                               const struct pb_frame_rule *rule, struct pb_frame *frame)
{
    if (frame->is_sp_unknown && !recover_sp(machine, rule, frame))
        return (struct pb_step){PB_OFF_THE_COPY, 0};
    struct pb_frame caller = *frame;
    caller.registers[PB_RETURN_ADDRESS] = 0;
    struct evaluation run = {.machine = machine,
                             .copy = copy,
                             .registers = frame->registers,
                             .restored = caller.registers};
    for (unsigned i = 0; i < rule->count; i++) {
        enum pb_outcome outcome = run_step(&run, &rule->steps[i]);
        if (outcome != PB_STEPPED)
            return (struct pb_step){outcome, run.read_at};
    }
    // Callers lie higher, which ends any loop. A signal's handler may have a stack of its own.
    uint64_t sp = frame->registers[machine->sp], callers_sp = caller.registers[machine->sp];
    bool climbs = callers_sp > sp || (callers_sp == sp && frame->is_interrupted);
    if (!climbs && !rule->is_signal)
        return (struct pb_step){PB_BROKEN, 0};
    caller.registers[machine->pc] = caller.registers[PB_RETURN_ADDRESS] & machine->address_bits;
    caller.is_interrupted = rule->is_signal;
    caller.is_sp_unknown = false;
    *frame = caller;
    return (struct pb_step){PB_STEPPED, 0};
}

struct pb_step pb_step_by_frame_pointer(const struct pb_machine *machine,
                                        const struct pb_stack_copy *copy, struct pb_frame *frame)
{
    uint64_t *registers = frame->registers, record = registers[machine->fp], next_record, caller;
    if (!pb_read_stack(copy, record, &next_record) ||
        !pb_read_stack(copy, record + PB_WORD, &caller))
        return (struct pb_step){PB_OFF_THE_COPY, record + PB_WORD};
    if (record + PB_WORD < registers[machine->sp])
        return (struct pb_step){PB_BROKEN, 0};
    registers[machine->pc] = caller & machine->address_bits;
    registers[machine->fp] = next_record;
    registers[machine->sp] = record + FRAME_RECORD_SIZE;
    frame->is_interrupted = false;
    frame->is_sp_unknown = machine->has_link_register;
    return (struct pb_step){PB_STEPPED, 0};
}
