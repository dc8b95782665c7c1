"""`coalesce` batches paced streams, and delays nothing else.

How long a batch waits is for the benchmark to say. Here the limit is a long one wherever a delay
must not happen, so that any delay would make the test time out.
"""

import select
import socket
import time

import pytest
from harness.control import Control
from harness.strace import Trace
from harness.streams import (EOF, KIB, MIB, RESET, assert_same, background, events, expect_end,
                             payload, read_exactly, read_to_end, reset, transfer,
                             wait_until_acknowledged)
from harness.wait import wait_until

LIMIT = 1.0
STEP = 0.02


def start_batching(sender, receiver):
    """Streams until a byte is held back, and then until the next tick, so a full period follows."""
    deadline = time.monotonic() + 20 * LIMIT
    while time.monotonic() < deadline:
        sender.sendall(b"x")
        was_held = not events(receiver, select.POLLIN, LIMIT / 4)
        assert read_exactly(receiver, 1) == b"x"
        if was_held:
            return
        time.sleep(STEP)
    pytest.fail("the stream was never batched")


@pytest.fixture
def batching(default_relay, side):
    """A sender whose stream is being batched, its receiver, and the daemon."""
    relay = default_relay(f"coalesce {LIMIT}s")
    sender, receiver = relay.link().starting_with(side)
    start_batching(sender, receiver)
    return sender, receiver, relay.daemon


def hold(sender, receiver, data):
    """Send bytes that stay in the proxy's socket. Returns when they were sent."""
    sent_at = time.monotonic()
    sender.sendall(data)
    wait_until_acknowledged(sender)
    if events(receiver):
        pytest.skip("the machine stalled for a whole period")
    return sent_at


def arrives_before_the_tick(receiver, sent_at):
    return bool(events(receiver, select.POLLIN, max(sent_at + LIMIT * 0.6 - time.monotonic(), 0)))


def test_a_paced_stream_arrives_whole_in_few_reads(relay, mode):
    if mode.relay == "kernel":
        pytest.skip("relay kernel cannot coalesce")
    link = relay("coalesce 50ms").link()
    pieces = 300
    data = payload(pieces * KIB)

    def count_reads():
        received, reads = bytearray(), 0
        while len(received) < len(data):
            received += link.client.recv(MIB)
            reads += 1
        return bytes(received), reads

    reading = background(count_reads)
    began = time.monotonic()
    for at in range(0, len(data), KIB):
        link.server.sendall(data[at:at + KIB])
        time.sleep(0.002)
    received, reads = reading.result()
    assert_same(received, data)
    ticks = (time.monotonic() - began) / 0.045
    assert reads < min(pieces / 2, 60 + 2 * ticks)


def test_a_lone_byte_goes_out_at_the_next_tick(batching):
    sender, receiver, _ = batching
    sent_at = hold(sender, receiver, b"tail")
    assert read_exactly(receiver, 4) == b"tail"
    assert time.monotonic() - sent_at < LIMIT * 1.5


@pytest.mark.parametrize("ending", [EOF, RESET])
def test_an_end_passes_at_once_behind_the_batch(batching, ending):
    sender, receiver, _ = batching
    sent_at = hold(sender, receiver, b"last")
    if ending == EOF:
        sender.shutdown(socket.SHUT_WR)
    else:
        reset(sender)
    assert arrives_before_the_tick(receiver, sent_at)
    expect_end(receiver, ending, b"last")


def test_an_answer_makes_it_a_conversation(batching):
    sender, receiver, _ = batching
    sent_at = hold(sender, receiver, b"held")
    transfer(receiver, sender, b"question")
    assert arrives_before_the_tick(receiver, sent_at)
    assert read_exactly(receiver, 4) == b"held"


def test_a_full_batch_does_not_wait(batching):
    sender, receiver, _ = batching
    sent_at = time.monotonic()
    sending = background(sender.sendall, payload(MIB))
    assert arrives_before_the_tick(receiver, sent_at)
    assert_same(read_exactly(receiver, MIB), payload(MIB))
    sending.result()


def test_a_stream_that_has_paused_is_prompt_again(batching):
    sender, receiver, daemon = batching
    control = Control(daemon)
    wait_until(lambda: min(control.connections()[0][key]["idle_seconds"]
                           for key in ("from_client", "from_server")) > 1.2 * LIMIT, "a quiet tick")
    sent_at = time.monotonic()
    sender.sendall(b"new")
    assert events(receiver, select.POLLIN, max(sent_at + LIMIT * 0.4 - time.monotonic(), 0))


@pytest.mark.parametrize("timeout", ["idle-timeout", "half-close-timeout"])
def test_bytes_that_wait_for_a_tick_are_not_idleness(default_relay, timeout):
    client, server = default_relay(f"coalesce {LIMIT}s\n{timeout} {LIMIT * 0.6}s").link()
    if timeout == "half-close-timeout":
        client.shutdown(socket.SHUT_WR)
    reading = background(read_to_end, client)
    pieces = int(3 * LIMIT / STEP)
    for _ in range(pieces):
        server.sendall(b"x")
        time.sleep(STEP)
    # Once the stream has stopped, the timeout does apply.
    assert reading.result() == (b"x" * pieces, RESET)


def test_a_stream_that_bandwidth_holds_back_waits_for_no_tick(default_relay, folder):
    trace = Trace(folder)
    proxy = default_relay("coalesce 200ms\nbandwidth 32k/s", prefix=trace.prefix)
    link = proxy.link()
    transfer(*link, payload(32 * KIB))
    link.close()
    proxy.daemon.stop()
    assert not [call for call in trace.calls() if "SO_RCVLOWAT" in call.arguments]


@pytest.mark.parametrize("size", [1, 5 * KIB, 4 * MIB])
def test_requests_and_answers_are_never_held(default_relay, size):
    link = default_relay("coalesce 1m").link()
    for _ in range(10):
        link.exchange(size)


def test_unix_sockets_relay_as_usual(default_relay, folder):
    link = default_relay("coalesce 2ms", bind=f"unix:{folder}/in", to=f"unix:{folder}/out").link()
    reading = background(read_to_end, link.server)
    for _ in range(50):
        link.client.sendall(b"x")
        time.sleep(0.001)
    link.client.shutdown(socket.SHUT_WR)
    assert reading.result() == (b"x" * 50, EOF)
