"""source client: the server sees the client's own address."""

import os
import socket

import pytest

from harness.control import Control
from harness.relay import Link
from harness.streams import MIB, RESET

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="joining namespaces needs root")

# The client, the proxy's two sides and the server. These exist only inside the namespaces.
HOSTS = {"-4": ("198.18.1.2", "198.18.1.1", "198.18.2.1", "198.18.2.2"),
         "-6": ("fd00:1::2", "fd00:1::1", "fd00:2::1", "fd00:2::2")}
MARK_REPLIES = """table inet spliced { chain prerouting {
    type filter hook prerouting priority mangle
    meta l4proto tcp socket transparent 1 meta mark set 1
}; }"""


def at(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def ip(namespace, line):
    namespace.run("ip", *line.split())


def conf(bind, *servers, top="", inside=""):
    return (f"workers 2; log-level debug; {top}\nlisten main {{ bind {bind}; to pool; {inside} }}\n"
            f"upstream pool {{ source client; {'; '.join(f'server {s}' for s in servers)} }}")


@pytest.fixture(params=HOSTS)
def family(request):
    return request.param


@pytest.fixture
def neighbours(family, namespace, new_namespace):
    """The client's and the server's namespace, each with the proxy as its gateway."""
    client, front, back, server = HOSTS[family]
    network = "/24" if family == "-4" else "/64 nodad"
    made = []
    for name, near, far in ("front", front, client), ("back", back, server):
        other = new_namespace()
        ip(namespace, f"link add {name} type veth peer name wire netns {other.pid}")
        for side, device, host in (namespace, name, near), (other, "wire", far):
            # A host finds no neighbour until its link-local address has passed duplicate
            # detection.
            side.run("sysctl", "-qew", f"net.ipv6.conf.{device}.accept_dad=0")
            ip(side, f"address add {host}{network} dev {device}")
            ip(side, f"link set {device} up")
        ip(other, f"{family} route add default via {near}")
        made.append(other)
    return made


@pytest.mark.parametrize("rule, top", [("port", ""), ("mark", "user nobody")])
def test_a_server_on_another_host(spliced, namespace, neighbours, family, rule, top):
    client, front, _, host = HOSTS[family]
    if rule == "mark":
        try:
            namespace.run("nft", MARK_REPLIES)
        except AssertionError as error:
            pytest.skip(f"nftables cannot match sockets here: {error}")
        ip(namespace, f"{family} rule add fwmark 1 lookup 100")
    else:
        ip(namespace, f"{family} rule add iif back from {host} ipproto tcp sport 5432 lookup 100")
    ip(namespace, f"{family} route add local default dev lo table 100")
    server = neighbours[1].peers.listen(at(host, 5432))
    daemon = spliced.start(conf("*:6432", server.address, top=top), prefix=namespace.prefix)
    assert (os.stat(f"/proc/{daemon.pid}").st_uid != 0) == bool(top)
    for _ in range(2):
        link = Link(neighbours[0].peers.connect(at(front, 6432)), server.accept())
        assert link.server.getpeername()[0] == client
        link.exchange(MIB)
        link.close()


@pytest.mark.parametrize("top", ["", "user nobody"])
def test_a_local_server_sees_the_address_from_a_proxy_header(spliced, namespace, family, top):
    client, front = HOSTS[family][:2]
    loopback = "127.0.0.1" if family == "-4" else "::1"
    ip(namespace, f"{family} rule add iif lo from {loopback} ipproto tcp sport 5432 lookup 100")
    ip(namespace, f"{family} route add local default dev lo table 100")
    server = namespace.peers.listen(at(loopback, 5432))
    spliced.start(conf("127.0.0.1:6432", server.address, top=top,
                       inside="accept-proxy from=127.0.0.1"), prefix=namespace.prefix)
    peer = namespace.peers.connect("127.0.0.1:6432")
    peer.sendall(f"PROXY TCP{family[1]} {client} {front} 1 2\r\n".encode())
    link = Link(peer, server.accept())
    assert link.server.getpeername()[0] == client
    link.exchange()


def test_a_client_of_the_other_family_does_not_count_against_the_servers(spliced, namespace):
    servers = [namespace.peers.named_server("a").address for _ in range(2)]
    daemon = spliced.start(conf("*:6432", *servers), prefix=namespace.prefix)
    for _ in range(4):
        assert namespace.peers.outcome("[::1]:6432") == (b"", RESET)
    assert daemon.close_reason(4) == "connect-failed"
    assert daemon.log.find("source client needs a server of the client's IP version")
    assert not daemon.log.find("is down")
    assert {s["state"] for s in Control(daemon).status()["upstreams"][0]["servers"]} == {"up"}


def test_each_client_finds_the_server_of_its_family(spliced, namespace):
    servers = [namespace.peers.serve(lambda peer: peer.sendall(peer.getpeername()[0].encode()),
                                     at(host, 5432)).address for host in ("127.0.0.1", "::1")]
    spliced.start(conf("*:6432", *servers), prefix=namespace.prefix)
    for host in ["::1"] * 8 + ["127.0.0.1"] * 8:
        assert namespace.peers.outcome(at(host, 6432))[0] == host.encode()


def test_a_unix_client_goes_with_the_proxys_address(spliced, namespace, addresses):
    server, bind = namespace.peers.listen(), addresses.new("unix")
    spliced.start(conf(bind, server.address), prefix=namespace.prefix)
    link = Link(namespace.peers.connect(bind), server.accept())
    assert link.client.family == socket.AF_UNIX and link.server.getpeername()[0] == "127.0.0.1"
    link.exchange()


def test_without_the_capability_it_refuses_to_start(spliced, addresses):
    daemon = spliced.run(conf(addresses.new(), addresses.new()), user="nobody", status=1)
    assert daemon.log.find("source client needs CAP_NET_RAW")
