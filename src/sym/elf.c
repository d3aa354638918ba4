// ELF files, through libelf. They are read and never mapped: a mapped file that someone truncates
// would kill the process with SIGBUS.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "sym/sym.h"

#define TRUNCATED "the ELF file is truncated or damaged; copy or build it again"

static void elf_release(void *handle)
{
    struct pb_elf *file = handle;
    if (file->dwarf)
        file->end_dwarf(file->dwarf);
    if (file->frames)
        file->end_frames(file->frames);
    elf_end(file->elf);
    free(file->image);
    if (file->fd >= 0)
        close(file->fd);
}

static const struct pb_class ELF_FILE;

struct pb_elf *pb_check_elf(lua_State *L)
{
    return pb_check_handle(L, 1, &ELF_FILE);
}

Elf_Scn *pb_find_section(Elf *elf, GElf_Word type, GElf_Shdr *header)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type == type)
            return section;
    return NULL;
}

static bool fits(uint64_t offset, uint64_t length, uint64_t size)
{
    return length == 0 || (offset <= size && length <= size - offset);
}

// libelf passes over tables that lie beyond the end, so a cut file would merely look stripped.
static bool is_whole(Elf *elf, const GElf_Ehdr *header, uint64_t size)
{
    uint64_t sections = header->e_shoff && !header->e_shnum ? 1 : header->e_shnum;
    if (!fits(header->e_shoff, sections * gelf_fsize(elf, ELF_T_SHDR, 1, EV_CURRENT), size) ||
        !fits(header->e_phoff, gelf_fsize(elf, ELF_T_PHDR, header->e_phnum, EV_CURRENT), size))
        return false;
    GElf_Shdr part;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (!gelf_getshdr(section, &part) ||
            (part.sh_type != SHT_NOBITS && !fits(part.sh_offset, part.sh_size, size)))
            return false;
    // A debug file keeps the segments of its program, without their contents.
    GElf_Phdr segment;
    for (int i = 0; sections == 0 && gelf_getphdr(elf, i, &segment); i++)
        if (!fits(segment.p_offset, segment.p_filesz, size))
            return false;
    return true;
}

static int refuse_file(lua_State *L, struct pb_elf *file, const char *name, const char *reason)
{
    pb_close_handle(file, &ELF_FILE);
    lua_pushnil(L);
    lua_pushfstring(L, "%s: %s", name, reason);
    lua_pushinteger(L, ENOEXEC);
    return 3;
}

static int finish_opening(lua_State *L, struct pb_elf *file, const char *name, uint64_t size)
{
    file->size = size;
    GElf_Ehdr header;
    if (!gelf_getehdr(file->elf, &header) || !is_whole(file->elf, &header, size))
        return refuse_file(L, file, name, TRUNCATED);
    return 1;
}

static void start_libelf(void)
{
    elf_version(EV_CURRENT);
}

static struct pb_elf *new_file(lua_State *L)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libelf);
    struct pb_elf *file = pb_new_handle(L, &ELF_FILE);
    file->fd = -1;
    file->handle.open = true;
    return file;
}

static int core_elf_open(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    const char *name = pb_check_cstring(L, 2, "name");
    struct pb_elf *file = new_file(L);
    // Looked at before it is opened, since opening a device can have effects.
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return refuse_file(L, file, name, "not an ELF file, nor even a regular file");
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file->fd < 0 || fstat(file->fd, &status) != 0)
        return pb_refuse(L, errno, "%s", name);
    char magic[SELFMAG];
    if (pread(file->fd, magic, SELFMAG, 0) != SELFMAG || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return refuse_file(L, file, name, "not an ELF file");
    file->elf = elf_begin(file->fd, ELF_C_READ, NULL);
    return finish_opening(L, file, name, (uint64_t)status.st_size);
}

static int core_elf_from_bytes(lua_State *L)
{
    size_t size;
    const char *bytes = pb_check_bytes(L, 1, "bytes", &size);
    const char *name = pb_check_cstring(L, 2, "name");
    struct pb_elf *file = new_file(L);
    if (size < SELFMAG || memcmp(bytes, ELFMAG, SELFMAG) != 0)
        return refuse_file(L, file, name, "not an ELF file");
    file->image = malloc(size); // libelf may write to its image
    if (!file->image)
        return pb_refuse(L, ENOMEM, "%s", name);
    file->elf = elf_memory(memcpy(file->image, bytes, size), size);
    return finish_opening(L, file, name, size);
}

