// The source lines and inlined calls at many addresses of a file, from one walk of each unit that
// has any of them.
#include "base/check.h"
#include "sym/dwarf_file.h"
#include "sym/sym.h"

#ifdef PERFBPF_WITH_LIBDW

#include <dwarf.h>

enum {
    DEEPEST_ENTRY = 400,
    LONGEST_CHAIN_OF_ORIGINS = 16,
    // Sound DWARF takes a small part of these. Damaged DWARF may share one list among all entries.
    STEPS_FOR_A_BYTE = 16,
    STEPS_FOR_AN_ADDRESS = 16 * DEEPEST_ENTRY,
};

// The Lua stack. The first two arguments name the DWARF.
enum {
    ADDRESSES_ARGUMENT = 3,
    INLINE_ARGUMENT,
    SEARCH,
    TARGETS,
    POSITIONS,   // the result, by the index of the address
    CALLS,       // by the number of their scope
    NAMES,       // by the position of a function's declaration
    UNQUALIFIED, // those of NAMES that still lack their namespaces and classes
    THEIR_UNITS, // a set
};

// An address, and the number of the innermost scope that is known to hold it: a unit, a function or
// an inlined call.
struct target {
    Dwarf_Addr address;
    lua_Integer scope;
};

struct search {
    struct pb_handle handle;
    struct pb_dwarf_files dwarf;
    lua_State *L;
    struct target *targets; // in rising order
    size_t count;
    lua_Integer scopes;
    int64_t steps_left;
    bool is_damaged;

    Dwarf_Die unit;
    Dwarf_Files *files;
    lua_Integer unit_scope;
    size_t outside_functions; // how many of the unit's targets
    const void *reached;      // the last entry of this walk
};

// An entry in a walk, with those around it.
struct entry {
    Dwarf_Die die;
    const struct entry *outer;
    lua_Integer scope; // that it is in, until a visit makes it one itself
    int depth;
};

enum next { SKIP_CHILDREN, VISIT_CHILDREN, LEAVE_SIBLINGS };

static void release_search(void *handle)
{
    struct search *search = handle;
    pb_close_dwarf_files(&search->dwarf);
}

static const struct pb_class SEARCH_CLASS = {
    .name = "perfbpf.dwarf_search",
    .size = sizeof(struct search),
    .methods = (const luaL_Reg[]){{NULL, NULL}},
    .release = release_search,
};

static bool take_step(struct search *search)
{
    search->is_damaged |= --search->steps_left < 0;
    return search->steps_left >= 0;
}

static void walk(struct search *search, struct entry *outer,
                 enum next (*visit)(struct search *, struct entry *))
{
    struct entry entry = {.outer = outer, .depth = outer->depth + 1};
    int status = pb_libdw.dwarf_child(&outer->die, &entry.die);
    // A damaged link to a sibling may lead back among entries that have been visited.
    while (status == 0 && (const void *)entry.die.addr > search->reached &&
           entry.depth < DEEPEST_ENTRY && take_step(search)) {
        search->reached = entry.die.addr;
        entry.scope = outer->scope;
        enum next next = visit(search, &entry);
        if (next == LEAVE_SIBLINGS)
            return;
        if (next == VISIT_CHILDREN)
            walk(search, &entry, visit);
        status = pb_libdw.dwarf_siblingof(&entry.die, &entry.die);
    }
    search->is_damaged |= status <= 0;
}

static void walk_unit(struct search *search, enum next (*visit)(struct search *, struct entry *))
{
    struct entry root = {.die = search->unit, .scope = search->unit_scope};
    search->reached = root.die.addr;
    walk(search, &root, visit);
}

static const char *text_of(const struct search *search, Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return pb_dwarf_string(&search->dwarf, pb_libdw.dwarf_attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name, Dwarf_Word fallback)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;
    return pb_libdw.dwarf_formudata(pb_libdw.dwarf_attr(die, name, &attribute), &value) == 0
               ? value
               : fallback;
}

// A C function's linkage name is only an alias, such as __GI_memcpy.
static const char *mangled_name_of(const struct search *search, Dwarf_Die *die)
{
    const char *name = text_of(search, die, DW_AT_linkage_name);
    name = name ? name : text_of(search, die, DW_AT_MIPS_linkage_name);
    return name && name[0] == '_' && (name[1] == 'Z' || name[1] == 'R') ? name : NULL;
}

static Dwarf_Die declaration_of(Dwarf_Die die)
{
    Dwarf_Attribute link;
    Dwarf_Die next;
    for (int i = 0; i < LONGEST_CHAIN_OF_ORIGINS &&
                    (pb_libdw.dwarf_attr(&die, DW_AT_abstract_origin, &link) ||
                     pb_libdw.dwarf_attr(&die, DW_AT_specification, &link)) &&
                    pb_libdw.dwarf_formref_die(&link, &next);
         i++)
        die = next;
    return die;
}

static bool has_flat_names(Dwarf_Die *unit)
{
    Dwarf_Word language = number_of(unit, DW_AT_language, 0);
    return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
           language == DW_LANG_C11 || language == DW_LANG_Go;
}

