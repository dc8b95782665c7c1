"""Sessions, requests and one-way datagrams, and the PROXY header on each."""

import time

import pytest

from harness.addresses import port_of
from harness.preread import tlv
from harness.streams import payload
from harness.udp import exchange, header
from harness.wait import wait_until

SIZES = [0, 1, 1200, 1200, 1200, 700, 1200, 0, 0, 9000, 9000, 65507, 65507, 30000, 30000, 30000, 5]


def mixed():
    return [(bytes([number]) + payload(size))[:size] for number, size in enumerate(SIZES)]


@pytest.mark.parametrize("mode", ["session", f"request responses={len(SIZES)}", "one-way"])
def test_datagrams_of_any_size_arrive_whole_alone_and_in_order(udp, mode):
    server = udp.server()
    udp.start(server, listen=f"datagrams {mode}")
    client = udp.client()
    for batch in (mixed()[:12], mixed()[12:]):
        with udp.daemon.paused():
            for data in batch:
                client.send(data)
        assert [server.take() for _ in batch] == batch
    for data in mixed() if mode != "one-way" else []:
        server.answer(data)
        assert client.take() == data
    assert udp.drops() == {} and not server.has_data() and not client.has_data()


@pytest.mark.parametrize("front, back", [("ipv4", "ipv6"), ("ipv6", "ipv4")])
def test_each_client_keeps_one_source_port(udp, addresses, front, back):
    udp.address, server = addresses.new(front), udp.server(back)
    udp.start(server)
    clients = [udp.client() for _ in range(3)]
    sources = [exchange(client, server)[1] for client in clients]
    assert len(set(sources)) == 3
    assert [exchange(client, server)[1] for client in clients] == sources


@pytest.mark.parametrize("talker", ["client", "server"])
def test_either_side_alone_keeps_a_session_alive(udp, talker):
    server = udp.server()
    udp.start(server, listen="datagrams session idle-timeout=300ms")
    client = udp.client()
    source = exchange(client, server)[1]
    send, receiver = (client.send, server) if talker == "client" else (server.answer, client)
    for _ in range(20):
        time.sleep(0.02)
        send(b"more")
        assert receiver.take() == b"more"
    assert exchange(client, server)[1] == source
    assert udp.reasons() == ["idle-timeout"]
    exchange(client, server)


@pytest.mark.parametrize("source", ["", "source 127.0.0.1"], ids=["spare", "closed"])
@pytest.mark.parametrize("responses", [1, 2])
def test_a_request_ends_with_its_last_response(udp, responses, source):
    server = udp.server()
    udp.start(server, listen=f"datagrams request responses={responses}", upstream=source)
    client = udp.client()
    client.send(b"ask")
    server.take()
    with udp.daemon.paused():
        for data in (b"1", b"2", b"3"):
            server.answer(data)
    assert udp.reasons() == ["done"]
    udp.wait_for_drops(unexpected_answer=3 - responses)
    assert client.take_all() == [b"1", b"2"][:responses]


def test_a_flood_of_extra_answers_is_counted(udp):
    server = udp.server()
    udp.start(server, listen="datagrams request")
    udp.client().send(b"ask")
    server.take()
    with udp.daemon.paused():
        for _ in range(1000):
            server.answer(b"answer")
    wait_until(lambda: sum(udp.drops().values()) == 999, lambda: f"999 drops, not {udp.drops()}")


def test_answers_stay_apart_on_a_socket_that_requests_of_both_kinds_use(udp):
    """A request for one answer is read in a way that cannot tell datagrams that GRO has joined."""
    server = udp.server()
    udp.start(server, listen="datagrams request", workers=1)
    client = udp.client()
    for responses, sent in ((1, 1), (4, 4), (1, 2)):
        udp.reload(server, listen=f"datagrams request responses={responses}", workers=1)
        client.send(b"ask")
        server.take()
        with udp.daemon.paused():
            server.send_run(b"aa" * sent, 2, server.sender)
        assert [client.take() for _ in range(responses)] == [b"aa"] * responses
    udp.wait_for_drops(unexpected_answer=1)
    assert not client.has_data()


def test_each_request_has_its_own_server_and_port(udp):
    servers = udp.servers(2)
    udp.start(*servers, listen="datagrams request")
    client = udp.client()
    seen = [exchange(client, *servers) for _ in range(20)]
    assert [server for server, _ in seen].count(servers[0]) == 10
    assert len({source for _, source in seen}) >= 18


