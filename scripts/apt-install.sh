#!/usr/bin/env bash
# apt-install.sh PACKAGE...: as root, installs packages without removing any, and leaves the
# services that they bring stopped and disabled. The tests start their own copies on loopback.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 LC_ALL=C

# Package scripts ask this program whether they may start a service, and 101 means no.
policy=/usr/sbin/policy-rc.d
saved=$policy.before-spliced

installed() {
    dpkg-query -W -f '${db:Status-Status} ${binary:Package}\n' | sed -n 's/^installed //p' | sort
}

disable_new_services() {
    local file
    comm -13 <(echo "$before") <(installed) | xargs -r dpkg-query -L | while read -r file; do
        case $file in
        /etc/init.d/?*)
            if compgen -G "/etc/rc?.d/S??${file##*/}" >/dev/null; then
                update-rc.d "${file##*/}" disable || true
            fi
            ;;
        */systemd/system/*@.*) ;;
        */systemd/system/*.service | */systemd/system/*.socket)
            if command -v systemctl >/dev/null; then
                systemctl --quiet disable "${file##*/}" || true
            fi
            ;;
        esac
    done
}

finish() {
    rm -f "$policy"
    if [[ -e $saved || -L $saved ]]; then
        mv "$saved" "$policy"
    fi
    disable_new_services
}

if [[ -e $saved || -L $saved ]]; then
    echo "another install is running or was killed; if killed, move $saved back to $policy" >&2
    exit 1
fi
before=$(installed)
if [[ -e $policy || -L $policy ]]; then
    mv "$policy" "$saved"
fi
trap finish EXIT
printf '#!/bin/sh\n# Left by an install for spliced; safe to delete.\nexit 101\n' >"$policy"
chmod 755 "$policy"

apt=(apt-get -q -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
# A CI machine is thrown away, so its files need not survive a crash.
[[ ${CI-} == true ]] && apt+=(-o Dpkg::Options::=--force-unsafe-io)
"${apt[@]}" update || echo "some package lists are stale; trying with what there is" >&2
"${apt[@]}" install --yes --no-install-recommends --no-remove "$@" </dev/null
