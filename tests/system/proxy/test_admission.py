"""Access rules, connection limits, rate limits and bandwidth limits."""

import contextlib
import ipaddress
import time

import pytest

from harness.addresses import port_of
from harness.farm import assert_alive
from harness.preread import hello, v1, v2
from harness.streams import (
    EOF, KIB, MIB, RESET, background, events, expect_end, payload, read_exactly, reset,
    send_and_finish, transfer)
from harness.wait import MAX_WAIT, wait_until

ACCEPT = "accept-proxy from=127.0.0.1"


@pytest.fixture
def try_connect(site, peers):
    """Connects a client. Returns it once it has been served, or None if it was reset."""
    def connect(source=None, *, proxied=None, address=None, sends=b"ping"):
        try:
            client = peers.connect(address or site.address, source=source)
            client.sendall((v2(proxied) if proxied else b"") + sends)
            assert read_exactly(client, len(sends)) == sends
        except (ConnectionResetError, BrokenPipeError):
            return None
        return client
    return connect


def refusals(site, reason, count):
    site.wait_for("connections_closed_total", count, reason=reason)


def test_the_first_rule_that_matches_decides(site, try_connect, addresses):
    port, unix = port_of(addresses.new("ipv6")), addresses.new("unix")
    site.address = f"127.0.0.1:{port}"

    def conf(rules):
        return site.conf(inside=f"bind {unix}; {rules}", bind=f"*:{port}")

    def admitted():
        clients = [try_connect(host) for host in ("127.0.1.5", "127.0.1.6", "127.0.2.1")]
        clients += [try_connect(address=f"[::1]:{port}"), try_connect(address=unix)]
        return "".join("+" if client else "-" for client in clients)

    site.start(conf("deny 127.0.1.5; allow 127.0.1.0/24 ::1"))
    assert admitted() == "-+-+-"
    refusals(site, "denied", 3)
    for rules, expected in [("allow 127.0.1.0/24; deny 127.0.1.5", "++---"),
                            ("deny 127.0.1.0/24", "--+++"), ("deny ::/0", "+++-+"),
                            ("deny ::ffff:127.0.1.0/120 ::1; allow all", "--+-+"),
                            ("allow 127.0.2.1; deny all", "--+--")]:
        site.reload(conf(rules))
        assert admitted() == expected, rules


def test_a_hundred_thousand_prefixes_from_a_file(site, try_connect, folder):
    def host(number, offset):
        if number % 2:
            return str(ipaddress.IPv6Address((0x20010db8 << 96) + (number << 65) + (offset << 56)))
        return str(ipaddress.IPv4Address((10 << 24) + number * 512 + offset))

    (folder / "list").write_text("# bad\n" + "".join(f"{host(n, 0)}/{64 if n % 2 else 24}\n"
                                                     for n in range(100_000)))
    site.start(site.conf(inside=f"{ACCEPT}; deny file:{folder}/list"))
    for number in 0, 1, 54_321, 77_776, 99_998, 99_999:
        assert not try_connect(proxied=host(number, 255)) and try_connect(proxied=host(number, 256))
    assert not try_connect(proxied="::ffff:10.0.0.1")
    refusals(site, "denied", 7)

    (folder / "list").write_text("10.0.1.0/24\nnonsense\n")
    site.daemon.allow_errors("nonsense", "reload")
    assert f"{folder}/list:2:1" in str(site.try_reload(site.daemon.conf_path.read_text()))
    assert not try_connect(proxied="10.0.0.1") and try_connect(proxied="10.0.1.1")


def test_the_listeners_limit_holds_across_workers_and_reloads(site, try_connect):
    site.start(site.conf(workers=4))
    held = [try_connect() for _ in range(3)]
    site.reload(site.conf(inside="max-connections 8", workers=4))
    tried = [future.result() for future in [background(try_connect) for _ in range(20)]]
    held += filter(None, tried)
    assert len(held) == 8
    refusals(site, "listener-limit", 15)
    site.reload(site.conf(inside="max-connections 7", workers=4))
    assert_alive(*held)
    for left, has_room in (7, False), (6, True):
        held.pop().close()
        wait_until(lambda: site.daemon.extra_descriptors() == 2 * left, "the connection to end")
        assert bool(try_connect()) == has_room


def test_a_clients_limit_holds_across_workers_and_reloads(site, try_connect):
    conf = site.conf(inside=f"{ACCEPT}; max-connections 100 per-client=3", workers=4)
    site.start(conf)
    held = [try_connect("127.0.1.1"), try_connect(proxied="127.0.1.1"),
            try_connect(proxied="::ffff:127.0.1.1")]
    held += [try_connect(proxied=f"2001:db8:0:1:{n:x}::1") for n in (0, 0x8000, 0xffff)]
    assert all(held)
    site.reload(conf)
    for _ in range(5):
        assert not try_connect("127.0.1.1") and not try_connect(proxied="2001:db8:0:1::9")
    refusals(site, "client-limit", 10)
    assert try_connect("127.0.1.2") and try_connect(proxied="2001:db8:0:0:ffff::")
    reset(held[0])
    wait_until(lambda: try_connect("127.0.1.1"), "the place to come free")
    assert not try_connect("127.0.1.1")


