// returning MODE N: leaves functions in all the ways that C has, and prints a sum.
// build: -O2
// variant stripped: -s -rdynamic
// variant switching: -DSWITCHING
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define PROBED __attribute__((noipa))

static volatile long sum;
static jmp_buf landing;

PROBED long leaf(long n)
{
    return n + 1;
}

__attribute__((cold, noipa)) static long rarely(long n)
{
    return n + 100;
}

// Gives n % 8, from a switch, with one case in the cold part.
PROBED long branchy(long n)
{
    switch (n % 8) {
    case 0:
        return leaf(0) - 1;
    case 1:
        return leaf(1) / 2;
    case 2:
        return leaf(0) * 2;
    case 3:
        return leaf(1) + 1;
    case 4:
        return leaf(4) ^ 1;
    case 5:
        return leaf(3) | 1;
    case 6:
        return leaf(6) & 6;
    default:
        return rarely(7) - 100;
    }
}

PROBED long by_jump(long n)
{
    return leaf(n);
}

PROBED long by_pointer(long (*function)(long), long n)
{
    return function(n);
}

// NOLINTNEXTLINE(misc-no-recursion)
PROBED void recurse(long depth)
{
    if (depth > 0)
        recurse(depth - 1);
    sum++;
}

PROBED void escape(long n)
{
    if (n % 2)
        longjmp(landing, 1);
    sum++;
}

PROBED static void escape_from_deeper(long n)
{
    volatile char room[256];
    for (size_t i = 0; i < sizeof room; i++)
        room[i] = 0;
    escape(n);
    sum += room[0];
}

// What an earlier call left in the room stays there.
PROBED static void escape_from_afar(long n)
{
    volatile char room[4096];
    room[0] = 0;
    escape(n);
    sum += room[0];
}

PROBED static void escape_once(void)
{
    volatile char room[1024];
    room[0] = 0;
    escape(1);
    sum += room[0];
}

PROBED void empty(void)
{
}

// NOLINTNEXTLINE(misc-no-recursion)
PROBED void recurse_widely(long depth)
{
    volatile char room[16384];
    room[0] = 0;
    if (depth > 0)
        recurse_widely(depth - 1);
    sum += room[0];
}

PROBED void pong(long depth);

// NOLINTNEXTLINE(misc-no-recursion)
PROBED void ping(long depth)
{
    if (depth > 0)
        pong(depth - 1);
    sum++;
}

// NOLINTNEXTLINE(misc-no-recursion)
PROBED void pong(long depth)
{
    ping(depth);
    sum++;
}

#ifdef SWITCHING
enum { COROUTINES = 4, STACK_SIZE = 16384, SIGNAL_STACK_SIZE = 65536 };
static ucontext_t scheduler, coroutines[COROUTINES];
static long current, rounds, nesting;

// NOLINTNEXTLINE(misc-no-recursion)
PROBED void yielding(long depth)
{
    swapcontext(&coroutines[current], &scheduler);
    if (depth > 0)
        yielding(depth - 1);
    sum++;
}

PROBED void yielding_by_jump(long depth)
{
    yielding(depth);
}

static void coroutine(void)
{
    for (long i = 0; i < rounds; i++)
        yielding_by_jump(nesting);
}

static void run_coroutines(long count, long depth)
{
    static char stacks[COROUTINES][STACK_SIZE];
    rounds = count, nesting = depth;
    for (int i = 0; i < COROUTINES; i++) {
        getcontext(&coroutines[i]);
        coroutines[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = STACK_SIZE};
        coroutines[i].uc_link = &scheduler;
        makecontext(&coroutines[i], coroutine, 0);
    }
    // In an order that goes both up and down in memory.
    for (long turn = 0; turn < COROUTINES * (count * (depth + 1) + 1); turn++) {
        current = (turn % COROUTINES) ^ 1;
        swapcontext(&scheduler, &coroutines[current]);
    }
}

PROBED void signalled(int is_outer)
{
    if (is_outer)
        raise(SIGUSR1);
    sum++;
}

static void on_signal(int number)
{
    signalled(number != SIGUSR1);
    sum++;
}

static void run_handlers(long count)
{
    char above[SIGNAL_STACK_SIZE];
    sigaltstack(&(stack_t){.ss_sp = above, .ss_size = sizeof above}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    for (long i = 0; i < count; i++)
        signalled(1);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}
#endif

int main(int argc, char **argv)
{
    const char *mode = argc == 3 ? argv[1] : "";
    long count = argc == 3 ? atol(argv[2]) : 0;
#ifdef SWITCHING
    if (strncmp(mode, "yield", 5) == 0)
        run_coroutines(count, strcmp(mode, "yield") == 0 ? 0 : 2);
    else if (strcmp(mode, "signal") == 0)
        run_handlers(count);
#endif
    if (strcmp(mode, "stale") == 0 && setjmp(landing) == 0)
        escape_once();
    for (volatile long i = 0; i < count; i++) {
        empty();
        if (strcmp(mode, "call") == 0)
            sum += branchy(i) + by_jump(0) + by_pointer(leaf, 0);
        else if (strcmp(mode, "recurse") == 0)
            recurse(199), recurse_widely(9), ping(5);
        else if (strcmp(mode, "stale") == 0)
            escape_from_afar(0);
        else if (strcmp(mode, "escape") == 0 && setjmp(landing) == 0)
            (i % 2 ? escape : escape_from_deeper)(i);
    }
    printf("%ld\n", sum);
    return 7;
}
