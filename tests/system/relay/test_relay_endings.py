"""However one peer ends a stream, the other peer sees the same kind of ending."""

import socket
import time

import pytest

from harness.modes import modes
from harness.process import assert_idle
from harness.streams import (
    EOF, FLOOD, KIB, MIB, RESET, assert_same, background, expect_end, payload, read_exactly,
    read_to_end, reset, send_and_finish, send_until_stalled, transfer, unacknowledged,
    wait_for_reset, wait_until_acknowledged)


@modes(vm=True, tls=True)
def test_an_answer_seconds_after_a_half_close_arrives_whole(relay):
    proxy = relay()
    pairs = proxy.both_ways()
    for asker, answerer in pairs:
        send_and_finish(asker, b"question")
        expect_end(answerer, EOF, b"question")
    assert_idle(proxy.daemon.pid)
    time.sleep(1.8)
    for asker, answerer in pairs:
        background(send_and_finish, answerer, payload(2 * MIB))
        expect_end(asker, EOF, payload(2 * MIB))
    assert [proxy.daemon.close_reason(n) for n in (1, 2)] == ["done", "done"]


@pytest.mark.parametrize("request_size", [0, 1000])
@modes(vm=True)
def test_a_client_that_finishes_before_it_is_accepted_gets_its_answer(relay, peers, request_size):
    proxy = relay()
    with proxy.daemon.paused():
        client = peers.connect(proxy.address)
        send_and_finish(client, payload(request_size))
    with proxy.server.accept() as server:
        expect_end(server, EOF, payload(request_size))
        server.sendall(b"answer")
    expect_end(client, EOF, b"answer")


@modes(vm=True, tls=True)
def test_a_reset_of_a_quiet_connection_is_passed_on(relay, side):
    proxy = relay()
    link = proxy.link()
    link.exchange()
    quitter, survivor = link.starting_with(side)
    reset(quitter)
    expect_end(survivor, RESET)
    assert proxy.daemon.close_reason() == f"{side}-reset"


@modes(vm=True, tls=True)
def test_a_reset_in_mid_stream_is_passed_on(relay):
    for quitter, survivor in relay().both_ways():
        reading = background(read_to_end, survivor)
        quitter.sendall(payload(8 * MIB))
        reset(quitter)
        received, ending = reading.result()
        assert ending == RESET
        assert_same(received, payload(8 * MIB)[:len(received)])


@modes(vm=True, tls=True, ktls=True)
def test_a_reset_that_the_proxy_meets_in_a_write_is_passed_on(relay):
    """The write consumes the error, so a read of the same socket then reports a clean end."""
    proxy = relay()
    for quitter, survivor in proxy.both_ways():
        transfer(survivor, quitter, payload(MIB))
        with proxy.daemon.paused():
            survivor.sendall(b"into the void")
            quitter.sendall(b"last words")
            wait_until_acknowledged(quitter)
            reset(quitter)
            survivor.sendall(b"and more")
        expect_end(survivor, RESET, b"last words")


@modes(vm=True, tls=True)
def test_a_reset_reaches_a_sender_that_it_had_stalled(relay, side):
    quitter, survivor = relay().link().starting_with(side)
    send_until_stalled(survivor, payload(FLOOD))
    reset(quitter)
    expect_end(survivor, RESET)


@modes(vm=True, tls=True)
def test_writing_to_a_peer_that_has_closed_ends_in_a_reset(relay):
    proxy = relay()
    for closer, writer in proxy.both_ways():
        closer.close()
        expect_end(writer, EOF)
        with pytest.raises((BrokenPipeError, ConnectionResetError)):
            writer.sendall(payload(FLOOD))
    proxy.daemon.wait_for_baseline()


@modes(vm=True, tls=True, ktls=True)
def test_a_reset_after_a_half_close_is_passed_on(relay):
    for quitter, survivor in relay().both_ways():
        send_and_finish(quitter, b"question")
        expect_end(survivor, EOF, b"question")
        reset(quitter)
        survivor.send(b"answer")
        wait_for_reset(survivor)


@modes(vm=True, tls=True, ktls=True)
def test_an_answer_before_a_reset_reaches_a_slow_reader(relay):
    proxy = relay(window=4 * KIB)
    pairs = proxy.both_ways()
    for quitter, _ in pairs:
        quitter.sendall(payload(100_000))
        wait_until_acknowledged(quitter)
        reset(quitter)
    assert_idle(proxy.daemon.pid)
    for _, reader in pairs:
        expect_end(reader, RESET, payload(100_000))


@modes(vm=True)
def test_full_buffers_are_delivered_before_a_reset(relay, side):
    proxy = relay()
    quitter, reader = proxy.link().starting_with(side)
    taken = send_until_stalled(quitter, payload(FLOOD)) - unacknowledged(quitter)
    reset(quitter)
    assert_idle(proxy.daemon.pid)
    received, ending = read_to_end(reader)
    assert ending == RESET
    assert len(received) >= taken
    assert_same(received, payload(FLOOD)[:len(received)])


@modes(vm=True, tls=True)
def test_killing_the_proxy_resets_both_peers(relay):
    proxy = relay()
    quiet, busy = proxy.link(), proxy.link()
    quiet.exchange()
    background(busy.server.sendall, payload(256 * KIB))
    read_exactly(busy.client, 64 * KIB)
    proxy.daemon.kill()
    for peer in (*quiet, busy.client):
        assert read_to_end(peer)[1] == RESET


@modes(vm=True, tls=True)
def test_a_close_towards_a_tiny_window_loses_nothing(relay, side):
    sender, reader = relay(window=4 * KIB).link().starting_with(side)
    # With both directions finished the proxy closes, while its socket still holds bytes.
    reader.shutdown(socket.SHUT_WR)
    expect_end(sender, EOF)

    def send_and_close():
        with sender:
            sender.sendall(payload(10_000_000))

    background(send_and_close)
    expect_end(reader, EOF, payload(10_000_000))
