// Orders pointers to structures that begin with a uint64_t address.
#ifndef PERFBPF_SYM_SORT_H
#define PERFBPF_SYM_SORT_H

#include <stddef.h>
#include <stdint.h>

// Equal addresses keep their order. `room` holds as many pointers as `items`.
void pb_sort_by_address(const void **items, size_t count, const void **room);

// How many of the sorted items have an address up to and including this one.
size_t pb_count_up_to(const void *const *items, size_t count, uint64_t address);

#endif
