#!/usr/bin/env bash
# ./run build NAME [TARGET...]
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ ${1-} =~ ^(plain|sanitize|thread|release|32bit|musl)$ ]] ||
    die "usage: ./run build plain|sanitize|thread|release|32bit|musl [TARGET...]"
scripts/packages.sh build
build "$@"
