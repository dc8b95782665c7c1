"""A socket that has served a short connection dials again, and is as good as a new one."""

import socket

import pytest

from harness.relay import Link
from harness.services import run
from harness.streams import EOF, KIB, MIB, RESET, expect_end, payload, read_exactly, send_and_finish
from harness.wait import wait_until

# Only connections that come within a millisecond and end within 20 leave a spare, so tests retry.
# A guest is too slow for that: test_kernel_facts.py shows there what the kernel must do.
BURST = 4
TRIES = 5


def sockets_of(daemon):
    return set(daemon.descriptors().values())


def link_on_a_spare(proxy, peers, link_after=None):
    """Or None, if there was none for it, or the machine was too slow this time."""
    with proxy.daemon.paused():
        clients = [peers.connect(proxy.address) for _ in range(BURST)]
        for client in clients:
            send_and_finish(client, b"old")
    servers = [proxy.server.accept() for _ in clients]
    for server in servers:
        expect_end(server, EOF, b"old")
    before = sockets_of(proxy.daemon)
    for server in servers:
        send_and_finish(server, b"stale")
    for client in clients:
        expect_end(client, EOF, b"stale")
    link = (link_after or proxy.link)()
    if len(sockets_of(proxy.daemon) - before) == 1:  # the client's
        return link
    link.close()
    proxy.daemon.wait_for_baseline()
    return None


@pytest.mark.parametrize("listen", ["", "keepalive off"])
def test_a_spare_carries_a_new_stream_and_still_resets_on_a_crash(default_relay, peers, listen):
    proxy = default_relay(listen, workers=1, log_level="info")
    link = wait_until(lambda: link_on_a_spare(proxy, peers), "a socket to be used again")
    link.server.sendall(b"a")
    link.server.send(b"!", socket.MSG_OOB)
    link.server.sendall(b"b")
    assert read_exactly(link.client, 3) == b"a!b"
    link.exchange(8 * MIB)
    proxy.daemon.kill()
    expect_end(link.server, RESET)


def test_a_spare_is_for_its_own_server_alone(default_relay, addresses, peers):
    other, bind = peers.listen(), addresses.new()
    proxy = default_relay(top=f"listen other {{ bind {bind}; to {other.address} }}", workers=1)
    for _ in range(TRIES):
        assert not link_on_a_spare(proxy, peers, lambda: Link(peers.connect(bind), other.accept()))


def test_no_spare_is_kept_without_timestamps(default_relay, namespace):
    run(*namespace.prefix, "sh", "-c", "echo 0 >/proc/sys/net/ipv4/tcp_timestamps")
    proxy = default_relay(workers=1, peers=namespace.peers, prefix=namespace.prefix)
    for _ in range(TRIES):
        assert not link_on_a_spare(proxy, namespace.peers)


def test_a_socket_that_still_owes_bytes_delivers_them(default_relay, peers):
    proxy = default_relay(workers=1, window=KIB)
    request = payload(12 * KIB)
    for burst in range(1, 11):
        with proxy.daemon.paused():
            for _ in range(BURST):
                send_and_finish(peers.connect(proxy.address), request)
        servers = [proxy.server.accept() for _ in range(BURST)]
        for server in servers:
            server.shutdown(socket.SHUT_WR)
        assert proxy.daemon.close_reason(burst * BURST) == "done"
        for server in servers:
            expect_end(server, EOF, request)


def test_a_spare_is_not_used_where_the_source_is_chosen(spliced, addresses, peers):
    server = peers.serve(lambda peer: (peer.recv(1), peer.sendall(peer.getpeername()[0].encode())))
    plain, bound = addresses.new(), addresses.new()
    daemon = spliced.start(f"""workers 1
        listen plain {{ bind {plain}; to {server.address} }}
        listen bound {{ bind {bound}; to sourced }}
        upstream sourced {{ server {server.address}; source 127.0.0.9 }}""")
    for address, source in [(plain, b"127.0.0.1"), (bound, b"127.0.0.9")] * 20:
        with daemon.paused():
            clients = [peers.connect(address) for _ in range(BURST)]
            for client in clients:
                client.shutdown(socket.SHUT_WR)
        for client in clients:
            expect_end(client, EOF, source)
