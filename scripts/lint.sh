#!/usr/bin/env bash
# ./run lint [FILE|FOLDER...]: runs the checks for each type of file, and lists those that failed.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
scripts/packages.sh build lint

roots=()
for argument in "$@"; do
    [[ $argument == /* ]] || argument=$OLDPWD/$argument
    roots+=("$(realpath -e --relative-to=. "$argument")")
done

c_files=() python_files=() typed_files=() scripts=() man_pages=() js_files=()
while IFS= read -r -d '' file; do
    file=${file#./}
    case $file in
    *.c | *.h) c_files+=("$file") ;;
    tests/*.py) python_files+=("$file") ;;
    *.py) python_files+=("$file") typed_files+=("$file") ;;
    *.js) js_files+=("$file") ;;
    *.[1-8].md) man_pages+=("$file") ;;
    *.sh | *.bash) scripts+=("$file") ;;
    *) if head -n 1 "$file" | grep -qaE '^#!.*\b(ba|da)?sh\b'; then scripts+=("$file"); fi ;;
    esac
done < <(find "${roots[@]:-.}" \( -path ./build -o -name .git -o -name '.*_cache' \
    -o -name .hypothesis -o -name __pycache__ -o -type d -exec test -d {}/meson-info \; \) -prune \
    -o -type f -print0 | sort -z)

# Checks that take time but add nothing: those for other languages and systems, and the second names
# of two checks that stay on.
idle_checks=(
    clang-analyzer-{osx,optin.osx,optin.mpi,fuchsia,webkit,cplusplus,optin.cplusplus}.'*'
    clang-analyzer-{nullability,apiModeling.google,apiModeling.llvm}.'*'
    misc-unused-using-decls bugprone-dangling-handle cert-str34-c cert-fio38-c
)

# Headers are checked through the sources that include them. The largest files go first, to keep
# every core busy to the end, and each file's findings are printed in one piece.
tidy() {
    local file sources=()
    for file in "$@"; do
        # The BPF program has no compile command, and its own build warns.
        [[ $file == *.c && $file != *.bpf.c ]] && sources+=("$file")
    done
    ((${#sources[@]})) || return 0
    configure plain && ninja -C build/plain build.ninja >/dev/null || return
    ninja -C build/plain src/daemon/{index.html,page.css,page.js}.h >/dev/null || return
    if grep -q sockmap.skel.h build/plain/build.ninja; then
        ninja -C build/plain src/relay/sockmap.skel.h >/dev/null || return
    else
        mapfile -t sources < <(printf '%s\n' "${sources[@]}" | grep -vx src/relay/kernel/sockmap.c)
        ((${#sources[@]})) || return 0
    fi
    # shellcheck disable=SC2016 # the inner shell expands these
    stat -c '%s %n' "${sources[@]}" | sort -rn | cut -d ' ' -f 2- |
        xargs -d '\n' -n 1 -P "$(nproc)" bash -c '
            found=$(clang-tidy --quiet -p build/plain --checks="$0" "$1" 2>&1) && exit
            grep -v "warnings\? generated" <<<"$found"
            exit 1' "$(printf -- '-%s,' "${idle_checks[@]}")"
}

render_man_pages() {
    local page warnings status=0
    for page in "$@"; do
        if ! warnings=$({ scripts/man_page.sh lowdown "$page" |
            groff -k -t -man -Tutf8 -ww -z; } 2>&1) || [[ $warnings ]]; then
            printf '%s: %s\n' "$page" "$warnings"
            status=1
        fi
    done
    return "$status"
}

failed=()
checked=0
# check NAME FILES COMMAND...: runs the command on the array named FILES, unless that is empty.
check() {
    local -n files=$2
    ((${#files[@]})) || return 0
    say "$1: ${#files[@]} files"
    checked=1
    "${@:3}" "${files[@]}" || failed+=("$1")
}

check clang-format c_files clang-format --dry-run --Werror
check includes c_files "$PYTHON" scripts/check_includes.py
check flake8 python_files "$PYTHON" -m flake8
check mypy typed_files "$PYTHON" -m mypy
check shellcheck scripts shellcheck --external-sources
# Only Debian's own node finds Debian's modules unaided. The default format needs more packages.
check eslint js_files env NODE_PATH=/usr/share/nodejs eslint --format unix
check man-pages man_pages render_man_pages
check clang-tidy c_files tidy

((checked)) || die "no check applies to: $*"
((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
say "lint passed"
