// Source lines, through libdw. It is loaded on first use, to keep start-up short. Only its DWARF
// reader is called: its libdwfl half would ask debuginfod servers for missing files.
#include "base/check.h"
#include "sym/sym.h"

#ifdef PERFBPF_WITH_LIBDW

#include <dlfcn.h>
#include <elfutils/libdw.h>
#include <pthread.h>
#include <string.h>

#define LIBDW_FUNCTIONS(X)                                                                         \
    X(dwarf_begin_elf)                                                                             \
    X(dwarf_end)                                                                                   \
    X(dwarf_addrdie)                                                                               \
    X(dwarf_get_units)                                                                             \
    X(dwarf_haspc)                                                                                 \
    X(dwarf_getsrc_die)                                                                            \
    X(dwarf_linesrc)                                                                               \
    X(dwarf_lineno)

#define DECLARE(name) typeof(name) *(name);
static struct {
    LIBDW_FUNCTIONS(DECLARE)
    bool is_loaded;
} libdw;

static void load_libdw(void)
{
    void *library = dlopen("libdw.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return;
    int missing = 0;
#define LOAD(name) missing += !(libdw.name = (typeof(libdw.name))dlsym(library, #name));
    LIBDW_FUNCTIONS(LOAD)
    libdw.is_loaded = missing == 0;
}

static const char *why_no_lines(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_libdw);
    return libdw.is_loaded ? NULL : "source lines need libdw.so.1; install it (Debian: libdw1)";
}

static int end_dwarf(void *dwarf)
{
    return libdw.dwarf_end(dwarf);
}

// clang writes no .debug_aranges, the index that dwarf_addrdie relies on.
static bool find_unit(Dwarf *dwarf, Dwarf_Addr address, Dwarf_Die *die)
{
    if (libdw.dwarf_addrdie(dwarf, address, die))
        return true;
    for (Dwarf_CU *unit = NULL; !libdw.dwarf_get_units(dwarf, unit, &unit, NULL, NULL, die, NULL);)
        if (die->addr && libdw.dwarf_haspc(die, address) > 0)
            return true;
    return false;
}

// libdw 0.188 reads past a string section that does not end in a NUL.
static bool has_whole_strings(Elf *elf)
{
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        bool holds_strings = name && !strstr(name, "_str_offsets") &&
                             (strstr(name, "debug_str") || strstr(name, "debug_line_str"));
        const Elf_Data *data = holds_strings ? elf_getdata(section, NULL) : NULL;
        if (data && data->d_buf && data->d_size > 0 && ((char *)data->d_buf)[data->d_size - 1])
            return false;
    }
    return true;
}

static void open_dwarf(struct pb_elf *file)
{
    file->end_dwarf = end_dwarf;
    file->dwarf = libdw.dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    // Only now are compressed sections expanded.
    if (file->dwarf && !has_whole_strings(file->elf)) {
        end_dwarf(file->dwarf);
        file->dwarf = NULL;
    }
}

static int push_source_line(lua_State *L, struct pb_elf *file, Dwarf_Addr address)
{
    if (!file->end_dwarf && !why_no_lines())
        open_dwarf(file);
    Dwarf_Die unit;
    if (!file->dwarf || !find_unit(file->dwarf, address, &unit))
        return 0;
    Dwarf_Line *line = libdw.dwarf_getsrc_die(&unit, address);
    int number;
    if (!line || libdw.dwarf_lineno(line, &number) != 0)
        return 0;
    lua_pushstring(L, libdw.dwarf_linesrc(line, NULL, NULL));
    lua_pushinteger(L, number);
    return 2;
}

#else

static const char *why_no_lines(void)
{
    return "source lines need libdw, and perfbpf was built without it; "
           "install its headers (Debian: libdw-dev) and build again";
}

static int push_source_line(lua_State *L, struct pb_elf *file, uint64_t address)
{
    (void)L, (void)file, (void)address;
    return 0;
}

#endif

int pb_elf_source_line(lua_State *L)
{
    uint64_t address = (uint64_t)pb_check_integer(L, 2, "address");
    return push_source_line(L, pb_check_elf(L), address);
}

static int core_has_libdw(lua_State *L)
{
    const char *reason = why_no_lines();
    lua_pushboolean(L, !reason);
    lua_pushstring(L, reason);
    return 2;
}

void pb_open_source_lines(lua_State *L)
{
    lua_pushcfunction(L, core_has_libdw);
    lua_setfield(L, -2, "has_libdw");
}
