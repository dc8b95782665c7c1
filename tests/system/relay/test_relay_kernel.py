"""`relay kernel` keeps small messages in the kernel, and every stream whole."""

import contextlib
import ctypes
import json
import os
import random
import re
import socket
import ssl
import struct
import threading
import time
from pathlib import Path

import pytest

from harness import build, kernel, metrics
from harness.control import Control
from harness.kernel import assert_kernel_takes_over, bytes_by_path, chat
from harness.process import assert_idle
from harness.relay import Link, Mode, listener_conf
from harness.services import run
from harness.streams import (
    EOF, FLOOD, KIB, MIB, RESET, assert_same, background, expect_end, payload, read_exactly, reset,
    send_and_finish, transfer, unacknowledged, wait_until_acknowledged)
from harness.wait import TIME_SCALE, wait_steady, wait_until

pytestmark = pytest.mark.vm
same_on_any_kernel = pytest.mark.skipif(kernel.IN_GUEST, reason="the kernel plays no part in this")

BUDGET = 64 * KIB
SHORT_CONNECTIONS = int(os.environ.get("SPLICED_CONNECTIONS", 400 if kernel.IN_GUEST else 5000))
SO_ATTACH_FILTER, SO_DETACH_FILTER, TCP_REPAIR, TCP_REPAIR_QUEUE = 26, 27, 19, 20


@pytest.fixture
def mode():
    return Mode("kernel")


def test_ping_pong_costs_the_workers_no_system_call(relay, addresses):
    address = addresses.new()
    proxy = relay(top=f"metrics {address}")
    chat(proxy.link(), 200)
    metrics.wait_for_total(address, "spliced_bytes_total", 400 * 64, path="kernel")
    # A worker may find a socket readable in the instant before the verdict.
    assert metrics.total(address, "spliced_relay_system_calls_total") < 20
    assert metrics.total(address, "spliced_kernel_relay_connections") == 1
    assert re.search(r"Kernel relay +ok: 1 of", Control(proxy.daemon).run("status").stdout)


def test_small_messages_pass_a_frozen_daemon(relay):
    proxy = relay()
    link = proxy.link()
    with proxy.daemon.paused():
        chat(link, 50)


def client_hello(name):
    written = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), written, False, name).do_handshake()
    return written.read()


@pytest.mark.parametrize("preread", ["none", "proxy", "sni"])
def test_bytes_from_before_the_map_come_once(relay, peers, preread):
    routed = peers.listen()
    proxy = relay({"none": "", "proxy": "accept-proxy from=127.0.0.0/8",
                   "sni": f"route sni=a.test to={routed.address}"}[preread])
    header = b"PROXY TCP4 127.0.0.2 127.0.0.3 1 2\r\n" if preread == "proxy" else b""
    start = client_hello("a.test") if preread == "sni" else b""
    for size in (1, 1000, 40_000):
        with proxy.daemon.paused():
            client = peers.connect(proxy.address)
            client.sendall(header + start + payload(size))
        server = (routed if preread == "sni" else proxy.server).accept()
        transfer(server, client, b"220 welcome\r\n")
        assert_same(read_exactly(server, len(start) + size), start + payload(size))
        assert_kernel_takes_over(proxy, Link(client, server))


@pytest.mark.parametrize("size", [5, 5000, 40_000])
def test_a_retransmission_that_overlaps_is_not_doubled(relay, size):
    """One write's acknowledgement is lost, and so are the next writes. TCP sends all as one."""
    proxy = relay()
    client, server = link = proxy.link()
    link.exchange()
    deaf = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    client.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER,
                      struct.pack("HP", 1, ctypes.addressof(deaf)))
    first = payload(size)[:client.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) - 100]
    transfer(client, server, first)
    # In repair mode, a write counts as sent but goes nowhere.
    client.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
    client.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR_QUEUE, 2)
    client.sendall(b"second")
    client.sendall(b"third")
    client.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, -1)
    assert read_exactly(server, 11) == b"secondthird"
    client.setsockopt(socket.SOL_SOCKET, SO_DETACH_FILTER, 0)
    send_and_finish(client, b"last")
    expect_end(server, EOF, b"last")


