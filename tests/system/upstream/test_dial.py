"""A failed connect counts against a server only if the server caused it.

A connect ends when its client leaves.
"""

import collections

import pytest

from harness.control import Control
from harness.farm import assert_alive, name_of
from harness.streams import EOF, expect_end, reset, send_and_finish
from harness.wait import wait_until

BIND = "127.0.0.1:7000"


def start(spliced, namespace, upstream):
    return spliced.start(f"workers 2; log-level debug; listen main {{ bind {BIND}; to pool }}\n"
                         f"upstream pool {{ {upstream} }}", prefix=namespace.prefix)


@pytest.mark.parametrize("balance", ["round-robin", "first", "least-connections", "hash", "random"])
def test_servers_with_no_route_use_up_no_retry(spliced, namespace, balance):
    namespace.run("ip", "route", "add", "unreachable", "192.0.2.1")
    namespace.run("ip", "route", "add", "blackhole", "192.0.2.2")
    namespace.run("ip", "route", "add", "prohibit", "192.0.2.3")
    hosts = [f"[2001:db8::{i}]" for i in range(1, 9)] + [f"192.0.2.{i}" for i in range(1, 5)]
    namespace.peers.named_server("a", "127.0.0.1:7001")
    start(spliced, namespace, "".join(f"server {host}:7001; " for host in hosts) +
          f"server 127.0.0.1:7001; retries 0; balance {balance}")
    outcomes = collections.Counter(namespace.peers.outcome(BIND, f"127.0.0.{i}")
                                   for i in range(1, 41))
    assert outcomes == {(b"a", EOF): 40}


def test_a_dial_ends_when_no_server_has_a_route(spliced, namespace):
    daemon = start(spliced, namespace, "server 192.0.2.1:1; server [2001:db8::1]:1")
    assert namespace.peers.outcome(BIND)[0] == b""
    assert daemon.close_reason() == "connect-failed"


def test_a_missing_source_address_is_named_and_marks_no_server_down(spliced, namespace):
    for port in 7001, 7002:
        namespace.peers.named_server("a", f"127.0.0.1:{port}")
    daemon = start(spliced, namespace,
                   "server 127.0.0.1:7001; server 127.0.0.1:7002; source 192.0.2.9; retries 1")
    for count in range(1, 6):
        assert namespace.peers.outcome(BIND)[0] == b""
        assert daemon.close_reason(count) == "connect-failed"
    daemon.log.wait_for("no interface of this machine has the source address")
    servers = Control(daemon).status()["upstreams"][0]["servers"]
    assert [(server["state"], server["connect_failures"]) for server in servers] == [("up", 0)] * 2


def test_clients_that_reset_leave_the_queue_and_never_reach_the_server(farm):
    farm.start("a max-connections=1", "queue-timeout off")
    holder = farm.hold("a")
    for _ in range(5):
        client = farm.enqueue()
        client.sendall(b"request")
        reset(client)
        wait_until(lambda: farm.upstream()["queued"] == 0, "the queue to be empty")
    assert farm.daemon.close_reason(5) == "client-reset"

    # This client reaches the head of the queue at the same moment as it resets.
    late, patient = farm.enqueue(), farm.enqueue()
    with farm.daemon.paused():
        reset(late)
        reset(holder)
    assert name_of(patient) == "a" and len(farm["a"].sources) == 2
    assert_alive(patient)


def test_a_queued_client_that_has_only_finished_sending_is_served(farm):
    farm.start("a max-connections=1", "queue-timeout off")
    holder, client, witness = farm.hold("a"), farm.enqueue(), farm.enqueue()
    send_and_finish(client, b"request")
    reset(witness)
    wait_until(lambda: farm.upstream()["queued"] == 1, "the queue to be looked at")
    holder.close()
    expect_end(client, EOF, b"arequest")


def test_a_client_that_resets_ends_a_connect_that_hangs(farm, peers):
    farm.start(f"server {peers.silent_address()}", "connect-timeout off")
    client = peers.connect(farm.address)
    wait_until(farm.control.connections, "the client to be accepted")
    reset(client)
    assert farm.daemon.close_reason() == "client-reset"


def test_a_client_queues_for_a_full_server_if_the_free_ones_have_no_route(spliced, namespace):
    namespace.peers.named_server("a", "127.0.0.1:7001")
    daemon = start(spliced, namespace, "server 127.0.0.1:7001 max-connections=1; "
                   "server [2001:db8::1]:7001; retries 0; queue-timeout off")
    holder = namespace.peers.connect(BIND)
    assert name_of(holder) == "a"
    client = namespace.peers.connect(BIND)
    wait_until(lambda: Control(daemon).status()["upstreams"][0]["queued"] == 1, "it to queue")
    holder.close()
    assert name_of(client) == "a"
