// The folder as Lua sees it.
#include "stack/folder.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/error.h"
#include "module.h"
#include "ring/cursor.h"

// Keeps the spots' rules alive.
enum { RULES_VALUE = 1 };

static const struct pb_class FOLDER;

static struct pb_folder *check_folder(lua_State *L)
{
    return pb_check_handle(L, 1, &FOLDER);
}

static uint32_t check_memory(lua_State *L, uint32_t number)
{
    if (!number)
        pb_raise(L, "not enough memory for the profile's stacks");
    return number;
}

static uint32_t check_spot(lua_State *L, int index, const struct pb_folder *folder)
{
    return (uint32_t)pb_check_range(L, index, "spot", 1, folder->spots.count);
}

static uint32_t check_node(lua_State *L, int index, const struct pb_folder *folder)
{
    return (uint32_t)pb_check_range(L, index, "node", 1, folder->tree.nodes.count);
}

static void folder_release(void *handle)
{
    struct pb_folder *folder = handle;
    for (uint32_t number = 1; number <= folder->processes.count; number++)
        pb_index_clear(pb_process_of(folder, number));
    free(folder->processes.items);
    free(folder->spots.items);
    free(folder->threads.items);
    pb_index_clear(&folder->in_kernel);
    pb_index_clear(&folder->by_pid);
    pb_index_clear(&folder->by_tid);
    pb_index_clear(&folder->by_root_and_tid);
    pb_tree_clear(&folder->tree);
}

// core.stack_folder(machine, chain_limit, fixed_period)
static int core_stack_folder(lua_State *L)
{
    const struct pb_machine *machine = pb_find_machine(pb_check_cstring(L, 1, "machine"));
    uint32_t chain_limit = (uint32_t)pb_check_range(L, 2, "chain_limit", 0, UINT32_MAX);
    uint64_t fixed_period = (uint64_t)pb_check_integer(L, 3, "fixed_period");
    struct pb_folder *folder = pb_new_handle(L, &FOLDER);
    lua_newtable(L);
    lua_setiuservalue(L, -2, RULES_VALUE);
    folder->handle.open = true;
    folder->walk.machine = machine;
    folder->walk.chain_limit = chain_limit;
    folder->fixed_period = fixed_period;
    while (folder->spots.count < PB_SPOT_TRUNCATED)
        check_memory(L, pb_array_add(&folder->spots, sizeof(struct pb_spot)));
    return 1;
}

static enum pb_uptake take_sample(void *context, const struct pb_record *record, int stream)
{
    struct pb_folder *folder = context;
    if (!folder->handle.open || !pb_fold(folder, record, stream, folder->hands_over))
        return PB_SAMPLE_UNDECODED;
    return folder->progress == PB_FOLD_IDLE ? PB_SAMPLE_DONE : PB_SAMPLE_NEEDS_LUA;
}

// folder:follow(cursor, hands_over)
static int folder_follow(lua_State *L)
{
    struct pb_folder *folder = check_folder(L);
    folder->hands_over = lua_toboolean(L, 3);
    pb_set_sample_sink(L, 2, take_sample, 1);
    return 0;
}

// folder:pending(): what the sample in hand needs, as meta/stack.lua lists.
static int folder_pending(lua_State *L)
{
    struct pb_folder *folder = check_folder(L);
    struct pb_folded_sample sample = folder->sample;
    const struct pb_walk *walk = &folder->walk;
    check_memory(L, folder->progress != PB_FOLD_NO_MEMORY);
    if (folder->progress == PB_FOLD_IDLE)
        return 0;
    if (folder->progress == PB_FOLD_HAS_NODE) {
        lua_pushliteral(L, "node");
        lua_pushinteger(L, sample.node);
        lua_pushinteger(L, sample.tid);
        lua_pushinteger(L, (lua_Integer)sample.time);
        lua_pushinteger(L, (lua_Integer)sample.period);
        lua_pushinteger(L, sample.stream + 1);
        return 6;
    }
    if (folder->progress == PB_FOLD_ASKS_THREAD)
        lua_pushliteral(L, "thread");
    else if (walk->is_in_kernel)
        lua_pushliteral(L, "kernel");
    else if (walk->is_caller)
        lua_pushliteral(L, "caller");
    else
        lua_pushstring(L, walk->count > 0 ? "interrupted" : "user");
    lua_pushinteger(L, (lua_Integer)walk->address);
    lua_pushinteger(L, sample.tid);
    lua_pushinteger(L, sample.pid);
    return 4;
}

