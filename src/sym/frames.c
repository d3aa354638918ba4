// A file's unwind tables, .eh_frame and .debug_frame, read by libdw and turned into frame rules.
#include "base/check.h"
#include "sym/dwarf_file.h"
#include "sym/frame_entry.h"
#include "sym/frame_rule.h"
#include "sym/libdw.h"
#include "sym/sym.h"

#ifdef PERFBPF_WITH_LIBDW

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

struct pb_frames {
    Dwarf_CFI *eh_frame;
    bool has_tried_debug_frame;
    Elf *debug_view;
    Dwarf *dwarf;
    Dwarf_CFI *debug_frame;
};

static bool is_debug_frame_section(const char *name)
{
    return strcmp(name, ".debug_frame") == 0 || strcmp(name, ".zdebug_frame") == 0;
}

static int end_frames(void *opened)
{
    struct pb_frames *frames = opened;
    pb_libdw.dwarf_cfi_end(frames->eh_frame);
    pb_libdw.dwarf_end(frames->dwarf);
    elf_end(frames->debug_view);
    free(frames);
    return 0;
}

// These are the very bytes that libdw reads: libelf's private copy of the section.
static void disarm(Elf *elf, bool is_debug_frame)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name = pb_describe_section(elf, section, &header);
        bool is_table =
            is_debug_frame ? is_debug_frame_section(name) : strcmp(name, ".eh_frame") == 0;
        Elf_Data *data = is_table ? elf_rawdata(section, NULL) : NULL;
        if (!data || !data->d_buf)
            continue;
        struct pb_frame_table table = {.bytes = data->d_buf,
                                       .size = data->d_size,
                                       .is_debug_frame = is_debug_frame,
                                       .word_size = gelf_getclass(elf) == ELFCLASS64 ? 8 : 4,
                                       .last_common.offset = SIZE_MAX};
        pb_disarm_frame_table(&table, data->d_buf);
    }
}

static struct pb_frames *frames_of(struct pb_elf *file)
{
    struct pb_frames *frames = file->frames;
    if (!frames && !pb_load_libdw() && (frames = calloc(1, sizeof *frames))) {
        file->frames = frames;
        file->end_frames = end_frames;
        frames->eh_frame = pb_libdw.dwarf_getcfi_elf(file->elf);
        disarm(file->elf, false);
    }
    return frames;
}

static void open_debug_frame(const struct pb_elf *file, struct pb_frames *frames)
{
    frames->has_tried_debug_frame = true;
    Elf *view = frames->debug_view = elf_begin(file->fd, ELF_C_READ, NULL);
    pb_hide_debug_sections(view, is_debug_frame_section);
    frames->dwarf = view ? pb_libdw.dwarf_begin_elf(view, DWARF_C_READ, NULL) : NULL;
    frames->debug_frame = pb_libdw.dwarf_getcfi(frames->dwarf);
    if (frames->debug_frame)
        disarm(view, true);
}

// The table's row for an address, to be freed; NULL if there is none.
static Dwarf_Frame *row_at(struct pb_elf *file, Dwarf_Addr address, bool in_debug_frame)
{
    struct pb_frames *frames = frames_of(file);
    if (!frames)
        return NULL;
    if (in_debug_frame && !frames->has_tried_debug_frame)
        open_debug_frame(file, frames);
    Dwarf_CFI *table = in_debug_frame ? frames->debug_frame : frames->eh_frame;
    Dwarf_Frame *row;
    return table && pb_libdw.dwarf_cfi_addrframe(table, address, &row) == 0 ? row : NULL;
}

// DWARF's operations that have no operand.
static const struct {
    uint8_t atom;
    struct pb_rule_step step;
} PLAIN_OPERATIONS[] = {
    {DW_OP_call_frame_cfa, {.code = PB_RULE_PUSH_CFA}},
    {DW_OP_dup, {.code = PB_RULE_PICK}},
    {DW_OP_over, {.code = PB_RULE_PICK, .number = 1}},
    {DW_OP_deref, {.code = PB_RULE_LOAD}},
    {DW_OP_drop, {.code = PB_RULE_DROP}},
    {DW_OP_plus, {.code = PB_RULE_ADD}},
    {DW_OP_minus, {.code = PB_RULE_SUBTRACT}},
    {DW_OP_mul, {.code = PB_RULE_MULTIPLY}},
    {DW_OP_and, {.code = PB_RULE_AND}},
    {DW_OP_or, {.code = PB_RULE_OR}},
    {DW_OP_shl, {.code = PB_RULE_SHIFT_LEFT}},
    {DW_OP_shr, {.code = PB_RULE_SHIFT_RIGHT}},
    {DW_OP_ge, {.code = PB_RULE_AT_LEAST}},
    {DW_OP_lt, {.code = PB_RULE_LESS}},
};

