#include "base/index.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_BITS = 6, FIRST_ROOM = 64, MOST_ITEMS = 1 << 30 };

static bool grow(struct pb_index *index)
{
    struct pb_index larger = {.count = index->count,
                              .bits = index->slots ? index->bits + 1 : FIRST_BITS};
    larger.slots = calloc((size_t)1 << larger.bits, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t i = 0; index->slots && i < (size_t)1 << index->bits; i++)
        if (index->slots[i].value)
            *pb_slot_for(&larger, index->slots[i].key) = index->slots[i];
    free(index->slots);
    *index = larger;
    return true;
}

bool pb_index_put(struct pb_index *index, uint64_t key, uint32_t value)
{
    bool is_crowded = index->count >= ((size_t)1 << index->bits) / 4 * 3;
    if (index->count == MOST_ITEMS || (is_crowded && !grow(index)))
        return false;
    struct pb_slot *slot = pb_slot_for(index, key);
    index->count += slot->value == 0;
    *slot = (struct pb_slot){key, value};
    return true;
}

void pb_index_clear(struct pb_index *index)
{
    free(index->slots);
    *index = (struct pb_index){0};
}

uint32_t pb_array_add(struct pb_array *array, size_t item_size)
{
    if (array->count + 1 >= array->room) {
        uint32_t room = array->room ? array->room * 2 : FIRST_ROOM;
        void *items = room <= MOST_ITEMS ? realloc(array->items, room * item_size) : NULL;
        if (!items)
            return 0;
        array->items = items;
        array->room = room;
    }
    array->count++;
    memset((char *)array->items + array->count * item_size, 0, item_size);
    return array->count;
}
