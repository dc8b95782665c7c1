"""Choosing a server, failing to reach one, and finding one by name."""

import collections
import re

import pytest

from harness.addresses import port_of
from harness.relay import listener_conf
from harness.streams import EOF, RESET, background, events, expect_end, transfer
from harness.wait import wait_until


def test_round_robin_takes_turns_across_workers(spliced, addresses, peers):
    address = addresses.new()
    servers = "".join(f"server {peers.named_server(name).address} name={name}\n" for name in "abc")
    spliced.start(listener_conf(address, "pool", top=f"upstream pool {{\n{servers}}}", workers=4))
    names = b"".join(peers.outcome(address)[0] for _ in range(30))
    assert sorted(names[:3]) == list(b"abc")
    assert names == names[:3] * 10


@pytest.mark.parametrize("kind", ["ipv4", "unix"])
def test_a_failed_connect_resets_the_client_and_is_logged_sparingly(spliced, addresses, peers,
                                                                    kind):
    address, absent = addresses.new(), addresses.new(kind)
    daemon = spliced.start(listener_conf(address, absent))
    for outcome in [background(peers.outcome, address) for _ in range(50)]:
        assert outcome.result() == (b"", RESET)
    assert daemon.close_reason(50) == "connect-failed"
    assert 1 <= len(daemon.log.find(f"warn: .*cannot connect to .*{re.escape(absent)}")) < 25

    peers.named_server("back", absent)
    assert peers.outcome(address) == (b"back", EOF)


class Site:
    """A daemon in a namespace, whose main listener leads to a server called db.test."""

    def __init__(self, spliced, addresses, namespace):
        self.spliced, self.namespace, self.peers = spliced, namespace, namespace.peers
        self.address, self.port = addresses.new(), addresses.port()

    def serve(self, *hosts):
        for host in hosts:
            self.peers.named_server(host, f"{host}:{self.port}")

    def start(self, top=""):
        return self.spliced.start(listener_conf(self.address, f"db.test:{self.port}", top=top),
                                  prefix=self.namespace.prefix)

    def answer(self):
        return self.peers.outcome(self.address)[0].decode()


@pytest.fixture
def site(spliced, addresses, namespace, name_server):
    return Site(spliced, addresses, namespace)


def test_the_hosts_file_comes_before_dns(site, namespace, name_server):
    namespace.replace_file("/etc/hosts", "127.0.0.2 db.test\n")
    name_server.records["db.test"] = ["127.0.0.3"]
    site.serve("127.0.0.2", "127.0.0.3")
    site.start()
    assert [site.answer() for _ in range(4)] == ["127.0.0.2"] * 4


def test_each_address_of_a_name_is_a_server(site, addresses, name_server):
    site.port = port_of(addresses.new("ipv6"))
    name_server.records["db.test"] = ["127.0.0.2", "127.0.0.3", "::1"]
    site.serve("127.0.0.2", "127.0.0.3", "[::1]")
    name_server.ttl = 30
    site.start()
    answers = collections.Counter(site.answer() for _ in range(9))
    assert answers == {"127.0.0.2": 3, "127.0.0.3": 3, "[::1]": 3}


def test_a_slow_answer_delays_clients_but_not_the_start(site, name_server):
    name_server.records["db.test"] = ["127.0.0.2"]
    name_server.answering.clear()
    site.serve("127.0.0.2")
    site.start()
    client = site.peers.connect(site.address)
    wait_until(lambda: name_server.questions, "a question")
    assert not events(client, timeout=0.3)
    name_server.answering.set()
    expect_end(client, EOF, b"127.0.0.2")


def test_a_name_that_does_not_resolve_is_tried_again(site, addresses, name_server):
    other = addresses.new()
    daemon = site.start(f"listen other {{ bind {other}; to {site.peers.echo_server().address} }}")
    daemon.log.wait_for(r"warn: .*cannot resolve db\.test")
    assert site.peers.outcome(site.address) == (b"", RESET)
    assert daemon.close_reason() == "no-server"
    client = site.peers.connect(other)
    transfer(client, client, b"the rest works")

    site.serve("127.0.0.2")
    name_server.records["db.test"] = ["127.0.0.2"]
    wait_until(lambda: site.answer() == "127.0.0.2", "the name to be tried again")
