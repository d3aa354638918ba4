// A radix sort: a large program has 100,000 symbols, on which qsort is several times slower.
#include "sym/sort.h"

#include <stdbool.h>
#include <string.h>

enum { DIGIT_BITS = 10, DIGITS = 1 << DIGIT_BITS };

static uint64_t address_of(const void *item)
{
    return *(const uint64_t *)item;
}

static void sort_by_digit(const void **from, const void **to, size_t count, int shift)
{
    size_t places[DIGITS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        places[(address_of(from[i]) >> shift) % DIGITS + 1]++;
    for (size_t digit = 1; digit < DIGITS; digit++)
        places[digit] += places[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[places[(address_of(from[i]) >> shift) % DIGITS]++] = from[i];
}

void pb_sort_by_address(const void **items, size_t count, const void **room)
{
    uint64_t varying_bits = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        varying_bits |= address_of(items[i]) ^ address_of(items[i - 1]);
        is_sorted &= address_of(items[i]) >= address_of(items[i - 1]);
    }
    if (is_sorted)
        return;
    const void **from = items;
    const void **to = room;
    for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying_bits >> shift) % DIGITS == 0)
            continue;
        sort_by_digit(from, to, count, shift);
        const void **sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items)
        memcpy((void *)items, (const void *)from, count * sizeof *items);
}

size_t pb_count_up_to(const void *const *items, size_t count, uint64_t address)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (address_of(items[middle]) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
