"""Addresses, offloads, sockets from systemd, privileges and port ranges."""

import os
import re
import socket
import time

import pytest

from harness import build, metrics
from harness.addresses import port_of
from harness.network import HOST_IP, PROXY_IP
from harness.streams import payload
from harness.udp import UDP_GRO, exchange
from harness.wait import TIME_SCALE


@pytest.mark.vm
@pytest.mark.parametrize("mode", ["session", "request"])
def test_a_wildcard_answers_from_the_address_that_was_asked(private_udp, namespace, mode):
    udp, server = private_udp, private_udp.server()
    for ip in ("2001:db8::1", "2001:db8::2"):
        namespace.run("ip", "address", "add", ip, "dev", "lo", "nodad")
    udp.start(server, bind="udp:*:53", listen=f"datagrams {mode}")
    for own, asked in [("127.0.0.1:0", ["127.0.0.2", "127.0.0.3"]),
                       ("[::1]:0", ["2001:db8::1", "2001:db8::2"])]:
        client = udp.peer(own)
        for ip in asked:
            client.sendto(ip.encode(), (ip, 53))
        questions = [(server.take(), server.sender) for _ in asked]
        with udp.daemon.paused():
            for data, source in questions:
                server.sendto(data, source)
        assert {(client.take().decode(), client.sender[0]) for _ in asked} == {
            (ip, ip) for ip in asked}


def test_link_local_clients_with_one_address_on_two_links_stay_apart(private_udp, network):
    udp, server = private_udp, private_udp.server()
    udp.start(server, bind="udp:*:53")
    clients = []
    for link, host in network.hosts.items():
        network.proxy.run("ip", "address", "add", "fe80::1/64", "dev", link, "nodad")
        host.run("ip", "address", "add", "fe80::2/64", "dev", link, "nodad")
        index = int(host.run("ip", "-o", "link", "show", link).split(":")[0])
        clients.append(udp.peer("[::]:4000", host))
        clients[-1].setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, link.encode())
        clients[-1].connect(("fe80::1", 53, 0, index))
    sources = [exchange(client, server)[1] for client in clients * 2]
    assert sources[:2] == sources[2:] and sources[0] != sources[1]


def cut(data, size):
    return [data[at:at + size] for at in range(0, len(data), size)]


@pytest.mark.vm
@pytest.mark.parametrize("has_gro", [False, True], ids=["plain", "gro"])
def test_runs_from_gso_senders_keep_their_boundaries(udp, has_gro):
    server = udp.server()
    udp.start(server)
    client = udp.client()
    exchange(client, server)

    def take_run(peer):
        data, controls, _, _ = peer.recvmsg(1 << 16, 64)
        return cut(data, int.from_bytes(controls[0][2], "little") if controls else len(data))

    runs = [(payload(12345), 1200), (payload(6400), 100), (payload(6400), 100), (b"abc", 1)]
    expected = [piece for data, size in runs for piece in cut(data, size)]
    for sender, receiver, to in [(client, server, ()), (server, client, (server.sender,))]:
        receiver.setsockopt(socket.IPPROTO_UDP, UDP_GRO, has_gro)
        with udp.daemon.paused():
            for data, size in runs:
                sender.send_run(data, size, *to)
        arrived = []
        while len(arrived) < len(expected):
            arrived += take_run(receiver)
        assert arrived == expected
    metrics.wait_for_total(udp.metrics, "spliced_datagrams_total", 2 + 2 * len(expected))


