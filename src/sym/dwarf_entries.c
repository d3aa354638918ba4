#include "sym/dwarf_entries.h"

#include "base/check.h"
#include "sym/sym.h"

#ifdef PERFBPF_WITH_LIBDW

#include <dwarf.h>

// An id is an entry's offset, followed by these bits.
enum { IN_SHARED_FILE = 1, IN_DEBUG_TYPES = 2, ID_SHIFT = 2 };

static const struct pb_class ENTRIES_CLASS;

struct pb_entries *pb_check_entries(lua_State *L)
{
    return pb_check_handle(L, 1, &ENTRIES_CLASS);
}

bool pb_find_entry(lua_State *L, Dwarf_Die *die)
{
    uint64_t id = (uint64_t)pb_check_integer(L, 2, "id");
    struct pb_dwarf_files *files = &pb_check_entries(L)->files;
    Dwarf *dwarf = id & IN_SHARED_FILE ? files->shared.dwarf : files->own.dwarf;
    if (id & IN_DEBUG_TYPES)
        return pb_libdw.dwarf_offdie_types(dwarf, id >> ID_SHIFT, die) != NULL;
    return pb_libdw.dwarf_offdie(dwarf, id >> ID_SHIFT, die) != NULL;
}

lua_Integer pb_entry_id(const struct pb_entries *entries, Dwarf_Die *die)
{
    uint64_t id = pb_libdw.dwarf_dieoffset(die) << ID_SHIFT;
    if (pb_libdw.dwarf_cu_getdwarf(die->cu) != entries->files.own.dwarf)
        id |= IN_SHARED_FILE;
    Dwarf_Half version = 0;
    uint8_t unit_type = 0;
    pb_libdw.dwarf_cu_info(die->cu, &version, &unit_type, NULL, NULL, NULL, NULL, NULL);
    if (version < 5 && unit_type == DW_UT_type)
        id |= IN_DEBUG_TYPES;
    return (lua_Integer)id;
}

bool pb_next_sibling(Dwarf_Die *die)
{
    const void *before = die->addr;
    return pb_libdw.dwarf_siblingof(die, die) == 0 && (const void *)die->addr > before;
}

static const char *name_of_tag(int tag)
{
    static const struct {
        int tag;
        const char *name;
    } TAGS[] = {
        {DW_TAG_array_type, "array"},
        {DW_TAG_atomic_type, "qualifier"},
        {DW_TAG_base_type, "base"},
        {DW_TAG_class_type, "class"},
        {DW_TAG_const_type, "const"},
        {DW_TAG_enumeration_type, "enum"},
        {DW_TAG_enumerator, "enumerator"},
        {DW_TAG_formal_parameter, "parameter"},
        {DW_TAG_GNU_formal_parameter_pack, "parameter_pack"},
        {DW_TAG_imported_unit, "import"},
        {DW_TAG_inheritance, "inheritance"},
        {DW_TAG_member, "member"},
        {DW_TAG_namespace, "namespace"},
        {DW_TAG_pointer_type, "pointer"},
        {DW_TAG_ptr_to_member_type, "member_pointer"},
        {DW_TAG_reference_type, "reference"},
        {DW_TAG_restrict_type, "qualifier"},
        {DW_TAG_rvalue_reference_type, "rvalue_reference"},
        {DW_TAG_structure_type, "struct"},
        {DW_TAG_subprogram, "function"},
        {DW_TAG_subrange_type, "subrange"},
        {DW_TAG_subroutine_type, "function_type"},
        {DW_TAG_typedef, "typedef"},
        {DW_TAG_union_type, "union"},
        {DW_TAG_unspecified_parameters, "ellipsis"},
        {DW_TAG_unspecified_type, "unspecified"},
        {DW_TAG_volatile_type, "qualifier"},
    };
    for (size_t i = 0; i < sizeof TAGS / sizeof *TAGS; i++)
        if (TAGS[i].tag == tag)
            return TAGS[i].name;
    return "other";
}

enum value_kind { NUMBER, FLAG, TEXT, REFERENCE, PRESENCE };

