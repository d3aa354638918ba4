// The lengths of x86-64 instructions, through libcapstone, which is loaded on first use. No field
// of its structs is read, so it takes no header, and versions 4 and 5 serve alike.
#include <dlfcn.h>
#include <pthread.h>

#include "base/check.h"
#include "sym/sym.h"

enum { CS_ARCH_X86 = 3, CS_MODE_64 = 1 << 3 };

static struct {
    size_t handle;
    void *instruction; // NULL unless all is loaded
    bool (*decode)(size_t handle, const char **code, size_t *size, uint64_t *address, void *into);
} capstone;

static void load_capstone(void)
{
    void *library = dlopen("libcapstone.so.5", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        library = dlopen("libcapstone.so.4", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return;
    int (*open)(int, int, size_t *) = (typeof(open))dlsym(library, "cs_open");
    void *(*allocate)(size_t) = (typeof(allocate))dlsym(library, "cs_malloc");
    capstone.decode = (typeof(capstone.decode))dlsym(library, "cs_disasm_iter");
    if (open && allocate && capstone.decode && open(CS_ARCH_X86, CS_MODE_64, &capstone.handle) == 0)
        capstone.instruction = allocate(capstone.handle);
}

static size_t measure(const char *code, size_t size, char *lengths)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    size_t count = 0;
    uint64_t length = 0;
    pthread_mutex_lock(&lock);
    for (; size && capstone.decode(capstone.handle, &code, &size, &length, capstone.instruction);
         length = 0)
        lengths[count++] = (char)length;
    pthread_mutex_unlock(&lock);
    return count;
}

static int core_instruction_lengths(lua_State *L)
{
    size_t size;
    const char *code = pb_check_bytes(L, 1, "code", &size);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_capstone);
    if (!capstone.instruction)
        return 0;
    luaL_Buffer buffer;
    char *lengths = luaL_buffinitsize(L, &buffer, size);
    luaL_pushresultsize(&buffer, measure(code, size, lengths));
    return 1;
}

void pb_open_capstone(lua_State *L)
{
    lua_pushcfunction(L, core_instruction_lengths);
    lua_setfield(L, -2, "instruction_lengths");
}
