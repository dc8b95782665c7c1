"""The metrics and control sockets beside clients that are silent, slow or do not read."""

import json
import socket
import struct
import time

import pytest

from harness import build, metrics, process
from harness.control import Control
from harness.streams import KIB, MIB, read_to_end, transfer
from harness.wait import wait_until

HEALTH = b"GET /healthz HTTP/1.0\r\n\r\n"
SCRAPE = b"GET /metrics HTTP/1.0\r\n\r\n"
STATUS = b'{"command":"status"}\n'
V2 = b"\r\n\r\n\0\r\nQUIT\n"
ADDRESSES = bytes([192, 0, 2, 1, 192, 0, 2, 2, 0, 1, 0, 2])
# 16 clients that are silent or answered, and 32 that are being sent a report.
MAX_CLIENTS = 48


def v2(command, body):
    return V2 + command + struct.pack("!H", len(body)) + body


HEADERS = {
    "v1": b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n",
    "v1-unknown": b"PROXY UNKNOWN\r\n",
    "v2": v2(b"\x21\x11", ADDRESSES),
    "local": v2(b"\x20\0", b""),
    "request-in-a-tlv": v2(b"\x21\x11", ADDRESSES + b"\xea\0\x14GET /no HTTP/1.0\r\n\r\n"),
    "longest": v2(b"\x21\x11", ADDRESSES + b"\x04\xff\xf0" + b"\n" * 0xfff0),
}


def large_upstream(servers):
    """Long names make each server cost the metrics 10 KiB, and the status 1 KiB."""
    lines = "".join(f"server 127.0.0.1:{port} name={port:01000}\n" for port in range(1, servers))
    return f"upstream large {{ {lines} }}"


def start_large(site, servers=1000):
    site.start(site.conf(large_upstream(servers), to="large"))


def connect_many(peers, address, sent, count):
    clients = [peers.connect(address) for _ in range(count)]
    for client in clients:
        try:
            client.sendall(sent)
        except ConnectionError:
            pass
    return clients


def assert_whole(answer):
    head, _, body = answer.partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200")
    assert b"Content-Length: %d" % len(body) in head.split(b"\r\n")


def test_requests_may_follow_a_proxy_header(site):
    site.start()
    for name, header in HEADERS.items():
        assert metrics.ask(site.metrics, header + HEALTH) == (200, "ok\n"), name
        assert "spliced_build_info" in metrics.ask(site.metrics, header + SCRAPE)[1], name
        assert metrics.ask(site.metrics, header + b"HEAD /metrics HTTP/1.1\n\n") == (200, ""), name
        too_long = b"GET /" + b"x" * 8 * KIB + b" HTTP/1.0\r\n\r\n"
        assert metrics.ask(site.metrics, header + too_long)[0] == 431, name
    for header in b"PROXY TCP4 nonsense\r\n", v2(b"\x33\x11", ADDRESSES), HEADERS["v1"] * 2:
        assert metrics.ask(site.metrics, header + HEALTH)[0] in metrics.NOT_HTTP, header


@pytest.mark.parametrize("name", ["v1", "request-in-a-tlv"])
def test_a_proxy_header_may_come_a_byte_at_a_time(site, peers, name):
    site.start()
    client = peers.connect(site.metrics)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in HEADERS[name]:
        client.sendall(bytes([byte]))
        # The daemon has read that byte by the time it answers another client.
        metrics.get(site.metrics, "/healthz")
    client.sendall(HEALTH)
    assert_whole(read_to_end(client)[0])


@pytest.mark.parametrize("kind", ["ipv4", "unix"])
def test_a_half_close_ends_only_an_incomplete_request(site, peers, addresses, kind):
    site.metrics = addresses.new(kind)
    site.start()
    with site.daemon.paused():
        cut, whole = (connect_many(peers, site.metrics, sent, 1)[0] for sent in (b"GET /", SCRAPE))
        for client in cut, whole:
            client.shutdown(socket.SHUT_WR)
    cut.settimeout(5)  # a silent client is dropped after 10 s
    assert cut.recv(1) == b""
    assert_whole(read_to_end(whole)[0])


