#include "sym/dwarf_file.h"

#ifdef PERFBPF_WITH_LIBDW

#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"

// Gives "" for a section that has no name.
const char *pb_describe_section(Elf *elf, Elf_Scn *section, GElf_Shdr *header)
{
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    const char *name =
        gelf_getshdr(section, header) ? elf_strptr(elf, names, header->sh_name) : NULL;
    return name ? name : "";
}

// libdw 0.188 reads past a string section that does not end in a NUL.
static bool has_whole_strings(Elf *elf)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name = pb_describe_section(elf, section, &header);
        bool holds_strings = !strstr(name, "_str_offsets") &&
                             (strstr(name, "debug_str") || strstr(name, "debug_line_str"));
        const Elf_Data *data = holds_strings ? elf_getdata(section, NULL) : NULL;
        if (data && data->d_buf && data->d_size > 0 && ((char *)data->d_buf)[data->d_size - 1])
            return false;
    }
    return true;
}

Dwarf *pb_begin_dwarf(Elf *elf)
{
    Dwarf *dwarf = pb_libdw.dwarf_begin_elf(elf, DWARF_C_READ, NULL);
    // Only now are compressed sections expanded.
    if (dwarf && !has_whole_strings(elf)) {
        pb_libdw.dwarf_end(dwarf);
        return NULL;
    }
    return dwarf;
}

// Whether a name is ".debug_PART" or ".zdebug_PART".
static bool is_part(const char *name, const char *part)
{
    const char *rest = !strncmp(name, ".debug_", 7)    ? name + 7
                       : !strncmp(name, ".zdebug_", 8) ? name + 8
                                                       : "";
    return strcmp(rest, part) == 0;
}

static bool is_for_lines(const char *name)
{
    static const char *const PARTS[] = {"info", "abbrev",      "addr",   "line",     "line_str",
                                        "str",  "str_offsets", "ranges", "rnglists", "types"};
    for (size_t i = 0; i < sizeof PARTS / sizeof *PARTS; i++)
        if (is_part(name, PARTS[i]))
            return true;
    return false;
}

static bool is_for_variables(const char *name)
{
    return is_for_lines(name) || is_part(name, "loc") || is_part(name, "loclists") ||
           is_part(name, "aranges");
}

// libdw expands every section that it knows, unless it has no bytes. Hiding .gnu_debugaltlink also
// keeps it from opening whatever path that names.
void pb_hide_debug_sections(Elf *elf, bool (*is_kept)(const char *name))
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name = pb_describe_section(elf, section, &header);
        if (strstr(name, "debug") && !is_kept(name)) {
            header.sh_type = SHT_NOBITS;
            gelf_update_shdr(section, &header);
        }
    }
}

static void measure(struct pb_dwarf_file *file, bool (*is_needed)(const char *name))
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        const char *name = pb_describe_section(file->elf, section, &header);
        const Elf_Data *data = is_needed(name) ? elf_getdata(section, NULL) : NULL;
        if (data && data->d_buf && !(header.sh_flags & SHF_COMPRESSED)) {
            file->size += data->d_size;
            if (!file->info && is_part(name, "info"))
                file->info = data;
            if (!file->types && is_part(name, "types"))
                file->types = data;
        }
    }
}

static bool open_argument(lua_State *L, int index, struct pb_dwarf_file *file,
                          enum pb_dwarf_use use)
{
    size_t size = 0;
    const char *bytes = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &size) : NULL;
    if (!bytes)
        file->elf = elf_begin(pb_check_int(L, index, "file"), ELF_C_READ, NULL);
    else if ((file->image = malloc(size))) // libelf writes to its image
        file->elf = elf_memory(memcpy(file->image, bytes, size), size);
    if (elf_kind(file->elf) != ELF_K_ELF)
        return false;
    bool (*is_needed)(const char *) = use == PB_DWARF_LINES ? is_for_lines : is_for_variables;
    pb_hide_debug_sections(file->elf, is_needed);
    file->dwarf = pb_begin_dwarf(file->elf);
    if (file->dwarf)
        measure(file, is_needed);
    elf_cntl(file->elf, ELF_C_FDDONE);
    return file->info != NULL;
}

bool pb_open_dwarf_files(lua_State *L, struct pb_dwarf_files *files, enum pb_dwarf_use use)
{
    if (!open_argument(L, 1, &files->own, use))
        return false;
    if (lua_isnil(L, 2))
        return true;
    if (!open_argument(L, 2, &files->shared, use))
        return false;
    pb_libdw.dwarf_setalt(files->own.dwarf, files->shared.dwarf);
    return true;
}

static void close_file(struct pb_dwarf_file *file)
{
    if (file->dwarf)
        pb_libdw.dwarf_end(file->dwarf);
    elf_end(file->elf);
    free(file->image);
}

void pb_close_dwarf_files(struct pb_dwarf_files *files)
{
    close_file(&files->own);
    close_file(&files->shared);
}

static bool ends_within(const Elf_Data *data, const char *text)
{
    size_t offset = data ? (uintptr_t)text - (uintptr_t)data->d_buf : 0;
    return data && offset < data->d_size && memchr(text, 0, data->d_size - offset);
}

// libdw does not check that a string which stands in an entry has an end.
const char *pb_dwarf_string(const struct pb_dwarf_files *files, Dwarf_Attribute *attribute)
{
    const char *text = pb_libdw.dwarf_formstring(attribute);
    if (!text || attribute->form != DW_FORM_string)
        return text;
    bool is_whole = ends_within(files->own.info, text) || ends_within(files->own.types, text) ||
                    ends_within(files->shared.info, text);
    return is_whole ? text : NULL;
}

bool pb_may_hold_functions(int tag)
{
    return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_class_type ||
           tag == DW_TAG_structure_type || tag == DW_TAG_union_type ||
           tag == DW_TAG_enumeration_type || tag == DW_TAG_subprogram ||
           tag == DW_TAG_lexical_block || tag == DW_TAG_try_block || tag == DW_TAG_catch_block;
}

#endif
