#!/usr/bin/env bash
# ./run bench methods [OPTION...], from the top of the tree.
# shellcheck source=scripts/common.sh
source scripts/common.sh

if [[ " $* " != *' --help '* ]]; then
    scripts/packages.sh build
    (scripts/packages.sh bench-methods) || say "continuing without io_uring"
    build release bench/methods/transfer
fi
PYTHONPATH=bench exec "$PYTHON" -m methods "$@"
