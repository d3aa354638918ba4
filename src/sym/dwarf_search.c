// Searches of a file's DWARF that would be slow in Lua: for a function, a type, and what is round
// one.
#include "base/check.h"
#include "sym/dwarf_entries.h"

#ifdef PERFBPF_WITH_LIBDW

#include <dwarf.h>
#include <string.h>

// Damaged DWARF may share one list of ranges among all its entries, hence a limit on steps.
enum { DEEPEST_ENTRY = 64, STEPS_FOR_A_BYTE = 4 };

enum next { SKIP_CHILDREN, VISIT_CHILDREN, STOP };

struct search {
    lua_State *L;
    struct pb_entries *entries;
    enum next (*visit)(struct search *search, Dwarf_Die *die);
    int64_t steps_left;

    Dwarf_Addr address;
    const char *name;
    Dwarf_Die found;
};

static struct search new_search(lua_State *L, enum next (*visit)(struct search *, Dwarf_Die *))
{
    struct pb_entries *entries = pb_check_entries(L);
    size_t size = entries->files.own.size + entries->files.shared.size;
    return (struct search){
        .L = L, .entries = entries, .visit = visit, .steps_left = (int64_t)size * STEPS_FOR_A_BYTE};
}

// Gives true if a visit stopped it.
static bool walk(struct search *search, Dwarf_Die *outer, int depth)
{
    Dwarf_Die die;
    bool has_more = depth < DEEPEST_ENTRY && pb_libdw.dwarf_child(outer, &die) == 0;
    for (; has_more && --search->steps_left > 0; has_more = pb_next_sibling(&die)) {
        enum next next = search->visit(search, &die);
        if (next == STOP || (next == VISIT_CHILDREN && walk(search, &die, depth + 1)))
            return true;
    }
    return false;
}

static bool next_unit(Dwarf *dwarf, Dwarf_CU **unit, Dwarf_Die *die)
{
    while (pb_libdw.dwarf_get_units(dwarf, *unit, unit, NULL, NULL, die, NULL) == 0)
        if (die->addr)
            return true;
    return false;
}

static bool holds_address(struct search *search, Dwarf_Die *die)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t next = 0; --search->steps_left > 0 &&
                             (next = pb_libdw.dwarf_ranges(die, next, &base, &start, &end)) > 0;)
        // The linker leaves the code that it discards at address 0.
        if (start != 0 && start <= search->address && search->address < end)
            return true;
    return false;
}

static enum next match_function(struct search *search, Dwarf_Die *die)
{
    int tag = pb_libdw.dwarf_tag(die);
    if (tag == DW_TAG_subprogram && holds_address(search, die)) {
        search->found = *die;
        return STOP;
    }
    return pb_may_hold_functions(tag) ? VISIT_CHILDREN : SKIP_CHILDREN;
}

// Leaves in `found` the function, or else any unit that holds the address.
static bool find_function(struct search *search)
{
    Dwarf *dwarf = search->entries->files.own.dwarf;
    Dwarf_Die die;
    if (pb_libdw.dwarf_addrdie(dwarf, search->address, &die) && walk(search, &die, 0))
        return true;
    // That index, .debug_aranges, leaves out the units that clang compiled.
    for (Dwarf_CU *unit = NULL; next_unit(dwarf, &unit, &die);) {
        if (holds_address(search, &die)) {
            search->found = die;
            if (walk(search, &die, 0))
                return true;
        }
    }
    return false;
}

// Of a function in several parts, the first is the one that is called.
static Dwarf_Addr entry_of(Dwarf_Die *function)
{
    Dwarf_Addr base, start = 0, end;
    if (pb_libdw.dwarf_entrypc(function, &start) != 0)
        pb_libdw.dwarf_ranges(function, 0, &base, &start, &end);
    return start;
}

// entries:function_at(address): its id and its entry point; or the id of a unit alone; or nothing.
int pb_entries_function_at(lua_State *L)
{
    Dwarf_Addr address = (Dwarf_Addr)pb_check_integer(L, 2, "address");
    struct search search = new_search(L, match_function);
    search.address = address;
    bool is_function = find_function(&search);
    if (!search.found.addr)
        return 0;
    lua_pushinteger(L, pb_entry_id(search.entries, &search.found));
    if (!is_function)
        return 1;
    lua_pushinteger(L, (lua_Integer)entry_of(&search.found));
    return 2;
}

static bool is_aggregate(int tag)
{
    return tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type;
}

