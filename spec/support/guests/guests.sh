# shellcheck shell=bash disable=SC2034
# The guests, and what is installed in them. Sourced by the other scripts here.

#                 Debian architecture, release of the kernel, its package
declare -A GUESTS=(
  [arm64-6.1]="arm64 bookworm linux-image-cloud-arm64"
  [x86-5.10]="amd64 bullseye linux-image-cloud-amd64"
  [x86-6.1]="amd64 bookworm linux-image-cloud-amd64"
  [x86-6.12]="amd64 bookworm linux-image-6.12-cloud-amd64"
)

# -icount makes the emulated PMU count instructions exactly, and time pass at 1 ns for each.
declare -A QEMU=(
  [arm64]="qemu-system-aarch64 -M virt -cpu cortex-a57,pmu=on -icount shift=0,sleep=off"
  [amd64]="qemu-system-x86_64 -M q35 -cpu max -smp 6,maxcpus=8"
)
declare -A CONSOLE=([arm64]=ttyAMA0 [amd64]=ttyS0)
declare -A TRIPLET=([arm64]=aarch64-linux-gnu [amd64]=x86_64-linux-gnu)

RELEASE=bookworm
PACKAGES="busybox-static dash coreutils util-linux mount grep sed gzip base-passwd libc6-dbg
  lua5.4 lua-busted lua-cqueues lua-luv liblua5.4-dev libbpf-dev libdw-dev libpfm4-dev libcapstone4
  libstdc++6"

GUEST_CACHE=${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/perfbpf}/guests

# Where this machine's apt gets a release.
mirror_of() {
  # shellcheck disable=SC2016
  apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
    awk -v release="$1" '$2 == release && !found++ { print $1 }'
}

# Points apt at the package lists of one architecture and release, with nothing installed.
# Its state goes under $work.
# shellcheck disable=SC2154
use_apt() {
  local state=$work/apt-$1-$2 mirror security
  APT=(-qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$state"
    -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::Cache::pkgcache=pkgcache.bin -o Acquire::Languages=none -o Acquire::Retries=3)
  ARCHIVES=$state/archives
  [ ! -d "$state" ] || return 0
  mirror=$(mirror_of "$RELEASE") security=$(mirror_of "$RELEASE-security")
  if [ -z "$mirror" ]; then
    echo "The guests need a Debian 12 host: apt has no source for $RELEASE here." >&2
    exit 1
  fi
  mkdir -p "$state/lists/partial" "$ARCHIVES/partial"
  touch "$state/status"
  echo "deb $mirror $2 main" >"$state/sources.list"
  if [ "$2" = "$RELEASE" ] && [ -n "$security" ]; then
    echo "deb $security $2-security main" >>"$state/sources.list"
  fi
  apt-get "${APT[@]}" --error-on=any update
}

# The unpacked packages of an architecture. Beside it, with .cpio added, is what a guest boots.
root_of() {
  echo "$GUEST_CACHE/root-$1-$(cksum <<<"$PACKAGES" | cut -d' ' -f1)"
}

kernel_of() {
  echo "$GUEST_CACHE/kernel-$1"
}

# One of the kernel's modules, for the tests of modules' types.
module_of() {
  echo "$GUEST_CACHE/loop-$1.ko"
}

# Sets ARCH, KERNEL_RELEASE and KERNEL_PACKAGE.
select_guest() {
  if [ -z "${GUESTS[$1]:-}" ]; then
    echo "unknown guest '$1'; expected one of: ${!GUESTS[*]}" >&2
    exit 2
  fi
  read -r ARCH KERNEL_RELEASE KERNEL_PACKAGE <<<"${GUESTS[$1]}"
}
