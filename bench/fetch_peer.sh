#!/bin/bash
# fetch_peer.sh FOLDER RELEASE PACKAGE: unpacks a package of another Debian release in FOLDER/PACKAGE,
# unless it is there. The file `command` in it has the words that run its program with that release's
# libraries, so no system package changes.
set -euo pipefail
. spec/support/guests/guests.sh

release=$2 package=$3
root=$1/$package
[ ! -e "$root/command" ] || exit 0
mkdir -p "$root"
work=$(mktemp -d "$1/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT
echo "Fetching the $package of $release"
use_apt "$(dpkg --print-architecture)" "$release"
apt-get "${APT[@]}" install --yes --download-only --no-install-recommends "$package"
for archive in "$ARCHIVES"/*.deb; do
  dpkg-deb -x "$archive" "$root"
done
libraries=$root/usr/lib/$(uname -m)-linux-gnu
printf '%s\n' "$libraries"/ld-linux-*.so.? --library-path "$libraries" \
  "$(find "$root/usr" -path "*bin/$package")" >"$root/command"
