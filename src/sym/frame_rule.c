#include "sym/frame_rule.h"

#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "sym/sym.h"

#define FRAME_RULE "perfbpf.frame_rule"

bool pb_add_rule_step(struct pb_frame_rule *rule, enum pb_rule_code code, uint64_t reg,
                      int64_t number)
{
    if (rule->count == PB_MOST_RULE_STEPS || reg > PB_RETURN_ADDRESS || number != (int32_t)number)
        return false;
    rule->steps[rule->count++] = (struct pb_rule_step){code, (uint8_t)reg, (int32_t)number};
    return true;
}

int pb_push_frame_rule(lua_State *L, const struct pb_frame_rule *rule)
{
    size_t size = rule->count * sizeof *rule->steps;
    struct pb_frame_rule *copy = lua_newuserdatauv(L, sizeof *rule + size, 0);
    *copy = *rule;
    copy->steps = memcpy(copy + 1, rule->steps, size);
    luaL_setmetatable(L, FRAME_RULE);
    if (rule->is_outermost)
        lua_pushliteral(L, "outermost");
    else
        lua_pushstring(L, rule->is_signal ? "signal" : "call");
    return 2;
}

const struct pb_frame_rule *pb_check_frame_rule(lua_State *L, int index)
{
    const struct pb_frame_rule *rule = luaL_testudata(L, index, FRAME_RULE);
    if (!rule)
        pb_raise_type(L, index, "rule", "a frame rule");
    return rule;
}

static lua_Integer check_register(lua_State *L, int index)
{
    return pb_check_range(L, index, "register", 0, PB_REGISTERS - 1);
}

// Pops the offset at which a register is saved, or nil.
static void add_saved(lua_State *L, struct pb_frame_rule *rule, lua_Integer reg)
{
    if (!lua_isnil(L, -1))
        pb_add_rule_step(rule, PB_RULE_SAVED_AT, (uint64_t)reg, pb_check_int(L, -1, "offset"));
    lua_pop(L, 1);
}

// core.frame_rule(layout), for code that no table covers.
static int core_frame_rule(lua_State *L)
{
    pb_check_table(L, 1, "layout");
    struct pb_rule_step steps[PB_MOST_RULE_STEPS];
    struct pb_frame_rule rule = {.steps = steps};
    lua_getfield(L, 1, "is_signal");
    rule.is_signal = lua_toboolean(L, -1);
    lua_getfield(L, 1, "base");
    lua_Integer base = check_register(L, -1);
    lua_getfield(L, 1, "size");
    pb_add_rule_step(&rule, PB_RULE_CFA_FROM, (uint64_t)base, pb_check_int(L, -1, "size"));
    for (lua_Integer reg = 0; reg < PB_REGISTERS; reg++) {
        lua_rawgeti(L, 1, reg);
        add_saved(L, &rule, reg);
    }
    lua_getfield(L, 1, "return_at");
    add_saved(L, &rule, PB_RETURN_ADDRESS);
    if (lua_getfield(L, 1, "return_in") != LUA_TNIL) {
        pb_add_rule_step(&rule, PB_RULE_PUSH_REGISTER, (uint64_t)check_register(L, -1), 0);
        pb_add_rule_step(&rule, PB_RULE_SET_REGISTER, PB_RETURN_ADDRESS, 0);
    }
    return pb_push_frame_rule(L, &rule);
}

void pb_open_frame_rules(lua_State *L)
{
    luaL_newmetatable(L, FRAME_RULE);
    pb_sym_set_string(L, "__metatable", FRAME_RULE);
    lua_pop(L, 1);
    lua_pushcfunction(L, core_frame_rule);
    lua_setfield(L, -2, "frame_rule");
}
