// libpfm4. Loading it takes longer than starting Lua does, so it is opened on first use.
#include <errno.h>
#include <lauxlib.h>
#include <stdbool.h>

#include "perf/attr.h"
#include "perf/names.h"

#ifdef PERFBPF_WITH_LIBPFM

#include <dlfcn.h>
#include <perfmon/pfmlib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// This header brings its own perf_event_attr unless the kernel's has been seen.
#include <perfmon/pfmlib_perf_event.h>

#include "base/check.h"

#define LIBPFM_FUNCTIONS(X)                                                                        \
    X(pfm_initialize)                                                                              \
    X(pfm_strerror)                                                                                \
    X(pfm_get_os_event_encoding)                                                                   \
    X(pfm_get_pmu_info)                                                                            \
    X(pfm_get_event_next)                                                                          \
    X(pfm_get_event_info)                                                                          \
    X(pfm_get_event_attr_info)

// The library at run time may know more PMUs than its header did.
enum { MOST_PMUS = 4096, LONGEST_NAME = 1024 };

// Written once, under pthread_once.
static struct {
#define DECLARE(name) typeof(name) *(name);
    LIBPFM_FUNCTIONS(DECLARE)
    const char *problem;
} libpfm;

// libpfm4 takes no lock of its own. No Lua call, which might not return, is made under this one.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define LOCKED(call)                                                                               \
    ({                                                                                             \
        pthread_mutex_lock(&lock);                                                                 \
        int result_ = libpfm.call;                                                                 \
        pthread_mutex_unlock(&lock);                                                               \
        result_;                                                                                   \
    })

static void load_libpfm(void)
{
    void *library = dlopen("libpfm.so.4", RTLD_LAZY | RTLD_LOCAL);
    libpfm.problem = "libpfm4 is not installed (Debian: libpfm4)";
    if (!library)
        return;
    int missing = 0;
#define LOAD(name) missing += !(libpfm.name = (typeof(libpfm.name))dlsym(library, #name));
    LIBPFM_FUNCTIONS(LOAD)
    bool is_ready = missing == 0 && libpfm.pfm_initialize() == PFM_SUCCESS;
    libpfm.problem = is_ready ? NULL : "libpfm4 failed to start (is LIBPFM_FORCE_PMU right?)";
}

static const char *why_no_libpfm(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_libpfm);
    return libpfm.problem;
}

static int refuse(lua_State *L, const char *message, int error)
{
    lua_pushnil(L);
    lua_pushstring(L, message);
    lua_pushinteger(L, error);
    return 3;
}

static int core_pfm_encode(lua_State *L)
{
    const char *name = pb_check_cstring(L, 1, "name");
    if (why_no_libpfm())
        return refuse(L, libpfm.problem, EOPNOTSUPP);
    if (strlen(name) > LONGEST_NAME)
        return refuse(L, "the name is too long", ENOENT);
    char *allocated = NULL;
    pfm_perf_encode_arg_t request = {
        .attr = pb_new_attr(L), .fstr = &allocated, .size = sizeof request};
    int levels = PFM_PLM0 | PFM_PLM3 | PFM_PLMH;
    int status = LOCKED(pfm_get_os_event_encoding(name, levels, PFM_OS_PERF_EVENT_EXT, &request));
    char full_name[LONGEST_NAME];
    (void)snprintf(full_name, sizeof full_name, "%s", allocated ? allocated : "");
    free(allocated);
    if (status != PFM_SUCCESS)
        return refuse(L, libpfm.pfm_strerror(status), status == PFM_ERR_NOTFOUND ? ENOENT : EINVAL);
    lua_pushstring(L, full_name);
    lua_pushinteger(L, request.cpu);
    return 3;
}

// Appends { name =, description = } to the list on top of the stack, and leaves it pushed.
static void push_entry(lua_State *L, const char *name, const char *description)
{
    lua_createtable(L, 0, 2);
    lua_pushstring(L, name);
    lua_setfield(L, -2, "name");
    lua_pushstring(L, description ? description : "");
    lua_setfield(L, -2, "description");
    lua_pushvalue(L, -1);
    lua_rawseti(L, -3, (lua_Integer)lua_rawlen(L, -3) + 1);
}

static bool find_pmu(int id, pfm_pmu_info_t *pmu)
{
    *pmu = (pfm_pmu_info_t){.size = sizeof *pmu};
    return !why_no_libpfm() && LOCKED(pfm_get_pmu_info((pfm_pmu_t)id, pmu)) == PFM_SUCCESS;
}

static int core_pfm_pmus(lua_State *L)
{
    lua_newtable(L);
    for (int id = 0; id < MOST_PMUS; id++) {
        pfm_pmu_info_t pmu;
        if (!find_pmu(id, &pmu) || !pmu.is_present || pmu.type == PFM_PMU_TYPE_OS_GENERIC)
            continue;
        push_entry(L, pmu.name, pmu.desc);
        lua_pushinteger(L, id);
        lua_setfield(L, -2, "id");
        lua_pop(L, 1);
    }
    return 1;
}

static void add_unit_masks(lua_State *L, const pfm_event_info_t *event)
{
    for (int i = 0; i < event->nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof mask};
        if (LOCKED(pfm_get_event_attr_info(event->idx, i, PFM_OS_NONE, &mask)) == PFM_SUCCESS &&
            mask.type == PFM_ATTR_UMASK) {
            push_entry(L, mask.name, mask.desc);
            lua_pop(L, 1);
        }
    }
}

static int core_pfm_events(lua_State *L)
{
    pfm_pmu_info_t pmu;
    bool is_known = find_pmu((int)pb_check_range(L, 1, "PMU id", 0, MOST_PMUS), &pmu);
    lua_newtable(L);
    for (int i = is_known ? pmu.first_event : -1; i != -1; i = LOCKED(pfm_get_event_next(i))) {
        pfm_event_info_t event = {.size = sizeof event};
        if (LOCKED(pfm_get_event_info(i, PFM_OS_NONE, &event)) != PFM_SUCCESS)
            continue;
        push_entry(L, event.name, event.desc);
        add_unit_masks(L, &event);
        lua_pop(L, 1);
    }
    return 1;
}

#else

static const char *why_no_libpfm(void)
{
    return "perfbpf was built without libpfm4";
}

#endif

static int core_has_libpfm(lua_State *L)
{
    const char *problem = why_no_libpfm();
    lua_pushboolean(L, problem == NULL);
    lua_pushstring(L, problem);
    return 2;
}

void pb_open_pfm(lua_State *L)
{
    static const luaL_Reg FUNCTIONS[] = {
        {"has_libpfm", core_has_libpfm},
#ifdef PERFBPF_WITH_LIBPFM
        {"pfm_encode", core_pfm_encode},
        {"pfm_pmus", core_pfm_pmus},
        {"pfm_events", core_pfm_events},
#endif
        {NULL, NULL},
    };
    luaL_setfuncs(L, FUNCTIONS, 0);
}
