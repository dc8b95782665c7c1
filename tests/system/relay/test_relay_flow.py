"""Bytes move promptly, in order and at the reader's pace, whatever their pattern."""

import os
import select
import socket
import threading
import time

import pytest

from harness import build
from harness.latency import assert_no_stall, timed
from harness.modes import modes
from harness.process import anonymous_memory, assert_idle
from harness.streams import (
    EOF, FLOOD, KIB, MIB, background, expect_end, payload, read_exactly, send_and_finish,
    send_until_stalled, transfer, unread)
from harness.wait import TIME_SCALE, wait_until


@modes(vm=True, tls=True)
def test_the_server_may_speak_first(relay):
    client, server = relay().link()
    transfer(server, client, b"220 mail.test ESMTP\r\n")


@pytest.mark.parametrize("pipe_size", [64 * KIB, MIB])
@modes(vm=True)
def test_ping_pong_never_stalls(relay, pipe_size):
    if pipe_size == MIB and TIME_SCALE > 1:
        pytest.skip("this machine takes as long for a MiB as a stall would")
    link = relay(top=f"pipe-size {pipe_size // KIB}k").link()
    # A new connection acknowledges at once, which would hide a stall.
    for _ in range(40):
        link.exchange(1)
    for size in [1, *(edge + step for edge in sorted({4 * KIB, 64 * KIB, pipe_size})
                      for step in (-1, 0, 1)), 1]:
        assert_no_stall(link, size)


@modes(vm=True, tls=True)
def test_both_directions_carry_bulk_at_once(relay):
    client, server = relay().link()
    upload = background(transfer, client, server, payload(16 * MIB, seed=1))
    transfer(server, client, payload(16 * MIB, seed=2))
    upload.result()


@modes(vm=True, tls=True)
def test_a_stalled_direction_leaves_the_other_free(relay, side):
    stalled, other = relay().link().starting_with(side)
    send_until_stalled(stalled, payload(FLOOD))
    transfer(other, stalled, payload(2 * MIB))


# A unix socket's buffer is full after a few hundred bytes that come singly, so with one the
# trickle itself backs up into the proxy.
@pytest.mark.parametrize("kind", ["ipv4", "unix"])
@modes(vm=True, tls=True)
def test_a_stalled_reader_costs_no_cpu_and_little_memory(relay, addresses, kind):
    proxy = relay(to=addresses.new(kind))
    sender, reader = proxy.link()
    data, trickled = payload(FLOOD), 2000
    before = anonymous_memory(proxy.daemon.pid)
    for offset in range(trickled):
        sender.sendall(data[offset:offset + 1])
        time.sleep(0.00002)
    assert_idle(proxy.daemon.pid)

    sent = trickled + send_until_stalled(sender, data[trickled:])
    assert_idle(proxy.daemon.pid)
    if not build.sanitized():
        assert anonymous_memory(proxy.daemon.pid) - before < 8 * MIB
    sender.shutdown(socket.SHUT_WR)
    expect_end(reader, EOF, data[:sent])


@pytest.mark.parametrize("lead", [3, MIB], ids=["quiet", "streaming"])
@modes(vm=True)
def test_an_urgent_byte_is_relayed_in_line(relay, lead):
    proxy = relay()
    (open_sender, open_reader), (done_sender, done_reader) = pairs = proxy.both_ways()
    for sender, reader in pairs:
        transfer(sender, reader, payload(lead))
    with proxy.daemon.paused():
        for sender, _ in pairs:
            sender.sendall(b"aaa")
            sender.send(b"!", socket.MSG_OOB)
            sender.sendall(b"bbb")
        done_sender.shutdown(socket.SHUT_WR)
    expect_end(done_reader, EOF, b"aaa!bbb")
    assert read_exactly(open_reader, 7) == b"aaa!bbb"
    assert_idle(proxy.daemon.pid)
    send_and_finish(open_sender, b"ccc")
    expect_end(open_reader, EOF, b"ccc")


@modes(vm=True)
def test_a_bulk_stream_never_starves_a_ping_pong(relay):
    proxy = relay(workers=1)
    bulk, chat = proxy.link(), proxy.link()
    enough = threading.Event()
    moved = 0

    # Neither peer copies a byte, so that the proxy is the slowest of the three.
    def flood():
        with open(os.memfd_create("zeros"), "r+b") as zeros:
            zeros.truncate(16 * MIB)
            while not enough.is_set():
                bulk.client.sendfile(zeros, 0)
                zeros.seek(0)
        bulk.client.shutdown(socket.SHUT_WR)

    def discard():
        nonlocal moved
        buffer = bytearray(4 * MIB)
        while count := bulk.server.recv_into(buffer, 0, socket.MSG_TRUNC):
            moved += count

    tasks = [background(flood), background(discard)]
    delays = []
    try:
        while (len(delays) < 100 or moved < 256 * MIB) and not any(task.done() for task in tasks):
            delays.append(timed(chat.exchange))
    finally:
        enough.set()
    for task in tasks:
        task.result()
    assert max(delays) < 2


@pytest.mark.vm
def test_sockets_are_served_in_order_of_arrival_and_streams_last(default_relay):
    proxy = default_relay(workers=1)
    stream, *chats = links = [proxy.link() for _ in range(12)]
    transfer(*stream, payload(4 * MIB))
    with select.epoll() as arrivals:
        for link in links:
            arrivals.register(link.server, select.EPOLLIN)
        with proxy.daemon.paused():
            for link in links:
                link.client.sendall(b"x")
        wait_until(lambda: all(unread(link.server) for link in links), "every byte")
        order = [fd for fd, _ in arrivals.poll(0)]
    assert order == [link.server.fileno() for link in (*chats, stream)]