// NULL unless the entry defines a type.
static const char *name_of_type(const struct search *search, Dwarf_Die *die, int tag)
{
    Dwarf_Attribute attribute;
    bool is_type = is_aggregate(tag) || tag == DW_TAG_enumeration_type || tag == DW_TAG_typedef ||
                   tag == DW_TAG_base_type;
    if (!is_type || pb_libdw.dwarf_attr(die, DW_AT_declaration, &attribute))
        return NULL;
    return pb_dwarf_string(&search->entries->files,
                           pb_libdw.dwarf_attr_integrate(die, DW_AT_name, &attribute));
}

// Adds to the table on top of the stack: the ids of the types of one name, or else every name.
static enum next collect_type(struct search *search, Dwarf_Die *die)
{
    lua_State *L = search->L;
    int tag = pb_libdw.dwarf_tag(die);
    const char *name = name_of_type(search, die, tag);
    if (name && !search->name) {
        lua_pushstring(L, name);
        lua_pushstring(L, tag == DW_TAG_union_type         ? "union"
                          : tag == DW_TAG_enumeration_type ? "enum"
                          : is_aggregate(tag)              ? "struct"
                                                           : "");
        lua_rawset(L, -3);
        pb_check_entries(L);
    } else if (name && strcmp(name, search->name) == 0) {
        lua_pushinteger(L, pb_entry_id(search->entries, die));
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    }
    bool is_scope = is_aggregate(tag) || tag == DW_TAG_namespace || tag == DW_TAG_module;
    return is_scope ? VISIT_CHILDREN : SKIP_CHILDREN;
}

static int collect_types(lua_State *L, const char *name)
{
    lua_newtable(L);
    struct search search = new_search(L, collect_type);
    search.name = name;
    Dwarf *const files[] = {search.entries->files.own.dwarf, search.entries->files.shared.dwarf};
    Dwarf_Die die;
    for (size_t i = 0; i < 2 && files[i]; i++)
        for (Dwarf_CU *unit = NULL; next_unit(files[i], &unit, &die);)
            walk(&search, &die, 0);
    return 1;
}

// entries:types_named(name): the ids of the definitions that have this name, in any namespace.
int pb_entries_types_named(lua_State *L)
{
    return collect_types(L, pb_check_cstring(L, 2, "name"));
}

// entries:type_names(): a table from each type's name to its keyword in C.
int pb_entries_type_names(lua_State *L)
{
    return collect_types(L, NULL);
}

// entries:scopes(id): the ids of the entries round one, from the outermost, without the unit.
int pb_entries_scopes(lua_State *L)
{
    lua_settop(L, 2);
    lua_newtable(L);
    Dwarf_Die wanted, scope;
    if (!pb_find_entry(L, &wanted) || !pb_libdw.dwarf_diecu(&wanted, &scope, NULL, NULL))
        return 1;
    for (int depth = 1; depth < DEEPEST_ENTRY && pb_libdw.dwarf_child(&scope, &scope) == 0;
         depth++) {
        for (Dwarf_Die next = scope; pb_next_sibling(&next) && next.addr <= wanted.addr;)
            scope = next;
        if (scope.addr >= wanted.addr)
            break;
        lua_pushinteger(L, pb_entry_id(pb_check_entries(L), &scope));
        lua_rawseti(L, -2, depth);
    }
    return 1;
}

// entries:body_start(id): where a function's prologue ends, or nothing. LLVM marks that row of the
// table of lines. For gcc, it is the second.
int pb_entries_body_start(lua_State *L)
{
    Dwarf_Die function, unit;
    Dwarf_Lines *lines;
    size_t count;
    if (!pb_find_entry(L, &function) || !pb_libdw.dwarf_diecu(&function, &unit, NULL, NULL) ||
        pb_libdw.dwarf_getsrclines(&unit, &lines, &count) != 0)
        return 0;
    struct search search = new_search(L, NULL);
    Dwarf_Addr entry = entry_of(&function), body = 0;
    for (size_t i = 0; i < count; i++) {
        Dwarf_Line *line = pb_libdw.dwarf_onesrcline(lines, i);
        bool is_marked = false, is_past_end = false;
        pb_libdw.dwarf_lineendsequence(line, &is_past_end);
        pb_libdw.dwarf_lineprologueend(line, &is_marked);
        if (pb_libdw.dwarf_lineaddr(line, &search.address) != 0 || is_past_end ||
            search.address < entry)
            continue;
        if (!holds_address(&search, &function))
            break;
        if (is_marked || (body == 0 && search.address > entry))
            body = search.address;
        if (is_marked)
            break;
    }
    lua_pushinteger(L, (lua_Integer)body);
    return body != 0;
}

#endif
