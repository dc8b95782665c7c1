"""Timeouts close dead connections, and never live ones."""

import socket
import time

from harness.modes import modes
from harness.relay import listener_conf
from harness.streams import EOF, RESET, expect_end, transfer, wait_for_reset


def trickle(pairs, seconds):
    """Sends bytes one way for a while. Returns the time just before the last were sent."""
    start = time.monotonic()
    while True:
        last = time.monotonic()
        for sender, receiver in pairs:
            transfer(sender, receiver, b".")
        if last - start > seconds:
            return last
        time.sleep(0.05)


@modes(vm=True, tls=True)
def test_the_idle_timeout_spares_one_way_traffic_and_ends_silence(relay):
    proxy = relay("idle-timeout 1s")
    pairs = proxy.both_ways()
    last = trickle(pairs, 1.3)
    for pair in pairs:
        for peer in pair:
            expect_end(peer, RESET)
            assert time.monotonic() - last > 0.9
    assert [proxy.daemon.close_reason(n) for n in (1, 2)] == ["idle-timeout"] * 2


@modes(vm=True, tls=True)
def test_the_half_close_timeout_spares_an_answer_and_ends_silence(relay):
    proxy = relay("half-close-timeout 1s")
    idle, pairs = proxy.link(), proxy.both_ways()
    for lingerer, finisher in pairs:
        finisher.shutdown(socket.SHUT_WR)
        expect_end(lingerer, EOF)
    last = trickle(pairs, 1.3)
    for lingerer, finisher in pairs:
        expect_end(finisher, RESET)
        assert time.monotonic() - last > 0.9
        wait_for_reset(lingerer)
    assert [proxy.daemon.close_reason(n) for n in (1, 2)] == ["half-close-timeout"] * 2
    idle.exchange()


@modes(vm=True, tls=True)
def test_a_peer_that_never_closes_is_reaped(relay):
    proxy = relay("half-close-timeout 200ms")
    for closer, lingerer in proxy.both_ways():
        closer.close()
        wait_for_reset(lingerer)
    proxy.daemon.wait_for_baseline()


def test_a_shorter_idle_timeout_also_bounds_a_half_closed_connection(default_relay):
    client, server = default_relay(top="idle-timeout 500ms").link()
    client.shutdown(socket.SHUT_WR)
    expect_end(client, RESET)
    wait_for_reset(server)


@modes(vm=True, tls=True)
def test_keepalive_finds_a_peer_that_vanished(relay, namespace):
    proxy = relay("keepalive 1s", peers=namespace.peers, prefix=namespace.prefix)
    healthy, pairs = proxy.link(), proxy.both_ways()
    for vanishing, survivor in pairs:
        transfer(vanishing, survivor, b"hello")
        namespace.cut_off(vanishing)
    for _, survivor in pairs:
        expect_end(survivor, RESET)
    assert {proxy.daemon.close_reason(n) for n in (1, 2)} == {"client-lost", "server-lost"}
    healthy.exchange()
    healthy.close()
    proxy.daemon.wait_for_baseline()


def test_a_server_that_never_answers_meets_the_connect_timeout(spliced, addresses, peers):
    address = addresses.new()
    upstream = f"upstream mute {{ server {peers.silent_address()}; connect-timeout 300ms }}"
    daemon = spliced.start(listener_conf(address, "mute", top=upstream))
    start = time.monotonic()
    assert peers.outcome(address) == (b"", RESET)
    assert 0.28 < time.monotonic() - start < 4.5
    assert daemon.close_reason() == "connect-timeout"
