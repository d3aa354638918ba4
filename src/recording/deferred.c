#include "recording/deferred.h"

#include <search.h>
#include <stdlib.h>

// The record holds a cookie, a count, and that many addresses.
enum {
    COOKIE_AT = PB_HEADER_SIZE,
    COUNT_AT = COOKIE_AT + PB_WORD,
    ADDRESSES_AT = COUNT_AT + PB_WORD
};
enum { CONTEXT_USER_DEFERRED = -640, BYTES_IN_THE_TREE = 64 };

struct chain {
    uint64_t cookie, count;
    uint64_t addresses[];
};

static int compare_chains(const void *left, const void *right)
{
    uint64_t a = ((const struct chain *)left)->cookie, b = ((const struct chain *)right)->cookie;
    return (a > b) - (a < b);
}

static struct chain *find(const struct pb_deferred *deferred, uint64_t cookie)
{
    struct chain **found =
        tfind(&(struct chain){.cookie = cookie}, &deferred->by_cookie, compare_chains);
    return found ? *found : NULL;
}

static size_t memory_of(const struct chain *chain)
{
    return BYTES_IN_THE_TREE + chain->count * PB_WORD;
}

bool pb_remember_chain(struct pb_deferred *deferred, struct pb_bytes record)
{
    if (record.size < ADDRESSES_AT)
        return true;
    uint64_t cookie = pb_u64(record.at + COOKIE_AT), count = pb_u64(record.at + COUNT_AT);
    if (count > (record.size - ADDRESSES_AT) / PB_WORD || find(deferred, cookie))
        return true;
    struct chain *chain = malloc(sizeof *chain + count * PB_WORD);
    if (!chain)
        return false;
    *chain = (struct chain){cookie, count};
    memcpy(chain->addresses, record.at + ADDRESSES_AT, count * PB_WORD);
    if (!tsearch(chain, &deferred->by_cookie, compare_chains)) {
        free(chain);
        return false;
    }
    deferred->held += memory_of(chain);
    return true;
}

void pb_forget_chain(struct pb_deferred *deferred, struct pb_bytes record)
{
    struct chain *chain =
        record.size >= ADDRESSES_AT ? find(deferred, pb_u64(record.at + COOKIE_AT)) : NULL;
    if (!chain)
        return;
    deferred->held -= memory_of(chain);
    tdelete(chain, &deferred->by_cookie, compare_chains);
    free(chain);
}

enum pb_joining pb_join_chain(const struct pb_deferred *deferred, const struct pb_format *format,
                              struct pb_bytes *sample, uint8_t scratch[PB_LARGEST_RECORD])
{
    struct pb_offsets offsets = {0};
    if (!(format->sample_type & PERF_SAMPLE_CALLCHAIN) ||
        !pb_locate(format, sample->at, sample->size, &offsets))
        return PB_NOT_DEFERRED;
    size_t count_at = offsets.of[PB_PART_CALLCHAIN];
    uint64_t count = pb_u64(sample->at + count_at);
    size_t cookie_at = count_at + count * PB_WORD, marker_at = cookie_at - PB_WORD;
    if (count < 2 || pb_u64(sample->at + marker_at) != (uint64_t)CONTEXT_USER_DEFERRED)
        return PB_NOT_DEFERRED;
    const struct chain *chain = find(deferred, pb_u64(sample->at + cookie_at));
    size_t added = chain ? chain->count * PB_WORD : 0, rest = sample->size - cookie_at - PB_WORD;
    if (!chain || cookie_at + added + rest >= PB_LARGEST_RECORD)
        return PB_CHAIN_MISSING;
    uint64_t joined_count = count - 1 + chain->count, marker = PERF_CONTEXT_USER;
    memcpy(scratch, sample->at, marker_at);
    memcpy(scratch + count_at, &joined_count, PB_WORD);
    memcpy(scratch + marker_at, &marker, PB_WORD);
    memcpy(scratch + cookie_at, chain->addresses, added);
    memcpy(scratch + cookie_at + added, sample->at + cookie_at + PB_WORD, rest);
    *sample = (struct pb_bytes){scratch, (uint32_t)(cookie_at + added + rest)};
    return PB_CHAIN_JOINED;
}

void pb_clear_deferred(struct pb_deferred *deferred)
{
    tdestroy(deferred->by_cookie, free);
}
