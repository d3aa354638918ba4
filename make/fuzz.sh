#!/bin/sh
# fuzz.sh NAME SECONDS: runs one fuzzer, keeping its corpus and its findings in the build directory.
# In spec/fuzz/NAME.c, `// seeds: GLOBS` names first inputs ($BUILD is the build directory, $work its own), and
# `// run: FLAGS` gives libFuzzer flags.
set -eu
BUILD=$PERFBPF_BUILD
work=$BUILD/fuzz/$1
directive() {
  sed -n "s|^// $2: ||p" "spec/fuzz/$1.c" | tr '\n' ' '
}

mkdir -p "$work/corpus"
seeds=$(directive "$1" seeds)
[ -z "$seeds" ] || eval "cp -f $seeds \"\$work/corpus\""
# shellcheck disable=SC2046
exec "$BUILD/fuzz/$1_fuzzer" -max_total_time="$2" -timeout=10 -artifact_prefix="$work/" \
  -verbosity=0 -print_final_stats=1 $(directive "$1" run) "$work/corpus"