def test_connection_rate(site, try_connect):
    site.start(site.conf(inside=f"{ACCEPT}; connection-rate 5/s"))
    start = time.monotonic()
    served = [bool(try_connect(proxied=f"2001:db8::{number}")) for number in range(40)]
    assert all(served[:5]) and sum(served) <= 5 + 5 * (time.monotonic() - start)
    refusals(site, "rate-limit", served.count(False))
    assert try_connect(proxied="2001:db8:1::")
    wait_until(lambda: try_connect(proxied="2001:db8::"), "the rate to allow another")


def assert_paced(work):
    """At the limit, the work takes half a second. A busy machine can only make it slower."""
    start = time.monotonic()
    work()
    assert time.monotonic() - start > 0.4


def test_bandwidth(relay, mode):
    if mode.relay == "kernel":
        pytest.skip("relay kernel cannot be paced, and the conf says so")
    proxy = relay("bandwidth 4m/s")
    one, other = proxy.link(), proxy.link()
    # Idle time does not allow a later burst, and a close does not overtake delayed bytes.
    for future in [background(assert_paced, lambda pair=pair: (
            background(send_and_finish, pair[0], payload(2 * MIB)),
            expect_end(pair[1], EOF, payload(2 * MIB)))) for pair in (one, one[::-1], other)]:
        future.result()


def test_a_tiny_bandwidth_is_not_idleness(default_relay):
    link = default_relay("bandwidth 2/s; idle-timeout 400ms").link()
    assert_paced(lambda: transfer(link.client, link.server, b"abc"))


def test_a_reset_ends_a_paced_connection(default_relay, side):
    proxy = default_relay("bandwidth 1k/s")
    sender, receiver = proxy.link().starting_with(side)
    sender.sendall(payload(60 * KIB))
    read_exactly(receiver, 1)
    reset(receiver)
    assert proxy.daemon.close_reason().endswith("-reset")


@pytest.mark.parametrize("mirror", ["", "mirror file capture.pcapng"])
def test_bandwidth_of_a_file(site, peers, folder, mirror):
    (folder / "file").write_bytes(payload(2 * MIB))
    site.start(site.conf(inside=f"bandwidth 4m/s; {mirror}", to=f"file:{folder}/file"))
    assert_paced(lambda: expect_end(peers.connect(site.address), EOF, payload(2 * MIB)))


@pytest.mark.parametrize("sent", [b"PROXY UNKNOWN " + b"x" * 90, v2("::1", tlvs=bytes(3000)),
                                  hello("one.test", size=3000)], ids=["v1", "v2", "hello"])
def test_a_dribbler_is_dropped_at_the_timeout(site, peers, sent):
    reads = f"route sni=one.test to={site.server}" if sent[0] == 0x16 else ACCEPT
    site.start(site.conf(inside=f"{reads}; handshake-timeout 500ms"))
    client = peers.connect(site.address)
    with contextlib.suppress(ConnectionError):
        for byte in sent:
            client.send(bytes([byte]))
            if events(client, timeout=0.05):
                break
        else:
            pytest.fail("each byte has put the timeout off")
    refusals(site, "handshake-timeout", 1)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("limit", ["listener", "process"])
def test_dribblers_cannot_starve_others(site, try_connect, peers, limit, workers):
    most = "max-connections 4"
    site.start(site.conf(most * (limit == "process"), workers=workers, inside=(
        f"route sni=one.test to={site.server}; handshake-timeout 1h; "
        + most * (limit == "listener"))))
    served = [try_connect()]
    dribblers = [peers.connect(site.address) for _ in range(3)]
    for dribbler in dribblers:
        dribbler.sendall(hello("one.test")[:9])
    site.wait_for("connections", 4)
    # Once all entries have expired, each new client is admitted at once, on any worker.
    assert not events(dribblers[0], timeout=0.55)
    served += [try_connect() for _ in dribblers]
    assert all(served)
    refusals(site, "crowded-out", 3)
    for dribbler in dribblers:
        expect_end(dribbler, RESET)
    assert_alive(*served)


def test_those_who_owe_a_header_cannot_fill_the_process(site, try_connect, peers):
    site.start(site.conf("max-connections 2", f"{ACCEPT}; handshake-timeout 1h", workers=1))
    oldest = peers.connect(site.address)
    peers.connect(site.address).sendall(v1("::1")[:9])
    assert try_connect(proxied="::1")
    assert events(oldest, timeout=MAX_WAIT)
    refusals(site, "crowded-out", 1)
