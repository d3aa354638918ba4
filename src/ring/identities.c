#include "ring/identities.h"

#include <stdlib.h>

#include "base/check.h"

static int compare_identities(const void *left, const void *right)
{
    uint64_t a = ((const struct pb_identity *)left)->id;
    uint64_t b = ((const struct pb_identity *)right)->id;
    return (a > b) - (a < b);
}

const struct pb_identities *pb_push_identities(lua_State *L, int ids, int id_streams,
                                               int stream_count)
{
    int count = pb_check_list(L, ids, "ids");
    pb_check_table(L, id_streams, "the ids' streams");
    struct pb_identities *identities =
        lua_newuserdatauv(L, sizeof *identities + (size_t)count * sizeof *identities->list, 0);
    identities->count = count;
    identities->stream_count = stream_count;
    for (int i = 0; i < count; i++)
        identities->list[i] = (struct pb_identity){
            .id = (uint64_t)pb_check_item(L, ids, i, LUA_MININTEGER, LUA_MAXINTEGER),
            .stream = (int)pb_check_item(L, id_streams, i, 1, stream_count) - 1,
        };
    qsort(identities->list, (size_t)count, sizeof *identities->list, compare_identities);
    return identities;
}
