"""Several workers, through reloads and a shutdown."""

import signal

import pytest

from harness.udp import exchange, traffic
from harness.wait import wait_until

WORKERS = 3


def is_closed(udp, address):
    try:
        udp.peer(address).close()
    except OSError:
        return False
    return True


@pytest.mark.vm
@pytest.mark.parametrize("kind", ["ipv4", "ipv6"])
def test_clients_spread_over_workers_and_keep_their_sessions(udp, addresses, kind):
    udp.address, server = addresses.new(kind), udp.server()
    udp.start(server, workers=WORKERS)
    with traffic([udp.client() for _ in range(48)], server) as sources:
        udp.control.reload()
    assert all(len(seen) == 1 for seen in sources) and udp.status()["connections"] == 48
    sockets = {fd for fd, _ in udp.daemon.descriptors().items() - udp.daemon.baseline.items()}
    # The main thread may still watch a control connection.
    watchers = [fd for fd, name in udp.daemon.descriptors().items() if "eventpoll" in name
                and len(sockets & watched_by(udp.daemon.pid, fd)) > 2]
    assert len(watchers) == WORKERS


def watched_by(pid, epoll):
    with open(f"/proc/{pid}/fdinfo/{epoll}") as lines:
        return {int(line.split()[1]) for line in lines if line.startswith("tfd:")}


@pytest.mark.vm
@pytest.mark.parametrize("own, wildcard", [("127.0.0.1", "0.0.0.0"), ("[::1]", "[::]")])
def test_a_bind_moves_to_the_wildcard_and_back_under_traffic(private_udp, own, wildcard):
    udp, server = private_udp, private_udp.server()
    udp.start(server, bind=f"udp:{own}:53", workers=WORKERS)
    clients = [udp.client(f"{own}:53") for _ in range(12)]
    before = [exchange(client, server) for client in clients]
    with traffic(clients, server):
        for ip in [wildcard, own] * 10:
            udp.reload(server, bind=f"udp:{ip}:53", workers=WORKERS)
    assert [exchange(client, server) for client in clients] == before and udp.drops() == {}


def test_a_removed_bind_stays_open_for_its_sessions_only(udp, addresses):
    server, other = udp.server(), addresses.new()
    udp.start(server, workers=WORKERS)
    clients = [udp.client() for _ in range(2)]
    before = [exchange(client, server) for client in clients]
    udp.reload(server, bind=f"udp:{other}", workers=WORKERS)
    assert [exchange(client, server) for client in clients] == before
    udp.control.upgrade()
    assert [exchange(client, server) for client in clients] == before
    for _ in range(20):
        udp.client().send(b"refused")
    udp.wait_for_drops(not_listening=20)
    udp.control.run("kill", "--transport", "udp")
    wait_until(lambda: is_closed(udp, udp.address), "the old bind to close")
    exchange(udp.client(other), server)


def test_a_bind_that_comes_back_serves_new_clients_again(udp, addresses):
    server = udp.server()
    udp.start(server, workers=WORKERS)
    client = udp.client()
    before = exchange(client, server)
    udp.reload(server, bind=f"udp:{addresses.new()}", workers=WORKERS)
    udp.reload(server, workers=WORKERS)
    assert exchange(client, server) == before
    for _ in range(12):
        exchange(udp.client(), server)


def test_a_change_of_mode_applies_to_new_clients(udp):
    server = udp.server()
    udp.start(server, workers=WORKERS)
    old = udp.client()
    before = exchange(old, server)
    udp.reload(server, listen="datagrams request", workers=WORKERS)
    exchange(udp.client(), server)
    assert udp.reasons() == ["done"]
    asking = udp.client()
    asking.send(b"ask")
    server.take()
    udp.reload(server, listen="datagrams one-way", workers=WORKERS)
    server.answer(b"answer")
    assert asking.take() == b"answer" and exchange(old, server) == before
    asking.send(b"tell")
    assert server.take() == b"tell"
    udp.wait_for_sessions(1)


def test_a_graceful_shutdown_lets_requests_finish(udp):
    server = udp.server()
    udp.start(server, listen="datagrams request", workers=WORKERS)
    client = udp.client()
    client.send(b"ask")
    server.take()
    udp.daemon.signal(signal.SIGTERM)
    udp.daemon.log.wait_for("draining|shutting down|stopping")
    server.answer(b"answer")
    assert client.take() == b"answer"
    udp.daemon.wait()


def test_a_graceful_shutdown_ends_a_session_after_a_short_silence(udp):
    server = udp.server()
    udp.start(server, top="drain-timeout 1m", workers=WORKERS)
    client = udp.client()
    before = exchange(client, server)
    udp.daemon.signal(signal.SIGTERM)
    udp.daemon.log.wait_for("draining|shutting down|stopping")
    assert exchange(client, server) == before
    udp.daemon.wait()
    assert udp.reasons() == ["idle-timeout"]
