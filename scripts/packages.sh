#!/usr/bin/env bash
# packages.sh GROUP...: installs what packages.txt lists for these groups and this machine lacks.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

has_package() {
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

probe() {
    local name=${1#*:}
    case $1 in
    command:*) command -v "$name" ;;
    file:*) compgen -G "$name" ;;
    header:*) "${CC:-cc}" -E -include "$name" -x c /dev/null ;;
    python:*) "$PYTHON" -c "import $name" ;;
    ubuntu) grep -qE '^ID(_LIKE)?=.*ubuntu' /etc/os-release ;;
    not-ubuntu) ! probe ubuntu ;;
    own-nginx) command -v nginx && ! has_package nginx-common ;;
    *) die "scripts/packages.txt: unknown probe $1" 2>&3 ;;
    esac 3>&2 >/dev/null 2>&1
}

# present PACKAGE PROBE...
present() {
    local each
    has_package "$1" && return
    for each in "${@:2}"; do
        probe "$each" && return
    done
    return 1
}

[[ ${SPLICED_INSTALL-} == no ]] && exit

missing=()
while read -r -a fields; do
    groups=${fields[0]-#}
    [[ $groups == '#'* ]] && continue
    for group in "$@"; do
        [[ ,$groups, == *,$group,* ]] || continue
        present "${fields[@]:1}" || missing+=("${fields[1]}")
        break
    done
done <scripts/packages.txt
((${#missing[@]})) || exit 0

if [[ ! -f /etc/debian_version ]] || ! command -v apt-get >/dev/null; then
    die "install your system's equivalents of these Debian packages: ${missing[*]}"
fi
as_root=()
if ((EUID != 0)); then
    command -v sudo >/dev/null ||
        die "there is no sudo; as root, run: $PWD/scripts/apt-install.sh ${missing[*]}"
    as_root=(sudo)
fi
say "installing with ${as_root[*]:+sudo }apt-get, leaving their servers off: ${missing[*]}"
"${as_root[@]}" scripts/apt-install.sh "${missing[@]}" >&2
