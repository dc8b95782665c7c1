"""Routing by what a client sends first, without decrypting it."""

import os
import ssl
import time
from pathlib import Path

import pytest

from harness.capture import lossless, tshark
from harness.control import Control
from harness.preread import hello, send_apart, v2
from harness.relay import Link
from harness.streams import (
    EOF, KIB, MIB, RESET, assert_same, background, expect_end, read_exactly, send_and_finish)
from harness.wait import wait_until


def test_the_first_matching_route_wins(router):
    router.start("route sni=One.test alpn=h2 to=a", "route sni=*.one.test to=b",
                 "route sni=one.test client=127.0.3.0/24 to=c", "route alpn=acme-tls/1 to=d",
                 "route sni=one.test to=e")
    assert router.by_name("one.test", "ONE.TEST.", "x.one.test", "x.y.one.test", "xone.test",
                          ".one.test", "*.one.test", b"one.test\0", "") == "eebbzzzzz"
    assert router.reached(hello("one.test", [b"\xff", b"acme-tls/1", b"h2"])) == "a"
    assert router.reached(hello("one.test", [b"h2c", b"acme-tls/1"])) == "d"
    assert router.reached(hello("one.test"), source="127.0.3.1") == "c"


def test_protocols(router):
    router.start("route protocol=tls to=a", "route protocol=ssh to=b", "route protocol=http to=c")
    for expected, *pieces in [("a", hello()), ("b", b"S", b"SH", b"-2.0-x\r\n"),
                              ("c", b"GET / HTTP/1.1\r\n"), ("c", b"P", b"OST /"),
                              ("c", b"PRI * HTTP/2.0\r\n"), ("z", b"P", b"ING\r\n"), ("z", b"\0"),
                              ("z", b"\x16\3\1\0\4\2\0\0\0"), ("z", b"\x16", b"\4")]:
        assert router.reached(*pieces) == expected, pieces


def test_any_http_method_is_http_and_its_likes_are_not(router):
    router.start("route protocol=http to=a")
    for pieces in [[b"PROPFIND /dav/ HTTP/1.1\r\n"], [b"M-SEARCH * HTTP/1.1\r\n"],
                   [b"FROB_IT /x?y HTTP/1.0\r\n"], [b"PURGE http://a.test/ HTTP/1.1\r\n"],
                   [bytes([byte]) for byte in b"PROPPATCH /a HTTP/"], [b"MKCOL /" + b"a" * 9000]]:
        assert router.reached(*pieces) == "a", pieces
    for start in [b"PING", b"HELO there", b"SUBSCRIBE news", b"COPY /a /b\r\n", b"KEYS *\r\n",
                  b"NOTIFY sip:a@b.test SIP/2.0\r\n", b"SETUP /a RTSP/1.0\r\n", b"LIST /\n",
                  b"propfind / HTTP/1.1\r\n", b" / HTTP/1.1\r\n"]:
        assert router.reached(start) == "z", start


def test_a_hello_of_the_tls_library(router):
    router.start("route sni=one.test alpn=h2 to=a")
    context, output = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["http/1.1", "h2"])
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), output, server_hostname="one.test").do_handshake()
    assert router.reached(output.read()) == "a"


def test_a_hello_in_any_segments_and_records(router):
    router.start("route sni=one.test to=a")
    sent = hello("one.test", record=50)
    for at in range(1, len(sent)):
        assert router.reached(sent[:at], sent[at:]) == "a", at
    for record in 1, 2, 3, 5, len(sent) - 20:
        assert router.reached(hello("one.test", record=record)) == "a", record
    assert router.reached(*(bytes([byte]) for byte in sent)) == "a"


def test_a_large_hello_in_every_mode(relay, peers):
    chosen = peers.listen(window=4 * KIB)
    proxy = relay(f"route sni=one.test to={chosen.address}")
    # The name comes last, so in the second case a record boundary falls inside the name.
    for sent in (hello("one.test", size=2 * KIB), hello("one.test", size=2 * KIB, record=2 * KIB),
                 hello("one.test", size=64 * KIB, record=1)):
        client = peers.connect(proxy.address)
        sending = background(send_apart, client, [sent[:1400], sent[1400:] + b"early"])
        link = Link(client, chosen.accept())
        assert_same(read_exactly(link.server, len(sent) + 5), sent + b"early")
        sending.result()
        link.exchange(200 * KIB)


