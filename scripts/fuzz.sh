#!/usr/bin/env bash
# ./run fuzz [TARGET...] [--seconds N]: runs each libFuzzer target of tests/fuzz for that long.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

all=(tests/fuzz/seeds/*)
all=("${all[@]##*/}")
targets=() seconds=60
while (($#)); do
    if [[ $1 == --seconds ]]; then
        [[ ${2-} =~ ^[1-9][0-9]*$ ]] || die "--seconds takes a number from 1"
        seconds=$2
        shift
    else
        [[ " ${all[*]} " == *" $1 "* ]] || die "there is no fuzz target $1, only: ${all[*]}"
        targets+=("$1")
    fi
    shift
done
((${#targets[@]})) || targets=("${all[@]}")

scripts/packages.sh build fuzz
CC=clang build fuzz "${targets[@]/#/tests/fuzz/}"

# A target that crashes leaves its scratch folder behind.
TMPDIR=$(mktemp -d)
export TMPDIR UBSAN_OPTIONS=print_stacktrace=1
trap 'rm -rf "$TMPDIR"' EXIT

# fuzz SECONDS TARGET: new inputs are kept in the target's corpus, where the next run starts.
fuzz() {
    local work=build/fuzz/work/$2 options=() TIMEFORMAT='%U %S' times
    mkdir -p "$work/corpus"
    [[ -f tests/fuzz/dictionaries/$2 ]] && options=(-dict="tests/fuzz/dictionaries/$2")
    # The longest inputs are just past the parser's limit.
    case $2 in
    control | hello | http_host | proxy_header | quic | resume) options+=(-max_len=70000) ;;
    *) options+=(-max_len=10000) ;;
    esac
    if ! times=$({ time "build/fuzz/tests/fuzz/$2" "${options[@]}" -max_total_time="$1" \
        -timeout=20 -rss_limit_mb=2048 -len_control=20 -print_funcs=0 \
        -artifact_prefix="$work/" "$work/corpus" "tests/fuzz/seeds/$2" >"$work/log" 2>&1; } 2>&1); then
        printf '%s\n%s: FAILED; the whole log is %s\n' \
            "$(grep -av '^#[0-9]' "$work/log" | tail -n 80)" "$2" "$work/log"
        return 1
    fi
    awk -v name="$2" -v user="${times% *}" -v kernel="${times#* }" '
        $2 == "DONE" { edges = $4 }
        $1 == "Done" {
            printf "%s: %d inputs in %d s (%.0f s of CPU), %d edges\n",
                name, $2, $5, user + kernel, edges
        }' "$work/log"
}
export -f fuzz

say "fuzzing for $seconds s each: ${targets[*]}"
printf '%s\n' "${targets[@]}" | xargs -n 1 -P "$(nproc)" bash -c 'fuzz "$@"' - "$seconds" ||
    die "fuzzing failed; to try an input again: build/fuzz/tests/fuzz/TARGET FILE"
say "fuzzing found nothing"
