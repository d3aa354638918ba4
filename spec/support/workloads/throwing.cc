// throwing N: calls functions through which every third call throws, and prints what it caught.
// build: -O2
// variant stripped: -s -rdynamic
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

#define PROBED __attribute__((noipa))

PROBED long check(long n)
{
    if (n % 3 == 0)
        throw std::runtime_error(std::to_string(n));
    return n;
}

// Returns from its handler too.
PROBED long recover(long n)
{
    try {
        return check(n) + 1;
    } catch (const std::runtime_error &) {
        return -1;
    }
}

PROBED long by_jump(long n)
{
    return check(n);
}

int main(int argc, char **argv)
{
    long caught = 0, sum = 0;
    for (long i = 0; argc == 2 && i < std::atol(argv[1]); i++) {
        sum += recover(i);
        try {
            sum += by_jump(i);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    std::printf("%ld %ld\n", caught, sum);
    return 7;
}
