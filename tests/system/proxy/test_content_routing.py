"""Routing by a request's host and by a stream's first bytes."""

from harness.control import Control
from harness.preread import AUTHORITY, hello, read_header, send_apart, tlv
from harness.streams import EOF, KIB, RESET, expect_end, read_exactly, send_and_finish
from harness.wait import wait_until


def request(*headers, target="/"):
    return "\r\n".join([f"GET {target} HTTP/1.1", *headers, "", ""]).encode()


def test_hosts(router):
    router.start("route host=One.test to=a", "route host=*.one.test to=b", "route sni=x to=c")
    for expected, sent in [
            ("a", request("Accept: */*", "hOsT:\tONE.test.:8080 ")),
            ("b", request("Host: x.y.one.test")),
            ("a", b"PURGE * HTTP/1.0\nHost: one.test\n\n"),
            ("a", request("Host: x.one.test", target="HTTP://one.test:80?a/b")),
            ("b", b"CONNECT x.one.test:443 HTTP/1.1\r\n\r\n"),
            ("a", request("Cookie: " + "x" * 60 * KIB, "Host: one.test")),
            ("z", request("Cookie: " + "x" * 64 * KIB, "Host: one.test")),
            ("z", request() + request("Host: one.test")),
            ("z", request("Host: one.test", "Host: one.test")),
            ("z", request("Host: one.test", " folded")),
            ("z", request("Host : x", "Host: one.test")),
            ("z", request("A: b\rHost: x", "Host: one.test")),
            ("z", request("Host: one.test, x")), ("z", request("Host: one.test:http")),
            ("z", request("Host: one.test\0")), ("z", request("X-Host: one.test")),
            ("z", request("Host: one.test", target="http://one.test@x/")),
            ("z", b"PRI * HTTP/2"), ("z", b"SSH-2"), ("z", b"PING\r\n"), ("c", hello("x"))]:
        assert router.reached(sent) == expected, sent[:80]
    assert router.reached(*(bytes([byte]) for byte in request("Host: one.test"))) == "a"


def test_a_prefix_decides_as_soon_as_it_can(router):
    router.start(r'route prefix="\x00\xffab" to=a', r'route prefix="\x00" to=b',
                 r'route prefix="\x16\x03\x09" to=c', 'route prefix="GET /x" to=d',
                 "route host=one.test to=e")
    for expected, *pieces in [("a", b"\0", b"\xff", b"a", b"b"), ("b", b"\0\xff", b"b"),
                              ("c", b"\x16\3\x09"), ("z", hello()), ("d", b"GET ", b"/x"),
                              ("e", request("Host: one.test")), ("z", b"?")]:
        assert router.reached(*pieces) == expected, pieces


def test_a_split_hello_is_named_even_if_no_route_needs_the_name(router, peers):
    server = peers.listen()
    router.start("route protocol=ssh to=a", "route host=one.test to=b", to="to named",
                 top=f"upstream named {{ server {server.address}; send-proxy v2 }}")
    sent = hello("x.test")
    send_apart(peers.connect(router.address), [sent[:20], sent[20:]])
    reached = server.accept()
    assert read_header(reached)[28:] == tlv(AUTHORITY, b"x.test")
    assert read_exactly(reached, len(sent)) == sent


def test_clients_that_stop(router, peers):
    router.start("route prefix=abc to=a", "route prefix=a to=b", "route host=x to=c",
                 timeout="100ms")
    silent, short, stalled, ended = (peers.connect(router.address) for _ in range(4))
    short.sendall(b"ab")
    stalled.sendall(request("Host: x")[:-2])
    send_and_finish(ended, b"ab")
    expect_end(ended, EOF, b"bab")
    assert read_exactly(silent, 1) + read_exactly(short, 1) == b"zb"
    expect_end(stalled, RESET)


def test_an_upgrade_at_every_byte(router, peers):
    router.start("route prefix=GEX to=b", "route host=one.test to=a")
    sent, control = request("Host: one.test"), Control(router.daemon)
    clients = [peers.connect(router.address) for _ in sent]
    for cut, client in enumerate(clients):
        send_apart(client, [sent[:cut], b""])
    wait_until(lambda: len(control.connections()) == len(sent), "every client to be accepted")
    assert control.upgrade()["connections"] == len(sent)
    for cut, client in enumerate(clients):
        send_and_finish(client, sent[cut:])
        expect_end(client, EOF, b"a" + sent)
