"""Every table has a bound, and every drop is counted."""

import pytest

from harness import build, metrics, process
from harness.farm import assert_alive
from harness.udp import exchange
from harness.wait import wait_until


@pytest.mark.parametrize("mode", ["session", "request", "one-way"])
def test_a_denied_client_is_only_counted(udp, mode):
    server = udp.server()
    udp.start(server, listen=f"datagrams {mode}; allow 127.0.0.2")
    denied = udp.client()
    denied.send(b"denied")
    udp.client(source="127.0.0.2").send(b"allowed")
    assert server.take() == b"allowed"
    udp.wait_for_drops(denied=1)
    assert not denied.has_data() and udp.ended(0) == []


@pytest.mark.parametrize("parts, reason", [
    ({"top": "max-connections 2"}, "connection_limit"),
    ({"listen": "max-connections 2"}, "listener_limit"),
    ({"listen": "max-connections 9 per-client=2"}, "client_limit"),
    ({"listen": "connection-rate 2/s"}, "rate_limit")], ids=lambda value: str(value)[-20:])
def test_a_limit_refuses_new_clients_and_keeps_answered_ones(udp, parts, reason):
    server = udp.server()
    udp.start(server, **parts)
    first, second, third = (udp.client() for _ in range(3))
    before = [exchange(client, server) for client in (first, second)]
    third.send(b"refused")
    udp.wait_for_drops(**{reason: 1})
    assert [exchange(client, server) for client in (first, second)] == before
    if reason != "rate_limit":
        udp.control.run("kill", "--id", 1)
        exchange(third, server)


@pytest.mark.parametrize("place", ["top", "listen"])
def test_a_flood_of_new_ports_harms_neither_tcp_nor_answered_sessions(udp, peers, place):
    server = udp.server()
    peers.echo_server(server.address)
    parts = {"top": "", "listen": f"bind {udp.address}\n"}
    parts[place] += "max-connections 20"
    udp.start(server, **parts)
    established = udp.client()
    before = exchange(established, server)

    def flood():
        for _ in range(50):
            with udp.client() as client:
                client.send(b"flood")
        assert udp.status()["connections"] <= 10 and udp.daemon.extra_descriptors() <= 11
        return len(udp.ended(0)) >= 18

    wait_until(flood, "unanswered sessions to be crowded out")
    assert set(udp.reasons()) == {"crowded-out"}
    assert_alive(*(peers.connect(udp.address) for _ in range(10)))
    established.send(b"still here")
    while server.take() != b"still here":
        continue
    assert server.sender == before[1]


def test_sessions_leave_some_local_ports_to_others(private_udp, namespace):
    udp, server = private_udp, private_udp.server()
    clients = [udp.client() for _ in range(15)]
    namespace.run("sh", "-c", "echo 61000 61015 >/proc/sys/net/ipv4/ip_local_port_range")
    udp.start(server)
    for client in clients[:14]:
        exchange(client, server)
    clients[14].send(b"refused")
    udp.wait_for_drops(connection_limit=1)


@pytest.mark.parametrize("sender", ["client", "server"])
def test_what_the_kernel_drops_is_counted(udp, sender):
    server = udp.server()
    udp.start(server, listen="socket-buffer 16k")
    client = udp.client()
    exchange(client, server)
    send, receiver = (client.send, server) if sender == "client" else (server.answer, client)
    with udp.daemon.paused():
        for _ in range(200):
            send(bytes(500))
    dropped = wait_until(udp.drops, "the kernel's count")["receive-buffer-full"]
    assert dropped + len(receiver.take_all()) == 200
    metrics.wait_for_total(udp.metrics, "spliced_datagrams_total", 2 + 200 - dropped)


@pytest.mark.vm
def test_a_closed_client_port_harms_no_other_client(udp):
    server = udp.server()
    udp.start(server)
    gone, alive = udp.client(), udp.client()
    sources = [exchange(client, server)[1] for client in (gone, alive)]
    gone.close()
    with udp.daemon.paused():
        for number in range(20):
            server.sendto(b"%d" % number, sources[number % 2])
    assert [int(alive.take()) for _ in range(10)] == list(range(1, 20, 2))
    assert exchange(alive, server)[1] == sources[1] and udp.drops() == {}


@pytest.mark.parametrize("is_answered", [True, False], ids=["answered", "unanswered"])
def test_an_idle_session_takes_one_descriptor_and_512_bytes(udp, is_answered):
    server = udp.server()
    udp.start(server)

    def add(numbers):
        for number in numbers:
            with udp.client(source=f"127.1.{number // 250}.{number % 250 + 1}") as client:
                client.send(bytes(100))
                server.take()
                if is_answered:
                    server.answer(b"")
                    client.take()
        return process.anonymous_memory(udp.daemon.pid)

    # The first ones also pay for what a worker has only once.
    first, count = (10, 100) if build.sanitized() else (700, 2000)
    before = add(range(first))
    each = (add(range(first, first + count)) - before) / count
    print(f"{each:.0f} bytes for each session")
    assert len(udp.daemon.descriptors().items() - udp.daemon.baseline.items()) == first + count
    assert build.sanitized() or each <= 512


def test_a_burst_of_large_datagrams_leaves_no_memory_behind(udp):
    if build.sanitized():
        pytest.skip("the sanitizer holds memory of its own")
    server = udp.server()
    udp.start(server)
    client, large = udp.client(), bytes(range(250)) * 240
    exchange(client, server)
    before = process.anonymous_memory(udp.daemon.pid)
    with udp.daemon.paused():
        for _ in range(40):
            client.send(large)
    assert server.take() == large
    wait_until(lambda: process.anonymous_memory(udp.daemon.pid) - before < 256 * 1024,
               "the memory to be freed")
    assert set(server.take_all()) <= {large}
    exchange(client, server)