@pytest.mark.parametrize("sent", [b"", b"GET /met", SCRAPE], ids=["silent", "stuck", "unread"])
def test_thousands_of_bad_scrapers_keep_nobody_out(site, peers, sent):
    start_large(site, 200)
    # If each client got its grace period one after another, the answers below would time out.
    connect_many(peers, site.metrics, sent, 2000)
    assert metrics.get(site.metrics, "/healthz") == (200, "ok\n")
    assert site.total("workers") == 2
    assert site.daemon.extra_descriptors() <= MAX_CLIENTS


@pytest.mark.parametrize("sent", [b"", STATUS], ids=["silent", "unread"])
def test_thousands_of_bad_callers_cut_no_one_who_waits(site, peers, folder, sent):
    start_large(site, 400)
    site.daemon.conf_path.write_text(site.conf(f"access-log {folder}/log"))
    with site.reload_held_at(folder / "log") as caller:
        for _ in range(2000):
            client = peers.connect(f"unix:{site.control}")
            client.sendall(sent)
        assert Control(site.daemon).status()["pid"] == site.daemon.pid
        assert site.daemon.extra_descriptors() <= MAX_CLIENTS + 2
    assert site.answer(caller)["reloaded"]
    site.daemon.set_baseline()


def test_bad_clients_take_no_descriptor_that_connections_need(site, peers):
    site.start(site.conf(large_upstream(400)), descriptor_limit=128)
    room = Control(site.daemon).status()["max_connections"]
    for address, asked in (site.metrics, SCRAPE), (f"unix:{site.control}", STATUS):
        connect_many(peers, address, asked, 60)
        connect_many(peers, address, b"", 60)
    # These are answered only after all the clients above have been accepted.
    assert metrics.get(site.metrics, "/healthz")[0] == 200
    assert Control(site.daemon).status()["max_connections"] == room
    for client in [site.connect() for _ in range(room)]:
        transfer(client, client, b"ping")


def test_a_burst_of_callers_is_answered_in_full(site, peers):
    site.start()
    with site.daemon.paused():
        callers = connect_many(peers, f"unix:{site.control}", STATUS, 100)
    assert all(json.loads(read_to_end(caller)[0])["pid"] for caller in callers)


def test_a_slow_scraper_outlasts_those_that_do_not_read(site, peers):
    start_large(site)
    slow = connect_many(peers, site.metrics, SCRAPE, 1)[0]
    slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * KIB)
    answer = b""
    while len(answer) < 2 * MIB:
        answer += slow.recv(64 * KIB)
        time.sleep(0.01)
    for sent in b"", SCRAPE:
        connect_many(peers, site.metrics, sent, 200)
    assert metrics.get(site.metrics, "/healthz")[0] == 200
    assert_whole(answer + read_to_end(slow)[0])


def test_scrapers_that_do_not_read_take_bounded_memory(site, peers):
    start_large(site, 2000)
    before = site.total("workers") and process.anonymous_memory(site.daemon.pid)
    for _ in range(16):
        assert connect_many(peers, site.metrics, SCRAPE, 1)[0].recv(12) == b"HTTP/1.1 200"
    if not build.sanitized():
        assert process.anonymous_memory(site.daemon.pid) - before < 128 * MIB
    site.reload(site.conf())
    wait_until(lambda: site.total("reloads_total", result="success"), "fresh metrics")


def test_scrapes_that_wait_together_share_one_report(site, peers):
    site.start()
    with site.daemon.paused():
        scrapers = [
            connect_many(peers, site.metrics, b"GET /metrics?%d HTTP/1.0\n\n" % number, 1)[0]
            for number in range(16)]
    # Each report has another process_cpu_seconds_total.
    (answer,) = {read_to_end(scraper)[0] for scraper in scrapers}
    assert_whole(answer)
