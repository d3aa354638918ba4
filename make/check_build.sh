#!/bin/sh
# check_build.sh COMPILER [FLAG...]: says what the build lacks, before the compiler says it badly.
require() {
  what=$1 source=$2
  shift 2
  printf '%b\n' "$source" | "$@" -E -xc - >/dev/null 2>&1 && return
  echo "perfbpf needs $what. See docs/install.md; on Debian and Ubuntu, 'make demo' installs it." >&2
  exit 1
}

require "a C compiler that accepts: $*" '#include <stdio.h>' "$@"
require "glibc 2.32 or later, for the names of errors and signals" '#include <string.h>
#if __GLIBC__ * 100 + __GLIBC_MINOR__ < 232\n#error\n#endif' "$@"
require "the headers of Lua 5.4" '#include <lua.h>\n#if LUA_VERSION_NUM != 504\n#error\n#endif' "$@"
require "the headers of libelf and zlib" '#include <gelf.h>\n#include <zlib.h>' "$@"
require "the headers of libbpf 1.1 or later" '#include <bpf/libbpf_version.h>
#if LIBBPF_MAJOR_VERSION * 100 + LIBBPF_MINOR_VERSION < 101\n#error\n#endif' "$@"

case "$*" in *PERFBPF_WITH_LIBPFM*) ;; *) echo "Building without libpfm4: fewer vendor event names." ;; esac
case "$*" in *PERFBPF_WITH_LIBDW*) ;; *) echo "Building without libdw: no source lines or arguments by name." ;; esac
