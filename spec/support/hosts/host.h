// What the test hosts share: a state with perfbpf built in, and a census of what the process holds.
#ifndef HOST_H
#define HOST_H

#include <dirent.h>
#include <lauxlib.h>
#include <lualib.h>
#include <perfbpf.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noreturn, format(printf, 1, 2))) static inline void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(EXIT_FAILURE);
}

// expect(actual, wanted): unlike an error, which a failed allocation may cause, this is fatal.
static inline int expect(lua_State *L)
{
    if (!lua_rawequal(L, 1, 2)) {
        luaL_where(L, 1);
        fail("%s expected %s, got %s", lua_tostring(L, 3), luaL_tolstring(L, 2, NULL),
             luaL_tolstring(L, 1, NULL));
    }
    return 0;
}

// Opens the libraries, and leaves `require` nothing to find on disk.
static inline void open_libraries(lua_State *L)
{
    luaL_openlibs(L);
    lua_register(L, "expect", expect);
    if (luaL_dostring(L, "package.path, package.cpath = '', ''"))
        fail("%s", lua_tostring(L, -1));
    luaL_requiref(L, "perfbpf", luaopen_perfbpf, 0);
    lua_pop(L, 1);
}

static inline void run_file(lua_State *L, const char *path)
{
    if (luaL_dofile(L, path))
        fail("%s", lua_tostring(L, -1));
}

struct census {
    int descriptors;
    int mappings; // of anything with a name, but for the heap, stacks and shared libraries
};

static inline struct census take_census(void)
{
    struct census census = {0};
    DIR *directory = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!directory || !maps)
        fail("cannot read /proc/self");
    while (readdir(directory))
        census.descriptors++;
    for (char line[1024]; fgets(line, sizeof line, maps);)
        census.mappings +=
            (strchr(line, '/') && !strstr(line, ".so")) || strstr(line, "anon_inode");
    closedir(directory);
    fclose(maps);
    return census;
}

static inline void require_no_leak(struct census before)
{
    struct census after = take_census();
    if (after.descriptors != before.descriptors || after.mappings != before.mappings)
        fail("leaked %d descriptors and %d mappings", after.descriptors - before.descriptors,
             after.mappings - before.mappings);
    if (waitpid(-1, NULL, WNOHANG | __WALL) >= 0)
        fail("leaked a child");
}

#endif
