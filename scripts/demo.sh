#!/usr/bin/env bash
# ./run demo [FOLDER]: keeps its files in FOLDER (build/demo). With SPLICED_BUILD set, it uses that
# build as it is.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

folder=${1:-$PWD/build/demo}
[[ $folder == /* ]] || folder=$OLDPWD/$folder
if [[ -z ${SPLICED_BUILD-} ]]; then
    scripts/packages.sh build demo
    build plain spliced splicectl
fi
spliced=$(realpath -e "${SPLICED_BUILD:-build/plain}/spliced")
splicectl=$(realpath -e "${SPLICED_BUILD:-build/plain}/splicectl")

mkdir -p "$folder/site"
cd "$folder"
rm -f demo.pcapng demo.txt server.log spliced.log
echo 'Hello from behind spliced.' >site/hello.txt
seq -s ' ' 500000 >site/numbers.txt

server='' proxy=''
trap 'kill $server $proxy 2>/dev/null || true; wait' EXIT

# await PID LOG PATTERN: prints the first match of the pattern in the process's log.
await() {
    local deadline=$((SECONDS + 30))
    until grep -soP -m 1 "$3" "$2"; do
        if ! kill -0 "$1" 2>/dev/null || ((SECONDS > deadline)); then
            die "a program did not start; $folder/$2 says: $(cat "$2")"
        fi
        sleep 0.05
    done
}

"$PYTHON" -u -m http.server --bind 127.0.0.1 --directory site 0 >server.log 2>&1 &
server=$!
server_port=$(await "$server" server.log 'port \K\d+')
port=$("$PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')

say "a web server runs on 127.0.0.1:$server_port, and spliced runs in front of it with this conf"
tee demo.conf <<END
listen web {
    bind 127.0.0.1:$port
    to 127.0.0.1:$server_port
    mirror file demo.txt format=text first=256    # how each stream starts, as text
    mirror file demo.pcapng port=80               # every byte, for Wireshark
}
END
"$spliced" -c demo.conf 2>spliced.log &
proxy=$!
await "$proxy" spliced.log '.*ready.*'

for page in hello.txt numbers.txt; do
    say "curl http://127.0.0.1:$port/$page"
    curl -q --silent --show-error --fail --noproxy '*' --max-time 30 \
        "http://127.0.0.1:$port/$page" | cmp - "site/$page"
    echo "all $(wc -c <"site/$page") bytes arrived intact"
done

say "curl http://127.0.0.1:$port/missing.txt"
curl -q --silent --show-error --noproxy '*' --max-time 30 --output /dev/null \
    --write-out 'status %{http_code}\n' "http://127.0.0.1:$port/missing.txt"

# spliced flushes its mirrors when it exits.
kill "$proxy"
wait "$proxy" || die "spliced failed: $(cat spliced.log)"
proxy=''

say "what the mirror saw"
cat demo.txt
say "the whole capture ($(wc -c <demo.pcapng) bytes): wireshark $folder/demo.pcapng"
say "the requests in it: splicectl requests demo.pcapng"
"$splicectl" requests demo.pcapng
