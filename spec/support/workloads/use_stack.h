#ifndef PERFBPF_WORKLOADS_USE_STACK_H
#define PERFBPF_WORKLOADS_USE_STACK_H

#include <unistd.h>

// On older arm64 CPUs, the kernel cannot copy a page that a child has not used since its fork.
static inline void use_stack(void)
{
    for (volatile char *at = __builtin_frame_address(0); at < (char *)environ; at++)
        (void)*at;
}

#endif
