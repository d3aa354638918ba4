// Preloaded after the sanitizer's runtime, so that workloads start without either: tests count
// their page faults and system calls exactly.
#include <stdlib.h>

__attribute__((constructor)) static void forget_preload(void)
{
    unsetenv("LD_PRELOAD");
}
