#!/bin/bash
# fetch.sh GUEST...: puts each guest's kernel and root in the cache, unless they are there.
# It uses this machine's Debian mirror with a private apt state, and needs no privilege.
set -euo pipefail
. spec/support/guests/guests.sh

fetch_kernel() {
  local image
  use_apt "$ARCH" "$KERNEL_RELEASE"
  image=$(apt-cache "${APT[@]}" depends "$KERNEL_PACKAGE" | awk '/Depends: linux-image/ { print $2 }')
  (cd "$work" && apt-get "${APT[@]}" download "$image")
  mkdir "$work/$1"
  dpkg-deb --fsys-tarfile "$work/${image}_"*.deb |
    tar -x -C "$work/$1" --wildcards --transform 's|.*/||' './boot/vmlinuz-*' '*/block/loop.ko*'
  [ -e "$work/$1/loop.ko" ] || xz -d "$work/$1/loop.ko.xz"
  mv "$work/$1"/vmlinuz-* "$(kernel_of "$1")"
  mv "$work/$1/loop.ko" "$(module_of "$1")"
}

fetch_root() {
  local root=$work/root-$ARCH package link
  use_apt "$ARCH" "$RELEASE"
  # shellcheck disable=SC2086
  apt-get "${APT[@]}" install --yes --download-only --no-install-recommends $PACKAGES
  mkdir -p "$root"/{usr/{bin,sbin,lib,lib64},dev,proc,sys,tmp,root,run}
  for link in bin sbin lib lib64; do
    ln -s "usr/$link" "$root/$link"
  done
  # The compiler brings its own.
  rm -f "$ARCHIVES"/libc6-dev_*
  for package in "$ARCHIVES"/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
  done
  # The cross linker follows these links from outside.
  find "$root/usr/lib" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$root$(readlink "$link")" "$link"
  done
  ln -sf lua5.4 "$root/usr/bin/lua"
  cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
  cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
  (cd "$root" && find . \( -name '*.a' -o -name include -o -name doc -o -name man -o -name locale \
    -o -name gconv -o -name info -o -name 'perl*' \) -prune -o -print |
    cpio --quiet -o -H newc -R 0:0) >"$1.cpio"
  mv "$root" "$1"
}

mkdir -p "$GUEST_CACHE"
exec 9>"$GUEST_CACHE/lock"
flock 9
work=$(mktemp -d "$GUEST_CACHE/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
for guest in "$@"; do
  select_guest "$guest"
  if [ ! -e "$(kernel_of "$guest")" ] || [ ! -e "$(module_of "$guest")" ]; then
    echo "Fetching the kernel of $guest"
    fetch_kernel "$guest"
  fi
  if [ ! -e "$(root_of "$ARCH")" ]; then
    echo "Fetching the packages of the $ARCH guests"
    fetch_root "$(root_of "$ARCH")"
  fi
done