static const struct attribute {
    const char *field;
    unsigned name;
    enum value_kind kind;
    bool is_inherited; // from the entry's abstract origin, or from its declaration
} ATTRIBUTES[] = {
    {"name", DW_AT_name, TEXT, true},
    {"type", DW_AT_type, REFERENCE, true},
    {"is_artificial", DW_AT_artificial, FLAG, true},
    {"is_result", DW_AT_variable_parameter, FLAG, true},
    {"convention", DW_AT_calling_convention, NUMBER, true},
    {"origin", DW_AT_abstract_origin, REFERENCE, false},
    {"specification", DW_AT_specification, REFERENCE, false},
    {"signature", DW_AT_signature, REFERENCE, false},
    {"import", DW_AT_import, REFERENCE, false},
    {"is_declaration", DW_AT_declaration, FLAG, false},
    {"is_deleted", DW_AT_deleted, FLAG, false},
    {"is_vector", DW_AT_GNU_vector, FLAG, false},
    {"lists_calls", DW_AT_call_all_calls, FLAG, false},
    {"lists_calls", DW_AT_GNU_all_call_sites, FLAG, false},
    {"has_location", DW_AT_location, PRESENCE, false},
    {"is_split", DW_AT_dwo_name, PRESENCE, false},
    {"is_split", DW_AT_GNU_dwo_name, PRESENCE, false},
    {"producer", DW_AT_producer, TEXT, false},
    {"language", DW_AT_language, NUMBER, false},
    {"size", DW_AT_byte_size, NUMBER, false},
    {"alignment", DW_AT_alignment, NUMBER, false},
    {"encoding", DW_AT_encoding, NUMBER, false},
    {"offset", DW_AT_data_member_location, NUMBER, false},
    {"bit_size", DW_AT_bit_size, NUMBER, false},
    {"bits_from_start", DW_AT_data_bit_offset, NUMBER, false},
    {"bits_from_top", DW_AT_bit_offset, NUMBER, false},
    {"count", DW_AT_count, NUMBER, false},
    {"lower_bound", DW_AT_lower_bound, NUMBER, false},
    {"upper_bound", DW_AT_upper_bound, NUMBER, false},
    {"constant", DW_AT_const_value, NUMBER, false},
    {"virtuality", DW_AT_virtuality, NUMBER, false},
    {"defaulted", DW_AT_defaulted, NUMBER, false},
};

static bool is_expression(unsigned form)
{
    return form == DW_FORM_exprloc || form == DW_FORM_block || form == DW_FORM_block1 ||
           form == DW_FORM_block2 || form == DW_FORM_block4;
}

static bool read_number(Dwarf_Attribute *attribute, Dwarf_Word *number)
{
    if (attribute->form == DW_FORM_sdata || attribute->form == DW_FORM_implicit_const)
        return pb_libdw.dwarf_formsdata(attribute, (Dwarf_Sword *)number) == 0;
    if (!is_expression(attribute->form))
        return pb_libdw.dwarf_formudata(attribute, number) == 0;
    // DWARF 2 gives a member's offset as an addition.
    Dwarf_Op *operations;
    size_t count;
    bool is_addition = attribute->code == DW_AT_data_member_location &&
                       pb_libdw.dwarf_getlocation_addr(attribute, 0, &operations, &count, 1) == 1 &&
                       count == 1 && operations->atom == DW_OP_plus_uconst;
    if (is_addition)
        *number = operations->number;
    return is_addition;
}

// Pushes false for what is there but cannot be read, such as a number that only a run can tell.
static void push_value(lua_State *L, Dwarf_Attribute *attribute, enum value_kind kind)
{
    const struct pb_entries *entries = pb_check_entries(L);
    Dwarf_Word number;
    Dwarf_Die other;
    bool flag = true;
    const char *text;
    if (kind == NUMBER && read_number(attribute, &number))
        lua_pushinteger(L, (lua_Integer)number);
    else if (kind == REFERENCE && pb_libdw.dwarf_formref_die(attribute, &other))
        lua_pushinteger(L, pb_entry_id(entries, &other));
    else if (kind == TEXT && (text = pb_dwarf_string(&entries->files, attribute)))
        lua_pushstring(L, text);
    else if (kind == PRESENCE || (kind == FLAG && pb_libdw.dwarf_formflag(attribute, &flag) == 0))
        lua_pushboolean(L, flag);
    else
        lua_pushboolean(L, false);
}

// entries:read(id): a table of its tag, its unit and the attributes above; nothing if it is
// damaged.
static int entries_read(lua_State *L)
{
    lua_settop(L, 2);
    lua_createtable(L, 0, 8);
    Dwarf_Die die, unit;
    if (!pb_find_entry(L, &die) || pb_libdw.dwarf_tag(&die) == DW_TAG_invalid ||
        !pb_libdw.dwarf_diecu(&die, &unit, NULL, NULL))
        return 0;
    pb_sym_set_integer(L, "id", (uint64_t)pb_entry_id(pb_check_entries(L), &die));
    pb_sym_set_integer(L, "unit", (uint64_t)pb_entry_id(pb_check_entries(L), &unit));
    pb_sym_set_string(L, "tag", name_of_tag(pb_libdw.dwarf_tag(&die)));
    for (size_t i = 0; i < sizeof ATTRIBUTES / sizeof *ATTRIBUTES; i++) {
        const struct attribute *wanted = &ATTRIBUTES[i];
        Dwarf_Attribute attribute;
        pb_check_entries(L);
        if (wanted->is_inherited ? pb_libdw.dwarf_attr_integrate(&die, wanted->name, &attribute)
                                 : pb_libdw.dwarf_attr(&die, wanted->name, &attribute)) {
            push_value(L, &attribute, wanted->kind);
            lua_setfield(L, -2, wanted->field);
        }
    }
    return 1;
}