// Pushes a list that starts with the name of an inlined function. Unless that says all, the names
// of what encloses its declaration are added later.
static void push_names(struct search *search, Dwarf_Die *call)
{
    lua_State *L = search->L;
    Dwarf_Die declaration = declaration_of(*call);
    if (lua_rawgetp(L, NAMES, declaration.addr) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    const char *mangled = mangled_name_of(search, call);
    const char *name = mangled ? mangled : text_of(search, call, DW_AT_name);
    search->is_damaged |= !name;
    lua_createtable(L, 1, 0);
    lua_pushstring(L, name);
    lua_rawseti(L, -2, 1);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, NAMES, declaration.addr);
    if (name && !mangled && !has_flat_names(&search->unit)) {
        lua_pushvalue(L, -1);
        lua_rawsetp(L, UNQUALIFIED, declaration.addr);
        lua_pushboolean(L, true);
        lua_rawsetp(L, THEIR_UNITS, declaration.cu);
    }
}

static const char *name_of_enclosure(const struct search *search, Dwarf_Die die)
{
    int tag = pb_libdw.dwarf_tag(&die);
    const char *name = tag == DW_TAG_subprogram ? mangled_name_of(search, &die) : NULL;
    name = name ? name : text_of(search, &die, DW_AT_name);
    if (name || tag == DW_TAG_lexical_block || tag == DW_TAG_try_block || tag == DW_TAG_catch_block)
        return name;
    return tag == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed type}";
}

static enum next qualify(struct search *search, struct entry *entry)
{
    lua_State *L = search->L;
    if (lua_rawgetp(L, UNQUALIFIED, entry->die.addr) != LUA_TNIL) {
        for (const struct entry *outer = entry->outer; outer->outer; outer = outer->outer) {
            lua_pushstring(L, name_of_enclosure(search, outer->die));
            lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
        }
    }
    lua_pop(L, 1);
    return pb_may_hold_functions(pb_libdw.dwarf_tag(&entry->die)) ? VISIT_CHILDREN : SKIP_CHILDREN;
}

static void qualify_names(struct search *search)
{
    lua_State *L = search->L;
    for (lua_pushnil(L); lua_next(L, THEIR_UNITS); lua_pop(L, 1))
        if (pb_libdw.dwarf_cu_die(lua_touserdata(L, -2), &search->unit, NULL, NULL, NULL, NULL,
                                  NULL, NULL))
            walk_unit(search, qualify);
}

// Sets `file` and `line` in the table on top of the stack.
static void set_position(struct search *search, const char *path, Dwarf_Word line)
{
    lua_State *L = search->L;
    if (!path || line == 0 || line > INT32_MAX)
        return;
    const char *directory = path[0] == '/' ? NULL : text_of(search, &search->unit, DW_AT_comp_dir);
    if (directory && directory[0] == '/')
        lua_pushfstring(L, "%s/%s", directory, path);
    else
        lua_pushstring(L, path);
    lua_setfield(L, -2, "file");
    pb_sym_set_integer(L, "line", line);
}

static void add_call(struct search *search, struct entry *entry)
{
    lua_State *L = search->L;
    lua_createtable(L, 0, 4);
    push_names(search, &entry->die);
    lua_setfield(L, -2, "names");
    lua_rawgeti(L, CALLS, entry->outer->scope);
    lua_setfield(L, -2, "within");
    Dwarf_Word index = number_of(&entry->die, DW_AT_call_file, SIZE_MAX);
    set_position(search, pb_libdw.dwarf_filesrc(search->files, index, NULL, NULL),
                 number_of(&entry->die, DW_AT_call_line, 0));
    lua_rawseti(L, CALLS, entry->scope);
}

