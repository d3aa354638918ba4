// Copies an ELF symbol section, with its versions, into a symbol table.
#include <limits.h>
#include <string.h>

#include "base/check.h"
#include "sym/sym.h"
#include "sym/table.h"

enum { VERSION_HIDDEN = 0x8000, MOST_VERSIONS = 1024 };

struct source {
    Elf *elf;
    Elf_Data *symbols, *names, *versions;
    size_t count;
    uint32_t version_names[MOST_VERSIONS]; // offsets into `names`; 0 for none
};

static Elf_Data *data_of(Elf_Scn *section)
{
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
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
            gelf_getverdaux(data, (int)name_at, &name) && name.vda_name < source->names->d_size)
            source->version_names[definition.vd_ndx] = name.vda_name;
        if (definition.vd_next == 0)
            return;
    }
}

static bool open_source(struct source *source, GElf_Word type)
{
    GElf_Shdr header;
    source->symbols = data_of(pb_find_section(source->elf, type, &header));
    source->names = source->symbols ? data_of(elf_getscn(source->elf, header.sh_link)) : NULL;
    if (!source->names)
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

// False for what has no address in this file, and for Arm's "$x" and "$d" markers.
static bool read_symbol(const struct source *source, int index, const char *text,
                        struct pb_symbol *symbol)
{
    GElf_Sym raw;
    GElf_Shdr section;
    if (!gelf_getsym(source->symbols, index, &raw) || raw.st_name >= source->names->d_size)
        return false;
    if (raw.st_shndx == SHN_UNDEF || !gelf_getshdr(elf_getscn(source->elf, raw.st_shndx), &section))
        return false;
    uint8_t type = GELF_ST_TYPE(raw.st_info);
    const char *name = text + raw.st_name;
    if (!*name || type == STT_SECTION || type == STT_TLS || (type == STT_NOTYPE && *name == '$'))
        return false;
    *symbol = (struct pb_symbol){
        .address = raw.st_value,
        .size = raw.st_size,
        .limit = section.sh_addr + section.sh_size,
        .name = name,
        .type = type,
        .binding = GELF_ST_BIND(raw.st_info),
        .is_code = type != STT_OBJECT && (section.sh_flags & SHF_EXECINSTR),
    };
    set_version(source, index, text, symbol);
    symbol->rank = pb_rank_alias(symbol);
    return true;
}

int pb_elf_symbols(lua_State *L)
{
    GElf_Word type = pb_check_boolean(L, 2, "dynamic") ? SHT_DYNSYM : SHT_SYMTAB;
    struct source source = {.elf = pb_check_elf(L)->elf};
    if (!open_source(&source, type))
        return 0;
    struct pb_symbol_table *table = pb_new_symbol_table(L, source.count, source.names->d_size);
    pb_check_elf(L);
    memcpy(table->text, source.names->d_buf, source.names->d_size);
    for (size_t i = 0; i < source.count; i++)
        if (read_symbol(&source, (int)i, table->text, &table->symbols[table->count]))
            table->count++;
    return 1;
}
