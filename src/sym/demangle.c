// C++ names, through the C++ runtime's own demangler. It is loaded on first use, so that scripts
// that meet no C++ neither need it nor wait for it.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "sym/sym.h"

static char *(*cxa_demangle)(const char *name, char *buffer, size_t *size, int *status);

static void load_demangler(void)
{
    static const char *const RUNTIMES[] = {"libstdc++.so.6", "libc++abi.so.1"};
    for (size_t i = 0; !cxa_demangle && i < sizeof RUNTIMES / sizeof RUNTIMES[0]; i++) {
        void *runtime = dlopen(RUNTIMES[i], RTLD_LAZY | RTLD_LOCAL);
        if (runtime)
            cxa_demangle = (typeof(cxa_demangle))dlsym(runtime, "__cxa_demangle");
    }
}

static bool has_demangler(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_demangler);
    return cxa_demangle;
}

static int push_text(lua_State *L)
{
    lua_pushstring(L, lua_touserdata(L, 1));
    return 1;
}

static int core_demangle(lua_State *L)
{
    const char *name = pb_check_cstring(L, 1, "name");
    // The demangler also takes type names, and would turn a C function `f` into "float".
    if (strncmp(name, "_Z", 2) != 0 || !has_demangler())
        return 0;
    int status;
    char *text = cxa_demangle(name, NULL, NULL, &status);
    // Protected, so that a failed allocation cannot leak the text.
    lua_pushcfunction(L, push_text);
    lua_pushlightuserdata(L, text);
    status = lua_pcall(L, 1, 1, 0);
    free(text);
    return status == LUA_OK ? 1 : lua_error(L);
}

static int core_has_demangler(lua_State *L)
{
    lua_pushboolean(L, has_demangler());
    return 1;
}

void pb_open_demangler(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"demangle", core_demangle},
        {"demangle_rust", pb_demangle_rust},
        {"has_demangler", core_has_demangler},
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
