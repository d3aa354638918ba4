#!/bin/bash
# Follows README.md word for word in a fresh Debian 12 root made by debootstrap, as a user who has
# sudo, git and make and nothing else: its shell blocks in order, then its Lua blocks from outside
# the checkout. Needs root and debootstrap, and tests what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."
. spec/support/guests/guests.sh

make_root() {
  debootstrap --variant=minbase --include=sudo,git,make "$RELEASE" "$root" \
    "$(mirror_of "$RELEASE")" >"$root.log" || { tail "$root.log" && exit 1; }
  # How this machine reaches its mirror.
  cp /etc/hosts "$root/etc/hosts"
  apt-config dump Acquire::http Acquire::Check-Date Acquire::Check-Valid-Until \
    >"$root/etc/apt/apt.conf.d/50host"
  chroot "$root" useradd --create-home --shell /bin/bash reader
  echo 'reader ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/reader"
  git clone --quiet --no-hardlinks . "$root/home/reader/perfbpf"
  chroot "$root" chown -R reader: /home/reader
}

write_steps() {
  LUA_PATH='./?.lua;./?/init.lua' lua5.4 - <<'LUA'
local blocks = require("spec.support.pages").blocks("README.md")
print("cd ~/perfbpf")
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

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root
steps=$(write_steps)
make_root
echo "$steps" >"$root/steps"

# The mounts vanish with the namespace. Unlike chroot, pivot_root lets tests make namespaces.
# shellcheck disable=SC2016
unshare --mount sh -ec '
  mount --bind "$0" "$0" && cd "$0"
  for name in proc sys dev; do mount --rbind "/$name" "$name"; done
  pivot_root . mnt && umount --lazy /mnt
  exec env -i /bin/su --login reader --command "bash -ex /steps"' "$root" </dev/null
echo "Every command of README.md succeeded."
