#include "sym/libdw.h"

#include "sym/sym.h"

#ifdef PERFBPF_WITH_LIBDW

#include <dlfcn.h>
#include <pthread.h>

struct pb_libdw pb_libdw;
static bool is_loaded;

static void load(void)
{
    void *library = dlopen("libdw.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return;
    int missing = 0;
#define LOAD(name) missing += !(pb_libdw.name = (typeof(pb_libdw.name))dlsym(library, #name));
    PB_LIBDW_FUNCTIONS(LOAD)
    is_loaded = missing == 0;
}

const char *pb_load_libdw(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return is_loaded ? NULL : "reading DWARF needs libdw.so.1; install it (Debian: libdw1)";
}

#else

const char *pb_load_libdw(void)
{
    return "reading DWARF needs libdw, and perfbpf was built without it; "
           "install its headers (Debian: libdw-dev) and build again";
}

#endif

static int core_has_libdw(lua_State *L)
{
    const char *reason = pb_load_libdw();
    lua_pushboolean(L, !reason);
    lua_pushstring(L, reason);
    return 2;
}

void pb_open_libdw(lua_State *L)
{
    lua_pushcfunction(L, core_has_libdw);
    lua_setfield(L, -2, "has_libdw");
}
