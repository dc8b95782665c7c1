#!/usr/bin/env bash
# ./run deb [FOLDER]: builds the Debian package into FOLDER (build/deb), and prints its path.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

output=${1-$PWD/build/deb}
[[ $# -le 1 && $output != -* ]] || die "usage: ./run deb [FOLDER]"
[[ $output == /* ]] || output=$OLDPWD/$output
scripts/packages.sh build deb
mkdir -p build "$output"

# Build in a copy: debhelper needs debian/ at the top, and writes inside and next to the tree.
work=$(mktemp -d "$PWD/build/deb-XXXXXX")
trap 'rm -rf "$work"' EXIT
umask 022
mkdir "$work/spliced"
cp -R LICENSE README.md meson.build meson_options.txt bench conf docs include scripts src tests \
    "$work/spliced"
cp -R conf/debian "$work/spliced/debian"

version=$(sed -n "s/^  version: '\(.*\)',$/\1/p" meson.build)
seconds=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
cat >"$work/spliced/debian/changelog" <<END
spliced ($version) unstable; urgency=medium

  * Build version $version.

 -- $(sed -n 's/^Maintainer: //p' conf/debian/control)  $(date -uRd "@$seconds")
END

say "building spliced $version"
(cd "$work/spliced" && dpkg-buildpackage --build=binary --no-sign --no-pre-clean >&2)
mv "$work"/*.deb "$output"
echo "$output/spliced_${version}_$(dpkg --print-architecture).deb"
