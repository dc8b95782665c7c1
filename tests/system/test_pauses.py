"""No timeout counts the time in which the daemon stood still.

A pause must outlast the timeout under test, so these tests have to sleep.
"""

import time

from harness.control import Control
from harness.farm import assert_alive, name_of
from harness.streams import EOF, RESET, events, expect_end, read_exactly, send_and_finish
from harness.wait import TIME_SCALE, wait_until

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