static size_t first_target_from(const struct search *search, Dwarf_Addr address)
{
    size_t low = 0, high = search->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (search->targets[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void add_line(struct search *search, size_t index)
{
    lua_State *L = search->L;
    Dwarf_Line *line = pb_libdw.dwarf_getsrc_die(&search->unit, search->targets[index].address);
    int number;
    lua_rawgeti(L, POSITIONS, (lua_Integer)index + 1);
    if (line && pb_libdw.dwarf_lineno(line, &number) == 0)
        set_position(search, pb_libdw.dwarf_linesrc(line, NULL, NULL), (Dwarf_Word)number);
    lua_pop(L, 1);
}

// Moves the targets that an entry covers from one scope into a new one, whose number is then
// `search->scopes`. Gives how many they are.
static size_t claim(struct search *search, Dwarf_Die *die, lua_Integer from)
{
    size_t claimed = 0;
    ptrdiff_t next = 0;
    Dwarf_Addr base, start, end;
    search->scopes++;
    while (take_step(search) &&
           (next = pb_libdw.dwarf_ranges(die, next, &base, &start, &end)) > 0) {
        // The linker leaves the code that it discards at address 0.
        size_t i = start == 0 ? search->count : first_target_from(search, start);
        for (; i < search->count && search->targets[i].address < end && take_step(search); i++) {
            if (search->targets[i].scope == from) {
                search->targets[i].scope = search->scopes;
                claimed++;
                if (die == &search->unit)
                    add_line(search, i);
            }
        }
    }
    search->is_damaged |= next < 0;
    return claimed;
}

// A function that has no target is searched too, since a lambda's code may be described inside it.
static enum next find_calls(struct search *search, struct entry *entry)
{
    bool is_in_function = entry->scope != search->unit_scope;
    if (!is_in_function && search->outside_functions == 0)
        return LEAVE_SIBLINGS;
    int tag = pb_libdw.dwarf_tag(&entry->die);
    if (tag == DW_TAG_subprogram) {
        size_t claimed = claim(search, &entry->die, search->unit_scope);
        search->outside_functions -= claimed;
        entry->scope = claimed > 0 ? search->scopes : search->unit_scope;
    } else if (tag == DW_TAG_inlined_subroutine && is_in_function &&
               claim(search, &entry->die, entry->scope) > 0) {
        entry->scope = search->scopes;
        add_call(search, entry);
        return VISIT_CHILDREN;
    }
    return pb_may_hold_functions(tag) ? VISIT_CHILDREN : SKIP_CHILDREN;
}

// Each unit is asked, because the index .debug_aranges leaves out those that clang compiled.
static void search_units(struct search *search, bool wants_calls)
{
    size_t left = search->count;
    int status = 0;
    for (Dwarf_CU *unit = NULL; left > 0 && status == 0 && take_step(search);) {
        status = pb_libdw.dwarf_get_units(search->dwarf.own.dwarf, unit, &unit, NULL, NULL,
                                          &search->unit, NULL);
        bool is_readable =
            status == 0 && search->unit.addr && pb_libdw.dwarf_tag(&search->unit) != 0;
        search->is_damaged |= status <= 0 && !is_readable;
        size_t claimed = is_readable ? claim(search, &search->unit, 0) : 0;
        left -= claimed;
        search->unit_scope = search->scopes;
        search->outside_functions = claimed;
        if (claimed == 0)
            continue;
        bool has_lines = pb_libdw.dwarf_getsrcfiles(&search->unit, &search->files, NULL) == 0;
        search->is_damaged |= !has_lines;
        if (has_lines && wants_calls)
            walk_unit(search, find_calls);
    }
}

static void read_targets(lua_State *L, struct search *search)
{
    search->count = lua_rawlen(L, ADDRESSES_ARGUMENT);
    luaL_argcheck(L, search->count <= INT32_MAX, ADDRESSES_ARGUMENT, "too many addresses");
    search->targets = lua_newuserdatauv(L, search->count * sizeof *search->targets, 0);
    lua_createtable(L, (int)search->count, 0);
    for (size_t i = 0; i < search->count; i++) {
        lua_rawgeti(L, ADDRESSES_ARGUMENT, (lua_Integer)i + 1);
        search->targets[i] = (struct target){(Dwarf_Addr)pb_check_integer(L, -1, "address"), 0};
        lua_pop(L, 1);
        lua_newtable(L);
        lua_rawseti(L, POSITIONS, (lua_Integer)i + 1);
    }
}

static bool open_files(lua_State *L, struct search *search)
{
    search->handle.open = true;
    if (!pb_open_dwarf_files(L, &search->dwarf, PB_DWARF_LINES))
        return false;
    size_t size = search->dwarf.own.size + search->dwarf.shared.size;
    search->steps_left = (int64_t)(size * STEPS_FOR_A_BYTE + search->count * STEPS_FOR_AN_ADDRESS);
    return true;
}

static int core_dwarf_positions(lua_State *L)
{
    pb_check_table(L, ADDRESSES_ARGUMENT, "addresses");
    bool wants_calls = pb_check_boolean(L, INLINE_ARGUMENT, "inline");
    const char *reason = pb_load_libdw();
    if (reason)
        return luaL_error(L, "%s", reason);
    lua_settop(L, INLINE_ARGUMENT);
    struct search *search = pb_new_handle(L, &SEARCH_CLASS);
    search->L = L;
    read_targets(L, search);
    while (lua_gettop(L) < THEIR_UNITS)
        lua_newtable(L);
    if (open_files(L, search)) {
        search_units(search, wants_calls);
        qualify_names(search);
    } else {
        search->is_damaged = true;
    }
    pb_close_handle(search, &SEARCH_CLASS);
    for (size_t i = 0; i < search->count; i++) {
        lua_rawgeti(L, POSITIONS, (lua_Integer)i + 1);
        lua_rawgeti(L, CALLS, search->targets[i].scope);
        lua_setfield(L, -2, "within");
        lua_pop(L, 1);
    }
    lua_pushvalue(L, POSITIONS);
    lua_pushboolean(L, !search->is_damaged);
    return 2;
}

void pb_open_inlines(lua_State *L)
{
    pb_define_class(L, &SEARCH_CLASS);
    lua_pushcfunction(L, core_dwarf_positions);
    lua_setfield(L, -2, "dwarf_positions");
}

#else

void pb_open_inlines(lua_State *L)
{
    (void)L;
}

#endif