def test_bulk_goes_by_user_space_in_order_and_small_messages_return(relay, side):
    proxy = relay()
    link = proxy.link()
    sender, receiver = link.starting_with(side)
    data, chance = payload(4 * MIB), random.Random(1)
    reading = background(read_exactly, receiver, len(data))
    at = 0
    while at < len(data):
        at += sender.send(data[at:at + chance.choice([1, 50, 900, 900, 9000, 100_000])])
    assert_same(reading.result(), data)
    assert bytes_by_path(proxy)["copy"] > MIB
    assert_kernel_takes_over(proxy, link)


def trickle_until_stalled(peer):
    """Like send_until_stalled, but in segments small enough for a redirect."""
    data, sent = memoryview(payload(FLOOD)), 0
    timeout = peer.gettimeout()
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 * KIB)
    peer.settimeout(0.3 * TIME_SCALE)
    with contextlib.suppress(TimeoutError):
        while sent < FLOOD:
            sent += peer.send(data[sent:sent + 4 * KIB])
    peer.settimeout(timeout)
    return sent


def test_a_stalled_receiver_costs_the_budget_and_socket_buffers(relay, side):
    proxy = relay(window=16 * KIB)
    sender, receiver = proxy.link().starting_with(side)
    sent = trickle_until_stalled(sender)
    buffers = sum(int(Path(f"/proc/sys/net/ipv4/tcp_{kind}mem").read_text().split()[2])
                  for kind in "rw")
    print(f"the path took {sent} bytes")
    assert sent - unacknowledged(sender) < min(buffers + MIB, FLOOD - MIB)
    assert 0 < bytes_by_path(proxy)["kernel"] <= BUDGET + 32 * KIB
    assert_idle(proxy.daemon.pid)
    sender.shutdown(socket.SHUT_WR)
    expect_end(receiver, EOF, payload(FLOOD)[:sent])


def test_peers_that_both_write_without_reading_can_each_go_on_alone(relay, side):
    first, second = relay(window=16 * KIB).link().starting_with(side)
    sent = [task.result() for task in [background(trickle_until_stalled, peer)
                                       for peer in (first, second)]]
    assert max(sent) < FLOOD
    for sender, receiver, count in zip((first, second), (second, first), sent):
        sender.shutdown(socket.SHUT_WR)
        expect_end(receiver, EOF, payload(FLOOD)[:count])


def test_counts_are_exact_through_a_reload_and_a_kill(relay, folder):
    log = folder / "access.log"
    proxy = relay(top=f"access-log {log} format=json")
    control, link = Control(proxy.daemon), proxy.link()
    chat(link, 10)
    transfer(*link, payload(200_000))
    control.reload()
    chat(link, 10)
    expected = {"client_bytes": 201_280, "server_bytes": 1280}
    wait_until(lambda: sum(bytes_by_path(proxy).values()) == 202_560, "every byte to be counted")
    [row] = control.connections()
    assert (row["from_client"]["bytes"], row["from_server"]["bytes"]) == (201_280, 1280)
    assert expected.items() <= control.status()["listeners"][0].items()
    chat(link, 1)
    control.run("kill", "--id", row["id"])
    for peer in link:
        expect_end(peer, RESET)
    line = json.loads(wait_until(log.read_text, "the access log"))
    assert (line["client_bytes"], line["server_bytes"]) == (201_344, 1344)
    assert_kernel_takes_over(proxy, proxy.link())


def test_a_connection_outlives_a_reload_to_another_mode(relay):
    proxy = relay()
    old = proxy.link()
    proxy.daemon.conf_path.write_text(listener_conf(proxy.address, proxy.server.address))
    Control(proxy.daemon).reload()
    chat(proxy.link(), 3)
    assert_kernel_takes_over(proxy, old)
    assert kernel.status(proxy.daemon)["kernel_relay"]["connections"] == 1


