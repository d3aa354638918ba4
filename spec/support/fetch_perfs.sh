#!/bin/bash
# fetch_perfs.sh FOLDER: puts the perf of other Debian releases in FOLDER/RELEASE, unless it is
# there. Each runs with its own release's libraries, so no system package changes.
set -euo pipefail
. spec/support/guests/guests.sh

declare -A PERFS=([bullseye]=linux-perf-5.10 [trixie]=linux-perf [sid]=linux-perf)

mkdir -p "$1"
work=$(mktemp -d "$1/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT
for release in "${!PERFS[@]}"; do
  root=$1/$release/root
  [ ! -e "$1/$release/perf" ] || continue
  echo "Fetching the perf of $release"
  use_apt amd64 "$release"
  apt-get "${APT[@]}" install --yes --download-only --no-install-recommends "${PERFS[$release]}"
  mkdir -p "$root"
  # The modelled processors' library is built against this machine's newer libc.
  [ "$release" != bullseye ] || rm "$ARCHIVES"/libc6_*
  for package in "$ARCHIVES"/*.deb; do
    dpkg-deb -x "$package" "$root"
  done
  loader=$(find "$root" -path '*x86_64-linux-gnu/ld-linux-x86-64.so.2')
  printf '#!/bin/sh\nexec %q --library-path %q %q "$@"\n' "${loader:-/lib64/ld-linux-x86-64.so.2}" \
    "$root/usr/lib/x86_64-linux-gnu:$root/lib/x86_64-linux-gnu" \
    "$(find "$root/usr/bin" -name perf -o -name 'perf_*')" >"$1/$release/perf"
  chmod +x "$1/$release/perf"
done