// folder:answer(spot, remember)
static int folder_answer(lua_State *L)
{
    struct pb_folder *folder = check_folder(L);
    if (folder->progress != PB_FOLD_ASKS_ADDRESS && folder->progress != PB_FOLD_ASKS_THREAD)
        pb_raise(L, "the folder has asked nothing");
    uint32_t spot = lua_isnoneornil(L, 2) ? PB_NO_SPOT : check_spot(L, 2, folder);
    pb_fold_answer(folder, spot, lua_toboolean(L, 3));
    return folder_pending(L);
}

// folder:take(stream, bytes): a sample that came from no ring. Its node is always handed over.
static int folder_take(lua_State *L)
{
    struct pb_record record = {.stream = pb_check_stream(L, 2), .type = PERF_RECORD_SAMPLE};
    size_t size;
    record.bytes = (const uint8_t *)pb_check_bytes(L, 3, "sample", &size);
    record.size = size <= PB_LARGEST_RECORD ? (uint32_t)size : 0;
    if (!pb_fold(check_folder(L), &record, 0, true))
        pb_raise(L, "the sample is not whole");
    return folder_pending(L);
}

// folder:add_spot(rule, is_entry, is_rule_for_leaves)
static int folder_add_spot(lua_State *L)
{
    check_folder(L);
    lua_settop(L, 4);
    struct pb_spot spot = {.is_entry = lua_toboolean(L, 3),
                           .is_rule_for_leaves = lua_toboolean(L, 4)};
    if (!lua_isnil(L, 2)) {
        spot.rule = pb_check_frame_rule(L, 2);
        lua_getiuservalue(L, 1, RULES_VALUE);
        lua_pushvalue(L, 2);
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    }
    struct pb_folder *folder = check_folder(L);
    uint32_t number = check_memory(L, pb_array_add(&folder->spots, sizeof spot));
    *pb_spot_of(folder, number) = spot;
    lua_pushinteger(L, number);
    return 1;
}

// folder:forget_addresses(pid); without a pid, the kernel's.
static int folder_forget_addresses(lua_State *L)
{
    struct pb_folder *folder = check_folder(L);
    struct pb_index *memo = &folder->in_kernel;
    if (!lua_isnoneornil(L, 2))
        memo = pb_process_of(folder,
                             pb_index_get(&folder->by_pid, (uint32_t)pb_check_int(L, 2, "pid")));
    if (memo)
        pb_index_clear(memo);
    return 0;
}

static int folder_forget_thread(lua_State *L)
{
    pb_fold_forget_thread(check_folder(L), pb_check_int(L, 2, "tid"));
    return 0;
}

// folder:child(node, spot)
static int folder_child(lua_State *L)
{
    struct pb_folder *folder = check_folder(L);
    uint32_t parent = (uint32_t)pb_check_range(L, 2, "node", 0, folder->tree.nodes.count);
    uint32_t spot = check_spot(L, 3, folder);
    lua_pushinteger(L, check_memory(L, pb_tree_child(&folder->tree, parent, spot)));
    return 1;
}

// folder:node(node): its parent and its spot.
static int folder_node(lua_State *L)
{
    const struct pb_folder *folder = check_folder(L);
    const struct pb_tree_node *node = pb_tree_node(&folder->tree, check_node(L, 2, folder));
    lua_pushinteger(L, node->parent);
    lua_pushinteger(L, node->spot);
    return 2;
}

// folder:add(node, tid, samples, events)
static int folder_add(lua_State *L)
{
    struct pb_folder *folder = check_folder(L);
    pb_fold_count(folder, check_node(L, 2, folder), pb_check_int(L, 3, "tid"),
                  (uint64_t)pb_check_integer(L, 4, "samples"),
                  (uint64_t)pb_check_integer(L, 5, "events"));
    return 0;
}