def test_captured_hellos_are_read_as_tshark_reads_them(router):
    samples = os.environ.get("SPLICED_CAPTURES")
    captures = sorted(Path(samples).glob("*.pcap")) if samples else []
    if not captures:
        pytest.skip("SPLICED_CAPTURES names no folder of sample captures")
    cases = []
    for capture in captures:
        segments, judged = {}, set()
        for stream, port, sequence, data, kinds, name, alpn in tshark(
                capture, "tcp.stream", "tcp.srcport", "tcp.seq", "tcp.payload",
                "tls.handshake.type", "tls.handshake.extensions_server_name",
                "tls.handshake.extensions_alpn_str",
                options=("-Ytcp.len>0", "-otcp.check_checksum:FALSE")):
            own = segments.setdefault((stream, port), {})
            own[int(sequence)] = bytes.fromhex(data)
            if "1" in kinds.split("|") and stream not in judged:
                judged.add(stream)
                cases.append(([own[at] for at in sorted(own)], name, "h2" in alpn.split("|")))
        assert judged, f"tshark finds no hello in {capture}"
    names = {name for _, name, _ in cases if name}
    router.start(*(f"route sni={name} alpn=h2 to=a; route sni={name} to=b" for name in names),
                 "route alpn=h2 to=c", "route protocol=tls to=d")
    for pieces, name, has_h2 in cases:
        assert router.reached(*pieces) == "dcba"[2 * bool(name) + has_h2], name


def test_in_a_map_the_most_specific_wins(router, folder):
    (folder / "map").write_text("# wide first\n*.test a\n*.one.test b\r\n\nX.one.test c\n"
                                f"*.y.one.test {router.servers['d']}\nearly.test a")
    router.start("route sni=early.test to=e", f"route sni-map={folder}/map",
                 "route sni=test to=e")
    assert router.by_name("one.test", "w.one.test", "x.one.test", "w.x.one.test", "y.one.test",
                          "v.w.y.one.test", "early.test", "test", "other") == "abcbbdeez"
    (folder / "map").write_text("*.test d\n")
    Control(router.daemon).reload()
    assert router.by_name("x.one.test") == "d"


@pytest.mark.parametrize("form", ["map", "lines"])
def test_ten_thousand_names(router, folder, form):
    pairs = [(f"{'*.' * (n % 2)}n{n}.test", "abcde"[n % 5]) for n in range(10_000)]
    (folder / "map").write_text("".join(f"{name} {to}\n" for name, to in pairs))
    router.start(*([f"route sni-map={folder}/map"] if form == "map"
                   else [f"route sni={name} to={to}" for name, to in pairs]))
    for name, to in pairs[::333] + pairs[-1:]:
        assert router.by_name(name.replace("*", "www")) == to
    assert router.by_name("n10000.test", "n1.test") == "zz"


@pytest.mark.parametrize("first, second, warns", [
    ("sni=a.test", "sni=A.test.", True), ("sni=*.test", "sni=*.a.test alpn=h2", True),
    ("protocol=tls", "sni=a.test", True), ("client=10.0.0.0/8", "client=10.1.0.0/16", True),
    ("alpn=h2", "alpn=h2 protocol=tls", True), ("alpn=h2", "protocol=ssh sni=a.test", True),
    ("sni=a.test", "sni=*.test", False), ("sni=*.a.test", "sni=a.test", False),
    ("sni=a.test alpn=h2", "sni=a.test", False), ("client=10.1.0.0/16", "client=10.0.0.0/8", False),
    ("client=::/0", "client=10.0.0.0/8", False), ("protocol=tls", "protocol=ssh", False)])
def test_routes_that_can_never_match(spliced, first, second, warns):
    daemon = spliced.run(f"listen a {{ bind 127.0.0.1:1\nroute {first} to=127.0.0.1:2\n"
                         f"route {second} to=127.0.0.1:3 }}", args=["-t"])
    found = daemon.log.find(r"spliced.conf:(\d+):\d+: .*can never match")
    assert [match[1] for match in found] == ["3"] * warns


def test_routes_by_client_never_wait(router, peers):
    router.start("accept-proxy from=127.0.0.9", "route client=127.0.3.0/24 to=a",
                 "route client=127.0.4.0/24 sni=one.test to=b", "route client=127.0.4.0/23 to=c")
    assert [router.reached(source=f"127.0.{n}.1") for n in (3, 5, 6)] == list("acz")
    assert router.reached(b"", hello("one.test"), source="127.0.4.1") == "b"
    client = peers.connect(router.address, source="127.0.0.9")
    send_and_finish(client, v2("127.0.4.1") + hello("one.test"))
    expect_end(client, EOF, b"b" + hello("one.test"))


