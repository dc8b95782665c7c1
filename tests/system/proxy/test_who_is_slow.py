"""Who a connection waits for, and the facts behind that verdict."""

import json
import socket
from collections import Counter

import pytest

from harness import metrics
from harness.control import Control
from harness.network import HOST_IP, PROXY_IP
from harness.relay import SIDES
from harness.strace import Trace
from harness.streams import (
    FLOOD, KIB, payload, read_exactly, reset, send_until_stalled, transfer)
from harness.tls import TlsPeer, client_context
from harness.udp_site import UdpSite
from harness.wait import wait_until

DELAY = 0.15


def facts(daemon, condition=lambda _: True, index=0):
    """Those of the oldest connection, once they meet the condition."""
    seen = []

    def look():
        seen[:] = Control(daemon).ask({"command": "connections"})["connections"]
        seen.sort(key=lambda connection: connection["id"])
        return len(seen) > index and condition(seen[index])

    wait_until(look, lambda: f"other facts than {seen}")
    return seen[index]


def awaited(connection):
    return connection["response"]["awaited_seconds"] or 0


def ask_and_wait(daemon, client, server):
    transfer(client, server, b"question")
    return facts(daemon, lambda connection: awaited(connection) >= DELAY)


def logged(path):
    wait_until(lambda: path.read_text().endswith("\n"), "a line in the access log")
    return json.loads(path.read_text())


@pytest.fixture
def across(spliced, network):
    """A daemon, and a function that makes a connection through it: its sockets by side."""
    address = f"{PROXY_IP['client']}:8000"
    server = network.hosts["server"].peers.listen(f"{HOST_IP['server']}:8000")
    daemon = spliced.start(f"workers 1\nlisten main {{ bind {address}; to {server.address} }}",
                           prefix=network.proxy.prefix)
    return daemon, lambda: {"client": network.hosts["client"].peers.connect(address),
                            "server": server.accept()}


def test_slow_peers_and_an_idle_connection(across):
    daemon, connect = across
    slow = connect()
    assert ask_and_wait(daemon, slow["client"], slow["server"])["waits_for"] == "server"
    transfer(slow["server"], slow["client"], b"answer")
    answered = facts(daemon)
    response = answered["response"]
    assert (answered["waits_for"], response["count"], awaited(answered)) == ("server", 1, 0)
    assert DELAY <= response["mean_seconds"] <= answered["age_seconds"]
    assert all(answered[f"{side}_network"]["rtt_seconds"] > 0 for side in SIDES)

    idle = connect()
    transfer(idle["client"], idle["server"], b"question")
    transfer(idle["server"], idle["client"], b"answer")
    for index, (reader, sender) in enumerate([SIDES, SIDES[::-1]], 2):
        send_until_stalled(connect()[sender], payload(FLOOD), period=0.02)
        held = facts(daemon, lambda each: each["held_seconds"][reader] >= DELAY, index)
        assert held["waits_for"] == reader, held
        assert held["held_seconds"][sender] < DELAY
    # On a busy machine its one exchange was slow, and stops mattering only as it ages.
    facts(daemon, lambda each: each["waits_for"] == "nobody", 1)


@pytest.mark.parametrize("lossy", SIDES)
def test_loss_on_a_leg(across, network, lossy):
    daemon, connect = across
    # Three in a row, so that a repair needs a timer. On this short wire, others cost no time.
    network.drop(lossy, "meta length gt 1000 numgen inc mod 6 lt 3")
    for index, (sender, receiver) in enumerate([SIDES, SIDES[::-1]]):
        ends = connect()

        def has_lasted(connection):
            transfer(ends[sender], ends[receiver], payload(8 * KIB))
            return connection["age_seconds"] > DELAY

        facts(daemon, has_lasted, index)
        seen = facts(daemon, index=index)
        assert seen["waits_for"] == f"{lossy}-network", json.dumps(seen)
        sign = "out_of_order" if sender == lossy else "retransmissions"
        assert seen[f"{lossy}_network"][sign] > 0


def test_a_slow_reader_on_a_unix_socket(default_relay, folder):
    proxy = default_relay(bind=f"unix:{folder}/in")
    link = proxy.link()
    sent = send_until_stalled(link.server, payload(FLOOD), period=0.02)
    facts(proxy.daemon, lambda each: each["held_seconds"]["client"] >= DELAY)
    read_exactly(link.client, sent)
    seen = facts(proxy.daemon)
    assert (seen["waits_for"], seen["client_network"]) == ("client", None)
    assert seen["held_seconds"]["client"] >= DELAY - 0.001


def test_a_bandwidth_limit_is_the_proxys(default_relay):
    proxy = default_relay("bandwidth 100k/s")
    link = proxy.link()
    transfer(link.server, link.client, payload(20 * KIB))
    assert facts(proxy.daemon)["waits_for"] == "proxy"


