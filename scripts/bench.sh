#!/usr/bin/env bash
# ./run bench [checks|digest|grep|methods|mirror|overview|short|udp|upgrade] [OPTION...]
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
[[ ${1-} != methods ]] || exec bench/methods/run.sh "${@:2}"

if [[ ${1-} == grep ]]; then
    if [[ " $* " != *' --help '* ]]; then
        scripts/packages.sh build bench-grep
        build release splicectl
    fi
    exec "$PYTHON" bench/grep.py "${@:2}"
fi

if [[ ${1-} == digest ]]; then
    if [[ " $* " != *' --help '* ]]; then
        scripts/packages.sh build bench-digest
        build release spliced splicectl
    fi
    exec "$PYTHON" bench/digest.py "${@:2}"
fi

if [[ " $* " != *' --help '* ]]; then
    scripts/packages.sh build bench
    build release all bench/load
fi
exec "$PYTHON" bench/main.py "$@"
