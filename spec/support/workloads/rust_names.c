// Rust's names, for where there is no rustc. Each function is called once, and faults in as many
// pages of its own variable as that has.
#include <stddef.h>

enum { PAGE = 1 << 16 };

#define TOUCHER(name, function, variable, pages)                                                   \
    volatile char name##_data[(pages)*PAGE] __asm__(variable) __attribute__((aligned(PAGE)));      \
    void name(void) __asm__(function);                                                             \
    __attribute__((noinline)) void name(void)                                                      \
    {                                                                                              \
        for (size_t offset = 0; offset < sizeof name##_data; offset += PAGE)                       \
            name##_data[offset] = 1;                                                               \
    }

TOUCHER(promoted, "_RINvCs1_3app4spinhE.llvm.123", "_RNvCs1_3app5TABLE.llvm.123", 5)
TOUCHER(other_instance, "_RINvCs1_3app4spinTFEblEE", "_RNvCs1_3app5OTHER", 6)
TOUCHER(legacy, "_ZN3app3old17h0123456789abcdefE.llvm.45", "_ZN3app3OLD17h0123456789abcdefE", 7)
TOUCHER(unknown, "_RINvCs1_3app5laterZE", "_RINvCs1_3app5LATERZE", 8)

int main(void)
{
    promoted();
    other_instance();
    legacy();
    unknown();
    return 0;
}
