#!/usr/bin/env bash
# ./run test [unit|system|vm|races|package|platforms] [plain|sanitize|thread|32bit] [ARGUMENT...]
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

suites=() builds=() extras=()
while (($#)); do
    case $1 in
    unit | system | vm) suites+=("$1") ;;
    races | package | platforms) extras+=("$1") ;;
    plain | sanitize | thread | 32bit) builds+=("$1") ;;
    *) break ;;
    esac
    shift
done
# Sanitizers are slow under emulation, so guests get that build only on request.
vm_builds=${builds[*]:-plain}
[[ ${suites[*]} == vm && ${#builds[@]} == 0 ]] && builds=(plain)
# The extras have builds of their own, so by themselves they call for no other.
repeats_in_plain=true
if ((${#suites[@]} == 0 && ${#extras[@]})); then
    builds=()
elif ((${#builds[@]} == 0)); then
    builds=(plain sanitize)
    (($#)) || repeats_in_plain=false
fi
if ((${#suites[@]} + ${#extras[@]} == 0)); then
    suites=(system)
    (($#)) || suites=(unit system)
fi

# Each run_SUITE BUILD REPORT [ARGUMENT...] leaves its results in REPORT.
run_unit() {
    local log=build/$1/meson-logs/testlog.json status=0
    rm -f "$log"
    meson test -C "build/$1" --no-rebuild --print-errorlogs --suite unit "${@:3}" || status=$?
    [[ -f $log ]] && cp "$log" "$2"
    return "$status"
}

run_system() {
    local argument paths=(tests/system)
    for argument in "${@:3}"; do
        [[ $argument == tests/* ]] && paths=()
    done
    # The sanitized run covers all but the tests that do less in it, and the suite `package`.
    if [[ $1 == plain ]] && ! $repeats_in_plain && ((${#paths[@]})); then
        mapfile -t paths < <(grep -lF 'sanitized()' --exclude='test_package*' \
            tests/system/*/test_*.py)
        paths+=(--plain-only)
    fi
    # The tests mostly wait, so five of them share two cores.
    local jobs=$(($(nproc) * 5 / 2))
    SPLICED_BUILD=build/$1 "$PYTHON" -m pytest -q -n $((jobs < 16 ? jobs : 16)) \
        --junitxml="$2" "${paths[@]}" "${@:3}"
}

# The system tests in which threads meet.
run_races() {
    local udp
    mapfile -t udp < <(find tests/system -name 'test_udp*.py' -regex '.*_\(upgrade\|workers\).*py')
    run_system "$1" "$2" \
        tests/system/*/test_{access_log,balance,control,files,health,reload,shadow,page_server}.py \
        tests/system/*/test_{mirror,tap,upgrade}*.py "${udp[@]}" "${@:3}"
}

# The system tests that package the programs. Most compile the whole tree again.
run_package() {
    run_system "$1" "$2" tests/system/project/test_package*.py "${@:3}"
}

# run_extra SUITE BUILD [ARGUMENT...]: builds the array `targets`, and adds a step for the suite.
run_extra() {
    local status=0
    if ! build "$2" "${targets[@]}"; then
        steps+=(--step build "$2" 1 /dev/null)
        return
    fi
    say "$1 tests in build/$2"
    "run_$1" "$2" "$reports/$1" "${@:3}" || status=$?
    steps+=(--step system "$2" "$status" "$reports/$1")
}

# Adds a step for each kernel. Outside CI, one that cannot be had is left out if another can.
run_vm() {
    local guest status=0 before=${#steps[@]}
    "$PYTHON" tests/vm/main.py "build/$1" "$2" "${@:3}" || status=$?
    for guest in "$2"/*; do
        [[ ! -d $guest || (-f $guest/unavailable && ${CI-} != true) ]] && continue
        steps+=(--step system "$1 on Linux ${guest##*/}"
            "$(cat "$guest/status" 2>/dev/null || echo 1)" "$guest/report")
    done
    ((status == 0 && ${#steps[@]} > before)) || steps+=(--step system "$1 in a guest" 1 "$2/none")
}

# in_debian13 NAME COMMAND...: leaves the output and the exit status under that name.
in_debian13() {
    local status=0
    scripts/debian13.sh "${@:2}" >"$reports/$1" 2>&1 </dev/null || status=$?
    echo "$status" >"$reports/$1.status"
}

run_platforms() {
    local name kind
    scripts/debian13.sh true || true
    say "tests on Debian 13, for 32 bits and with musl"
    in_debian13 debian13 ./run test system plain -m 'not ktls' \
        tests/system/*/test_{dns,tls}*.py
    in_debian13 debian13-relay ./run test system plain -m tls_mode tests/system/relay
    # A guest keeps one core busy, so the other builds go on meanwhile.
    SPLICED_VM_SERIES=6.12 in_debian13 debian13-vm ./run test vm -m ktls &
    in_debian13 musl ./run build musl spliced splicectl
    in_debian13 32bit ./run test system 32bit -m 'not tls_mode' \
        tests/system/*/test_{relay_flow,tap,tls_clients,upgrade}.py
    wait
    for name in debian13 debian13-relay debian13-vm musl 32bit; do
        sed "s/^/$name: /" "$reports/$name"
        [[ $name == musl ]] && kind=build || kind=run
        steps+=(--step "$kind" "$name" "$(<"$reports/$name.status")" "$reports/$name")
    done
}

targets=(all) groups=(build unit)
if [[ ${suites[*]} == *system* ]]; then
    groups+=(test)
    targets+=(bench/load)
fi
[[ ${builds[*]} == 32bit ]] && targets=(spliced spliced-without-{bpf,tls} splicectl)
[[ ${suites[*]} == *vm* ]] && groups+=(test vm)
[[ ${extras[*]} =~ races|package ]] && groups+=(test)
scripts/packages.sh "${groups[@]}"

reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
steps=()
for name in "${builds[@]}"; do
    if ! build "$name" "${targets[@]}"; then
        steps+=(--step build "$name" 1 /dev/null)
        continue
    fi
    for suite in "${suites[@]}"; do
        [[ $suite == vm && $vm_builds != *$name* ]] && continue
        say "$suite tests in build/$name"
        if [[ $suite == vm ]]; then
            run_vm "$name" "$reports/vm-$name" "$@"
            continue
        fi
        status=0
        "run_$suite" "$name" "$reports/$suite-$name" "$@" || status=$?
        steps+=(--step "$suite" "$name" "$status" "$reports/$suite-$name")
    done
done
if [[ ${extras[*]} == *races* ]]; then
    targets=(spliced spliced-without-{bpf,tls} splicectl)
    run_extra races thread "$@"
fi
if [[ ${extras[*]} == *package* ]]; then
    targets=(all)
    run_extra package plain "$@"
fi
[[ ${extras[*]} == *platforms* ]] && run_platforms
"$PYTHON" scripts/count_tests.py "${steps[@]}"
