#!/bin/sh
# syscalls.sh COMPILER...: prints the C table that src/sys/syscalls.h declares, from the kernel's headers.
set -e
macros=$("$@" -dM -E -include asm/unistd.h -xc /dev/null)
printf '#include <asm/unistd.h>\n\n#include "sys/syscalls.h"\n\nconst struct pb_syscall pb_syscalls[] = {\n'
# The two that are left out name no call: they are a count, and the start of a range.
echo "$macros" | sed -n -e '/ __NR_syscalls /d' -e '/ __NR_arch_specific_syscall /d' \
  -e 's/^#define __NR_\([a-z0-9_]*\) .*/    {"\1", __NR_\1},/p' | sort
printf '    {0},\n};\n'
