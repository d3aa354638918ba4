// Adds up a grid of 64 MiB, by "rows" or by "columns". docs/investigations.md asks why one is slow.
#include <stdio.h>
#include <string.h>

enum { SIDE = 4096, PASSES = 2 };

int grid[SIDE][SIDE];

__attribute__((noinline)) static void fill(void)
{
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++)
            grid[row][column] = row ^ column;
}

__attribute__((noinline)) static long sum_by_columns(void)
{
    long sum = 0;
    for (int pass = 0; pass < PASSES; pass++)
        for (int column = 0; column < SIDE; column++)
            for (int row = 0; row < SIDE; row++)
                sum += grid[row][column];
    return sum;
}

__attribute__((noinline)) static long sum_by_rows(void)
{
    long sum = 0;
    for (int pass = 0; pass < PASSES; pass++)
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                sum += grid[row][column];
    return sum;
}

int main(int argc, char **argv)
{
    int by_rows = argc > 1 && strcmp(argv[1], "rows") == 0;
    fill();
    printf("%ld\n", by_rows ? sum_by_rows() : sum_by_columns());
    return 0;
}
