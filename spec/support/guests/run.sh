#!/bin/bash
# run.sh GUEST: builds for the guest, boots it, and leaves its console in BUILD/guests/GUEST.log.
# SPEC and BUSTED_FLAGS narrow the run; so does ONLY, a file of results whose tests are to run.
# With --build first, it stops after building.
set -euo pipefail
. spec/support/guests/guests.sh

build() {
  local triplet=${TRIPLET[$ARCH]} usr=$root/usr
  local cc="$triplet-gcc -idirafter $usr/include -idirafter $usr/include/$triplet"
  # Where lld and the like are, which a cross compiler would otherwise want under its own prefix.
  mkdir -p "$build/linkers"
  ln -sf "$(command -v ld.lld)" "$build/linkers/ld.lld" 2>/dev/null || true
  cc+=" -B$build/linkers -L$usr/lib/$triplet -Wl,-rpath-link,$usr/lib/$triplet"
  flock "$build" env -u MAKEFLAGS make -s "BUILD=$build" "CC=$cc" "CFLAGS=-O2" \
    "LUA_CFLAGS=-I$usr/include/lua5.4" LUA_LIBS=-llua5.4 all workloads hosts
}

list_files() {
  if [ -n "${ONLY:-}" ]; then
    awk -F '\t' '$1 == "result:" { print $4 }' "$ONLY"
  else
    find spec -name '*_spec.lua'
  fi | sort -u
}

# One busted process for each directory, so that a crash or a hang costs only that directory.
list_batches() {
  if [ -n "${SPEC:-}" ]; then
    echo "$SPEC"
  else
    list_files | awk -F / '{ files[$2] = files[$2] " " $0 } END { for (part in files) print files[part] }' | sort
  fi | while read -r batch; do echo "$batch ${BUSTED_FLAGS:-}"; done
}

pack() {
  local stage=$work/stage
  mkdir -p "$stage/perfbpf/build" "$stage/shared"
  git ls-files --cached --others --exclude-standard |
    tar -c --ignore-failed-read -T - | tar -x -C "$stage/perfbpf"
  tar -c -C "$build" --exclude=./src --exclude='*.a' . | tar -x -C "$stage/perfbpf/build"
  lua5.4 make/command.lua /usr/bin/lua5.4 /perfbpf/build/bin /perfbpf/lua /perfbpf/build \
    >"$stage/perfbpf/build/bin/perfbpf"
  [ ! -d ../shared/data ] || cp -r --no-preserve=mode ../shared/data/ "$stage/shared"
  [ -z "${ONLY:-}" ] || cp "$ONLY" "$stage/only"
  cp spec/support/guests/init.sh "$stage/init"
  cp "$(module_of "$guest")" "$stage/loop.ko"
  list_batches >"$stage/batches"
  cat "$root.cpio"
  (cd "$stage" && find . | cpio --quiet -o -H newc -R 0:0)
}

guest=${*: -1}
select_guest "$guest"
spec/support/guests/fetch.sh "$guest"
root=$(root_of "$ARCH")
build=${PERFBPF_BUILD:-$PWD/build}/guests/$ARCH
log=${build%/*}/$guest.log
[ "$1" = --build ] || rm -f "$log"
build
[ "$1" != --build ] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pack >"$work/initrd"
echo "Booting $guest; its console is $log"
# With a thread for each CPU, QEMU 7.2 can hang when the guest's kernel patches its own code.
# shellcheck disable=SC2086
timeout --foreground "${GUEST_SECONDS:-3600}" ${QEMU[$ARCH]} -accel tcg,thread=single -m 1024 \
  -nic none -nodefaults -display none -serial "file:$log" -no-reboot \
  -kernel "$(kernel_of "$guest")" -initrd "$work/initrd" \
  -append "console=${CONSOLE[$ARCH]} quiet panic=-1 mitigations=off
    maxcpus=4 cryptomgr.notests" </dev/null || true
# QEMU's own status says nothing of what happened inside.
if ! grep -q '^The guest has finished' "$log"; then
  tail -n 30 "$log" >&2
  printf '\nresult:\tfailed\t\t%s\tthe guest\t\tstopped before the end\n' "$guest" >>"$log"
fi
