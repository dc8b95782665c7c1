"""Which server gets a datagram, and what happens when that server fails."""

import collections
import signal

import pytest

from harness.udp import exchange, first_with_data, header
from harness.wait import wait_until

MODES = ["session", "request", "one-way"]


def deliver(client, servers, data=b"hello"):
    client.send(data)
    server = first_with_data(servers)
    assert server.take() == data
    return servers.index(server)


@pytest.mark.parametrize("mode", MODES)
def test_every_balance_method(udp, mode):
    servers = udp.servers(3)
    udp.start(*servers, listen=f"datagrams {mode}")

    def spread(method, source=lambda number: "127.0.0.1"):
        udp.control.ask({"command": "kill", "filter": {"transport": "udp"}})
        udp.reload(*servers, listen=f"datagrams {mode}", upstream=f"balance {method}")
        return [deliver(udp.client(source=source(number)), servers) for number in range(60)]

    for method in ("round-robin", "least-connections"):
        assert collections.Counter(spread(method)) == {0: 20, 1: 20, 2: 20}, method
    assert set(spread("random")) == {0, 1, 2}
    assert set(spread("first")) == {0}
    for method in ("single", "hash", "hash sni"):
        assert len(set(spread(method))) == 1, method
    placed = spread("hash", lambda number: f"127.0.1.{number % 30}")
    assert placed[:30] == placed[30:] and len(set(placed)) > 1


@pytest.mark.parametrize("mode", MODES)
def test_a_server_in_slow_start_is_spared_while_another_is_warm(udp, mode):
    servers = udp.servers(2)
    udp.start(*servers, listen=f"datagrams {mode}", upstream="slow-start 1d")
    for action in ("drain", "enable"):
        udp.control.run("server", action, "pool/a")
    assert {deliver(udp.client(), servers) for _ in range(6)} == {1}
    udp.control.run("server", "drain", "pool/b")
    assert deliver(udp.client(), servers) == 0


@pytest.mark.vm
@pytest.mark.parametrize("mode", ["session", "request"])
def test_a_refused_datagram_reaches_another_server_once(udp, addresses, mode):
    server = udp.server()
    udp.start(addresses.new(), addresses.new(), server, listen=f"datagrams {mode}",
              upstream="balance first")
    for _ in range(5):
        exchange(udp.client(), server)
    udp.wait_for_states(a="down", b="down", c="up")
    assert not server.has_data() and udp.drops() == {}
    status = udp.control.json("status")
    [listener], [upstream] = status["listeners"], status["upstreams"]
    assert upstream["servers"][2]["client_bytes"] == listener["client_bytes"] > 0


def test_a_moved_session_sends_its_proxy_header_again(udp):
    first, second = udp.servers(2)
    udp.start(first, second, listen="accept-proxy from=127.0.0.1",
              upstream="balance first; send-proxy v2 once")
    client, sent = udp.client(), header("192.0.2.1")
    client.send(sent + b"1")
    assert first.take() == sent + b"1"
    udp.control.run("server", "disable", "pool/a")
    for data in (b"2", b"3"):
        client.send(sent + data)
    assert [second.take(), second.take()] == [sent + b"2", b"3"]


def test_a_request_that_every_server_refuses_fails(udp, addresses):
    udp.start(addresses.new(), addresses.new(), listen="datagrams request")
    udp.client().send(b"ask")
    assert udp.reasons() == ["connect-failed"]
    udp.wait_for_drops(unreachable=1)


def test_a_silent_server_gets_no_second_copy_and_is_not_proved_healthy(udp):
    servers = udp.servers(2)
    udp.start(*servers, listen="datagrams request timeout=500ms", upstream="balance first")
    udp.client().send(b"ask")
    assert udp.reasons() == ["response-timeout"]
    assert [server.take_all() for server in servers] == [[b"ask"], []]
    address, client = servers[0].address, udp.client()
    # Silence between refusals does not end their run.
    for ended in (3, 5, 7):
        servers[0].close()
        exchange(client, servers[1])
        servers[0] = udp.peer(address)
        deliver(client, servers)
        servers[1].take_all()
        assert udp.reasons(ended)[-1] == "response-timeout"
    udp.wait_for_states(a="down")


@pytest.mark.vm
def test_a_session_moves_when_its_servers_port_closes(udp):
    first, second = udp.servers(2)
    udp.start(first, second, upstream="balance first")
    client = udp.client()
    exchange(client, first)
    first.close()
    client.send(b"lost")
    udp.wait_for_drops(unreachable=1)
    exchange(client, second)
    assert [row["id"] for row in udp.control.connections()] == [1]


def test_a_session_outlasts_a_restart_of_its_only_server(udp):
    server = udp.server()
    udp.start(server)
    client, address = udp.client(), server.address
    source = exchange(client, server)[1]
    server.close()
    for count in range(1, 6):
        client.send(b"lost")
        udp.wait_for_drops(unreachable=count)
    assert exchange(client, udp.peer(address))[1] == source


def test_one_way_leaves_a_server_whose_port_is_closed(udp, addresses):
    server = udp.server()
    udp.start(addresses.new(), server, listen="datagrams one-way", upstream="balance first")
    client = udp.client()
    for count in (1, 2, 3):
        client.send(b"lost")
        udp.wait_for_drops(unreachable=count)
    udp.wait_for_states(a="down")
    deliver(client, [server])


