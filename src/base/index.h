// Two containers: a hash from words to numbers, and arrays that grow.
#ifndef PERFBPF_BASE_INDEX_H
#define PERFBPF_BASE_INDEX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct __attribute__((packed)) pb_slot {
    uint64_t key;
    uint32_t value; // 0 if the slot is free
};

// All zeros is an empty one.
struct pb_index {
    struct pb_slot *slots;
    uint32_t count;
    uint8_t bits; // it has 2 to this power slots
};

// The slot that has the key, or the free one where it belongs.
static inline struct pb_slot *pb_slot_for(const struct pb_index *index, uint64_t key)
{
    size_t mask = ((size_t)1 << index->bits) - 1;
    size_t place = key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - index->bits);
    while (index->slots[place].value && index->slots[place].key != key)
        place = (place + 1) & mask;
    return &index->slots[place];
}

// 0 if the key is absent.
static inline uint32_t pb_index_get(const struct pb_index *index, uint64_t key)
{
    return index->slots ? pb_slot_for(index, key)->value : 0;
}

// The value must not be 0. Gives false if memory runs out.
bool pb_index_put(struct pb_index *index, uint64_t key, uint32_t value);

void pb_index_clear(struct pb_index *index);

// Its items are numbered from 1, so that an index can hold their numbers. All zeros is an empty
// one.
struct pb_array {
    void *items;
    uint32_t count, room;
};

// Adds an item of zeros, and gives its number; 0 if memory runs out. The items may move.
uint32_t pb_array_add(struct pb_array *array, size_t item_size);

#endif
