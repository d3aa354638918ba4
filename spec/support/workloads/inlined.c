// inlined A B: A page faults in `store`, which is inlined into `fill` and with it into `work`; then
// B in `leaf`, which `work` calls through the inlined `relay`. Tests find lines by their comments.
// build: -O2 -fno-optimize-sibling-calls
// variant dwarf4: -gdwarf-4 -gz
// variant nodwarf: -g0
// variant next: -no-pie -Dleaf=new_leaf
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define INLINED static inline __attribute__((always_inline))

static long page_size;

__attribute__((noinline)) char *fresh_pages(long count)
{
    long size = (count + 1) * page_size;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        exit(2);
    madvise(pages, size, MADV_NOHUGEPAGE);
    return pages;
}

INLINED void store(volatile char *byte)
{
    *byte = 1; // the store
}

INLINED void fill(long count)
{
    char *pages = fresh_pages(count);
    for (long i = 0; i < count; i++)
        store(pages + i * page_size); // calls store
}

__attribute__((noinline)) void leaf(long count)
{
    volatile char *pages = fresh_pages(count);
    for (long i = 0; i < count; i++)
        pages[i * page_size] = 2; // the leaf's store
}

INLINED void relay(long count)
{
    leaf(count); // calls leaf
}

__attribute__((noinline)) void work(long inlined, long called)
{
    fill(inlined); // calls fill
    relay(called); // calls relay
}

int main(int count, char **words)
{
    page_size = sysconf(_SC_PAGESIZE);
    if (count == 3)
        work(strtol(words[1], NULL, 10), strtol(words[2], NULL, 10));
    return 0;
}