// entries:children(id): a list of ids.
static int entries_children(lua_State *L)
{
    lua_settop(L, 2);
    lua_newtable(L);
    Dwarf_Die die;
    bool has_more = pb_find_entry(L, &die) && pb_libdw.dwarf_child(&die, &die) == 0;
    for (lua_Integer count = 1; has_more; has_more = pb_next_sibling(&die)) {
        lua_pushinteger(L, pb_entry_id(pb_check_entries(L), &die));
        lua_rawseti(L, -2, count++);
    }
    return 1;
}

// A statement that changes a parameter may need no instruction. gcc then gives the value that was
// passed a range of no length, at the function's start.
static bool find_first_location(Dwarf_Attribute *attribute, Dwarf_Addr address,
                                Dwarf_Op **operations, size_t *count)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t next = 0; (next = pb_libdw.dwarf_getlocations(attribute, next, &base, &start,
                                                                 &end, operations, count)) > 0;)
        if (start == address || (start < address && address < end))
            return true;
    return false;
}

// entries:location(id, address, is_entry): where a parameter is, or a function's frame base, as
// each operation's code and two operands in one list; then whether that is one of a list of places.
static int entries_location(lua_State *L)
{
    Dwarf_Addr address = (Dwarf_Addr)pb_check_integer(L, 3, "address");
    bool is_entry = pb_check_boolean(L, 4, "is_entry");
    lua_newtable(L);
    Dwarf_Die die;
    Dwarf_Attribute attribute;
    if (!pb_find_entry(L, &die) || !(pb_libdw.dwarf_attr(&die, DW_AT_location, &attribute) ||
                                     pb_libdw.dwarf_attr(&die, DW_AT_frame_base, &attribute)))
        return 1;
    Dwarf_Op *operations;
    size_t count;
    bool is_found =
        (is_entry && find_first_location(&attribute, address, &operations, &count)) ||
        pb_libdw.dwarf_getlocation_addr(&attribute, address, &operations, &count, 1) == 1;
    for (size_t i = 0; is_found && i < count; i++) {
        const Dwarf_Word parts[] = {operations[i].atom, operations[i].number,
                                    operations[i].number2};
        for (size_t part = 0; part < 3; part++) {
            lua_pushinteger(L, (lua_Integer)parts[part]);
            lua_rawseti(L, -2, (lua_Integer)(i * 3 + part) + 1);
        }
    }
    lua_pushboolean(L, !is_expression(attribute.form));
    return 2;
}

static void release_entries(void *handle)
{
    struct pb_entries *entries = handle;
    pb_close_dwarf_files(&entries->files);
}

static const struct pb_class ENTRIES_CLASS = {
    .name = "perfbpf.dwarf_entries",
    .size = sizeof(struct pb_entries),
    .methods = (const luaL_Reg[]){{"read", entries_read},
                                  {"children", entries_children},
                                  {"location", entries_location},
                                  {"function_at", pb_entries_function_at},
                                  {"types_named", pb_entries_types_named},
                                  {"type_names", pb_entries_type_names},
                                  {"scopes", pb_entries_scopes},
                                  {"body_start", pb_entries_body_start},
                                  {NULL, NULL}},
    .release = release_entries,
};

// core.dwarf_entries(file, shared): the handle and the bytes that it holds; nothing if damaged.
static int core_dwarf_entries(lua_State *L)
{
    const char *reason = pb_load_libdw();
    if (reason)
        return luaL_error(L, "%s", reason);
    lua_settop(L, 2);
    struct pb_entries *entries = pb_new_handle(L, &ENTRIES_CLASS);
    entries->handle.open = true;
    if (!pb_open_dwarf_files(L, &entries->files, PB_DWARF_VARIABLES)) {
        pb_close_handle(entries, &ENTRIES_CLASS);
        return 0;
    }
    size_t size = entries->files.own.size + entries->files.shared.size;
    lua_pushinteger(L, (lua_Integer)size);
    return 2;
}

void pb_open_dwarf_entries(lua_State *L)
{
    pb_define_class(L, &ENTRIES_CLASS);
    lua_pushcfunction(L, core_dwarf_entries);
    lua_setfield(L, -2, "dwarf_entries");
}

#else

void pb_open_dwarf_entries(lua_State *L)
{
    (void)L;
}

#endif
