"""Short connections to a server on another host do not use up the local ports.

Loopback hides this, since there the kernel reuses ports in TIME_WAIT by itself. The port range is
narrowed only so that the tests need fewer connections.
"""

import socket

import pytest

from harness.control import Control
from harness.network import HOST_IP, PROXY_IP
from harness.peers import echo
from harness.process import assert_idle
from harness.streams import EOF, background, expect_end, read_exactly, send_and_finish
from harness.wait import wait_until

SERVER = f"{HOST_IP['server']}:7001"
NO_PORT = "no local port is free"


class Scene:
    def __init__(self, spliced, network, folder):
        self.network, self.proxy, self.far = network, network.proxy, network.hosts["server"]
        self._spliced = spliced
        self.bind = f"unix:{folder}/front"
        self.ports = []

    def start(self, port_count, upstream="", bind=None):
        self.bind = bind or self.bind
        self.proxy.run("sysctl", f"net.ipv4.ip_local_port_range=40000 {39999 + port_count}")
        self.far.peers.serve(self._echo, SERVER)
        self.daemon = self._spliced.start(
            f"workers 2; log-level info\nlisten main {{ bind {self.bind}; to pool }}\n"
            f"upstream pool {{ server {SERVER}; {upstream} }}",
            prefix=self.proxy.prefix, user="nobody")

    def _echo(self, peer):
        self.ports.append(peer.getpeername()[1])
        echo(peer)

    def visit(self, count, clients=1):
        """Each client closes first, so the daemon closes first towards the server."""
        def one_after_another():
            for _ in range(count // clients):
                with socket.socket(socket.AF_UNIX) as client:
                    self.proxy.peers.adopt(client).connect(self.bind.removeprefix("unix:"))
                    send_and_finish(client, b"request")
                    expect_end(client, EOF, b"request")

        for running in [background(one_after_another) for _ in range(clients)]:
            running.result()

    def server(self):
        return Control(self.daemon).status()["upstreams"][0]["servers"][0]


@pytest.fixture
def scene(spliced, network, folder):
    return Scene(spliced, network, folder)


@pytest.mark.vm
@pytest.mark.parametrize("upstream", ["", f"source {PROXY_IP['server']}"], ids=["any", "source"])
def test_more_connections_than_ports_all_succeed(scene, upstream):
    scene.start(100, upstream)
    scene.visit(300)
    assert len(scene.ports) == 300 and scene.server()["connect_failures"] == 0


def test_other_programs_still_find_free_ports(scene):
    scene.start(3000)
    scene.visit(3200)
    assert not scene.daemon.log.find(NO_PORT)
    for _ in range(100):
        scene.proxy.peers.connect(SERVER)
        scene.proxy.peers.adopt(scene.proxy.new_socket(socket.AF_INET)).bind(("0.0.0.0", 0))


def test_a_low_rate_leaves_the_choice_to_the_kernel(scene):
    scene.start(20000)
    scene.visit(100)
    wait_until(lambda: scene.proxy.run("ss", "-Htn", "state", "time-wait").count("\n") == 100,
               "every port to stay in TIME_WAIT")


def test_the_ports_to_reuse_outlast_upgrades(scene):
    scene.start(100)
    for _ in range(5):
        scene.visit(100)
        Control(scene.daemon).upgrade()
    assert scene.server()["connect_failures"] == 0


def test_ports_that_another_dialler_left_in_time_wait_are_used_unless_reserved(scene):
    scene.start(60)
    scene.proxy.run("sysctl", "net.ipv4.ip_local_reserved_ports=40000,40010-40028")
    for _ in range(40):
        with scene.proxy.new_socket(socket.AF_INET) as other:
            other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            scene.proxy.peers.adopt(other).connect((HOST_IP["server"], 7001))
            send_and_finish(other, b"request")
            expect_end(other, EOF, b"request")
    scene.visit(60, clients=20)
    assert len(scene.ports) == 100
    assert not set(scene.ports) & {40000, *range(40010, 40029)}


def test_reuse_passes_nat_packet_loss_and_syn_cookies(scene):
    scene.far.run("sysctl", "net.ipv4.tcp_syncookies=2")
    scene.proxy.run("ip", "address", "add", "203.0.113.9", "dev", "lo")
    scene.far.run("ip", "route", "add", "203.0.113.9", "via", PROXY_IP["server"], "dev", "server",
                  "onlink", "rto_min", "20ms")
    scene.proxy.run("nft", """table ip nat { chain out {
        type nat hook postrouting priority 100; oifname server snat to 203.0.113.9; }; }""")
    # With SYN cookies, a server that has lost the ACK and the request does not recognize the FIN.
    scene.network.drop("server", "tcp flags & psh == 0 numgen inc mod 100 == 0")
    scene.start(200)
    scene.visit(640, clients=32)
    assert all(scene.network.dropped("server")) and len(set(scene.ports)) <= 200


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"])
def test_a_firewall_that_refuses_a_reused_port_costs_no_client(scene, verdict):
    scene.far.run("nft", f"""table inet strict {{
        set seen {{ type inet_service; flags dynamic; }}
        chain input {{
            type filter hook input priority 0
            tcp flags syn tcp sport @seen counter {verdict}
            tcp flags syn add @seen {{ tcp sport }}
        }}; }}""")
    scene.start(4000, "retries 0; connect-timeout 2s")

    def has_refused():
        scene.visit(64, clients=16)
        return "packets 0" not in scene.far.run("nft", "list chain inet strict input")

    wait_until(has_refused, "a port to be reused")
    assert scene.server()["connect_failures"] == 0


def test_without_timestamps_clients_wait_for_a_port_and_the_server_is_not_blamed(scene):
    scene.far.run("sysctl", "net.ipv4.tcp_timestamps=0")
    scene.start(50, "connect-timeout 1m")
    scene.visit(50)
    waiting = background(scene.visit, 20, 20)
    scene.daemon.log.wait_for(NO_PORT)
    assert_idle(scene.daemon.pid)
    scene.proxy.run("sysctl", "net.ipv4.ip_local_port_range=41000 41999")
    waiting.result()
    assert scene.server()["connect_failures"] == 0


def test_a_client_that_gets_no_port_in_time_ends_as_no_resources(scene):
    scene.start(10, "connect-timeout 200ms; on-down close")
    held = [scene.proxy.peers.connect(scene.bind) for _ in range(10)]
    wait_until(lambda: len(scene.ports) == 10, "the ports to be used up")
    assert scene.proxy.peers.outcome(scene.bind)[0] == b""
    closed = Control(scene.daemon).status()["listeners"][0]["closed"]
    assert closed["no-resources"] == 1 and scene.server()["connect_failures"] == 0
    for client in held:
        client.sendall(b"x")
        assert read_exactly(client, 1) == b"x"
