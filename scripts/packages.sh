#!/bin/bash
# packages.sh GROUP...: on Debian and Ubuntu, installs those packages of the groups that are missing,
# naming them first. Elsewhere it names the packages, and leaves installing them to the user.
set -euo pipefail

declare -A DEBIAN=(
  [build]="gcc libc6-dev pkg-config lua5.4 liblua5.4-dev libbpf-dev libelf-dev zlib1g-dev
    libdw-dev libpfm4-dev"
  [test]="lua-busted clang lld systemtap-sdt-dev"
  [guests]="qemu-system-arm qemu-system-x86 gcc-aarch64-linux-gnu libc6-dev-arm64-cross cpio git"
  [lint]="lua-check clang-format clang-tidy shellcheck git"
  [fuzz]="clang libclang-rt-dev"
)

# Without these, the tests that compare with them or use them are skipped. `make test` leaves out
# the extras, which are large, start a service, or change what `lua` means.
declare -A DEBIAN_IF_OFFERED=(
  [build]="libcapstone4 libcapstone5 libzstd1"
  [test]="g++ git curl zip unzip luarocks lua-cqueues lua-luv libc6-dbg libxml2-utils linux-perf
    bpftool strace tmux locales"
  [guests]="g++-aarch64-linux-gnu"
  [extras]="chromium fonts-dejavu-core golang-go prometheus prometheus-node-exporter
    python3 redis-server xz-utils dwz gdb bpftrace lua5.1 lua5.2 lua5.3 lua5.5 luajit"
  [bench]="bpftrace linux-perf python3 redis-server xz-utils"
)

declare -A OTHERS=(
  [fedora/build]="gcc pkgconf lua lua-devel libbpf-devel elfutils-devel zlib-devel libpfm-devel"
  [fedora/test]="clang lld systemtap-sdt-devel luarocks"
  [arch/build]="gcc pkgconf lua54 libbpf libelf zlib libpfm"
  [arch/test]="clang lld systemtap luarocks"
  [suse/build]="gcc pkgconf lua54 lua54-devel libbpf-devel libelf-devel libdw-devel zlib-devel
    libpfm-devel"
  [suse/test]="clang lld systemtap-sdt-devel lua54-luarocks"
)
declare -A IN_WORDS=(
  [build]="a C compiler, pkg-config, and with their headers: Lua 5.4, libbpf 1.1 or later, libelf,
    zlib, and optionally libdw and libpfm4"
  [test]="clang, lld, sys/sdt.h, and busted for Lua 5.4 (luarocks install busted)"
)

# The distribution's name, then those that it derives from.
families() {
  local ID='' ID_LIKE=''
  # shellcheck source=/dev/null
  . "${OS_RELEASE:-/etc/os-release}" 2>/dev/null || true
  echo "$ID $ID_LIKE"
}

name_packages() {
  local group family
  for group in "$@"; do
    echo "For '$group', perfbpf needs ${IN_WORDS[$group]:-what Debian calls ${DEBIAN[$group]:-${DEBIAN_IF_OFFERED[$group]}}}."
    for family in $(families); do
      [ -z "${OTHERS[$family/$group]:-}" ] || echo "  Packages: ${OTHERS[$family/$group]}"
    done
  done | tr -s ' '
}

missing() {
  local installed package
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
  for package in "$@"; do
    grep -qxF "installed $package" <<<"$installed" || echo "$package"
  done
}

offered() {
  [ $# = 0 ] || apt-cache policy "$@" |
    awk '/^[^ ]/ { name = $1 } /Candidate: [0-9]/ { sub(/:$/, "", name); print name }'
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# shellcheck disable=SC2086,SC2046
install_missing() {
  local required='' optional='' group
  for group in "$@"; do
    required+=" ${DEBIAN[$group]:-}" optional+=" ${DEBIAN_IF_OFFERED[$group]:-}"
  done
  required=$(missing $required) optional=$(missing $optional)
  [ -n "$required$(offered $optional)" ] || return 0
  echo "Installing with apt-get:" $required $optional
  if [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; then
    echo "That takes root, and sudo is not installed: install them as root, then run this again." >&2
    exit 1
  fi
  # One source that cannot be reached need not be one that these packages come from.
  as_root apt-get -qq update || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0 \
    -o DPkg::Lock::Timeout=120 install --no-install-recommends $required $(offered $optional) >/dev/null
}

export LC_ALL=C
case " $(families) " in
  *" debian "* | *" ubuntu "*) install_missing "$@" ;;
  *) name_packages "$@" ;;
esac
