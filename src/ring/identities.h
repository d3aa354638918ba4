// Which event each of the kernel's ids belongs to.
#ifndef PERFBPF_RING_IDENTITIES_H
#define PERFBPF_RING_IDENTITIES_H

#include <lua.h>
#include <stdint.h>

struct pb_identities {
    int count, stream_count;
    struct pb_identity {
        uint64_t id;
        int stream;
    } list[]; // sorted by id
};

// Pushes them as a plain userdata. The two lists give each id, and its stream from 1.
const struct pb_identities *pb_push_identities(lua_State *L, int ids, int id_streams,
                                               int stream_count);

// Gives `stream_count` for an id that no event has.
static inline int pb_stream_of_id(const struct pb_identities *identities, uint64_t id)
{
    int low = 0, high = identities->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (identities->list[middle].id == id)
            return identities->list[middle].stream;
        if (identities->list[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return identities->stream_count;
}

#endif
