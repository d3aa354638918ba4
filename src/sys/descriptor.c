#include "sys/descriptor.h"

#include <unistd.h>

static int descriptor_fileno(lua_State *L)
{
    lua_pushinteger(L, pb_check_descriptor(L, 1));
    return 1;
}

static void descriptor_release(void *handle)
{
    close(((struct pb_descriptor *)handle)->fd);
}

static const luaL_Reg METHODS[] = {{"fileno", descriptor_fileno}, {NULL, NULL}};

static const struct pb_class DESCRIPTOR = {
    .name = "perfbpf.descriptor",
    .size = sizeof(struct pb_descriptor),
    .methods = METHODS,
    .release = descriptor_release,
};

struct pb_descriptor *pb_new_descriptor(lua_State *L)
{
    return pb_new_handle(L, &DESCRIPTOR);
}

bool pb_adopt_descriptor(struct pb_descriptor *descriptor, int fd)
{
    descriptor->fd = fd;
    descriptor->handle.open = fd >= 0;
    return descriptor->handle.open;
}

int pb_check_descriptor(lua_State *L, int index)
{
    return ((struct pb_descriptor *)pb_check_handle(L, index, &DESCRIPTOR))->fd;
}

bool pb_is_open_descriptor(lua_State *L, int index)
{
    const struct pb_handle *handle = luaL_testudata(L, index, DESCRIPTOR.name);
    return handle && handle->open;
}

int pb_take_descriptor(lua_State *L, int index)
{
    struct pb_descriptor *descriptor = pb_check_handle(L, index, &DESCRIPTOR);
    descriptor->handle.open = false;
    return descriptor->fd;
}

void pb_define_descriptor(lua_State *L)
{
    pb_define_class(L, &DESCRIPTOR);
}
