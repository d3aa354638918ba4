// Calls functions whose names share a beginning, each a known number of times, among symbols that
// only look like such functions. It exits with 1 if a probe has changed its table.
// build: -idirafter "/usr/include/$(cc -dumpmachine)"
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/sdt.h>
#include <sys/uio.h>
#include <unistd.h>

#define PROBED __attribute__((noinline, noipa, used))
#define NAMED(function, name)                                                                      \
    void function(void) __asm__(name);                                                             \
    PROBED void function(void)                                                                     \
    {                                                                                              \
        parse_calls++;                                                                             \
    }

volatile long parse_calls;

NAMED(header, "parse_header")
NAMED(never, "parse_never")
NAMED(piece, "parse_header.cold")
NAMED(copy, "parse_number.isra.0")
NAMED(capital, "Parse_other")
NAMED(old_rust, "_ZN3app6Parser4feed17h0123456789abcdefE")
NAMED(new_rust, "_RNvCs1234_3app6finish")

PROBED long parse_body(const char *text, unsigned depth)
{
    if (depth > 0)
        parse_body(text, depth - 1);
    return parse_calls++;
}

long parse_body_alias(const char *text, unsigned depth) __attribute__((alias("parse_body")));

PROBED static void chosen(void)
{
    parse_calls++;
}

static void (*choose(void))(void)
{
    return chosen;
}

void parse_chosen(void) __attribute__((ifunc("choose")));

// Data among the code, under a bare label.
__asm__(".pushsection .text\n.balign 8\nparse_table: .quad 0x1111111111111150\n.popsection");
extern const volatile long parse_table __attribute__((visibility("hidden")));

// The kernel puts no probe on the first instruction of odd_refused, which is never called.
#ifdef __x86_64__
#define UNPROBED "lock incl (%rdi)"
#else
#define UNPROBED "ldxr x0, [x0]"
#endif
__asm__(".pushsection .text\n.balign 8\n.type odd_refused, %function\nodd_refused: " UNPROBED
        "\nret\n.size odd_refused, . - odd_refused\n.popsection");
NAMED(odd, "odd_plain")

static void repeat(int times, void (*function)(void))
{
    while (times-- > 0)
        function();
}

static jmp_buf place;

PROBED void parse_leaving(void)
{
    longjmp(place, 1);
}

// Takes how many times to write. With a second argument it first stops itself.
int main(int count, char **words)
{
    if (count > 2)
        (void)raise(SIGSTOP);
    repeat(3, header);
    repeat(1, piece);
    repeat(2, copy);
    repeat(1, capital);
    repeat(4, old_rust);
    repeat(6, new_rust);
    repeat(8, odd);
    for (int i = 0; i < 7; i++)
        parse_chosen();
    parse_body("", 3);
    parse_body_alias("", 0);
    if (!setjmp(place))
        parse_leaving();
    for (int i = 0; i < 2; i++)
        DTRACE_PROBE2(app, query__start, words[0], i);
    DTRACE_PROBE(app, query__done);
    DTRACE_PROBE(other, query__done);
    for (int i = count > 1 ? atoi(words[1]) : 0; i > 0; i--) {
        struct iovec nothing = {0};
        if (write(1, "", 0) + writev(1, &nothing, 1) + writev(1, &nothing, 1) != 0)
            return 2;
    }
    return parse_table != 0x1111111111111150;
}
