"""Time during which the daemon is stopped counts towards no timeout.

A pause must outlast the timeout under test, so these tests have to sleep.
"""

import signal
import threading
import time

from harness.addresses import port_of
from harness.control import Control
from harness.farm import assert_alive, name_of
from harness.streams import EOF, RESET, events, expect_end, read_exactly, send_and_finish
from harness.wait import MAX_WAIT, TIME_SCALE, wait_until

TIMEOUT = TIME_SCALE
WRITTEN = f"{int(TIMEOUT * 1000)}ms"


def outlast_timeout():
    time.sleep(1.2 * TIMEOUT)


def test_bytes_that_arrive_in_a_pause_are_not_idleness(default_relay):
    proxy = default_relay(f"idle-timeout {WRITTEN}", workers=1, log_level="info")
    links = [proxy.link() for _ in range(100)]
    with proxy.daemon.paused():
        for link in links:
            link.client.sendall(b"x")
        outlast_timeout()
    assert all(read_exactly(link.server, 1) == b"x" for link in links)


def test_silence_in_a_pause_is_not_counted_but_the_timeout_still_comes(default_relay):
    proxy = default_relay(f"idle-timeout {WRITTEN}")
    idle, half_closed = proxy.link(), proxy.link()
    send_and_finish(half_closed.client, b"request")
    expect_end(half_closed.server, EOF, b"request")
    with proxy.daemon.paused():
        outlast_timeout()
    assert not events(idle.client, timeout=TIMEOUT / 4)
    send_and_finish(half_closed.server, b"answer")
    expect_end(half_closed.client, EOF, b"answer")
    expect_end(idle.client, RESET)


def test_pause_after_pause_cannot_keep_a_timeout_from_coming(default_relay):
    proxy = default_relay("idle-timeout 300ms")
    link = proxy.link()

    def is_closed_after_a_pause():
        with proxy.daemon.paused():
            time.sleep(0.15)
        return events(link.client, timeout=0.01)

    wait_until(is_closed_after_a_pause, "the idle timeout")
    assert proxy.daemon.close_reason() == "idle-timeout"


def test_a_queue_does_not_time_out_in_a_pause(farm):
    farm.start("a max-connections=1", f"queue-timeout {WRITTEN}")
    holder, queued = farm.hold("a"), farm.enqueue()
    with farm.daemon.paused():
        outlast_timeout()
    assert not events(queued, timeout=TIMEOUT / 4)
    holder.close()
    assert name_of(queued) == "a"
    assert_alive(queued)


def test_a_connect_that_ends_in_a_pause_has_not_timed_out(spliced, addresses, peers):
    server, bind = peers.listen(backlog=0), addresses.new()
    peers.connect(server.address)
    daemon = spliced.start(f"connect-timeout {WRITTEN}; retries 0\n"
                           f"listen main {{ bind {bind}; to {server.address} }}")
    client = peers.connect(bind)
    client.sendall(b"x")
    wait_until(Control(daemon).connections, "the dial to begin")
    with daemon.paused():
        server.accept()
        outlast_timeout()
        accepted = server.accept()
    assert read_exactly(accepted, 1) == b"x"


def test_a_handshake_does_not_time_out_in_a_pause(default_relay, peers):
    proxy = default_relay(f"accept-proxy from=127.0.0.0/8; handshake-timeout {WRITTEN}")
    client = peers.connect(proxy.address)
    wait_until(Control(proxy.daemon).connections, "the client to be accepted")
    with proxy.daemon.paused():
        outlast_timeout()
    assert not events(client, timeout=TIMEOUT / 4)
    client.sendall(b"PROXY UNKNOWN\r\nx")
    assert read_exactly(proxy.server.accept(), 1) == b"x"


def test_a_check_that_a_pause_has_spoilt_marks_no_server_down(farm, peers):
    """The server stops waiting for the rest of the script, as a real one would."""
    is_held, has_held, may_go = threading.Event(), threading.Event(), threading.Event()

    def answer(peer):
        if is_held.is_set() and not has_held.is_set():
            has_held.set()
            may_go.wait(MAX_WAIT)
            peer.sendall(b"timed out")
        else:
            peer.sendall(b"ready")

    port = port_of(peers.serve(answer).address)
    farm.start("a", "on-down close",
               f"check script port={port} interval=50ms timeout={WRITTEN} fall=1 {{",
               'expect "ready" fail="timed out" }')
    client = farm.hold("a")
    is_held.set()
    assert has_held.wait(MAX_WAIT)
    with farm.daemon.paused():
        outlast_timeout()
        may_go.set()
    farm.log.wait_for("stood still during the check")
    assert_alive(client)
    assert not farm.log.find("is down")


def test_clients_that_came_at_a_fair_rate_in_a_pause_are_all_admitted(default_relay, peers):
    proxy = default_relay("connection-rate 10/s")
    with proxy.daemon.paused():
        for _ in range(16):
            peers.connect(proxy.address)
            time.sleep(0.11)
    for _ in range(16):
        proxy.server.accept()


def test_a_pause_does_not_make_a_handshake_old_enough_to_evict(default_relay, peers):
    proxy = default_relay("accept-proxy from=127.0.0.0/8; handshake-timeout 1m",
                          top="max-connections 1", workers=1)
    client = peers.connect(proxy.address)
    wait_until(Control(proxy.daemon).connections, "the client to be accepted")
    with proxy.daemon.paused():
        peers.connect(proxy.address)
        time.sleep(0.7)
    proxy.daemon.log.wait_for("at the connection limit")
    assert not events(client)


def test_a_drain_does_not_time_out_in_a_pause(default_relay):
    proxy = default_relay(top=f"drain-timeout {WRITTEN}")
    link = proxy.link()
    proxy.daemon.signal(signal.SIGTERM)
    proxy.daemon.log.wait_for("draining 1 connections")
    with proxy.daemon.paused():
        outlast_timeout()
    assert not events(link.client, timeout=TIMEOUT / 4)
    link.exchange()
    expect_end(link.client, RESET)
    proxy.daemon.wait()
