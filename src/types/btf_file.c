// BTF read in place from a file, such as the kernel's megabytes of it. libbpf would copy and index
// it whole; here it is mapped or read in pieces, and indexed only as far as is needed.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "base/error.h"
#include "base/handle.h"
#include "types/btf_record.h"
#include "types/paged_file.h"
#include "types/types.h"

struct btf_file {
    struct pb_handle handle;
    struct pb_paged_file pages;
    size_t types; // where they start
    uint32_t types_size;
    size_t texts; // likewise; the last ends with a NUL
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

// For bytes that are known to be in the file. A search comes here for each of 150,000 records.
static inline const void *fetch(struct pb_paged_file *pages, size_t offset, size_t size)
{
    return pages->is_complete ? pages->bytes + offset : pb_paged_fetch(pages, offset, size);
}

// NULL at the end, and for a record that is cut short or of an unknown kind. It lasts until the
// next record of that file is fetched.
static const struct btf_type *fetch_record(struct btf_file *file, uint32_t start)
{
    struct pb_paged_file *pages = &file->pages;
    uint32_t left = file->types_size - start;
    size_t offset = file->types + start;
    if (left < sizeof(struct btf_type))
        return NULL;
    if (!pages->is_complete)
        pb_paged_trim(pages);
    const struct btf_type *type = fetch(pages, offset, sizeof *type);
    size_t size = type ? pb_btf_record_size(type) : 0;
    if (size == 0 || size > left)
        return NULL;
    return fetch(pages, offset, size);
}

static const struct btf_type *type_at(struct btf_file *file, uint32_t position)
{
    if (position < file->indexed && file->pages.is_complete)
        return (const void *)(file->pages.bytes + file->types + file->starts[position]);
    if (position < file->indexed)
        return fetch_record(file, file->starts[position]);
    const struct btf_type *type;
    while ((type = fetch_record(file, file->indexed_size))) {
        file->starts[file->indexed++] = file->indexed_size;
        file->indexed_size += (uint32_t)pb_btf_record_size(type);
        if (position < file->indexed)
            break;
    }
    return type;
}

static bool index_whole(struct btf_file *file)
{
    type_at(file, UINT32_MAX);
    return file->indexed_size == file->types_size;
}

// A module's type may have a name that lies among the kernel's strings.
static const char *text_at(struct btf_file *file, struct btf_file *base, uint32_t offset)
{
    if (offset < file->first_text)
        file = base;
    if (!file || offset - file->first_text >= file->texts_size)
        return "";
    size_t start = file->texts + (offset - file->first_text);
    if (file->pages.is_complete)
        return file->pages.bytes + start;
    const char *text = pb_paged_fetch_text(&file->pages, start);
    return text ? text : "";
}

// A module's base, which is its user value, if that is open.
static struct btf_file *base_of(lua_State *L)
{
    lua_getiuservalue(L, 1, 1);
    struct btf_file *base = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return base && base->handle.open ? base : NULL;
}

// Ends every method that fetches: what could not be read must not pass for absent.
static void finish(lua_State *L, struct btf_file *file)
{
    struct btf_file *base = base_of(L);
    int base_error = base ? pb_paged_rest(&base->pages) : 0, error = pb_paged_rest(&file->pages);
    if (error || base_error)
        luaL_error(L, "cannot read the kernel's types: %s", strerror(error ? error : base_error));
}

static int file_record(lua_State *L)
{
    uint32_t id = (uint32_t)pb_check_range(L, 2, "type id", 0, UINT32_MAX);
    struct btf_file *file = check_file(L, 1);
    const struct btf_type *type = id < file->first_id ? NULL : type_at(file, id - file->first_id);
    finish(L, file);
    if (!type)
        return 0;
    lua_pushlstring(L, (const char *)type, pb_btf_record_size(type));
    return 1;
}

static int file_text(lua_State *L)
{
    uint32_t offset = (uint32_t)pb_check_range(L, 2, "string offset", 0, UINT32_MAX);
    struct btf_file *file = check_file(L, 1);
    const char *text = text_at(file, base_of(L), offset);
    finish(L, file);
    lua_pushstring(L, *text ? text : NULL);
    return 1;
}

// The next named type of one of the kinds, from `position` on.
static const char *next_name(struct btf_file *file, struct btf_file *base, uint32_t kinds,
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
    struct btf_file *base = base_of(L);
    uint32_t position = after < file->first_id ? 0 : after - file->first_id + 1;
    const char *name;
    while ((name = next_name(file, base, kinds, &position))) {
        if (is_exact ? strcmp(name, wanted) == 0 : strstr(name, wanted) != NULL)
            break;
    }
    finish(L, file);
    if (!name)
        return 0;
    lua_pushinteger(L, (lua_Integer)file->first_id + position - 1);
    lua_pushstring(L, name);
    return 2;
}

static int file_find(lua_State *L)
{
    return search(L, true);
}

static int file_find_part(lua_State *L)
{
    return search(L, false);
}

static bool has_enumerator(struct btf_file *file, struct btf_file *base,
                           const struct btf_type *type, const char *wanted)
{
    // Each enumerator is two words, or three, of which the first is its name.
    const uint32_t *words = (const void *)(type + 1);
    size_t stride = btf_is_enum(type) ? 2 : 3;
    size_t count = btf_is_any_enum(type) ? btf_vlen(type) : 0;
    for (size_t index = 0; index < count; index++) {
        if (strcmp(text_at(file, base, words[index * stride]), wanted) == 0)
            return true;
    }
    return false;
}

static int file_find_enumerator(lua_State *L)
{
    const char *wanted = pb_check_cstring(L, 2, "name");
    struct btf_file *file = check_file(L, 1), *base = base_of(L);
    const struct btf_type *type;
    uint32_t position = 0;
    while ((type = type_at(file, position)) && !has_enumerator(file, base, type, wanted))
        position++;
    finish(L, file);
    if (!type)
        return 0;
    lua_pushinteger(L, (lua_Integer)file->first_id + position);
    return 1;
}

static int file_first_id(lua_State *L)
{
    lua_pushinteger(L, check_file(L, 1)->first_id);
    return 1;
}

static int file_is_whole(lua_State *L)
{
    struct btf_file *file = check_file(L, 1);
    lua_pushboolean(L, index_whole(file));
    finish(L, file);
    return 1;
}

static int file_has_signed_enum(lua_State *L)
{
    struct btf_file *file = check_file(L, 1);
    const struct btf_type *type = type_at(file, 0);
    for (uint32_t next = 1; type && !(btf_is_any_enum(type) && btf_kflag(type)); next++)
        type = type_at(file, next);
    finish(L, file);
    lua_pushboolean(L, type != NULL);
    return 1;
}

static void file_release(void *handle)
{
    struct btf_file *file = handle;
    pb_paged_close(&file->pages);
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

// These functions return an errno, or 0.
static int find_sections(struct btf_file *file)
{
    struct pb_paged_file *pages = &file->pages;
    const struct btf_header *header = pb_paged_fetch(pages, 0, sizeof *header);
    if (!header)
        return EILSEQ;
    uint64_t types = (uint64_t)header->hdr_len + header->type_off;
    uint64_t texts = (uint64_t)header->hdr_len + header->str_off;
    if (header->magic != BTF_MAGIC || types % sizeof(uint32_t) != 0 ||
        types + header->type_len > pages->size || texts + header->str_len > pages->size)
        return EILSEQ;
    const char *last = header->str_len ? pb_paged_fetch(pages, texts + header->str_len - 1, 1) : "";
    if (!last || *last != '\0')
        return EILSEQ;
    file->types = types;
    file->types_size = header->type_len;
    file->texts = texts;
    file->texts_size = header->str_len;
    // Room for the most records that could fit. Only the pages that are written become resident.
    file->starts = malloc((file->types_size / sizeof(struct btf_type) + 1) * sizeof *file->starts);
    return file->starts ? 0 : ENOMEM;
}

static int load_file(struct btf_file *file, const char *path, enum pb_paging paging)
{
    int error = pb_paged_open(&file->pages, path, paging);
    if (!error)
        error = find_sections(file);
    int read_error = pb_paged_rest(&file->pages);
    return read_error ? read_error : error;
}

static int continue_base(struct btf_file *file, struct btf_file *base)
{
    bool is_sound = base->first_id == 1 && index_whole(base);
    int error = pb_paged_rest(&base->pages);
    if (error || !is_sound)
        return error ? error : EILSEQ;
    file->first_id = base->indexed + 1;
    file->first_text = base->texts_size;
    return 0;
}

static int core_btf_file(lua_State *L)
{
    const char *path = pb_check_cstring(L, 1, "path");
    // Linux 6.16 and later map vmlinux's BTF. No kernel maps a module's, which may be unloaded.
    enum pb_paging paging = lua_toboolean(L, 3) ? PB_PAGE : PB_MAP_OR_PAGE;
    lua_settop(L, 2);
    struct btf_file *file = pb_new_handle(L, &BTF_FILE);
    struct btf_file *base = lua_isnil(L, 2) ? NULL : check_file(L, 2);
    file->first_id = 1;
    file->handle.open = true;
    int error = load_file(file, path, base ? PB_MAP_OR_READ : paging);
    if (!error && base)
        error = continue_base(file, base);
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
