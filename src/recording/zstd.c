#include "recording/zstd.h"

#include <dlfcn.h>
#include <pthread.h>

static struct pb_zstd zstd;

static void load(void)
{
    void *library = dlopen("libzstd.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return;
    zstd.create = (typeof(zstd.create))dlsym(library, "ZSTD_createDStream");
    zstd.decompress = (typeof(zstd.decompress))dlsym(library, "ZSTD_decompressStream");
    zstd.is_error = (typeof(zstd.is_error))dlsym(library, "ZSTD_isError");
    zstd.destroy = (typeof(zstd.destroy))dlsym(library, "ZSTD_freeDStream");
}

const struct pb_zstd *pb_load_zstd(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return zstd.create && zstd.decompress && zstd.is_error && zstd.destroy ? &zstd : NULL;
}