def test_a_late_answer_never_reaches_another_client(private_udp, namespace):
    udp, server = private_udp, private_udp.server()
    first, second = udp.client(), udp.client()
    namespace.run("sh", "-c", "echo 61000 61015 >/proc/sys/net/ipv4/ip_local_port_range")
    udp.start(server, listen="datagrams request timeout=50ms")
    first.send(b"ask")
    server.take()
    late = server.sender
    assert udp.reasons() == ["response-timeout"]
    udp.reload(server, listen="datagrams request")
    for _ in range(200):
        second.send(b"ask")
        server.take()
        server.sendto(b"late", late)
        server.answer(b"own")
        assert second.take() == b"own"
    assert not first.has_data()


def test_one_way_spreads_one_sender_and_drops_answers(udp):
    servers = udp.servers(3)
    udp.start(*servers, listen="datagrams one-way")
    client = udp.client()
    for number in range(90):
        client.send(b"%d" % number)
    shares = [[int(server.take()) for _ in range(30)] for server in servers]
    assert sorted(sum(shares, [])) == list(range(90))
    assert all(share == sorted(share) for share in shares)
    servers[0].answer(b"unasked")
    udp.wait_for_drops(unexpected_answer=1)
    assert not client.has_data() and udp.status()["connections"] == 0 and udp.ended(0) == []


@pytest.mark.parametrize("mode, once", [("session", ""), ("session", "once"), ("request", ""),
                                        ("one-way", "")])
def test_a_server_gets_the_proxy_header(udp, mode, once):
    server = udp.server()
    udp.start(server, listen=f"datagrams {mode}", upstream=f"send-proxy v2 {once}")
    client = udp.client()
    sent = header("127.0.0.1", "127.0.0.1", (port_of(client.address), port_of(udp.address)))
    with udp.daemon.paused():
        for data in (b"one", b"two", b""):
            client.send(data)
    later = b"" if once else sent
    assert [server.take() for _ in range(3)] == [sent + b"one", later + b"two", later]
    if not once:
        client.send(bytes(65507))
        udp.wait_for_drops(too_large=1)


def test_the_choice_of_tlvs_applies_to_datagrams(udp):
    server = udp.server()
    udp.start(server, listen="accept-proxy from=127.0.0.1", upstream="send-proxy v2 tlvs=none")
    udp.client().send(header("192.0.2.1", tlvs=tlv(0xE0, b"own")) + b"ask")
    assert server.take() == header("192.0.2.1") + b"ask"


def test_clients_behind_one_front_port_get_a_session_each(udp):
    server = udp.server()
    udp.start(server, listen="accept-proxy from=127.0.0.1; deny 192.0.2.3",
              upstream="send-proxy v2")
    front = udp.client()
    headers = [header("192.0.2.1", tlvs=tlv(0xE0, b"own")), header("2001:db8::2")]
    sources = []
    for sent in headers * 2:
        front.send(sent + b"ask")
        assert server.take() == sent + b"ask"
        sources.append(server.sender)
        server.answer(b"bare")
        assert front.take() == b"bare"
    assert sources[:2] == sources[2:] and sources[0] != sources[1]
    for bad in (b"", b"no header", headers[0][:20], header("192.0.2.3")):
        front.send(bad)
    udp.wait_for_drops(bad_proxy_header=3, denied=1)
    udp.client(source="127.0.0.2").send(headers[0])
    assert server.take().endswith(headers[0]) and udp.status()["connections"] == 3


def test_one_block_serves_tcp_and_udp(udp, peers):
    server = udp.server()
    peers.named_server("stream", server.address)
    udp.start(server, listen=f"bind {udp.address}")
    exchange(udp.client(), server)
    assert peers.outcome(udp.address)[0] == b"stream"


def test_routes_choose_by_the_clients_address(udp):
    servers = udp.servers(2)
    udp.start(servers[0], listen=f"route client=127.0.0.2 to={servers[1].address}")
    assert exchange(udp.client(), *servers)[0] is servers[0]
    assert exchange(udp.client(source="127.0.0.2"), *servers)[0] is servers[1]


@pytest.mark.parametrize("mode", ["session", "one-way"])
def test_coalesce_delivers_bursts_and_lone_datagrams(udp, mode):
    server = udp.server()
    udp.start(server, listen=f"datagrams {mode}; coalesce 1ms")
    client = udp.client()
    for count in (1, 150, 1, 2, 1):
        sent = [b"%d" % number for number in range(count)]
        for data in sent:
            client.send(data)
        assert [server.take() for _ in sent] == sent
    assert "anon_inode:[timerfd]" in dict(
        udp.daemon.descriptors().items() - udp.daemon.baseline.items()).values()
