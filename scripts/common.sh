# shellcheck shell=bash
# Sourced by every command: moves to the top of the tree and defines what they share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Servers and network tools live in sbin, which an ordinary user's PATH may lack.
export PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
# The system's Python is the one that sees the distribution's modules.
export PYTHON=${PYTHON:-/usr/bin/python3}

say() {
    printf '== %s\n' "$*" >&2
}

die() {
    printf 'run: %s\n' "$*" >&2
    exit 1
}

# Copies the libraries' and the kernel's headers. glibc's are left out, because they would hide what
# musl lacks.
copy_musl_headers() {
    mkdir -p build/musl-headers
    awk '$1 ~ /^build/ && $2 ~ /-dev$/ && $2 != "libc6-dev" { print $2 ":amd64" }' \
        scripts/packages.txt | xargs dpkg-query -L linux-libc-dev | grep '^/usr/include/.*\.h$' |
        xargs cp --parents --preserve=timestamps -t build/musl-headers
}

# configure plain|sanitize|thread|fuzz|release|32bit|musl: sets up build/NAME. An existing build is
# reconfigured only if its options or the installed packages have changed.
configure() {
    local folder=build/$1 options=(-Dwerror=false) debug=true again=() output
    # A sanitizer's report needs only line numbers, and -O1 -g1 compiles twice as fast as -O2 -g.
    local sanitized=(-Doptimization=1 -Ddebug=false)
    [[ ${CI-} == true ]] && options=(-Dwerror=true) debug=false
    case $1 in
    plain) options+=("-Ddebug=$debug") ;;
    sanitize)
        options+=("${sanitized[@]}" '-Db_sanitize=address,undefined'
            '-Dc_args=-g1 -fno-sanitize-recover=all')
        ;;
    thread) options+=("${sanitized[@]}" -Db_sanitize=thread -Dc_args=-g1) ;;
    fuzz)
        options+=("${sanitized[@]}" '-Db_sanitize=address,undefined' -Db_lundef=false
            '-Dc_args=-g1 -fsanitize=fuzzer-no-link -fno-sanitize-recover=all'
            -Dtests=disabled -Dman=disabled -Dbpf=disabled)
        ;;
    release) options+=(-Doptimization=2 -Dtests=disabled -Dman=disabled) ;;
    32bit | musl)
        options+=(--cross-file "scripts/cross/$1.ini" -Doptimization=0 -Ddebug=false
            -Dtls=enabled -Dbpf=enabled)
        [[ $1 == musl ]] && copy_musl_headers
        ;;
    esac
    # Meson caches that a library is missing, so installing a package must trigger a reconfigure.
    local stamp
    stamp="${options[*]} $(stat -c %Y /var/lib/dpkg/status 2>/dev/null || true)"
    if [[ -f $folder/build.ninja ]]; then
        [[ $(cat "$folder/run-options" 2>/dev/null) == "$stamp" ]] && return
        again=(--reconfigure)
    fi
    if ! output=$(meson setup "${again[@]}" "${options[@]}" "$folder" 2>&1); then
        printf '%s\n' "$output" >&2
        return 1
    fi
    printf '%s\n' "$stamp" >"$folder/run-options"
}

# build NAME [TARGET...]
build() {
    say "building build/$1"
    configure "$1" && ninja -C "build/$1" "${@:2}" >&2
}
