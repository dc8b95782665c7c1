"""Lossy wires, partitions and hosts that vanish: a stream arrives whole, or ends in a reset.

Such tests mostly wait for TCP's timers, so each tries every mode at once, with a listener for each.
"""

import contextlib
import json
import socket

import pytest

from harness import kernel
from harness.control import Control
from harness.network import HOST_IP, PROXY_IP
from harness.process import assert_idle
from harness.relay import MODES, SIDES, Link, listener_conf
from harness.streams import (
    EOF, KIB, MIB, RESET, assert_same, background, events, expect_end, payload, read_to_end,
    send_and_finish, transfer, unacknowledged, wait_for_reset)
from harness.wait import wait_steady, wait_until

TCP_REPAIR = 19


class Proxy:
    """Has a listener, named after its mode, and a server for each of the MODES."""

    def __init__(self, spliced, network, folder, top):
        self._clients = network.hosts["client"].peers
        self._log = folder / "access.log"
        self._listeners = []
        conf = f"workers 2; access-log {self._log} format=json; {top}\n"
        for port, mode in enumerate(MODES, 8000):
            address = f"{PROXY_IP['client']}:{port}"
            server = network.hosts["server"].peers.listen(f"{HOST_IP['server']}:{port}")
            conf += (f"listen {mode} {{ bind {address}; to {server.address}\n"
                     f"{mode.directives()} }}\n")
            self._listeners.append((address, server))
        self.daemon = spliced.start(conf, prefix=network.proxy.prefix)
        # Without the kernel relay, the other modes are still worth a test.
        self.has_map = not self.daemon.log.find(kernel.FALLBACK)
        assert self.has_map or not kernel.IN_GUEST

    def links(self):
        """One in each mode."""
        made = [Link(self._clients.connect(address), server.accept())
                for address, server in self._listeners]
        for link in made:
            link.exchange()
        return made

    def assert_closed(self, reason, each):
        """This many connections of each mode have ended for this reason, and leaked nothing."""
        wait_until(lambda: self._log.read_text().count("\n") >= each * len(MODES), "the access log")
        lines = map(json.loads, self._log.read_text().splitlines())
        assert sorted((line["listener"], line["reason"]) for line in lines) == sorted(
            (str(mode), reason) for mode in MODES * each)
        self.daemon.wait_for_baseline()


@pytest.fixture
def start(spliced, network, folder):
    return lambda top="": Proxy(spliced, network, folder, top)


def facing(side, links):
    """Each link as the socket on that side, then the other."""
    return [link.starting_with(side) for link in links]


def converse(link, rounds, size):
    """Small messages, then a stream each way at once, then small messages and a clean end."""
    for _ in range(rounds):
        link.exchange()
    upload = background(transfer, link.client, link.server, payload(size, seed=3))
    transfer(link.server, link.client, payload(size, seed=4))
    upload.result()
    for number in range(rounds):
        link.exchange(1 + 331 * number)
    for sender, receiver in link, link[::-1]:
        send_and_finish(sender, payload(3000))
        expect_end(receiver, EOF, payload(3000))


def converse_in_every_mode(proxy, links, rounds, size):
    for talk in [background(converse, link, rounds, size) for link in links]:
        talk.result()
    proxy.assert_closed("done", each=1)
    by_path = kernel.status(proxy.daemon)["bytes"]
    assert sum(by_path.values()) > 2 * size * len(MODES)
    assert by_path["splice"] and by_path["copy"] and bool(by_path["kernel"]) == proxy.has_map


def test_streams_are_whole_over_wires_that_lose_packets(network, start):
    proxy = start()
    links = proxy.links()
    for side in SIDES:
        network.drop(side, "numgen random mod 100 < 3")
    converse_in_every_mode(proxy, links, rounds=20, size=MIB)
    assert min(count for side in SIDES for count in network.dropped(side)) > 50


@pytest.mark.vm
def test_streams_are_whole_over_wires_that_also_reorder_and_repeat(network, start):
    proxy = start()
    links = proxy.links()
    for side in SIDES:
        network.impair(side, "delay 2ms 2ms loss 3% duplicate 3%")
    converse_in_every_mode(proxy, links, rounds=5, size=128 * KIB)
    assert min(count for side in SIDES for count in network.impaired(side)) > 0


def test_streams_go_on_whole_after_a_partition(network, start, side):
    proxy, data = start(), payload(2 * MIB)
    busy, quiet, ending = proxy.links(), proxy.links(), proxy.links()
    directions = [pair for link in busy for pair in (link, link[::-1])]
    for sender, receiver in directions:
        transfer(sender, receiver, data[:256 * KIB])
    with network.partitioned(side):
        for sender, _ in directions:
            background(send_and_finish, sender, data[256 * KIB:])
        for link in ending:
            for peer in link:
                send_and_finish(peer, b"last words")
        wait_until(lambda: min(network.dropped(side)) > 100, "packets to be lost both ways")
        assert_idle(proxy.daemon.pid)
        assert not any(events(peer) for link in busy + quiet + ending for peer in link)
    for reading in [background(expect_end, receiver, EOF, data[256 * KIB:])
                    for _, receiver in directions]:
        reading.result()
    for link in ending:
        for peer in link:
            expect_end(peer, EOF, b"last words")
    for link in quiet:
        link.exchange()
        link.close()
    proxy.assert_closed("done", each=3)


