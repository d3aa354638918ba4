// Functions whose first instructions are hard to probe. It exits with 1 after a wrong result.
// build: -fno-omit-frame-pointer -fno-optimize-sibling-calls -no-pie
#include <string.h>

#define FUNCTION(name, code)                                                                       \
    __asm__(".text\n.globl " #name "\n.type " #name ",@function\n" #name ":\n" code "\nret\n"      \
            ".size " #name ",.-" #name "\n")

#ifdef __x86_64__
// Each doubles its argument, but only if the kernel runs the AVX instructions that it starts with.
#define DOUBLES "vmovq %rdi, %xmm1\nvpand %xmm0, %xmm1, %xmm1\nvmovq %xmm1, %rax\nadd %rax, %rax"
#define ALL_ONES "vpcmpeqb %xmm0, %xmm0, %xmm0\n"
#define PLAIN "mov %rdi, %rax\n"
FUNCTION(moved_once, ALL_ONES PLAIN DOUBLES);
FUNCTION(moved_far, ALL_ONES "vpshufd $0, -24(%rsp), %xmm2\nvmovd %edi, %xmm3\n" PLAIN DOUBLES);
FUNCTION(stuck_in_register, "vmovq %xmm0, %rdi\n" PLAIN);
FUNCTION(stuck_in_loop, ALL_ONES "1: dec %rdi\njg 1b");
FUNCTION(stuck_shared, ALL_ONES ".Lshared: " PLAIN);
__asm__(".text\n.skip 70000, 0xcc");
FUNCTION(sharer, "jmp .Lshared");
FUNCTION(odd_locked, "lock incl (%rdi)");
FUNCTION(odd_rare, "bswap %eax");
#else
FUNCTION(moved_once, "add x0, x0, x0");
FUNCTION(moved_far, "add x0, x0, x0");
FUNCTION(odd_locked, "ldxr w1, [x0]\nclrex");
FUNCTION(odd_rare, "rev w0, w0");
#endif
long moved_once(long value, double zero);
long moved_far(long value, double zero);
void odd_locked(int *counter);
void odd_rare(void);

__attribute__((noinline, noipa)) static int doubles_rightly(void)
{
    int wrong = 0;
    for (long value = 1; value <= 3; value++)
        wrong |= moved_once(value, 0) != 2 * value || moved_far(10 * value, 0) != 20 * value;
    return !wrong;
}

// Calls memset and strchr 5 times each, with a byte that nothing else gives them.
static int uses_libc_rightly(void)
{
    enum { MARK = 0x7b };
    void *(*volatile fill)(void *, int, size_t) = memset;
    char *(*volatile find)(const char *, int) = strchr;
    int wrong = 0;
    for (int i = 0; i < 5; i++) {
        char text[200] = {0};
        fill(text + 100, MARK, 70);
        wrong |= text[169] != MARK || find(text + 100, MARK) != text + 100;
    }
    return !wrong;
}

int main(int argc, char **argv)
{
    int counter = 0;
    odd_locked(&counter);
    odd_rare();
    if (argc > 1 && strcmp(argv[1], "libc") == 0)
        return !uses_libc_rightly();
    return argc > 1 && !doubles_rightly();
}