static bool add_operation(struct pb_frame_rule *rule, const Dwarf_Op *operation)
{
    uint8_t atom = operation->atom;
    int64_t number = (int64_t)operation->number;
    if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
        return pb_add_rule_step(rule, PB_RULE_PUSH_NUMBER, 0, atom - DW_OP_lit0);
    if (atom >= DW_OP_const1u && atom <= DW_OP_consts)
        return pb_add_rule_step(rule, PB_RULE_PUSH_NUMBER, 0, number);
    if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)
        return pb_add_rule_step(rule, PB_RULE_PUSH_REGISTER, atom - DW_OP_breg0, number);
    if (atom == DW_OP_bregx || atom == DW_OP_regx)
        return pb_add_rule_step(rule, PB_RULE_PUSH_REGISTER, operation->number,
                                atom == DW_OP_bregx ? (int64_t)operation->number2 : 0);
    if (atom == DW_OP_plus_uconst)
        return pb_add_rule_step(rule, PB_RULE_PUSH_NUMBER, 0, number) &&
               pb_add_rule_step(rule, PB_RULE_ADD, 0, 0);
    for (size_t i = 0; i < sizeof PLAIN_OPERATIONS / sizeof PLAIN_OPERATIONS[0]; i++) {
        struct pb_rule_step step = PLAIN_OPERATIONS[i].step;
        if (atom == PLAIN_OPERATIONS[i].atom)
            return pb_add_rule_step(rule, step.code, 0, step.number);
    }
    return atom == DW_OP_stack_value || atom == DW_OP_nop;
}

static bool add_expression(struct pb_frame_rule *rule, const Dwarf_Op *operations, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!add_operation(rule, &operations[i]))
            return false;
    return true;
}

static bool add_cfa(struct pb_frame_rule *rule, Dwarf_Frame *row)
{
    Dwarf_Op *operations;
    size_t count;
    if (pb_libdw.dwarf_frame_cfa(row, &operations, &count) != 0 || count == 0)
        return false;
    if (count == 1 && operations->atom == DW_OP_bregx)
        return pb_add_rule_step(rule, PB_RULE_CFA_FROM, operations->number,
                                (int64_t)operations->number2);
    return add_expression(rule, operations, count) && pb_add_rule_step(rule, PB_RULE_SET_CFA, 0, 0);
}

// Adds the steps that give `target` the value which register `column` had in the caller.
static bool add_register(struct pb_frame_rule *rule, Dwarf_Frame *row, int column, unsigned target)
{
    Dwarf_Op room[3], *operations;
    size_t count;
    if (pb_libdw.dwarf_frame_register(row, column, room, &operations, &count) != 0)
        return false;
    if (count == 0) {
        // "Undefined" counts only for the return address: libdw says it of an untouched rbx too.
        if (target != PB_RETURN_ADDRESS)
            return true;
        rule->is_outermost = operations != NULL;
        return pb_add_rule_step(rule, PB_RULE_PUSH_REGISTER, (uint64_t)column, 0) &&
               pb_add_rule_step(rule, PB_RULE_SET_REGISTER, target, 0);
    }
    uint8_t last = operations[count - 1].atom;
    bool is_from_cfa = count == 2 && operations->atom == DW_OP_call_frame_cfa;
    if (is_from_cfa && last == DW_OP_plus_uconst)
        return pb_add_rule_step(rule, PB_RULE_SAVED_AT, target, (int64_t)operations[1].number);
    if (is_from_cfa && last == DW_OP_stack_value) // said of the stack pointer, in every row
        return true;
    bool is_address = last != DW_OP_stack_value && last != DW_OP_regx;
    return add_expression(rule, operations, count) &&
           (!is_address || pb_add_rule_step(rule, PB_RULE_LOAD, 0, 0)) &&
           pb_add_rule_step(rule, PB_RULE_SET_REGISTER, target, 0);
}

static bool find_rule(struct pb_elf *file, uint64_t address, bool in_debug_frame,
                      struct pb_frame_rule *rule)
{
    Dwarf_Frame *row = row_at(file, address, in_debug_frame);
    if (!row)
        return false;
    int return_column = pb_libdw.dwarf_frame_info(row, NULL, NULL, &rule->is_signal);
    bool is_known = add_cfa(rule, row) && add_register(rule, row, return_column, PB_RETURN_ADDRESS);
    for (int column = 0; is_known && column < PB_REGISTERS; column++)
        is_known = column == return_column || add_register(rule, row, column, (unsigned)column);
    free(row);
    return is_known;
}

#else

static bool find_rule(struct pb_elf *file, uint64_t address, bool in_debug_frame,
                      struct pb_frame_rule *rule)
{
    (void)file, (void)address, (void)in_debug_frame, (void)rule;
    return false;
}

#endif

// file:frame_rule(address, in_debug_frame): the rule and its kind, or nothing.
int pb_elf_frame_rule(lua_State *L)
{
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    struct pb_rule_step steps[PB_MOST_RULE_STEPS];
    struct pb_frame_rule rule = {.steps = steps};
    if (!find_rule(pb_check_elf(L), address, lua_toboolean(L, 3), &rule))
        return 0;
    return pb_push_frame_rule(L, &rule);
}

// file:frame_base(address): the register and the offset that give the CFA; -1 for an expression.
int pb_elf_frame_base(lua_State *L)
{
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    struct pb_rule_step steps[PB_MOST_RULE_STEPS];
    struct pb_frame_rule rule = {.steps = steps};
    if (!find_rule(pb_check_elf(L), address, false, &rule))
        return 0;
    bool is_sum = steps->code == PB_RULE_CFA_FROM;
    lua_pushinteger(L, is_sum ? steps->reg : -1);
    lua_pushinteger(L, is_sum ? steps->number : 0);
    return 2;
}
