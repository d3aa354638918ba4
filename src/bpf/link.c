// The attachments that libbpf makes: by section name, and USDT.
#include <errno.h>

#include "base/check.h"
#include "base/libbpf_log.h"
#include "bpf/object.h"

// Its user value is the object, whose memory `owner` points to.
struct pb_link {
    struct pb_handle handle;
    struct bpf_link *link;
    struct pb_object *owner;
    struct pb_link *next;
};

static void link_release(void *handle)
{
    struct pb_link *self = handle;
    struct pb_link **slot = &self->owner->links;
    while (*slot != self)
        slot = &(*slot)->next;
    *slot = self->next;
    pb_begin_libbpf_log();
    bpf_link__destroy(self->link);
    pb_end_libbpf_log(NULL);
}

static const struct pb_class LINK = {
    .name = "perfbpf.core.link",
    .size = sizeof(struct pb_link),
    .user_values = 1,
    .release = link_release,
};

void pb_define_link(lua_State *L)
{
    pb_define_class(L, &LINK);
}

void pb_close_links(struct pb_object *object)
{
    while (object->links)
        pb_close_handle(object->links, &LINK);
}

static struct pb_link *new_link(lua_State *L)
{
    struct pb_link *self = pb_new_handle(L, &LINK);
    self->owner = pb_check_object(L, 1);
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
    return self;
}

static int finish_link(lua_State *L, struct pb_link *self)
{
    pb_end_libbpf_log(&self->owner->log);
    if (!self->link)
        return pb_object_refuse(L, self->owner, errno, "cannot attach");
    self->next = self->owner->links;
    self->owner->links = self;
    self->handle.open = true;
    return 1;
}

int pb_object_attach(lua_State *L)
{
    lua_settop(L, 2);
    struct pb_link *self = new_link(L);
    const struct bpf_program *program = pb_object_program(L, self->owner, 2);
    pb_begin_libbpf_log();
    self->link = bpf_program__attach(program);
    return finish_link(L, self);
}

int pb_object_attach_usdt(lua_State *L)
{
    int pid = pb_check_int(L, 3, "pid");
    const char *path = pb_check_cstring(L, 4, "path");
    const char *provider = pb_check_cstring(L, 5, "provider");
    const char *name = pb_check_cstring(L, 6, "name");
    struct pb_link *self = new_link(L);
    const struct bpf_program *program = pb_object_program(L, self->owner, 2);
    pb_begin_libbpf_log();
    self->link = bpf_program__attach_usdt(program, pid, path, provider, name, NULL);
    return finish_link(L, self);
}
