"""At the limits of connections, descriptors and pipes, clients wait and nothing breaks."""

import os
import time

from harness.modes import modes
from harness.process import assert_idle
from harness.streams import (
    EOF, KIB, MIB, background, events, expect_end, payload, reset, send_and_finish, transfer,
    unread)
from harness.wait import wait_steady, wait_until

LIMIT_WARNING = r"warn: .*connection limit"


@modes(vm=True)
def test_more_clients_than_descriptors(relay, peers):
    proxy = relay(descriptor_limit=128)
    early, start = proxy.link(), time.monotonic()
    clients = [peers.connect(proxy.address) for _ in range(150)]
    proxy.daemon.log.wait_for(LIMIT_WARNING)
    assert_idle(proxy.daemon.pid)
    early.exchange(4 * MIB)

    for number, client in enumerate(clients):
        send_and_finish(client, b"%d" % number)
    for _ in clients:
        with proxy.server.accept() as server:
            server.sendall(server.recv(100))
            expect_end(server, EOF)
    for number, client in enumerate(clients):
        expect_end(client, EOF, b"%d" % number)
    proxy.link().exchange()
    # The warning may come again every ten seconds, which a slow machine needs for this.
    assert len(proxy.daemon.log.find(LIMIT_WARNING)) <= 1 + (time.monotonic() - start) // 10


def test_max_connections_holds_across_workers(default_relay, peers):
    proxy = default_relay(top="max-connections 3", workers=4)
    links = [proxy.link() for _ in range(3)]
    for _ in range(8):
        peers.connect(proxy.address).sendall(b"waiting")
    proxy.daemon.log.wait_for(LIMIT_WARNING)
    assert_idle(proxy.daemon.pid)

    # Whichever worker frees a slot, exactly one client takes it, from any worker's queue.
    occupant = links.pop().server
    for _ in range(8):
        assert not events(proxy.server.listener, timeout=0.03)
        reset(occupant)
        occupant = proxy.server.accept()
        assert occupant.recv(100) == b"waiting"
    for link in links:
        link.exchange()


def test_stalled_streams_past_the_pipe_quota_arrive_whole(pipe_quota, relay, addresses):
    # Root has no quota. A unix socket's buffer is small and fixed, so few bytes stall a stream.
    proxy = relay(user="nobody" if os.geteuid() == 0 else None, to=addresses.new("abstract"))
    size = 512 * KIB
    links = [proxy.link() for _ in range(500)]
    streams = [memoryview(payload(MIB))[number:number + size] for number in range(len(links))]
    senders = [background(send_and_finish, link.client, stream)
               for link, stream in zip(links, streams)]
    wait_until(lambda: all(unread(link.server) for link in links), "every stream to start")
    assert max(wait_steady(lambda: [unread(link.server) for link in links], "the streams")) < size
    assert_idle(proxy.daemon.pid)

    client, server = proxy.link()
    transfer(client, server, payload(4 * MIB))
    for link, stream, sender in zip(links, streams, senders):
        expect_end(link.server, EOF, bytes(stream))
        sender.result()
