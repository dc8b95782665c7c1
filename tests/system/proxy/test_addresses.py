"""Every kind of address, on both sides."""

import re
import socket
from pathlib import Path

import pytest

from harness.addresses import KINDS, parse, port_of
from harness.relay import listener_conf
from harness.streams import EOF, MIB, expect_end, send_and_finish, transfer


def in_use(address):
    return rf"error: listen main: cannot bind {re.escape(address)}: Address in use"


@pytest.mark.parametrize("front, back", [
    *zip(KINDS, KINDS[1:] + KINDS[:1]), ("ipv6", "ipv4"), ("unix", "ipv6")])
def test_streams_and_half_closes_cross_address_families(relay, addresses, front, back):
    proxy = relay(bind=addresses.new(front), to=addresses.new(back))
    link = proxy.link()
    link.exchange(1)
    link.exchange(2 * MIB)
    for sender, receiver in link, link[::-1]:
        send_and_finish(sender, b"bye")
        expect_end(receiver, EOF, b"bye")
    assert proxy.daemon.close_reason() == "done"


@pytest.mark.parametrize("host", ["*", ""])
def test_a_wildcard_binds_both_families(spliced, addresses, namespace, host):
    port, peers = port_of(addresses.new("ipv6")), namespace.peers
    spliced.start(listener_conf(f"{host}:{port}", peers.named_server("hello").address),
                  prefix=namespace.prefix)
    for local in "127.0.0.1", "127.0.0.2", "[::1]":
        assert peers.outcome(f"{local}:{port}") == (b"hello", EOF)


def test_each_listener_keeps_its_own_binds_and_target(spliced, addresses, peers):
    first, second, third = addresses.new(), addresses.new("unix"), addresses.new()
    spliced.start(f"""
        listen a {{ bind {first}; bind {second}; to {peers.named_server("a").address} }}
        listen b {{ bind {third}; to {peers.named_server("b").address} }}
    """)
    assert [peers.outcome(address)[0] for address in (first, second, third)] == [b"a", b"a", b"b"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_address_in_use_is_named_and_left_alone(spliced, addresses, peers, kind):
    taken = peers.named_server("owner", addresses.new(kind)).address
    daemon = spliced.run(listener_conf(taken, addresses.new()), status=1)
    assert daemon.log.find(in_use(taken))
    assert not daemon.log.find("ready")
    assert peers.outcome(taken) == (b"owner", EOF)


@pytest.mark.parametrize("kind", ["ipv4", "unix"])
def test_a_second_daemon_cannot_share_an_address(spliced, addresses, peers, kind):
    address = addresses.new(kind)
    conf = listener_conf(address, peers.echo_server().address)
    spliced.start(conf)
    assert spliced.run(conf, status=1).log.find(in_use(address))
    client = peers.connect(address)
    transfer(client, client, b"still the first")


def test_a_restart_binds_a_port_in_time_wait(spliced, addresses, peers):
    address = addresses.new()
    conf = listener_conf(address, peers.named_server("hello").address)
    for _ in range(2):
        daemon = spliced.start(conf)
        assert peers.outcome(address) == (b"hello", EOF)
        daemon.stop()


def test_a_stale_socket_file_is_replaced_and_removed_at_exit(default_relay, addresses):
    address = addresses.new("unix")
    path = Path(parse(address)[1])
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    proxy = default_relay(bind=address)
    link = proxy.link()
    link.exchange()
    link.close()
    proxy.daemon.stop()
    assert not path.exists()


def test_a_plain_file_is_never_replaced_by_a_socket(spliced, addresses, folder):
    path = folder / "notes"
    path.write_text("precious")
    daemon = spliced.run(listener_conf(f"unix:{path}", addresses.new()), status=1)
    assert daemon.log.find(f"error: .*{path}")
    assert path.read_text() == "precious"
