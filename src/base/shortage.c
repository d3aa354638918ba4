#include "base/shortage.h"

#include <sys/resource.h>

static _Thread_local rlim_t limit_reached; // 0 if none was

static rlim_t present_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}

void pb_record_shortage(void)
{
    limit_reached = present_limit();
}

bool pb_take_shortage(void)
{
    rlim_t reached = limit_reached;
    limit_reached = 0;
    return reached != 0 && reached == present_limit();
}

const char *pb_push_shortage(lua_State *L)
{
    return lua_pushfstring(L,
                           "this process has used up its limit of %I descriptors; close some, or "
                           "raise it with `ulimit -n`",
                           (lua_Integer)present_limit());
}
