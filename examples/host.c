// A C program with perfbpf built in, which counts what one of its own functions costs.
//
//     cc examples/host.c $(pkg-config --cflags --libs perfbpf) -o host
#include <lauxlib.h>
#include <lualib.h>
#include <perfbpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const char SCRIPT[] =
    "local pb = require 'perfbpf'\n"
    "print(assert(pb.stat('task-clock,page-faults', function() touch_pages(1000) end)))\n";

static int touch_pages(lua_State *L)
{
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = (size_t)luaL_checkinteger(L, 1) * page_size;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return luaL_error(L, "out of memory");
    madvise(memory, size, MADV_NOHUGEPAGE); // so that each page takes a fault
    for (size_t offset = 0; offset < size; offset += page_size)
        memory[offset] = 1;
    munmap(memory, size);
    return 0;
}

int main(void)
{
    lua_State *L = luaL_newstate();
    if (!L)
        return EXIT_FAILURE;
    luaL_openlibs(L);
    luaL_requiref(L, "perfbpf", luaopen_perfbpf, 0);
    lua_pop(L, 1);
    lua_register(L, "touch_pages", touch_pages);

    int failed = luaL_dostring(L, SCRIPT);
    if (failed)
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
