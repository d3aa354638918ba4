#!/bin/sh
# find_lua.sh [NAME...]: prints the first of these programs that is Lua 5.4, and fails if none is.
# Distributions disagree on its name, and `lua` may be any version.
[ $# != 0 ] || set -- lua5.4 lua54 lua-5.4 lua
for name in "$@"; do
  if "$name" -e 'os.exit(_VERSION == "Lua 5.4" and 0 or 1)' >/dev/null 2>&1; then
    echo "$name"
    exit
  fi
done
echo "perfbpf needs Lua 5.4, and did not find it as: $*. See docs/install.md." >&2
exit 1
