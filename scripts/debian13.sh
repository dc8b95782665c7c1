#!/usr/bin/env bash
# ./run debian13 COMMAND...: runs a command on this tree inside a Debian 13 root.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

(($#)) || die "usage: ./run debian13 COMMAND..."
((EUID == 0)) || die "debian13 must be run as root"
root=$(realpath -m "${SPLICED_DEBIAN13:-build/debian13/root}")

# The mirror that this machine's apt takes Debian from.
mirror() {
    # shellcheck disable=SC2016  # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1
}

make_root() {
    scripts/packages.sh debian13
    say "making a Debian 13 root in $root"
    local sources
    mapfile -t sources < <(mirror)
    rm -rf --one-file-system "$root.partial"
    # Without man pages, since those of libev-dev's two architectures clash.
    unshare --mount mmdebstrap --quiet --variant=apt --include=mount --format=directory \
        --architectures=amd64,i386 --skip=check/qemu \
        --aptopt="$(apt-config dump Acquire::http Acquire::https Acquire::Check-Valid-Until \
            Acquire::Check-Date)" \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/man/*' \
        trixie "$root.partial" "${sources[@]}" >&2
    mv "$root.partial" "$root"
}

# Uses pivot_root, because the kernel forbids creating a user namespace inside a chroot.
enter() {
    local root=$1 tree=$PWD folder
    mount --bind "$root" "$root"
    for folder in dev proc sys; do
        mount --rbind "/$folder" "$root/$folder"
    done
    mount --bind /etc/hosts "$root/etc/hosts"
    mount --bind /etc/resolv.conf "$root/etc/resolv.conf"
    mount --mkdir --bind "$tree" "$root$tree"
    mount --bind "$tree/build/debian13/build" "$root$tree/build"
    pivot_root "$root" "$root/mnt"
    cd "$tree"
    export PATH=/usr/sbin:/usr/bin PYTHON=/usr/bin/python3 LANG=C.UTF-8
    umount --lazy /mnt
    exec "${@:2}"
}

# The mounts end with the command.
inside() {
    unshare --mount bash -euc "$(declare -f enter); enter \"\$@\"" enter "$root" "$@"
}

mkdir -p build/debian13/build "$(dirname "$root")"
{
    flock 9
    [[ -d $root ]] || make_root
    touch "$root/etc/hosts"
    groups=(build unit vm core cross)
    [[ " $* " == *' bench '* ]] && groups+=(bench)
    inside scripts/packages.sh "${groups[@]}" </dev/null
} 9>"$root.lock"
# The root has what the DNS and TLS tests need. A test that needs more skips.
SPLICED_INSTALL=no inside "$@"
