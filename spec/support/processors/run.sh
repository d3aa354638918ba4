#!/bin/bash
# run.sh MODEL COMMAND...: runs the command on a modelled processor, such as `run.sh zen4 make demo`.
set -euo pipefail
make --silent --no-print-directory all workloads
export PERFBPF_BUILD=${PERFBPF_BUILD:-$PWD/build}
export LUA_PATH="$PWD/lua/?.lua;$PWD/lua/?/init.lua;$PWD/?.lua;$PWD/?/init.lua;;"
export LUA_CPATH="$PERFBPF_BUILD/?.so;;"
lua=$(make/find_lua.sh)
prefix=$(MODEL=$1 "$lua" -e 'print(require("spec.support.processors").prefix(os.getenv "MODEL"))')
shift
eval "exec $prefix" '"$@"'
