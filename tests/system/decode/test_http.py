"""The HTTP decoder, judged by nginx's access log."""

import json

from harness.capture_tools import splicectl
from harness.relay import listener_conf
from harness.services import run
from harness.wait import wait_until


def test_curl_against_nginx(spliced, services, addresses, folder):
    server = services.nginx("""
        access_log requests.log; gzip on; gzip_types *;
        location /put/ { dav_methods PUT; create_full_put_path on; }
        location /small { client_max_body_size 1; }
        location /broken { return 503; }""")
    big = server.folder / "big"
    big.write_text("HTTP/1.1 200 OK\r\n\r\n" * 9000)
    address, path = addresses.new(), folder / "http.pcapng"
    daemon = spliced.start(listener_conf(address, server.address, listen=f"mirror file {path}"))
    asks = ["-H", "Expect: 100-continue", "-T", big]
    cases = [("big", ["-u", "me:hunter2"]), ("big", ["-I"]), ("big", ["--compressed"]),
             ("big", ["-H", "If-None-Match: *"]), ("missing?n=1", []), ("broken", []),
             ("put/a", asks), ("put/a", ["-H", "Transfer-Encoding: chunked", "-T", big]),
             ("small", asks), ("big", ["-0"])]
    run("curl", *[word for target, options in cases for word in (
        "--next", "-sS", "--noproxy", "*", "-o", "/dev/null", *options,
        f"http://{address}/{target}")][1:])
    log = server.folder / "requests.log"
    wait_until(lambda: log.read_text().count("\n") == len(cases), "nginx's log")
    daemon.stop()

    output = splicectl("requests", "--json", path).stdout
    logged = [line.split('"')[1:3] for line in log.read_text().splitlines()]
    # nginx logs the refused upload when its connection closes, perhaps after the next request.
    assert sorted((each["request"], each["code"], each["outcome"])
                  for each in map(json.loads, output.splitlines())) == sorted(
        (request.rsplit(" ", 1)[0], rest.split()[0], "error" if rest[1] in "45" else "ok")
        for request, rest in logged)
    assert b"Basic" not in output
