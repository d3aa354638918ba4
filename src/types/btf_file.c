// BTF read in place from a file, such as the kernel's megabytes of it. libbpf would copy and index
// it whole; here it is mapped if the kernel allows that, and indexed only as far as is needed.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "base/error.h"
#include "base/handle.h"
#include "types/btf_record.h"
#include "types/types.h"

enum { LARGEST_FILE = 1 << 30 };

struct btf_file {
    struct pb_handle handle;
    char *bytes;
    size_t size;
    bool is_mapped;
    const char *types;
    uint32_t types_size;
    const char *texts; // ends with a NUL
    uint32_t texts_size;
    // A module's ids and string offsets continue those of the kernel.
    uint32_t first_id;
    uint32_t first_text;
    uint32_t *starts; // in `types`, of the first `indexed` records
    uint32_t indexed;
    uint32_t indexed_size;
};

static const struct pb_class BTF_FILE;

static struct btf_file *check_file(lua_State *L, int index)
{
    return pb_check_handle(L, index, &BTF_FILE);
}

// Fails at the end, and at a record that is cut short or of an unknown kind.
static bool index_next(struct btf_file *file)
{
    uint32_t left = file->types_size - file->indexed_size;
    if (left < sizeof(struct btf_type))
        return false;
    size_t size = pb_btf_record_size((const void *)(file->types + file->indexed_size));
    if (size == 0 || size > left)
        return false;
    file->starts[file->indexed++] = file->indexed_size;
    file->indexed_size += (uint32_t)size;
    return true;
}

static const struct btf_type *type_at(struct btf_file *file, uint32_t position)
{
    while (position >= file->indexed) {
        if (!index_next(file))
            return NULL;
    }
    return (const void *)(file->types + file->starts[position]);
}

static bool index_whole(struct btf_file *file)
{
    type_at(file, UINT32_MAX);
    return file->indexed_size == file->types_size;
}

// A module's type may have a name that lies among the kernel's strings.
static const char *text_at(const struct btf_file *file, const struct btf_file *base,
                           uint32_t offset)
{
    if (offset < file->first_text)
        file = base;
    if (!file || offset - file->first_text >= file->texts_size)
        return "";
    return file->texts + (offset - file->first_text);
}

// Pushes a module's base, which is its user value, and gives it if it is open.
static const struct btf_file *push_base(lua_State *L)
{
    lua_getiuservalue(L, 1, 1);
    const struct btf_file *base = lua_touserdata(L, -1);
    return base && base->handle.open ? base : NULL;
}

static int file_record(lua_State *L)
{
    uint32_t id = (uint32_t)pb_check_range(L, 2, "type id", 0, UINT32_MAX);
    struct btf_file *file = check_file(L, 1);
    const struct btf_type *type = id < file->first_id ? NULL : type_at(file, id - file->first_id);
    if (!type)
        return 0;
    lua_pushlstring(L, (const char *)type, pb_btf_record_size(type));
    return 1;
}

static int file_text(lua_State *L)
{
    uint32_t offset = (uint32_t)pb_check_range(L, 2, "string offset", 0, UINT32_MAX);
    const struct btf_file *file = check_file(L, 1);
    const char *text = text_at(file, push_base(L), offset);
    lua_pushstring(L, *text ? text : NULL);
    return 1;
}

// The next named type of one of the kinds, from `position` on.
static const char *next_name(struct btf_file *file, const struct btf_file *base, uint32_t kinds,
                             uint32_t *position)
{
    const struct btf_type *type;
    while ((type = type_at(file, *position))) {
        ++*position;
        if (type->name_off && kinds >> btf_kind(type) & 1)
            return text_at(file, base, type->name_off);
    }
    return NULL;
}

// (text, kinds, after): the id and the name of the next type whose name is the text, or holds it.
static int search(lua_State *L, bool is_exact)
{
    const char *wanted = pb_check_cstring(L, 2, "name");
    uint32_t kinds = (uint32_t)pb_check_range(L, 3, "kinds", 0, UINT32_MAX);
    uint32_t after = (uint32_t)pb_check_range(L, 4, "type id", 0, UINT32_MAX - 1);
    struct btf_file *file = check_file(L, 1);
    const struct btf_file *base = push_base(L);
    uint32_t position = after < file->first_id ? 0 : after - file->first_id + 1;
    const char *name;
    while ((name = next_name(file, base, kinds, &position))) {
        if (is_exact ? strcmp(name, wanted) == 0 : strstr(name, wanted) != NULL) {
            lua_pushinteger(L, (lua_Integer)file->first_id + position - 1);
            lua_pushstring(L, name);
            return 2;
        }
    }
    return 0;
}

static int file_find(lua_State *L)
{
    return search(L, true);
}

static int file_find_part(lua_State *L)
{
    return search(L, false);
}

