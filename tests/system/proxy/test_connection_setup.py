"""The shortcuts in a connection's set-up save work, and delay neither peer."""

import socket
import time

import pytest

from harness import build
from harness.services import run
from harness.streams import read_exactly, segments_received
from harness.wait import wait_until

# A busy machine can slow any one try, but a kernel's timer would slow them all.
TRIES = 20
HELD_ACK_TIMER = 0.2
DELAYED_ACK_TIMER = 0.04


def wait_for_keepalives(proxy, count):
    def timers():
        return run(build.tool("ss"), "-Htno", "dst", proxy.server.address).count("keepalive")

    wait_until(lambda: timers() == count, lambda: f"{count} keepalive timers, not {timers()}")


def test_connections_in_quick_succession_all_get_keepalive(default_relay, peers):
    proxy = default_relay(workers=1)
    for burst in range(1, 4):
        with proxy.daemon.paused():
            for _ in range(50):
                peers.connect(proxy.address)
        wait_for_keepalives(proxy, 50 * burst)


def test_connections_that_a_timer_starts_cost_no_other_its_keepalive(default_relay, peers):
    """A silent client is routed at its timeout, which may coincide with the periodic sweep."""
    proxy = default_relay(f"route sni=a.test to={peers.listen().address}\nhandshake-timeout 10ms",
                          workers=1, log_level="info")
    for _ in range(200):
        peers.connect(proxy.address)
        peers.connect(proxy.address).sendall(b"no hello\n")
        time.sleep(0.0005)
    wait_for_keepalives(proxy, 400)


def test_the_handshake_with_a_server_ends_with_an_ack_of_its_own(default_relay, peers):
    """If the ACK went with the first bytes, losing that packet under SYN cookies would cause a
    reset."""
    proxy = default_relay()
    with proxy.daemon.paused():
        peers.connect(proxy.address).sendall(b"first")
    server = proxy.server.accept()
    assert read_exactly(server, 5) == b"first"
    assert segments_received(server) == 3


@pytest.mark.parametrize("listen", ["", "relay kernel", "coalesce 1m"])
def test_a_silent_client_hears_at_once_from_a_server_that_speaks_first(default_relay, listen):
    proxy = default_relay(listen)

    def time_to_greeting():
        began = time.monotonic()
        client, server = proxy.link()
        server.sendall(b"220")
        assert read_exactly(client, 3) == b"220"
        return time.monotonic() - began

    assert any(time_to_greeting() < HELD_ACK_TIMER / 2 for _ in range(TRIES))


def test_a_server_under_nagles_rule_is_not_stalled_in_its_first_answer(default_relay, peers):
    proxy = default_relay()

    def time_to_answer():
        with proxy.daemon.paused():
            client = peers.connect(proxy.address)
            client.sendall(b"?")
        server = proxy.server.accept()
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 0)
        assert read_exactly(server, 1) == b"?"
        began = time.monotonic()
        server.sendall(b"head")
        server.sendall(b"body")
        assert read_exactly(client, 8) == b"headbody"
        return time.monotonic() - began

    assert any(time_to_answer() < DELAYED_ACK_TIMER / 2 for _ in range(TRIES))
