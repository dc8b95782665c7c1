#!/usr/bin/env bash
# ./run image [FILE]: builds the container image as an archive, and prints its path. If
# SPLICED_BUILD names a build folder, its programs are used and nothing is compiled.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

output=${1-$PWD/build/spliced-image.tar}
[[ $# -le 1 && $output != -* ]] || die "usage: ./run image [FILE]"
[[ $output == /* ]] || output=$OLDPWD/$output
[[ ! -d $output ]] || die "$output is a folder; name the archive to write"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
scripts/image_root.sh "$work/root" ${SPLICED_BUILD:+"$SPLICED_BUILD"}

version=$(sed -n "s/^  version: '\(.*\)',$/\1/p" meson.build)
# With `localhost`, no tool looks for the name in a public registry.
name=localhost/spliced:$version
seconds=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
architecture=$(dpkg --print-architecture)
case $architecture in
i386) architecture=386 ;;
armel | armhf) architecture=arm ;;
*el) architecture=${architecture%el}le ;;
esac

# pack FOLDER: the same files always give the same bytes.
pack() {
    (cd "$1" && LC_ALL=C tar -c --sort=name --mtime="@$seconds" --owner=0 --group=0 \
        --numeric-owner -- *)
}

digest() {
    sha256sum <"$work/$1" | cut -d ' ' -f 1
}

# store FILE TYPE: adds a blob to the archive, and prints the JSON fields that refer to it.
store() {
    install -D -m 644 "$work/$1" "$work/archive/blobs/sha256/$(digest "$1")"
    printf '"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s' \
        "$2" "$(digest "$1")" "$(stat -c %s "$work/$1")"
}

pack "$work/root" >"$work/layer"
gzip -nk "$work/layer"
# The Containerfile has the same settings.
cat >"$work/config" <<END
{
  "created": "$(date -ud "@$seconds" +%FT%TZ)",
  "architecture": "$architecture",
  "os": "linux",
  "config": {
    "User": "65532:65532",
    "Env": ["PATH=/usr/sbin:/usr/bin", "SPLICED_CONTROL=/dev/shm/spliced.sock", "TMPDIR=/dev/shm"],
    "Entrypoint": ["/usr/sbin/spliced"]
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest layer)"]},
  "history": [{"created_by": "./run image"}]
}
END
cat >"$work/manifest" <<END
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": {$(store config config.v1+json)},
  "layers": [{$(store layer.gz layer.v1.tar+gzip)}]
}
END
cat >"$work/archive/index.json" <<END
{
  "schemaVersion": 2,
  "manifests": [{
    $(store manifest manifest.v1+json),
    "annotations": {
      "io.containerd.image.name": "$name",
      "org.opencontainers.image.ref.name": "$name"
    }
  }]
}
END
echo '{"imageLayoutVersion": "1.0.0"}' >"$work/archive/oci-layout"
# Docker reads this instead of index.json, unless it keeps its images in containerd.
cat >"$work/archive/manifest.json" <<END
[{
  "Config": "blobs/sha256/$(digest config)",
  "RepoTags": ["$name"],
  "Layers": ["blobs/sha256/$(digest layer.gz)"]
}]
END

mkdir -p "$(dirname "$output")"
pack "$work/archive" >"$output"
size() {
    stat -c %s "$1" | numfmt --to=si --suffix=B
}
say "$name: $(size "$output"), or $(size "$work/layer") unpacked"
echo "$output"