def test_sessions_stay_on_a_drained_or_removed_server_and_leave_a_disabled_one(udp):
    a, b, c = servers = udp.servers(3)
    udp.start(*servers, upstream="balance first")
    old, new = udp.client(), udp.client()
    before = exchange(old, *servers)
    udp.control.run("server", "drain", "pool/a")
    assert exchange(old, *servers) == before and exchange(new, *servers)[0] is b
    udp.control.run("server", "disable", "pool/b")
    assert exchange(new, *servers)[0] is c
    udp.reload(b)
    assert exchange(old, *servers) == before and exchange(new, *servers)[0] is c
    assert udp.ended(0) == []


def test_sessions_move_to_a_backup_when_a_check_fails(udp, peers):
    main, backup = udp.servers(2)
    checked = peers.named_server("", main.address)
    peers.named_server("", backup.address)
    udp.start(main, f"{backup.address} backup", upstream="check tcp interval=20ms fall=1")
    client = udp.client()
    assert exchange(client, main, backup)[0] is main
    checked.close()
    udp.wait_for_states(a="down")
    assert exchange(client, main, backup)[0] is backup


@pytest.mark.parametrize("mode", MODES)
def test_the_fallback_serves_when_no_server_does(udp, addresses, mode):
    spare = udp.server()
    udp.start(addresses.new(), listen=f"datagrams {mode}; fallback {spare.address}")
    if mode != "one-way":
        exchange(udp.client(), spare)
    udp.control.run("server", "disable", "pool/a")
    deliver(udp.client(), [spare])
    udp.reload(spare, listen=f"datagrams {mode}")
    udp.control.run("server", "disable", "pool/a")
    udp.client().send(b"lost")
    udp.wait_for_drops(no_server=1)


@pytest.mark.parametrize("mode", MODES)
def test_datagrams_wait_for_the_first_dns_answer(private_udp, name_server, mode):
    udp, server = private_udp, private_udp.peer("127.0.0.9:81")
    udp.start(server, listen=f"datagrams {mode}")
    name_server.records["app.test"] = ["127.0.0.9"]
    name_server.answering.clear()
    udp.daemon.conf_path.write_text(
        udp.conf(upstream="server app.test:81", listen=f"datagrams {mode}"))
    udp.daemon.signal(signal.SIGHUP)
    udp.daemon.log.wait_for("reloaded")
    client, sent = udp.client(), [b"1", b"", b"3"]
    for data in sent:
        client.send(data)
    wait_until(lambda: name_server.questions, "a query")
    assert not server.has_data()
    name_server.answering.set()
    assert [server.take() for _ in sent] == sent
    udp.daemon.baseline = None


@pytest.mark.parametrize("mode", MODES)
def test_datagrams_wait_for_the_first_check(udp, mode):
    server, checked = udp.servers(2)
    udp.start(f"{server.address} check-port={checked.getsockname()[1]}", listen=f"datagrams {mode}",
              upstream='check script transport=udp timeout=20s { send "up?"; expect "yes" }')
    client, sent = udp.client(), [b"1", b"", b"3"]
    for data in sent:
        client.send(data)
    assert checked.take() == b"up?"
    udp.wait_for_sessions({"session": 1, "request": 3, "one-way": 0}[mode])
    assert not server.has_data()
    checked.answer(b"yes")
    assert [server.take() for _ in sent] == sent


def test_a_session_waits_for_a_full_server_until_the_queue_timeout(udp):
    server = udp.server()
    udp.start(f"{server.address} max-connections=1", upstream="queue-timeout 50ms")
    exchange(udp.client(), server)
    udp.client().send(b"lost")
    assert udp.reasons() == ["queue-timeout"]
    udp.wait_for_drops(no_server=1)
    udp.reload(f"{server.address} max-connections=1")
    client = udp.client()
    for _ in range(3):
        client.send(bytes(50000))
    udp.wait_for_drops(no_server=1, hold_limit=1)
    udp.control.run("kill", "--id", 1)
    assert [len(server.take()) for _ in range(2)] == [50000] * 2


@pytest.mark.parametrize("mode", MODES)
def test_source_sets_the_address_that_a_server_sees(udp, mode):
    server = udp.server()
    udp.start(server, listen=f"datagrams {mode}", upstream="source 127.0.0.7")
    deliver(udp.client(), [server])
    assert server.sender[0] == "127.0.0.7"
    udp.reload(server, listen=f"datagrams {mode}", upstream="source 127.0.0.8")
    deliver(udp.client(), [server])
    assert server.sender[0] == "127.0.0.8"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("loopback, net", [("127.0.0.1", "192.0.2."), ("[::1]", "2001:db8::")])
def test_source_client_shows_the_server_each_clients_address(private_udp, namespace, mode,
                                                             loopback, net):
    udp, server = private_udp, private_udp.peer(f"{loopback}:81")
    family = "-6" if ":" in net else "-4"
    namespace.run("ip", family, *"rule add iif lo ipproto udp sport 81 lookup 100".split())
    namespace.run("ip", family, *"route add local default dev lo table 100".split())
    udp.start(server, listen=f"datagrams {mode}; accept-proxy from=127.0.0.1",
              upstream="source client")
    front = udp.client()
    for client in (f"{net}1", f"{net}2"):
        front.send(header(client) + b"ask")
        assert (server.take(), server.sender[0]) == (b"ask", client)
        if mode != "one-way":
            server.answer(b"answer")
            assert front.take() == b"answer"