def test_traffic_in_the_kernel_is_not_idleness(relay):
    timeout = 0.7 * TIME_SCALE
    proxy = relay(f"idle-timeout {int(timeout * 1000)}ms")
    link = proxy.link()
    for _ in range(20):
        link.exchange()
        time.sleep(timeout / 10)
    expect_end(link.client, RESET)
    assert proxy.daemon.close_reason() == "idle-timeout"
    assert bytes_by_path(proxy)["kernel"] == 40 * 64


def test_a_tap_joins_in_mid_traffic_without_a_gap_and_then_leaves(relay, tap, folder):
    proxy = relay()
    link, enough = proxy.link(), threading.Event()
    count = 0

    def talk():
        nonlocal count
        while not enough.is_set():
            transfer(*link, b"%07d\n" % count)
            count += 1

    talking = background(talk)
    try:
        wait_until(lambda: count > 20, "traffic")
        with (folder / "text").open("wb") as text:
            running = tap(proxy.daemon, "--format", "text", stdout=text)
        joined = count
        wait_until(lambda: count > joined + 50, "more traffic")
    finally:
        enough.set()
    talking.result()
    wait_steady(lambda: bytes_by_path(proxy), "the counts")
    running.stop()
    seen = list(map(int, re.findall(r"^  (\d{7})\\n", (folder / "text").read_text(), re.M)))
    assert 20 < seen[0] <= joined + 1 and seen == list(range(seen[0], count))
    assert (running.lost, bytes_by_path(proxy)["kernel"]) == (0, 8 * seen[0])
    assert_kernel_takes_over(proxy, link)


def map_entries(daemon):
    """What the kernel itself holds in the daemon's socket maps and hash table."""
    count = 0
    for number, name in daemon.descriptors().items():
        info = Path(f"/proc/{daemon.pid}/fdinfo/{number}").read_text() if "bpf-map" in name else ""
        if found := re.search(r"map_type:\t(?:1|15)\n.*map_id:\t(\d+)", info, re.S):
            rows = json.loads(run("bpftool", "-j", "map", "dump", "id", found[1]))
            count += sum(isinstance(row.get("value"), list) for row in rows)
    return count


def end_at_random(chance, first, second):
    """Ends the connection at once. Returns a function that checks what arrives."""
    data = payload(MIB)[(at := chance.randrange(KIB)):at + chance.choice([0, 1, 700, 20_000])]
    ending = chance.choice(["close", "half-close", "both", "reset"])
    first.sendall(data)
    if ending == "reset":
        wait_until_acknowledged(first)
        reset(first)
    elif ending == "close":
        first.close()
    else:
        first.shutdown(socket.SHUT_WR)
    if ending == "both":
        send_and_finish(second, data)

    def check():
        expect_end(second, RESET if ending == "reset" else EOF, data)
        if ending == "half-close":
            send_and_finish(second, data)
        if ending in ("half-close", "both"):
            expect_end(first, EOF, data)
        first.close()
        second.close()

    return check


