#!/bin/bash
# follow_readme.sh 12|13 [ROOT [COMMAND]]
# Follows README.md word for word in a fresh root of that Debian release, as a user who has sudo, git and make
# and nothing else, and whose home has mode 0700. Then it installs the rocks, and cleans up as that user.
# Needs root and debootstrap, and tests what is committed.
#
# ROOT is a directory to keep the root in. A later run reuses its packages, with a new home and checkout.
# COMMAND runs instead of those steps, in the checkout that the last run left, brought up to date.
set -euo pipefail

declare -A CODE_NAMES=([12]=bookworm [13]=trixie)
release=${CODE_NAMES[${1:-none}]:-} root=${2:+$(realpath -m "$2")} command=${3:-}
if [ -z "$release" ]; then
  echo "usage: $0 12|13 [ROOT [COMMAND]]" >&2
  exit 2
fi
cd "$(dirname "$0")/.."
. spec/support/guests/guests.sh

make_root() {
  local mirror
  # The mirror of this machine's own release has the others too.
  mirror=$(mirror_of "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)")
  echo "Making a root of Debian $release"
  debootstrap --variant=minbase --include=sudo,git,make "$release" "$root" "$mirror" >"$work/log" ||
    { tail "$work/log" && exit 1; }
  # How this machine reaches its mirror.
  cp /etc/hosts "$root/etc/hosts"
  apt-config dump Acquire::http Acquire::Check-Date Acquire::Check-Valid-Until \
    >"$root/etc/apt/apt.conf.d/50host"
  chroot "$root" useradd --create-home --shell /bin/bash reader
  chmod 0700 "$root/home/reader"
  echo 'reader ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/reader"
  echo "$release" >"$root/$MARK"
}

# Its shell blocks in order, then its Lua blocks from outside the checkout.
readme_steps() {
  LUA_PATH='./?.lua;./?/init.lua' "$(make/find_lua.sh)" - <<'LUA'
local blocks = require("spec.support.pages").blocks("README.md")
for _, block in ipairs(blocks) do
  io.write(block.language == "sh" and block.code or "")
end
print("cd ~")
for _, block in ipairs(blocks) do
  if block.language == "lua" then
    io.write("cat >script.lua <<'SCRIPT'\n", block.code, "SCRIPT\nsudo lua5.4 script.lua\n")
  end
end
LUA
}

all_steps() {
  cat <<'STEPS'
sudo find /usr/local ! -type d -delete
sudo rm -rf /usr/local/lib/luarocks
sudo find ~ -mindepth 1 -delete
git -c init.defaultBranch=main -c advice.detachedHead=false clone --quiet /perfbpf.bundle ~/perfbpf
cd ~/perfbpf
STEPS
  readme_steps
  cat <<'STEPS'
is_all_mine() {
  if find ~/perfbpf ! -user reader | grep .; then return 1; fi
}
# Runs the main job from the installed rock, with the checkout out of reach, and removes the rock.
try_rock() {
  local examples
  examples=$(luarocks --lua-version 5.4 show --rock-dir perfbpf)/examples
  cd /
  mv ~/perfbpf ~/moved
  perfbpf --version
  sudo perfbpf "$examples/memory_regions.lua" -- sh -c 'seq 500000 | sort -r >/dev/null' >~/regions
  grep -E '% +[0-9]+ sort ' ~/regions
  sudo lua5.4 -e 'print(assert(require("perfbpf").memory { command = { "ls", "/" } }))' >~/regions
  grep -E '% +[0-9]+ ls ' ~/regions
  sudo luarocks --lua-version 5.4 remove perfbpf
  test ! -e /usr/local/bin/perfbpf
  mv ~/moved ~/perfbpf
  cd ~/perfbpf
}
cd ~/perfbpf
is_all_mine
make
sudo make uninstall
test ! -e /usr/local/bin/perfbpf
luarocks --lua-version 5.4 test -- SPEC=spec/util
make clean

sudo luarocks --lua-version 5.4 make
is_all_mine
try_rock
make clean
test ! -e build

make rock
sudo luarocks --lua-version 5.4 install perfbpf-0.2.0-1.src.rock
try_rock

make dist
sudo luarocks --lua-version 5.4 install rockspec/perfbpf-0.2.0-1.rockspec
try_rock
STEPS
}

MARK=etc/perfbpf-release
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
root=${root:-$work/root}
[ -e "$root" ] || make_root
# The steps delete files in the root, so it must be ours.
if ! grep -qsx "$release" "$root/$MARK"; then
  echo "$root is not a root of Debian $1 that this script finished making." >&2
  exit 1
fi

git bundle create --quiet "$root/perfbpf.bundle" HEAD
if [ -n "$command" ]; then
  printf '%s\n' 'cd ~/perfbpf' 'git fetch --quiet origin HEAD' 'git reset --quiet --hard FETCH_HEAD' "$command"
else
  all_steps
fi >"$root/steps"

# The mounts vanish with the namespace. Unlike chroot, pivot_root lets tests make namespaces.
# shellcheck disable=SC2016
unshare --mount sh -ec '
  mount --bind "$0" "$0"; cd "$0"
  for name in proc sys dev; do mount --rbind "/$name" "$name"; done
  pivot_root . mnt; umount --lazy /mnt
  exec env -i /bin/su --login reader --command "bash -ex /steps"' "$root" </dev/null
echo "Every step succeeded on Debian $1."