static int folder_tally(lua_State *L)
{
    const struct pb_folder *folder = check_folder(L);
    lua_pushinteger(L, (lua_Integer)folder->seen);
    lua_pushinteger(L, (lua_Integer)folder->full_chains);
    lua_pushboolean(L, folder->period_varies);
    return 3;
}

static void set_item(lua_State *L, int list, uint32_t index, uint64_t value)
{
    lua_pushinteger(L, (lua_Integer)value);
    lua_rawseti(L, list, index);
}

// folder:tree(locations): lists of the counted nodes' parents, locations, samples and events.
static int folder_tree(lua_State *L)
{
    enum { LOCATIONS = 2, PARENTS, PLACES, SAMPLES, EVENTS };
    pb_check_table(L, LOCATIONS, "locations");
    lua_settop(L, LOCATIONS);
    int count = (int)pb_tree_number_counted(&check_folder(L)->tree);
    while (lua_gettop(L) < EVENTS)
        lua_createtable(L, count, 0);
    const struct pb_tree *tree = &check_folder(L)->tree; // filling the lists runs no finalizer
    for (uint32_t number = 1; number <= tree->nodes.count; number++) {
        const struct pb_tree_node *node = pb_tree_node(tree, number);
        if (!node->exported_as)
            continue;
        uint32_t parent = node->parent ? pb_tree_node(tree, node->parent)->exported_as : 0;
        set_item(L, PARENTS, node->exported_as, parent);
        set_item(L, SAMPLES, node->exported_as, node->samples);
        set_item(L, EVENTS, node->exported_as, node->events);
        lua_rawgeti(L, LOCATIONS, node->spot);
        lua_rawseti(L, PLACES, node->exported_as);
    }
    return EVENTS - LOCATIONS;
}

// folder:thread(number): pid, tid, root, samples and events; nothing past the last.
static int folder_thread(lua_State *L)
{
    const struct pb_folder *folder = check_folder(L);
    lua_Integer number = pb_check_range(L, 2, "thread", 1, LUA_MAXINTEGER);
    if (number > folder->threads.count)
        return 0;
    const struct pb_thread *thread = pb_thread_of(folder, (uint32_t)number);
    lua_pushinteger(L, thread->pid);
    lua_pushinteger(L, thread->tid);
    lua_pushinteger(L, thread->root);
    lua_pushinteger(L, (lua_Integer)thread->samples);
    lua_pushinteger(L, (lua_Integer)thread->events);
    return 5;
}

static const luaL_Reg METHODS[] = {
    {"follow", folder_follow},
    {"take", folder_take},
    {"pending", folder_pending},
    {"answer", folder_answer},
    {"add_spot", folder_add_spot},
    {"forget_addresses", folder_forget_addresses},
    {"forget_thread", folder_forget_thread},
    {"child", folder_child},
    {"node", folder_node},
    {"add", folder_add},
    {"tally", folder_tally},
    {"tree", folder_tree},
    {"thread", folder_thread},
    {NULL, NULL},
};

static const struct pb_class FOLDER = {
    .name = "perfbpf.stack_folder",
    .size = sizeof(struct pb_folder),
    .user_values = RULES_VALUE,
    .methods = METHODS,
    .release = folder_release,
};

// core.keeps_frame_pointer(machine, rule)
static int core_keeps_frame_pointer(lua_State *L)
{
    const struct pb_machine *machine = pb_find_machine(pb_check_cstring(L, 1, "machine"));
    const struct pb_frame_rule *rule = pb_check_frame_rule(L, 2);
    lua_pushboolean(L, !machine || rule->count == 0 || pb_keeps_frame_pointer(machine, rule));
    return 1;
}

void pb_open_stack(lua_State *L)
{
    pb_define_class(L, &FOLDER);
    lua_pushcfunction(L, core_stack_folder);
    lua_setfield(L, -2, "stack_folder");
    lua_pushcfunction(L, core_keeps_frame_pointer);
    lua_setfield(L, -2, "keeps_frame_pointer");
}