@pytest.mark.timeout(600)
def test_short_connections_with_random_endings_leave_nothing_and_lose_nothing(relay):
    build.tool("bpftool")
    proxy = relay(top="max-connections 200", log_level="info")
    with contextlib.closing(proxy.link()):
        assert map_entries(proxy.daemon) == 6
    chance = random.Random(1)
    for batch in range(SHORT_CONNECTIONS // 20):
        checks = []
        for _ in range(20):
            # Many sources, so that no port runs out.
            client = proxy.peers.connect(proxy.address, source=f"127.0.9.{batch % 200 + 1}")
            early = payload(chance.choice([0, 0, 100]))
            client.sendall(early)
            link = [client, proxy.server.accept()]
            assert read_exactly(link[1], len(early)) == early
            if chance.random() < 0.5:
                Link(*link).exchange()
            chance.shuffle(link)
            checks.append(end_at_random(chance, *link))
        for check in checks:
            check()
    proxy.daemon.wait_for_baseline()
    wait_until(lambda: map_entries(proxy.daemon) == 0, "empty maps")
    status = kernel.status(proxy.daemon)
    assert status["kernel_relay"]["connections"] == status["kernel_relay"]["refused"] == 0
    assert status["bytes"]["kernel"] > 50 * SHORT_CONNECTIONS


def test_it_needs_no_capability_once_loaded(relay, folder):
    if os.geteuid() != 0:
        pytest.skip("only root can change user")
    proxy = relay(top="user nobody")
    assert f"CapPrm:\t{0:016x}" in Path(f"/proc/{proxy.daemon.pid}/status").read_text()
    Control(proxy.daemon).reload()
    assert_kernel_takes_over(proxy, proxy.link())


@pytest.mark.parametrize("lack, reason", [("capabilities", "CAP_BPF"), ("btf", "no BTF")])
def test_a_fallback_says_why_once(relay, default_relay, lack, reason):
    relay()
    hide = [build.tool("unshare"), "--mount", "sh", "-ec",
            'mount -t tmpfs none /sys/kernel/btf; exec "$@"', "sh"]
    options = {"prefix": hide} if lack == "btf" else {"user": "nobody"}
    proxy = default_relay("relay kernel", **options)
    control = Control(proxy.daemon)
    control.reload()
    proxy.link().exchange(MIB)
    [line] = proxy.daemon.log.find(kernel.FALLBACK)
    status = control.status()
    assert reason in line[1] and status["kernel_relay"]["reason"] == line[1]
    assert (status["kernel_relay"]["available"], status["listeners"][0]["relay"]) == (False, "auto")
    assert status["bytes"]["kernel"] == 0 < status["bytes"]["splice"]
    assert line[1] in control.run("status").stdout


@same_on_any_kernel
def test_a_build_without_libbpf_relays_and_says_why(default_relay):
    program = build.program("spliced-without-bpf")
    assert b"bpf_map_update_elem" not in program.read_bytes()
    proxy = default_relay("relay kernel", program=program)
    proxy.link().exchange()
    [line] = proxy.daemon.log.find(kernel.FALLBACK)
    status = kernel.status(proxy.daemon)
    assert line[1] == status["kernel_relay"]["reason"] == "this spliced was built without libbpf"
    assert status["listeners"][0]["relay"] == "auto"


def test_a_full_map_leaves_further_connections_to_auto(relay):
    proxy = relay(top="max-connections 2")
    control, path = Control(proxy.daemon), proxy.daemon.conf_path
    path.write_text(path.read_text().replace("max-connections 2", "max-connections 9"))
    control.reload()
    links = [proxy.link() for _ in range(4)]
    for link in links:
        link.exchange()
    assert control.status()["kernel_relay"] == {
        "available": True, "reason": "the map is full", "connections": 2, "capacity": 2,
        "refused": 2}
    assert "the map is full" in control.run("status").stdout
    proxy.daemon.log.wait_for("the map is full")
    for link in links:
        link.close()
    proxy.daemon.wait_for_baseline()
    assert len(proxy.daemon.log.find("the map is full")) == 1
    assert_kernel_takes_over(proxy, proxy.link())


@same_on_any_kernel
@pytest.mark.parametrize("is_inherited", [False, True])
@pytest.mark.parametrize("inside, pool, named", [
    ("mirror stdout", "", "a mirror"), ("mirror shadow 127.0.0.1:3", "", "a mirror"),
    ("bandwidth 1m/s", "", "bandwidth"), ("coalesce 5ms", "", "coalesce"),
    ("tls cert=a.pem", "", "tls"), ("", "tls verify=off", "an upstream's tls")])
def test_what_cannot_go_with_it_is_a_conf_error(spliced, inside, pool, named, is_inherited):
    top = f"upstream pool {{ server 127.0.0.1:2; {pool} }}\n" + "relay kernel" * is_inherited
    inside += "\nrelay kernel" * (not is_inherited)
    daemon = spliced.run(listener_conf("127.0.0.1:1", "pool", listen=inside, top=top), args=["-t"],
                         status=78)
    assert daemon.log.find(f'"relay kernel" at .* cannot go with {named}, (which|since)')