static int file_find_enumerator(lua_State *L)
{
    const char *wanted = pb_check_cstring(L, 2, "name");
    struct btf_file *file = check_file(L, 1);
    const struct btf_file *base = push_base(L);
    const struct btf_type *type;
    for (uint32_t position = 0; (type = type_at(file, position)); position++) {
        // Each enumerator is two words, or three, of which the first is its name.
        const uint32_t *words = (const void *)(type + 1);
        size_t stride = btf_is_enum(type) ? 2 : 3;
        size_t count = btf_is_any_enum(type) ? btf_vlen(type) : 0;
        for (size_t index = 0; index < count; index++) {
            if (strcmp(text_at(file, base, words[index * stride]), wanted) == 0) {
                lua_pushinteger(L, (lua_Integer)file->first_id + position);
                return 1;
            }
        }
    }
    return 0;
}

static int file_first_id(lua_State *L)
{
    lua_pushinteger(L, check_file(L, 1)->first_id);
    return 1;
}

static int file_is_whole(lua_State *L)
{
    lua_pushboolean(L, index_whole(check_file(L, 1)));
    return 1;
}

static int file_has_signed_enum(lua_State *L)
{
    struct btf_file *file = check_file(L, 1);
    const struct btf_type *type = type_at(file, 0);
    for (uint32_t next = 1; type && !(btf_is_any_enum(type) && btf_kflag(type)); next++)
        type = type_at(file, next);
    lua_pushboolean(L, type != NULL);
    return 1;
}

static void file_release(void *handle)
{
    struct btf_file *file = handle;
    if (file->is_mapped)
        munmap(file->bytes, file->size);
    else
        free(file->bytes);
    free(file->starts);
}

static const luaL_Reg METHODS[] = {
    {"record", file_record},
    {"text", file_text},
    {"find", file_find},
    {"find_part", file_find_part},
    {"find_enumerator", file_find_enumerator},
    {"first_id", file_first_id},
    {"is_whole", file_is_whole},
    {"has_signed_enum", file_has_signed_enum},
    {NULL, NULL},
};

static const struct pb_class BTF_FILE = {
    .name = "perfbpf.btf_file",
    .size = sizeof(struct btf_file),
    .user_values = 1,
    .methods = METHODS,
    .release = file_release,
};

// sysfs gives a page at a time. These functions return an errno, or 0.
static int read_whole(struct btf_file *file, int fd)
{
    file->bytes = malloc(file->size);
    if (!file->bytes)
        return ENOMEM;
    for (size_t done = 0; done < file->size;) {
        ssize_t count = read(fd, file->bytes + done, file->size - done);
        if (count == 0)
            return EILSEQ;
        if (count < 0 && errno != EINTR)
            return errno;
        done += count < 0 ? 0 : (size_t)count;
    }
    return 0;
}

static int map_or_read(struct btf_file *file, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return errno;
    if (status.st_size < (off_t)sizeof(struct btf_header) || status.st_size > LARGEST_FILE)
        return EILSEQ;
    file->size = (size_t)status.st_size;
    // Linux 6.16 and later map vmlinux's BTF, and no kernel maps a module's.
    void *mapping = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (mapping == MAP_FAILED)
        return read_whole(file, fd);
    file->bytes = mapping;
    file->is_mapped = true;
    return 0;
}

static int find_sections(struct btf_file *file)
{
    const struct btf_header *header = (const void *)file->bytes;
    uint64_t types = (uint64_t)header->hdr_len + header->type_off;
    uint64_t texts = (uint64_t)header->hdr_len + header->str_off;
    if (header->magic != BTF_MAGIC || types % sizeof(uint32_t) != 0 ||
        types + header->type_len > file->size || texts + header->str_len > file->size ||
        (header->str_len > 0 && file->bytes[texts + header->str_len - 1] != '\0'))
        return EILSEQ;
    file->types = file->bytes + types;
    file->types_size = header->type_len;
    file->texts = file->bytes + texts;
    file->texts_size = header->str_len;
    // Room for the most records that could fit. Only the pages that are written become resident.
    file->starts = malloc((file->types_size / sizeof(struct btf_type) + 1) * sizeof *file->starts);
    return file->starts ? 0 : ENOMEM;
}

static int load_file(struct btf_file *file, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno;
    int error = map_or_read(file, fd);
    close(fd);
    return error ? error : find_sections(file);
}

static int continue_base(struct btf_file *file, struct btf_file *base)
{
    if (base->first_id != 1 || !index_whole(base))
        return EILSEQ;
    file->first_id = base->indexed + 1;
    file->first_text = base->texts_size;
    return 0;
}

static int core_btf_file(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    lua_settop(L, 2);
    struct btf_file *file = pb_new_handle(L, &BTF_FILE);
    file->first_id = 1;
    int error = lua_isnil(L, 2) ? 0 : continue_base(file, check_file(L, 2));
    file->handle.open = true;
    if (!error)
        error = load_file(file, path);
    if (error) {
        pb_close_handle(file, &BTF_FILE);
        return pb_refuse(L, error, "%s", path);
    }
    lua_pushvalue(L, 2);
    lua_setiuservalue(L, -2, 1);
    return 1;
}

void pb_open_btf_file(lua_State *L)
{
    pb_define_class(L, &BTF_FILE);
    lua_pushcfunction(L, core_btf_file);
    lua_setfield(L, -2, "btf_file");
}
