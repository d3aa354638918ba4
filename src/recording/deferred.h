// Deferred call chains (perf record --call-graph fp,defer). A sample in the kernel has a cookie in
// the place of its user frames, which a later record gives as the thread returns to user space.
#ifndef PERFBPF_RECORDING_DEFERRED_H
#define PERFBPF_RECORDING_DEFERRED_H

#include "recording/perf_data.h"

enum { PB_CALLCHAIN_DEFERRED = 22 };

// The chains that have been read, and not yet delivered. All zeros is an empty one.
struct pb_deferred {
    void *by_cookie;
    size_t held; // bytes of memory
};

// Each takes a record of the type PB_CALLCHAIN_DEFERRED. The first gives false if memory runs out.
bool pb_remember_chain(struct pb_deferred *deferred, struct pb_bytes record);
void pb_forget_chain(struct pb_deferred *deferred, struct pb_bytes record);

enum pb_joining { PB_NOT_DEFERRED, PB_CHAIN_MISSING, PB_CHAIN_JOINED };

// Points the sample to a copy in `scratch` that has its whole chain.
enum pb_joining pb_join_chain(const struct pb_deferred *deferred, const struct pb_format *format,
                              struct pb_bytes *sample, uint8_t scratch[PB_LARGEST_RECORD]);

void pb_clear_deferred(struct pb_deferred *deferred);

#endif