def fill(senders, data):
    """Send to receivers that do not read, until nothing more is taken."""
    sent = dict.fromkeys(senders, 0)

    def push():
        for sender in senders:
            while sent[sender] < len(data) and unacknowledged(sender) < 64 * KIB:
                sent[sender] += sender.send(data[sent[sender]:sent[sender] + 16 * KIB])
        return sum(sent.values())

    wait_steady(push, "the senders")
    assert max(sent.values()) < len(data), "no backpressure"


def shorten_timers(network):
    """Makes TCP time out after 3 s in place of 15 minutes. Small buffers fill sooner."""
    network.proxy.run("sysctl", "-qw", "net.ipv4.tcp_retries2=3",
                      "net.ipv4.tcp_rmem=4096 65536 65536", "net.ipv4.tcp_wmem=4096 65536 65536")
    for host in network.hosts.values():
        # Otherwise a healthy host would ignore some probes of its closed window.
        host.run("sysctl", "-qw", "net.ipv4.tcp_invalid_ratelimit=0")


@pytest.mark.parametrize("fault", ["partition", "unplugged"])
def test_connections_to_a_lost_host_are_reaped_in_any_state(network, start, side, fault):
    """A partition drops packets silently.

    With the link removed, the kernel cannot even send them.
    """
    shorten_timers(network)
    proxy, data = start("keepalive 1s"), payload(8 * MIB)
    states = [facing(side, proxy.links()) for _ in range(6)]
    quiet, sending, receiving, stalled, finished, unfinished = states
    for lost, survivor in sending:
        transfer(lost, survivor, data[:256 * KIB])
    for lost, survivor in finished:
        lost.shutdown(socket.SHUT_WR)
        expect_end(survivor, EOF)
    fill([survivor for _, survivor in stalled], data)

    with contextlib.ExitStack() as outage:
        if fault == "partition":
            outage.enter_context(network.partitioned(side))
        else:
            network.proxy.run("ip", "link", "delete", side)
        for lost, _ in sending:
            send_and_finish(lost, b"never arrives")
        for _, survivor in receiving:
            survivor.sendall(data[:10 * KIB])
        for _, survivor in unfinished:
            survivor.shutdown(socket.SHUT_WR)
        for state in states:
            for _, survivor in state:
                wait_for_reset(survivor)
        proxy.assert_closed(f"{side}-lost", each=len(states))
        for _, survivor in quiet + sending + receiving + stalled + unfinished:
            expect_end(survivor, RESET)

    if fault == "partition":
        # The host that comes back must not mistake its truncated stream for a complete one either.
        for lost, _ in quiet + receiving + stalled + unfinished:
            lost.sendall(b"still there?")
            wait_for_reset(lost)
            received, ending = read_to_end(lost)
            assert ending == RESET
            assert_same(received, data[:len(received)])
        for link in proxy.links():
            link.close()


@pytest.mark.parametrize("by", ["bytes", "keepalive"])
def test_a_host_that_has_restarted_is_found_out(network, start, side, by):
    proxy = start("keepalive 1s" if by == "keepalive" else "keepalive off")
    links = facing(side, proxy.links())
    for forgotten, survivor in links:
        # In repair mode a socket closes without sending a packet, as in a power cut.
        forgotten.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
        forgotten.close()
        if by == "bytes":
            survivor.sendall(b"hello?")
    for _, survivor in links:
        expect_end(survivor, RESET)
    proxy.assert_closed(f"{side}-reset", each=1)


@pytest.fixture
def pair(spliced, network):
    """Starts a daemon that prefers a server beyond the wire to one on its own host."""
    def begin(lines, **options):
        far = network.hosts["server"].peers.listen(f"{HOST_IP['server']}:80")
        near = network.proxy.peers.listen("127.0.0.1:81")
        top = (f"upstream pair {{ balance first; server {far.address} name=far\n"
               f"server {near.address} name=near; {lines} }}")
        address = f"{PROXY_IP['client']}:80"
        daemon = spliced.start(listener_conf(address, "pair", top=top),
                               prefix=network.proxy.prefix, **options)

        def reach(server):
            link = Link(network.hosts["client"].peers.connect(address), server.accept())
            link.exchange(100 * KIB)
            return link

        return daemon, reach, far, near
    return begin


def test_without_checks_new_clients_get_past_a_partition_by_a_retry(network, pair):
    daemon, reach, far, near = pair("connect-timeout 500ms")
    old = reach(far)
    with network.partitioned("server"):
        reach(near).close()
        assert daemon.close_reason() == "done"
    old.exchange()
    reach(far)


def test_a_check_moves_clients_off_a_partitioned_server_and_back(network, pair):
    def wait_for(*expected):
        wait_until(lambda: expected == tuple(
            server["state"] for server in Control(daemon).status()["upstreams"][0]["servers"]),
            f"the servers to be {expected}")

    # No retries, so only the check can steer a client.
    daemon, reach, far, near = pair(
        "retries 0; on-down close; check tcp port=82 interval=100ms timeout=500ms fall=2")
    network.hosts["server"].peers.echo_server(f"{HOST_IP['server']}:82")
    network.proxy.peers.echo_server("127.0.0.1:82")
    wait_for("up", "up")
    old = reach(far)
    with network.partitioned("server"):
        expect_end(old.client, RESET)
        assert daemon.close_reason() == "server-down"
        wait_for("down", "up")
        moved = reach(near)
    wait_for("up", "up")
    old.server.sendall(b"still there?")
    expect_end(old.server, RESET)
    reach(far)
    moved.exchange()
