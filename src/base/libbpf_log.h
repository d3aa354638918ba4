// Collects what libbpf prints, so that it reaches Lua as a message and not the terminal.
#ifndef PERFBPF_BASE_LIBBPF_LOG_H
#define PERFBPF_BASE_LIBBPF_LOG_H

#include <stddef.h>

// Starts collecting on this thread. No Lua call may come before pb_end_libbpf_log.
void pb_begin_libbpf_log(void);

// Frees *text, then stores the collected text there, or NULL. Leaves errno alone.
// With a NULL `text` the log is dropped.
void pb_end_libbpf_log(char **text);

#endif
