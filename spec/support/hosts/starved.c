// starved SCRIPT RUNS: runs the script with Lua's nth allocation failing, for RUNS evenly spread
// values of n, or for every n if RUNS is 0. Each n is tried twice, in a process of its own: with
// that one allocation failing, and with all from there on. The script may raise, but closing its
// state must leave nothing behind.
#include <sys/mman.h>

#include "host.h"

enum { SECONDS_PER_RUN = 120 };

struct heap {
    long allocations;
    long first_failure, last_failure;
    long blocks;
};

static struct heap heap;
static long *allocations_in_last_run;

static void *allocate(void *unused, void *block, size_t old_size, size_t size)
{
    (void)unused, (void)old_size;
    if (size == 0) {
        heap.blocks -= block != NULL;
        free(block);
        return NULL;
    }
    heap.allocations++;
    if (heap.allocations >= heap.first_failure && heap.allocations <= heap.last_failure)
        return NULL;
    heap.blocks += block == NULL;
    return realloc(block, size);
}

// Compiling the library's modules is Lua's own work, and would be most of the allocations.
static const char COMPILE_MODULES[] = "for name in pairs(package.preload) do require(name) end\n"
                                      "require('perfbpf').on_note = function() end";

static void run_script(lua_State *L, struct census before, long first_failure, long last_failure)
{
    alarm(SECONDS_PER_RUN);
    heap = (struct heap){0, first_failure, last_failure, heap.blocks};
    if (lua_pcall(L, 0, 0, 0) != LUA_OK && !first_failure)
        fail("%s", lua_tostring(L, -1));
    lua_close(L);
    *allocations_in_last_run = heap.allocations;
    if (heap.blocks != 0)
        fail("leaked %ld of Lua's blocks", heap.blocks);
    require_no_leak(before);
    exit(EXIT_SUCCESS); // not _exit: LeakSanitizer checks here
}

static bool survives(lua_State *L, struct census before, long first_failure, long last_failure)
{
    int status;
    pid_t child = fork();
    if (child == 0)
        run_script(L, before, first_failure, last_failure);
    if (child < 0 || waitpid(child, &status, 0) != child)
        fail("cannot run the script");
    if (status != 0)
        fprintf(stderr, "wait status %#x when allocations %ld to %ld fail\n", (unsigned)status,
                first_failure, last_failure);
    return status == 0;
}

int main(int count, char **arguments)
{
    allocations_in_last_run =
        mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (count != 3 || allocations_in_last_run == MAP_FAILED)
        fail("usage: starved SCRIPT RUNS");
    struct census before = take_census();
    lua_State *L = lua_newstate(allocate, NULL);
    open_libraries(L);
    if (luaL_dostring(L, COMPILE_MODULES) || luaL_loadfile(L, arguments[1]))
        fail("%s", lua_tostring(L, -1));
    if (!survives(L, before, 0, 0))
        return EXIT_FAILURE;

    long total = *allocations_in_last_run, runs = atol(arguments[2]), failures = 0;
    runs = runs > 0 && runs < total ? runs : total;
    for (long run = 0; run < runs && failures < 10; run++) {
        long n = 1 + (2 * run + 1) * total / (2 * runs);
        // After a failure Lua collects garbage and tries once more.
        failures += !survives(L, before, n, n + 1) + !survives(L, before, n, LONG_MAX);
    }
    lua_close(L);
    printf("failed %ld of %ld allocations in turn: %ld faults\n", runs, total, failures);
    return failures != 0;
}
