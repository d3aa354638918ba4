// Copies an ELF symbol section, with its versions, into a symbol table.
#include <limits.h>
#include <string.h>

#include "base/check.h"
#include "sym/sym.h"
#include "sym/table.h"

enum { VERSION_HIDDEN = 0x8000, MOST_VERSIONS = 1024 };

struct source {
    Elf *elf;
    Elf_Data *symbols, *versions;
    size_t count;
    GElf_Shdr names;
    Elf_Data *unpacked_names; // NULL unless they are compressed
    size_t section_number;    // of the last symbol, as neighbours mostly share one
    GElf_Shdr section;
    uint32_t version_names[MOST_VERSIONS]; // offsets into `names`; 0 for none
};

static Elf_Data *data_of(Elf_Scn *section)
{
    GElf_Shdr header;
    if (!gelf_getshdr(section, &header) ||
        ((header.sh_flags & SHF_COMPRESSED) && elf_compress(section, 0, 0) < 0))
        return NULL;
    Elf_Data *data = elf_getdata(section, NULL);
    return data && data->d_buf && data->d_size <= INT_MAX ? data : NULL;
}

static void read_versions(struct source *source)
{
    GElf_Shdr header;
    source->versions = data_of(pb_find_section(source->elf, SHT_GNU_versym, &header));
    Elf_Data *data = data_of(pb_find_section(source->elf, SHT_GNU_verdef, &header));
    GElf_Verdef definition;
    for (size_t at = 0; data && at < data->d_size && at % 4 == 0; at += definition.vd_next) {
        if (!gelf_getverdef(data, (int)at, &definition))
            return;
        GElf_Verdaux name;
        size_t name_at = at + definition.vd_aux;
        if (!(definition.vd_flags & VER_FLG_BASE) && definition.vd_ndx < MOST_VERSIONS &&
            name_at < data->d_size && name_at % 4 == 0 &&
            gelf_getverdaux(data, (int)name_at, &name) && name.vda_name < source->names.sh_size)
            source->version_names[definition.vd_ndx] = name.vda_name;
        if (definition.vd_next == 0)
            return;
    }
}

static bool find_names(struct source *source, Elf_Scn *section)
{
    if (!gelf_getshdr(section, &source->names) || source->names.sh_type != SHT_STRTAB)
        return false;
    if (!(source->names.sh_flags & SHF_COMPRESSED))
        return true;
    source->unpacked_names = data_of(section);
    source->names.sh_size = source->unpacked_names ? source->unpacked_names->d_size : 0;
    return source->unpacked_names;
}

// Names run to megabytes, so they go straight into the table, and libelf keeps no second copy.
static bool read_names(const struct source *source, const struct pb_elf *file, char *text)
{
    size_t size = source->names.sh_size;
    if (!source->unpacked_names)
        return pb_read_elf(file, source->names.sh_offset, size, text);
    memcpy(text, source->unpacked_names->d_buf, size);
    return true;
}

static bool open_source(struct source *source, GElf_Word type)
{
    GElf_Shdr header;
    source->symbols = data_of(pb_find_section(source->elf, type, &header));
    // Section 0 stands for none, and its size was not held against the file's.
    if (!source->symbols || header.sh_link == SHN_UNDEF ||
        !find_names(source, elf_getscn(source->elf, header.sh_link)))
        return false;
    source->count = source->symbols->d_size / gelf_fsize(source->elf, ELF_T_SYM, 1, EV_CURRENT);
    if (type == SHT_DYNSYM)
        read_versions(source);
    return true;
}

static void set_version(const struct source *source, int index, const char *text,
                        struct pb_symbol *symbol)
{
    GElf_Versym version;
    if (!source->versions || !gelf_getversym(source->versions, index, &version))
        return;
    unsigned number = version & (VERSION_HIDDEN - 1);
    if (number < MOST_VERSIONS && source->version_names[number]) {
        symbol->owner = text + source->version_names[number];
        symbol->is_hidden = version & VERSION_HIDDEN;
    }
}

static bool enter_section(struct source *source, size_t number)
{
    if (number != source->section_number &&
        !gelf_getshdr(elf_getscn(source->elf, number), &source->section))
        return false;
    source->section_number = number;
    return true;
}

// False for what has no address in this file, and for Arm's "$x" and "$d" markers.
static bool read_symbol(struct source *source, int index, const char *text,
                        struct pb_symbol *symbol)
{
    GElf_Sym raw;
    if (!gelf_getsym(source->symbols, index, &raw) || raw.st_name >= source->names.sh_size)
        return false;
    if (raw.st_shndx == SHN_UNDEF || !enter_section(source, raw.st_shndx))
        return false;
    uint8_t type = GELF_ST_TYPE(raw.st_info);
    const char *name = text + raw.st_name;
    if (!*name || type == STT_SECTION || type == STT_TLS || (type == STT_NOTYPE && *name == '$'))
        return false;
    *symbol = (struct pb_symbol){
        .address = raw.st_value,
        .size = raw.st_size,
        .limit = source->section.sh_addr + source->section.sh_size,
        .name = name,
        .type = type,
        .binding = GELF_ST_BIND(raw.st_info),
        .is_code = type != STT_OBJECT && (source->section.sh_flags & SHF_EXECINSTR),
    };
    set_version(source, index, text, symbol);
    return true;
}

int pb_elf_symbols(lua_State *L)
{
    GElf_Word type = pb_check_boolean(L, 2, "dynamic") ? SHT_DYNSYM : SHT_SYMTAB;
    struct source source = {.elf = pb_check_elf(L)->elf};
    if (!open_source(&source, type))
        return 0;
    struct pb_symbol_table *table = pb_new_symbol_table(L, source.count, source.names.sh_size);
    if (!read_names(&source, pb_check_elf(L), table->text))
        return 0;
    table->ranks_by_name = true;
    for (size_t i = 0; i < source.count; i++)
        if (read_symbol(&source, (int)i, table->text, &table->symbols[table->count]))
            table->count++;
    return 1;
}