static int elf_header(lua_State *L)
{
    GElf_Ehdr header = {0};
    gelf_getehdr(pb_check_elf(L)->elf, &header);
    lua_createtable(L, 0, 5);
    pb_sym_set_integer(L, "type", header.e_type);
    pb_sym_set_integer(L, "machine", header.e_machine);
    pb_sym_set_integer(L, "entry", header.e_entry);
    pb_sym_set_integer(L, "bits", header.e_ident[EI_CLASS] == ELFCLASS64 ? 64 : 32);
    pb_sym_set_string(L, "order", header.e_ident[EI_DATA] == ELFDATA2MSB ? ">" : "<");
    return 1;
}

static int elf_segments(lua_State *L)
{
    pb_check_elf(L);
    lua_newtable(L);
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(pb_check_elf(L)->elf, i, &segment); i++) {
        lua_createtable(L, 0, 6);
        pb_sym_set_integer(L, "type", segment.p_type);
        pb_sym_set_integer(L, "flags", segment.p_flags);
        pb_sym_set_integer(L, "offset", segment.p_offset);
        pb_sym_set_integer(L, "address", segment.p_vaddr);
        pb_sym_set_integer(L, "size", segment.p_filesz);
        pb_sym_set_integer(L, "memory_size", segment.p_memsz);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static int elf_sections(lua_State *L)
{
    size_t names = 0;
    elf_getshdrstrndx(pb_check_elf(L)->elf, &names);
    lua_newtable(L);
    GElf_Shdr section;
    for (size_t i = 1; gelf_getshdr(elf_getscn(pb_check_elf(L)->elf, i), &section); i++) {
        lua_createtable(L, 0, 6);
        const char *name = elf_strptr(pb_check_elf(L)->elf, names, section.sh_name);
        pb_sym_set_string(L, "name", name ? name : "");
        pb_sym_set_integer(L, "type", section.sh_type);
        pb_sym_set_integer(L, "offset", section.sh_offset);
        pb_sym_set_integer(L, "address", section.sh_addr);
        pb_sym_set_integer(L, "size", section.sh_size);
        pb_sym_set_integer(L, "link", section.sh_link);
        lua_rawseti(L, -2, (lua_Integer)i);
    }
    return 1;
}

bool pb_read_elf(const struct pb_elf *file, uint64_t offset, size_t size, char *bytes)
{
    if (size == 0 || !fits(offset, size, file->size))
        return false;
    if (!file->image)
        return pread(file->fd, bytes, size, (off_t)offset) == (ssize_t)size;
    memcpy(bytes, file->image + offset, size);
    return true;
}

static int elf_read(lua_State *L)
{
    lua_Integer offset = pb_check_integer(L, 2, "offset");
    lua_Integer size = pb_check_integer(L, 3, "size");
    if (size <= 0 || !fits((uint64_t)offset, (uint64_t)size, pb_check_elf(L)->size))
        return 0;
    luaL_Buffer buffer;
    char *bytes = luaL_buffinitsize(L, &buffer, (size_t)size);
    if (!pb_read_elf(pb_check_elf(L), (uint64_t)offset, (size_t)size, bytes))
        return 0;
    luaL_pushresultsize(&buffer, (size_t)size);
    return 1;
}

// -1 for an image in memory.
static int elf_fileno(lua_State *L)
{
    lua_pushinteger(L, pb_check_elf(L)->fd);
    return 1;
}

static const luaL_Reg METHODS[] = {
    {"fileno", elf_fileno},
    {"header", elf_header},
    {"segments", elf_segments},
    {"sections", elf_sections},
    {"read", elf_read},
    {"symbols", pb_elf_symbols},
    {"source_line", pb_elf_source_line},
    {"frame_base", pb_elf_frame_base},
    {"frame_rule", pb_elf_frame_rule},
    {NULL, NULL},
};

static const struct pb_class ELF_FILE = {
    .name = "perfbpf.elf_file",
    .size = sizeof(struct pb_elf),
    .methods = METHODS,
    .release = elf_release,
};

void pb_open_elf(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"elf_open", core_elf_open},
        {"elf_from_bytes", core_elf_from_bytes},
        {NULL, NULL},
    };
    pb_define_class(L, &ELF_FILE);
    luaL_setfuncs(L, FUNCTIONS, 0);
}
