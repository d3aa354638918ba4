// How to get from a frame to its caller at one address: a row of an unwind table, as a short
// program. Registers have DWARF's numbers. The CFA, or canonical frame address, is the caller's
// stack pointer.
#ifndef PERFBPF_SYM_FRAME_RULE_H
#define PERFBPF_SYM_FRAME_RULE_H

#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

// The return address is set as if it were one more register.
enum { PB_REGISTERS = 33, PB_RETURN_ADDRESS = PB_REGISTERS, PB_MOST_RULE_STEPS = 160 };

enum pb_rule_code {
    // Nearly all rules need only these two.
    PB_RULE_CFA_FROM, // CFA = register + number
    PB_RULE_SAVED_AT, // the caller's register = the word at CFA + number
    // The others evaluate DWARF's expressions, on a stack of values.
    PB_RULE_PUSH_NUMBER,
    PB_RULE_PUSH_REGISTER, // plus number
    PB_RULE_PUSH_CFA,
    PB_RULE_PICK, // a copy of the value that lies `number` below the top
    PB_RULE_LOAD,
    PB_RULE_DROP,
    PB_RULE_SET_CFA,
    PB_RULE_SET_REGISTER,
    // From here on, each takes two values.
    PB_RULE_ADD,
    PB_RULE_SUBTRACT,
    PB_RULE_MULTIPLY,
    PB_RULE_AND,
    PB_RULE_OR,
    PB_RULE_SHIFT_LEFT,
    PB_RULE_SHIFT_RIGHT,
    PB_RULE_AT_LEAST,
    PB_RULE_LESS,
};

struct pb_rule_step {
    uint8_t code;
    uint8_t reg;
    int32_t number;
};

struct pb_frame_rule {
    bool is_outermost; // the table says that nothing called this frame
    bool is_signal; // its caller was interrupted, and so stands at an instruction and not after one
    uint16_t count;
    struct pb_rule_step *steps; // with room for PB_MOST_RULE_STEPS while it is being made
};

// Gives false if the rule is full, or the step's register or number is out of range.
bool pb_add_rule_step(struct pb_frame_rule *rule, enum pb_rule_code code, uint64_t reg,
                      int64_t number);

// Pushes a copy of the rule, then its kind: "outermost", "signal" or "call". Returns 2.
int pb_push_frame_rule(lua_State *L, const struct pb_frame_rule *rule);

const struct pb_frame_rule *pb_check_frame_rule(lua_State *L, int index);

#endif
