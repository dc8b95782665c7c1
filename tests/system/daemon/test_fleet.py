"""Two nodes behind a keepalived address, set up as docs/upstreams.md says.

Each node is a network namespace. A third holds their bridge, the clients and the servers.
"""

import contextlib
import os
import re
import socket

import pytest
from harness.build import SOURCE, tool
from harness.streams import EOF, read_to_end
from harness.wait import wait_until

SHARED_IP = "192.0.2.100"
SERVERS = [f"192.0.2.1:{port}" for port in range(81, 86)]
CLIENTS = [f"192.0.2.{number}" for number in range(200, 230)]


def keepalived_conf():
    manual = (SOURCE / "docs/upstreams.md").read_text()
    conf = re.search(r"```\n(vrrp_script.*?)```", manual, re.S)[1]
    return conf.replace("nopreempt", "nopreempt\nversion 3\nadvert_int 0.3")


class Node:
    def __init__(self, number, own, hub, launcher, services, servers):
        self.own = own
        hub.run("ip", "link", "add", f"node{number}", "up", "master", "hub", "type", "veth",
                "peer", "name", "eth0", "netns", str(own.pid))
        own.run("ip", "address", "add", f"192.0.2.{10 + number}/24", "dev", "eth0")
        own.run("ip", "link", "set", "eth0", "up")
        self.daemon = launcher.start(
            f"workers {number}; metrics 127.0.0.1:9310; listen l {{ bind *:80; to u }}\n"
            f"upstream u {{ balance hash; {''.join(f'server {at}; ' for at in servers)} }}",
            prefix=own.prefix)
        folder = self.daemon.runtime_folder
        (folder / "keepalived.conf").write_text(keepalived_conf())
        self.keepalived = services.start(
            [*own.prefix, tool("env"), "no_proxy=*", tool("keepalived"), "--dont-fork", "--vrrp",
             "--log-console", "--no-syslog", f"--use-file={folder}/keepalived.conf",
             f"--pid={folder}/main.pid", f"--vrrp_pid={folder}/vrrp.pid"])

    def has_address(self):
        return f" {SHARED_IP}/" in self.own.run("ip", "address")


@pytest.fixture
def nodes(namespace, new_namespace, spliced, services):
    if os.geteuid() != 0:
        pytest.skip("only root can join namespaces with a veth pair")
    tool("curl")
    namespace.run("ip", "link", "add", "hub", "up", "type", "bridge")
    for ip in ["192.0.2.1", *CLIENTS]:
        namespace.run("ip", "address", "add", f"{ip}/24", "dev", "hub")
    for address in SERVERS:
        namespace.peers.named_server(address, address)
    # The order of the servers must not matter to the hash.
    return [Node(number, new_namespace(), namespace, spliced, services, servers)
            for number, servers in [(1, SERVERS), (2, SERVERS[::-1])]]


@pytest.mark.parametrize("death", ["machine", "process"])
def test_clients_of_a_dead_node_reach_the_same_servers_through_the_other(nodes, namespace, death):
    def server_of(client):
        # Until the address has moved, the client is refused or gets no answer.
        with contextlib.suppress(OSError), namespace.new_socket(socket.AF_INET) as peer:
            peer.settimeout(0.5)
            peer.bind((client, 0))
            peer.connect((SHARED_IP, 80))
            name, ending = read_to_end(peer)
            return ending == EOF and name.decode()

    def choices():
        return [wait_until(lambda: server_of(client), "an answer") for client in CLIENTS]

    def holders():
        return [node for node in nodes if node.has_address()]

    def logs():
        return "\n".join(str(node.keepalived.log) for node in nodes)

    wait_until(lambda: len(holders()) == 1, lambda: f"one node to take the address:\n{logs()}")
    before = choices()
    assert 2 < len(set(before)) and set(before) <= set(SERVERS)
    victim = holders()[0]
    if death == "machine":
        victim.own.run("ip", "link", "set", "eth0", "down")
    victim.daemon.kill()
    assert choices() == before
