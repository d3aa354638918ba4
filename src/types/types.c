// Layouts as Lua sees them.
#include "types/types.h"

#include "base/check.h"
#include "base/error.h"
#include "module.h"

static int layout_decode(lua_State *L)
{
    const struct pb_layout *layout = pb_check_layout(L, 1);
    size_t size;
    const char *bytes = pb_check_bytes(L, 2, "bytes", &size);
    if (size < layout->size)
        pb_raise(L, "this type needs %d bytes, got %I", (int)layout->size, (lua_Integer)size);
    pb_layout_push(L, layout, bytes, size);
    return 1;
}

static int layout_encode(lua_State *L)
{
    const struct pb_layout *layout = pb_check_layout(L, 1);
    const char *what = pb_opt_cstring(L, 3, "what");
    lua_settop(L, 3);
    luaL_Buffer buffer;
    pb_layout_encode(L, 1, 2, what ? what : "value", luaL_buffinitsize(L, &buffer, layout->size));
    luaL_pushresultsize(&buffer, layout->size);
    return 1;
}

static int layout_size(lua_State *L)
{
    lua_pushinteger(L, pb_check_layout(L, 1)->size);
    return 1;
}

static int layout_has(lua_State *L)
{
    const struct pb_layout *layout = pb_check_layout(L, 1);
    struct pb_selection found;
    lua_pushboolean(L, pb_layout_select(layout, pb_check_cstring(L, 2, "path"), &found));
    return 1;
}

void pb_open_types(lua_State *L)
{
    static const luaL_Reg METHODS[] = {
        {"decode", layout_decode},
        {"encode", layout_encode},
        {"size", layout_size},
        {"has", layout_has},
        {NULL, NULL},
    };
    pb_define_layout(L, METHODS);
    lua_pushcfunction(L, pb_new_layout);
    lua_setfield(L, -2, "layout");
    pb_open_btf(L);
    pb_open_btf_file(L);
}
