#include "base/handle.h"

#include <string.h>

#include "base/check.h"
#include "base/error.h"

static const char *noun(const struct pb_class *type)
{
    const char *dot = strrchr(type->name, '.');
    return dot ? dot + 1 : type->name;
}

static struct pb_handle *check_class(lua_State *L, int index, const struct pb_class *type)
{
    struct pb_handle *handle = luaL_testudata(L, index, type->name);
    if (!handle) {
        if (lua_isnone(L, index))
            lua_settop(L, index);
        pb_raise_type(L, index, noun(type), lua_pushfstring(L, "a %s", type->name));
    }
    return handle;
}

void *pb_check_handle(lua_State *L, int index, const struct pb_class *type)
{
    struct pb_handle *handle = check_class(L, index, type);
    if (!handle->open)
        pb_raise(L, "attempt to use a closed %s", noun(type));
    return handle;
}

void *pb_new_handle(lua_State *L, const struct pb_class *type)
{
    void *handle = lua_newuserdatauv(L, type->size, type->user_values);
    memset(handle, 0, type->size);
    luaL_setmetatable(L, type->name);
    return handle;
}

void pb_close_handle(void *handle, const struct pb_class *type)
{
    struct pb_handle *state = handle;
    if (!state->open)
        return;
    state->open = false;
    type->release(handle);
}

static const struct pb_class *own_class(lua_State *L)
{
    return lua_touserdata(L, lua_upvalueindex(1));
}

static int handle_close(lua_State *L)
{
    pb_close_handle(check_class(L, 1, own_class(L)), own_class(L));
    return pb_succeed(L);
}

static int handle_is_closed(lua_State *L)
{
    lua_pushboolean(L, !check_class(L, 1, own_class(L))->open);
    return 1;
}

static int handle_tostring(lua_State *L)
{
    const struct pb_class *type = own_class(L);
    struct pb_handle *handle = check_class(L, 1, type);
    if (handle->open && type->describe)
        type->describe(L, handle);
    else
        lua_pushfstring(L, "%s (%s)", noun(type), handle->open ? "open" : "closed");
    return 1;
}

static void set_class_functions(lua_State *L, const luaL_Reg *functions,
                                const struct pb_class *type)
{
    lua_pushlightuserdata(L, (void *)type);
    luaL_setfuncs(L, functions, 1);
}

void pb_define_class(lua_State *L, const struct pb_class *type)
{
    static const luaL_Reg METAMETHODS[] = {
        {"__gc", handle_close},
        {"__close", handle_close},
        {"__tostring", handle_tostring},
        {NULL, NULL},
    };
    static const luaL_Reg METHODS[] = {
        {"close", handle_close},
        {"is_closed", handle_is_closed},
        {NULL, NULL},
    };
    luaL_newmetatable(L, type->name);
    set_class_functions(L, METAMETHODS, type);
    lua_newtable(L);
    set_class_functions(L, METHODS, type);
    if (type->methods)
        luaL_setfuncs(L, type->methods, 0);
    lua_setfield(L, -2, "__index");
    // Hidden, so that no script can remove __gc.
    lua_pushstring(L, type->name);
    lua_setfield(L, -2, "__metatable");
    lua_pop(L, 1);
}
