// The system calls that the build's kernel headers know. make/syscalls.sh writes the table.
#ifndef PERFBPF_SYS_SYSCALLS_H
#define PERFBPF_SYS_SYSCALLS_H

struct pb_syscall {
    const char *name;
    int number;
};

// It ends with a null name.
extern const struct pb_syscall pb_syscalls[];

#endif