def test_a_silent_client_goes_to_the_default_at_the_timeout(router):
    router.start("route protocol=ssh to=a", timeout="300ms")
    start = time.monotonic()
    assert router.reached() == "z"
    assert time.monotonic() - start > 0.25
    assert router.reached(b"SS") == "z"


def test_a_silent_client_takes_a_route_by_address_without_a_default(router):
    router.start("route sni=one.test to=a", "route client=127.0.0.1 to=b", to="", timeout="300ms")
    assert router.reached() == "b"


def test_a_client_that_finishes_early_is_routed_with_what_it_sent(router, peers):
    router.start("route sni=one.test to=a")
    for sent in b"", hello("one.test")[:-1]:
        client = peers.connect(router.address)
        send_and_finish(client, sent)
        expect_end(client, EOF, b"z" + sent)


def test_without_a_default(router, peers):
    router.start("route sni=one.test to=a", to="", timeout="1s")
    for count, (sent, reason) in enumerate([(hello("two.test"), "no-route"),
                                            (b"", "handshake-timeout")], 1):
        client = peers.connect(router.address)
        client.sendall(sent)
        expect_end(client, RESET)
        assert router.daemon.close_reason(count) == reason


def test_a_route_can_fall_back_or_send_a_file(router, addresses, peers, folder):
    (folder / "page").write_text("closed")
    router.start(f"route sni=one.test to={addresses.new()}", "fallback b",
                 f"route protocol=http to=file:{folder}/page", top="retries 0")
    assert router.by_name("one.test") == "b"
    client = peers.connect(router.address)
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    expect_end(client, EOF, b"closed")


def test_a_reload_in_the_middle_of_a_hello(router, peers):
    router.start("route sni=one.test to=a")
    client, sent = peers.connect(router.address), hello("one.test")
    send_apart(client, [sent[:20], b""])
    router.daemon.conf_path.write_text(router.conf("route sni=one.test to=b"))
    for _ in range(2):
        Control(router.daemon).reload()
    send_and_finish(client, sent[20:])
    expect_end(client, EOF, b"a" + sent)
    assert router.by_name("one.test") == "b"


def test_balance_hash_sni(router):
    servers = "; ".join(f"server {router.servers[name]}" for name in "abc")
    router.start(to="to pool", top=f"upstream pool {{ balance hash sni; {servers} }}")
    names = [f"n{number}.test" for number in range(30)]
    first = router.by_name(*names)
    assert len(set(first)) > 1
    assert "".join(router.reached(hello(name.upper()), source=f"127.0.7.{number + 1}")
                   for number, name in enumerate(names)) == first
    assert len(set(router.by_name("", "", ""))) == 1


def test_it_splices_after_the_preread(default_relay, peers):
    chosen = peers.listen()
    proxy = default_relay(f"relay splice; route sni=one.test to={chosen.address}")
    client, sent = peers.connect(proxy.address), hello("one.test")
    client.sendall(sent)
    link, control = Link(client, chosen.accept()), Control(proxy.daemon)
    assert read_exactly(link.server, len(sent)) == sent
    link.exchange(MIB)
    wait_until(lambda: control.status()["bytes"]["splice"] == 2 * MIB, "the bytes to be counted")
    assert control.status()["bytes"]["copy"] == len(sent)


def test_mirrors_and_taps_see_the_preread_bytes(router, peers, tap, folder):
    shadow = peers.listen()
    router.start("route sni=one.test to=a", f"mirror file {folder}/mirror.pcapng",
                 f"mirror shadow {shadow.address}")
    early, sent = peers.connect(router.address), hello("one.test", size=3 * KIB)
    send_apart(early, [sent[:20], b""])
    assert len(Control(router.daemon).connections()) == 1
    taps = {name: tap(router.daemon, "-w", folder / f"{name}.pcapng", *filters)
            for name, filters in [("all", []), ("named", ["--sni", "*.test"])]}
    send_and_finish(early, sent[20:] + b"rest")
    expect_end(early, EOF, b"a" + sent + b"rest")
    assert router.reached(sent) == "a"
    for _ in range(2):
        with shadow.accept() as peer:
            expect_end(peer, EOF, sent + b"rest")
    router.daemon.close_reason(2)
    for each in taps.values():
        each.stop()
    router.daemon.stop()
    for name in "mirror", *taps:
        flows = lossless(folder / f"{name}.pcapng")
        assert [flow.streams["client"].data for flow in flows] == [sent + b"rest"] * 2, name
