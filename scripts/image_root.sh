#!/usr/bin/env bash
# image_root.sh ROOT [BUILD]: makes the folder ROOT, with the files of the container image. The
# programs come from the folder BUILD, or else from the release build. image.sh and the
# Containerfile both use this.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ $# -le 2 && ${1-} == /* ]] || die "usage: scripts/image_root.sh /ABSOLUTE/ROOT [BUILD]"
root=$1 programs=${2-build/release}
command -v dpkg-query >/dev/null ||
    die "the libraries' licences are found with dpkg; on other systems, use the Containerfile"
scripts/packages.sh build image
(($# == 2)) || build release spliced splicectl
[[ -x $programs/spliced && -x $programs/splicectl ]] ||
    die "$programs does not hold spliced and splicectl"
umask 022
mkdir "$root"

# add FILE [PATH]: copies a file of this machine, following symbolic links.
add() {
    install -D -m "$([[ -x $1 ]] && echo 755 || echo 644)" "$1" "$root${2-$1}"
}

# packages_of FILE...: dpkg is slow to start, so it is asked only once. Where /lib is a link to
# /usr/lib, it knows a file by only one of its two paths.
packages_of() {
    local paths path owners
    mapfile -t paths < <(realpath "$@")
    owners=$(dpkg-query -S "${paths[@]}" "${paths[@]#/usr}" 2>/dev/null || true)
    for path in "${paths[@]}"; do
        awk -F ': ' -v path="$path" '!/^diversion / && ($2 == path || "/usr" $2 == path) {
            print $1; found = 1 } END { exit !found }' <<<"$owners" ||
            die "no package owns $path, so its licence is unknown"
    done
}

# Adds the licence, the texts that it refers to, and the record that vulnerability scanners read.
add_package_notes() {
    local name=${1%:*} licence text
    add "/usr/share/doc/$name/copyright"
    licence=$(<"/usr/share/doc/$name/copyright")
    for text in /usr/share/common-licenses/*; do
        if [[ $licence == *"$text"* && ! -e $root$text ]]; then add "$text"; fi
    done
    mkdir -p "$root/var/lib/dpkg/status.d"
    dpkg-query -s "$1" >"$root/var/lib/dpkg/status.d/$name"
}

mkdir -p "$root"/{dev,proc,sys,etc/spliced,usr/{bin,sbin,lib/ssl}}
install -s "$programs/spliced" "$root/usr/sbin"
install -s "$programs/splicectl" "$root/usr/bin"
add LICENSE /usr/share/doc/spliced/copyright

needed=$(ldd "$root/usr/sbin/spliced" "$root/usr/bin/splicectl")
[[ $needed != *'not found'* ]] || die "a library is missing: $(grep 'not found' <<<"$needed")"
loader=$(awk '/^\t\// { print $1; exit }' <<<"$needed")
libc_folder=$(dirname "$(awk '$1 ~ /^libc\.so/ { print $3; exit }' <<<"$needed")")
mapfile -t libraries < <(awk '$2 == "=>" { print $3 }' <<<"$needed" | sort -u)
add "$loader"
for library in "${libraries[@]}"; do
    # The image has no ld.so.cache, but the loader always searches the C library's folder.
    add "$library" "$libc_folder/${library##*/}"
done
packages=$(packages_of "${libraries[@]}" | sort -u)
for package in ca-certificates $packages; do
    add_package_notes "$package"
done
add /etc/os-release

# Only the package's roots: this machine's own bundle may also trust private authorities.
mkdir -p "$root/etc/ssl/certs"
dpkg-query -L ca-certificates | grep '^/usr/share/ca-certificates/.*\.crt$' | LC_ALL=C sort |
    xargs -d '\n' awk 1 >"$root/etc/ssl/certs/ca-certificates.crt"
ln -s ../../../etc/ssl/certs/ca-certificates.crt "$root/usr/lib/ssl/cert.pem"

echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
printf '%s localhost\n' 127.0.0.1 ::1 >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
printf '%s:/:/sbin/nologin\n' root:x:0:0: spliced:x:65532:65532: >"$root/etc/passwd"
printf '%s\n' root:x:0: spliced:x:65532: >"$root/etc/group"