@pytest.mark.vm
@pytest.mark.parametrize("obstacle", ["mtu", "no-checksum-offload"])
def test_datagrams_go_singly_where_gso_is_refused(private_udp, network, obstacle):
    udp = private_udp
    for link, host in network.hosts.items():
        if obstacle == "mtu":
            for end in (network.proxy, host):
                end.run("ip", "link", "set", link, "mtu", "1000")
        else:
            network.proxy.run("ethtool", "-K", link, "tx", "off")
    server = udp.peer(f"{HOST_IP['server']}:53", network.hosts["server"])
    udp.start(server, bind=f"udp:{PROXY_IP['client']}:53")
    client = udp.client(f"{PROXY_IP['client']}:53", host=network.hosts["client"])
    exchange(client, server)
    sent = [bytes([number]) * size for number, size in enumerate(
        [300] * 5 + [1200] * 20 + [700] + [3000] * 3 + [300] * 5)]
    for send, receiver in [(client.send, server), (server.answer, client)]:
        with udp.daemon.paused():
            for data in sent:
                send(data)
        assert [receiver.take() for _ in sent] == sent
    exchange(client, server)
    assert udp.drops() == {}


@pytest.mark.parametrize("bound, asked", [
    ("127.0.0.1", ["127.0.0.1"]), ("0.0.0.0", ["127.0.0.2"]), ("[::]", ["127.0.0.2", "[::1]"])])
def test_a_socket_from_systemd_lasts_through_reload_and_upgrade(private_udp, bound, asked):
    udp, server = private_udp, private_udp.server()
    fd = udp.peer(f"{bound}:53").fileno()
    script = f'LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=front exec "$@" 3<&{fd}'
    udp.start(server, bind="systemd:front", workers=2, launch={
        "prefix": [*udp.namespace.prefix, "bash", "-c", script, "bash"], "pass_fds": [fd]})
    clients = [udp.client(f"{ip}:53") for ip in asked]
    before = [exchange(client, server) for client in clients]
    for change in (udp.control.reload, udp.control.upgrade, udp.control.reload):
        change()
        assert [exchange(client, server) for client in clients] == before
        for ip in asked:
            exchange(udp.client(f"{ip}:53"), server)


@pytest.mark.parametrize("how", ["user", "unprivileged"])
def test_it_works_without_root(udp, how, folder):
    if os.geteuid() != 0:
        pytest.skip("only root can change its user")
    server, top = udp.server(), "user nobody" if how == "user" else ""
    os.chmod(folder, 0o777)
    udp.start(server, top=top, workers=2, launch={"user": None if top else "nobody"})
    assert os.stat(f"/proc/{udp.daemon.pid}").st_uid != 0
    client = udp.client()
    before = exchange(client, server)
    udp.reload(server, top=top, workers=2, bind=f"udp:0.0.0.0:{port_of(udp.address)}")
    assert exchange(client, server) == before
    exchange(udp.client(), server)


@pytest.mark.parametrize("mode", ["session", "request", "one-way"])
def test_a_range_sends_each_port_to_its_own(private_udp, mode):
    udp = private_udp
    udp.start("127.0.0.2:*+1000", bind="udp:127.0.0.1:2000-2009", listen=f"datagrams {mode}",
              workers=2)
    servers = {port: udp.peer(f"127.0.0.2:{port + 1000}") for port in (2000, 2003, 2009)}
    client = udp.peer("127.0.0.1:0")
    # One closed port says nothing about the server's others.
    for count in range(1, 5):
        client.sendto(b"lost", ("127.0.0.1", 2005))
        udp.wait_for_drops(unreachable=count)
    for port, server in servers.items():
        client.sendto(b"%d" % port, ("127.0.0.1", port))
        assert int(server.take()) == port
        if mode != "one-way":
            server.answer(b"answer")
            assert (client.take(), client.sender[1]) == (b"answer", port)


def test_ten_thousand_ports_start_within_a_second_and_add_no_series(private_udp):
    def series():
        return len(re.findall("^spliced_", metrics.get(udp.metrics)[1], re.M))

    udp, server = private_udp, private_udp.peer("127.0.0.2:19999")
    started = time.monotonic()
    udp.start("127.0.0.2:*", bind="udp:127.0.0.1:10000-19999", workers=2)
    assert build.sanitized() or time.monotonic() - started < TIME_SCALE
    assert 10000 < len(udp.daemon.baseline) < 10050
    exchange(udp.client("127.0.0.1:19999"), server)
    many = series()
    udp.reload("127.0.0.2:*", bind="udp:127.0.0.1:19998-19999", workers=2)
    assert series() == many
