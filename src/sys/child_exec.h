// What a child does between fork and exec, and what it tells its parent over the gate.
#ifndef PERFBPF_SYS_CHILD_EXEC_H
#define PERFBPF_SYS_CHILD_EXEC_H

#include <stdbool.h>

enum { PB_STANDARD_STREAMS = 3 };

struct pb_command {
    const char *path;
    const char **arguments;
    const char **environment;
    const char *cwd;                          // NULL: the parent's
    const char *streams[PB_STANDARD_STREAMS]; // likewise
    bool at_once;                             // it is not held, and its parent sleeps till the exec
};

// The first three are the streams' descriptor numbers.
enum pb_child_step {
    PB_STEP_STDIN,
    PB_STEP_STDOUT,
    PB_STEP_STDERR,
    PB_STEP_CWD,
    PB_STEP_EXEC,
    PB_STEP_HELD,
    PB_STEP_HELD_BY_PIPE, // and it cannot exec before someone opens a named pipe's other end
    PB_STEP_COUNT,
};

// The byte that the parent sends.
enum pb_gate_order { PB_RUN_NOW, PB_RUN_WHEN_ORPHANED };

struct pb_child_report {
    int step;
    int error;
};

// Call it straight after fork or vfork, with every signal blocked. Unless the command runs at once,
// it reports that it is held and waits for a byte on the gate. A step that fails is reported too.
_Noreturn void pb_hold_and_exec(const struct pb_command *command, int gate);

#endif
