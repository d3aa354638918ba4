#ifndef PERFBPF_BPF_OBJECT_H
#define PERFBPF_BPF_OBJECT_H

#include <bpf/libbpf.h>

#include "base/handle.h"

struct pb_link;

struct pb_object {
    struct pb_handle handle;
    struct bpf_object *object;
    char *log;             // what libbpf printed in the last call
    struct pb_link *links; // libbpf's links point into the object, so they must go first
    bool holds_modules;    // libbpf may have opened the BTF of kernel modules, to find a target
};

struct pb_object *pb_check_object(lua_State *L, int index);

// The program or the map whose position, from 1, is at `index`.
struct bpf_program *pb_object_program(lua_State *L, const struct pb_object *object, int index);
struct bpf_map *pb_object_map(lua_State *L, const struct pb_object *object, int index);

// Pushes a refusal, with libbpf's log as its fourth value.
int pb_object_refuse(lua_State *L, const struct pb_object *object, int error, const char *what);

int pb_object_set_map_property(lua_State *L);
int pb_object_set_pin_path(lua_State *L);
int pb_object_set_initial(lua_State *L);
int pb_object_set_autoload(lua_State *L);
int pb_object_set_attach_target(lua_State *L);

void pb_define_link(lua_State *L);
void pb_close_links(struct pb_object *object);
int pb_object_attach(lua_State *L);
int pb_object_attach_usdt(lua_State *L);

#endif
