#!/bin/sh
# compile.sh SOURCE OUTPUT COMPILER [FLAG...]
# Builds a one-file program, with the flags of its `// build: FLAGS` lines. Each line
# `// variant SUFFIX: FLAGS` builds OUTPUT-SUFFIX too, with those flags after the others.
# FLAGS are shell text, so quotes work.
set -eu
source=$1 output=$2
shift 2
mkdir -p "${output%/*}"
common=$(sed -n 's|^// build: ||p' "$source" | tr '\n' ' ')

sed -n 's|^// variant \([^:]*\):|\1|p' "$source" | while read -r suffix flags; do
  eval "\"\$@\" -o \"\$output-$suffix\" \"\$source\" $common $flags"
done
# Last, so that make never takes a half-built set for a finished one.
eval "\"\$@\" -o \"\$output\" \"\$source\" $common"