def test_the_queue_is_the_proxys(site, peers):
    server = peers.listen()
    site.start(site.conf(f"upstream pool {{ server {server.address} max-connections=1 }}",
                         to="pool", workers=1))
    first = peers.connect(site.address)
    server.accept()
    peers.connect(site.address)
    facts(site.daemon, lambda each: each["held_seconds"]["proxy"] >= DELAY, 1)
    reset(first)
    seen = facts(site.daemon, lambda each: each["id"] == 2 and each["state"] == "open")
    assert seen["waits_for"] == "proxy"


def test_a_pause_is_the_proxys(default_relay):
    proxy = default_relay("idle-timeout 1m")
    link = proxy.link()
    transfer(link.client, link.server, b"question")
    with proxy.daemon.paused():
        link.server.sendall(b"answer")
        link.client.settimeout(0.35)
        with pytest.raises(TimeoutError):
            link.client.recv(1)
    seen = facts(proxy.daemon, lambda each: each["response"]["count"])
    assert seen["waits_for"] == "proxy", seen


def test_a_client_that_gives_up_is_logged_as_waiting(default_relay, folder):
    proxy = default_relay(top=f"access-log {folder}/log format=json")
    link = proxy.link()
    ask_and_wait(proxy.daemon, link.client, link.server)
    link.client.shutdown(socket.SHUT_WR)
    assert link.server.recv(1) == b""
    link.server.close()
    line = logged(folder / "log")
    assert (line["waits_for"], line["responses"]) == ("server", 0)
    assert line["awaited_seconds"] >= DELAY - 0.01 and line["server_rtt_seconds"] > 0


def test_a_udp_session_has_response_times(spliced, addresses, peers):
    udp = UdpSite(spliced, addresses, peers)
    udp.start()
    client = udp.client()
    source = udp.send(client, b"question")
    assert facts(udp.daemon, lambda each: awaited(each) >= DELAY)["waits_for"] == "server"
    udp.control.upgrade()
    udp.server.sendto(b"answer", source)
    client.recv(64)
    seen = facts(udp.daemon)
    assert (seen["response"]["count"], awaited(seen), seen["server_network"]) == (1, 0, None)
    assert seen["response"]["max_seconds"] >= DELAY


@pytest.mark.parametrize("in_finisher", [False, True])
def test_the_facts_survive_an_upgrade(site, peers, authority, in_finisher):
    listener, identity = peers.listen(), authority.issue("a.test")
    site.start(site.conf(inside=f"tls {identity}" if in_finisher else "", to=listener.address))
    client = peers.connect(site.address)
    if in_finisher:
        client = TlsPeer(client, client_context(authority), "a.test")
    client.sendall(b"?")
    server = listener.accept()
    read_exactly(server, 1)
    facts(site.daemon, lambda each: awaited(each) >= DELAY)
    server.sendall(b"!")
    read_exactly(client, 1)
    client.sendall(b"?")
    read_exactly(server, 1)
    before = facts(site.daemon)["response"]

    Control(site.daemon).upgrade()
    after = facts(site.daemon)["response"]
    assert after.pop("awaited_seconds") > before.pop("awaited_seconds")
    assert after == before
    name = "server_response_duration_seconds"
    assert [site.total(f"{name}_bucket", le=bound) for bound in ("0.1", "10")] == [0, 1]
    assert site.total(f"{name}_sum") == pytest.approx(before["mean_seconds"], abs=1e-5)
    assert site.total("server_connect_duration_seconds_count") == 1
    server.sendall(b"!")
    facts(site.daemon, lambda each: each["response"]["count"] == 2)
    reset(server)


def test_many_servers_have_no_buckets(site, addresses):
    spares = "\n".join(f"server 127.0.0.1:{port}" for port in range(1, 1001))
    site.start(site.conf(f"upstream spare {{\n{spares}\n}}\n"
                         f"listen other {{ bind {addresses.new()}; to spare }}"))
    site.visit()
    buckets = metrics.samples(site.metrics, "spliced_server_response_duration_seconds_bucket")
    assert [(labels["le"], count) for labels, count in buckets] == [("+Inf", 1)]


def test_keeping_the_facts_takes_no_system_call(default_relay, folder):
    trace = Trace(folder, everything=True)
    proxy = default_relay(workers=1, log_level="info", prefix=trace.prefix)
    link = proxy.link()
    for _ in range(50):
        link.exchange(61)
    link.close()
    proxy.daemon.wait_for_baseline()
    proxy.daemon.stop()
    calls = trace.calls()
    moves = [at for at, call in enumerate(calls) if call.on_tcp() and call.result == 61]
    # After the first exchange, which follows the dial.
    made = Counter(call.name for call in calls[moves[4]:moves[-1] + 1]
                   if not call.name.startswith("epoll_"))
    assert made == {"recvfrom": 98, "sendto": 98}
    assert [call for call in calls[moves[-1]:] if "TCP_INFO" in call.arguments] == []
