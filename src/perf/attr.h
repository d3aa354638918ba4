// The perf_event_attr userdata.
#ifndef PERFBPF_PERF_ATTR_H
#define PERFBPF_PERF_ATTR_H

#include <linux/perf_event.h>
#include <lua.h>

// The size of the newest struct that we know, whatever the headers. It ends with config4, so copy
// PB_ATTR_SIZE bytes and not sizeof(struct perf_event_attr).
enum { PB_ATTR_SIZE = 144 };

// Zero-padded to the larger of the headers' struct and ours.
union pb_attr {
    struct perf_event_attr fields;
    unsigned char bytes[PB_ATTR_SIZE];
};

// The pointer is to a union pb_attr. On E2BIG the kernel overwrites `size`, so hand it a copy.
struct perf_event_attr *pb_check_attr(lua_State *L, int index);

// Gives NULL if the value is not an attr.
struct perf_event_attr *pb_test_attr(lua_State *L, int index);

// Pushes a blank attr.
struct perf_event_attr *pb_new_attr(lua_State *L);

#endif
