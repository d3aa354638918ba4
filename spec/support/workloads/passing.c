// passing: calls each function once. Every `last` is -77 and every `wanted` is 41, whatever comes
// before them.
// build: -O2 -Wno-psabi
// variant plain: -O0
// variant dwarf4: -gdwarf-4 -gz -fdebug-types-section
// variant nodwarf: -g0
#include <complex.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __clang__
#define PROBED __attribute__((noinline))
#else
#define PROBED __attribute__((noipa))
#endif
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

enum colour { RED, GREEN = 200, BELOW = -3 };
typedef unsigned short port_t;
typedef float vector __attribute__((vector_size(16)));

struct hidden;
struct node {
    long id;
    const char *label;
    struct node *next;
    char tag[6];
    short grid[2][3];
    union {
        int number;
        unsigned char bytes[4];
    };
    struct {
        unsigned low : 3;
        int middle : 7;
        bool flag : 1;
    };
    enum colour colour;
    port_t port;
    int (*callback)(struct node *, ...);
    struct hidden *hidden;
    long tail[];
};

struct pair {
    int x, y;
    const char *name;
};
struct mixed {
    double weight;
    short count;
    unsigned bits : 5;
    char code[3];
};
struct floats {
    float x, y, z;
};
struct large {
    long values[5];
};
struct __attribute__((packed)) packed {
    char first;
    long second;
};
struct empty {
};
union either {
    double real;
    long whole;
};

volatile long sink;
volatile int minus_77 = -77, forty_one = 41;

#define CASE(name, ...)                                                                            \
    PROBED void after_##name(__VA_ARGS__, int last)                                                \
    {                                                                                              \
        USE(last);                                                                                 \
    }
#define FIVE long a, long b, long c, long d, long e
#define EIGHT_REALS double p, double q, double r, double s, double t, double u, double v, double w

// NOLINTBEGIN(misc-unused-parameters): they only take up room
CASE(floats, float a, double b, long double c, double complex d, vector e)
CASE(pair, struct pair pair)
CASE(mixed, struct mixed mixed)
CASE(float_struct, struct floats floats)
CASE(large, struct large large)
CASE(packed, struct packed packed)
CASE(empty, struct empty empty)
CASE(union, union either either)
CASE(wide, int a, __int128 wide)
CASE(spilled_pair, FIVE, struct pair pair)
CASE(seven_and_pair, FIVE, long f, long g, struct pair pair)
CASE(stack, FIVE, long f, long g, long h, char i, long double j)
CASE(spilled_reals, FIVE, long f, long g, long h, EIGHT_REALS, float ninth)
CASE(spilled_mixed, EIGHT_REALS, struct mixed mixed)
// NOLINTEND(misc-unused-parameters)

PROBED struct large after_hidden_result(int last)
{
    return (struct large){{1, 2, 3, 4, last}};
}

PROBED long double after_long_result(int last)
{
    USE(last);
    return last;
}

PROBED int scalars(signed char tiny, port_t port, bool yes, enum colour colour, const char *text,
                   struct node *node, struct node *nothing, void *untyped, unsigned big)
{
    sink = tiny + port + yes + colour + *text + node->id + !nothing + !untyped + big;
    return -5;
}

PROBED struct pair structs(struct pair pair, struct mixed mixed, struct large large, double real)
{
    sink = mixed.count + large.values[forty_one - 40] + (long)real;
    pair.x++;
    return pair;
}

// The first statement needs no instruction, so DWARF's location at the start is of the sum.
PROBED long changed(long wanted)
{
    wanted += 100;
    USE(0);
    return wanted * 3;
}

// gcc makes a clone that takes neither `unused` nor `constant`, and `node->id` in place of `node`.
static __attribute__((noinline)) long cloned(long unused, long constant, struct node *node,
                                             long wanted)
{
    (void)unused;
    sink = wanted * constant + node->id;
    return wanted;
}

PROBED long stepped(long wanted, long other)
{
    sink = other;
    after_long_result(-77);
    sink = wanted;
    return 0;
}

#ifdef __x86_64__
PROBED __attribute__((ms_abi)) void foreign(long first, long wanted)
{
    sink = first + wanted;
}
#endif

static struct node second = {.id = 2, .label = "second"};
static struct node first = {
    1, "first", &second, "tag", {{1, 2, 3}, {4, 5, -6}}, {0x04030201}, {5, -9, true}, BELOW, 65535};

static void call_cases(int last, struct pair pair, struct mixed mixed, struct large large)
{
    after_floats(1, 2, 3, 4, (vector){5}, last);
    after_pair(pair, last);
    after_mixed(mixed, last);
    after_float_struct((struct floats){1, 2, 3}, last);
    after_large(large, last);
    after_packed((struct packed){1, 2}, last);
    after_empty((struct empty){}, last);
    after_union((union either){1}, last);
    after_wide(1, 2, last);
    after_spilled_pair(1, 2, 3, 4, 5, pair, last);
    after_seven_and_pair(1, 2, 3, 4, 5, 6, 7, pair, last);
    after_stack(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, last);
    after_spilled_reals(1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8, 9, last);
    after_spilled_mixed(1, 2, 3, 4, 5, 6, 7, 8, mixed, last);
    sink = after_hidden_result(last).values[4];
}

int main(void)
{
    struct pair pair = {3, -4, "pair"};
    struct mixed mixed = {1.5, -2, 21, "ok"};
    struct large large = {{10, 20, 30, 40, 50}};
    // A probe cannot wait for a page.
    sink = *(volatile const char *)first.label + *(volatile long *)&second.id;
    call_cases(minus_77, pair, mixed, large);
    scalars(-3, 65535, true, GREEN, "text", &first, NULL, &first, 4000000000);
    sink = structs(pair, mixed, large, 2.5).x;
    sink = changed(forty_one);
    cloned(sink, 7, &first, forty_one);
    cloned(sink, 7, &second, forty_one);
    sink = stepped(forty_one, 9);
#ifdef __x86_64__
    foreign(1, forty_one);
#endif
    return 0;
}
