#!/usr/bin/env bash
# ./run soak [--minutes N | --seconds N] [--seed N]
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if [[ " $* " != *' --help '* ]]; then
    scripts/packages.sh build soak
    [[ ${SPLICED_BUILD-} ]] || build plain spliced splicectl
fi
exec "$PYTHON" tests/soak/main.py "$@"
