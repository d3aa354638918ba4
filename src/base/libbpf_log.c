#include "base/libbpf_log.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local struct {
    bool active;
    FILE *stream;
    char *text;
    size_t size;
} capture;

// libbpf has one printer for the whole process, so the host's own messages are passed on.
static libbpf_print_fn_t host_printer;

static int print(enum libbpf_print_level level, const char *format, va_list arguments)
{
    if (!capture.active)
        return host_printer ? host_printer(level, format, arguments) : 0;
    if (level == LIBBPF_DEBUG)
        return 0;
    if (!capture.stream)
        capture.stream = open_memstream(&capture.text, &capture.size);
    return capture.stream ? vfprintf(capture.stream, format, arguments) : 0;
}

void pb_begin_libbpf_log(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool installed;
    pthread_mutex_lock(&lock);
    if (!installed)
        host_printer = libbpf_set_print(print);
    installed = true;
    pthread_mutex_unlock(&lock);
    capture.active = true;
}

void pb_end_libbpf_log(char **text)
{
    int error = errno;
    if (capture.stream)
        (void)fclose(capture.stream);
    free(text ? *text : capture.text);
    if (text)
        *text = capture.text;
    capture.active = false;
    capture.stream = NULL;
    capture.text = NULL;
    errno = error;
}
