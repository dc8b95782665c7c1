"""The new program relays while it loads its conf, and can still roll back after that."""

import contextlib
import json
import os
import signal
import socket
import time

import pytest

from harness.capture import lossless
from harness.control import Control
from harness.dns import TYPE_A, TYPE_AAAA
from harness.farm import CHECK, assert_alive, name_of
from harness.mirror import wait_for_mirrors
from harness.preread import hello, send_apart
from harness.relay import SIDES
from harness.streams import (
    EOF, MIB, RESET, assert_same, background, events, expect_end, payload, read_exactly, reset,
    send_and_finish)
from harness.tls import TlsPeer, client_context
from harness.wait import MAX_WAIT, wait_until

BROKEN = "no-such-directive\n"
FAILED = "upgrade failed"
NO_CONF = "no conf loads"


def open_for_reader(fifo):
    def try_open():
        with contextlib.suppress(OSError):
            return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)

    return open(wait_until(try_open, "a reader of the conf"), "w")


@contextlib.contextmanager
def loading(daemon, final_conf=None):
    """Starts an upgrade that passes its dry run.

    The new program then waits for the text of its conf until the block ends. Yields the caller.
    """
    path, fresh = daemon.conf_path, daemon.conf_path.with_suffix(".fresh")
    conf = path.read_text()
    final_conf = conf if final_conf is None else final_conf
    path.unlink()
    os.mkfifo(path)
    caller = background(Control(daemon).ask, {"command": "upgrade"})
    with open_for_reader(path) as fifo:
        os.mkfifo(fresh)
        fresh.rename(path)
        fifo.write(conf)
    with open_for_reader(path) as fifo:
        fresh.write_text(final_conf)
        fresh.rename(path)
        try:
            yield caller
        finally:
            fifo.write(final_conf)


def assert_outcome(caller, final_conf):
    answer = caller.result(MAX_WAIT)
    assert "no-such-directive" in answer["error"] if final_conf else answer["upgraded"], answer


both_outcomes = pytest.mark.parametrize("final_conf", [None, BROKEN], ids=["loads", "goes back"])


@both_outcomes
def test_open_connections_go_on_and_new_clients_wait(site, addresses, peers, authority, final_conf):
    secure = addresses.new()
    top = f"listen tls {{ bind {secure}; to {site.server}; tls {authority.issue()} }}"
    site.start(site.conf(top), errors=[FAILED])
    clients = [site.connect(), TlsPeer(peers.connect(secure), client_context())]
    assert_alive(*clients)
    with loading(site.daemon, final_conf) as caller:
        newcomer = peers.connect(site.address)
        newcomer.sendall(b"early")
        assert_alive(*clients)
        assert not events(newcomer, 0) and not caller.done()
    assert_outcome(caller, final_conf)
    assert read_exactly(newcomer, 5) == b"early"
    assert_alive(*clients)
    site.wait_for("connections_accepted_total", 3)


@pytest.mark.parametrize("how, final_conf", [("copy", None), ("splice", BROKEN)])
def test_no_byte_of_a_stream_or_its_mirror_is_lost_or_doubled(default_relay, folder, how,
                                                              final_conf):
    capture = folder / "capture"
    relay = default_relay(f"relay {how}\nmirror file {capture} buffer=64m")
    relay.daemon.allow_errors(FAILED)
    link, data, part = relay.link(), payload(18 * MIB), 6 * MIB
    # So each part is more than the kernel holds on the way to the server.
    link.server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MIB // 8)
    sending = background(send_and_finish, link.client, data)
    received = read_exactly(link.server, part)
    wait_until(lambda: capture.stat().st_size > part, "the capture to grow")
    with loading(relay.daemon, final_conf) as caller:
        received += read_exactly(link.server, part)
        wait_until(lambda: capture.stat().st_size > 2 * part, "the capture to grow")
    assert_outcome(caller, final_conf)
    assert_same(received + read_exactly(link.server, part), data)
    sending.result(MAX_WAIT)
    expect_end(link.server, EOF)
    send_and_finish(link.server, b"bye")
    expect_end(link.client, EOF, b"bye")
    wait_for_mirrors(relay.daemon)
    assert sum(Control(relay.daemon).status()["bytes"].values()) == len(data) + 3
    relay.daemon.stop()
    (flow,) = lossless(capture)
    for side, expected in zip(SIDES, [data, b"bye"]):
        assert_same(flow.streams[side].data, expected)


@both_outcomes
def test_a_connection_that_ends_meanwhile_is_logged_and_counted_once(site, folder, final_conf):
    log = folder / "access.log"
    site.start(site.conf(f"access-log {log} format=json"), errors=[FAILED])
    client = site.connect()
    with loading(site.daemon, final_conf) as caller:
        client.shutdown(socket.SHUT_WR)
        expect_end(client, EOF)
        wait_until(log.read_text, "its line")
    assert_outcome(caller, final_conf)
    assert [json.loads(line)["client_bytes"] for line in log.read_text().splitlines()] == [4]
    assert site.total("connections_closed_total", reason="done") == 1
    assert Control(site.daemon).status()["connections"] == 0


@both_outcomes
def test_no_client_is_timed_out_for_the_time_of_loading(farm, spliced, addresses, peers, authority,
                                                        final_conf):
    """One is in its hello, one is queued, and one is queued in a finisher."""
    routed, secure, timeout = addresses.new(), addresses.new(), 2
    farm.daemon = spliced.start(farm.conf("a max-connections=1", f"queue-timeout {timeout}s") + f"""
        listen tls {{ bind {secure}; to pool; tls {authority.issue()} }}
        listen routed {{
            bind {routed}; handshake-timeout {timeout}s; route sni=a.test to={farm['b'].address}
        }}""", errors=[FAILED])
    farm.control = Control(farm.daemon)
    holder, mid_hello, first = farm.hold("a"), peers.connect(routed), hello("a.test")
    send_apart(mid_hello, [first[:20]])
    queue = [TlsPeer(peers.connect(secure), client_context())]
    wait_until(lambda: farm.upstream()["queued"] == 1, "the client to be queued")
    queue.append(farm.enqueue())
    with loading(farm.daemon, final_conf) as caller:
        queue.append(peers.connect(farm.address))
        time.sleep(timeout + 0.2)
    assert_outcome(caller, final_conf)
    time.sleep(0.3)  # past the grace period that an overdue timeout gets
    mid_hello.sendall(first[20:])
    for client in queue:
        holder.close()
        assert name_of(holder := client) == "a"
    assert name_of(mid_hello) == "b"


@both_outcomes
def test_a_client_queued_in_a_finisher_still_leaves_when_it_resets(farm, spliced, peers, authority,
                                                                   final_conf):
    conf = farm.conf("a max-connections=1", "queue-timeout 1h")
    farm.daemon = spliced.start(conf.replace("to pool", f"to pool; tls {authority.issue()}"),
                                errors=[FAILED])
    farm.control = Control(farm.daemon)
    holder = TlsPeer(peers.connect(farm.address), client_context())
    assert name_of(holder) == "a"
    waiting = peers.connect(farm.address)
    TlsPeer(waiting, client_context())
    wait_until(lambda: farm.upstream()["queued"] == 1, "the client to be queued")
    with loading(farm.daemon, final_conf) as caller:
        time.sleep(0.3)  # nothing shows when the finisher has heard of the loading
    assert_outcome(caller, final_conf)
    assert farm.upstream()["queued"] == 1
    reset(waiting)
    wait_until(lambda: farm.upstream()["queued"] == 0, "the client to leave the queue")
    assert_alive(holder)


@pytest.mark.parametrize("bind, server", [("slow.test", "127.0.0.1"), ("127.0.0.1", "slow.test")],
                         ids=["bind", "server"])
def test_traffic_goes_on_while_dns_is_slow(namespace, name_server, spliced, bind, server):
    delay = 1
    name_server.records["slow.test"] = ["127.0.0.1"]
    namespace.peers.echo_server("127.0.0.1:81")
    daemon = spliced.start(f"listen main {{ bind {bind}:80; to {server}:81 }}",
                           prefix=namespace.prefix)
    client = namespace.peers.connect("127.0.0.1:80")
    assert_alive(client)
    name_server.delays = {("slow.test", kind): delay for kind in (TYPE_A, TYPE_AAAA)}
    asked = len(name_server.questions)
    caller = background(Control(daemon).upgrade)
    longest, last = 0, time.monotonic()
    end = last + MAX_WAIT
    # A server's name is looked up again only after the upgrade.
    while not caller.done() or len(name_server.questions) == asked:
        assert_alive(client)
        now = time.monotonic()
        longest, last = max(longest, now - last), now
        assert now < end
    assert caller.result()["pause_seconds"] < delay / 2
    assert_alive(client, namespace.peers.connect("127.0.0.1:80"))
    assert max(longest, time.monotonic() - last) < delay / 2


@pytest.mark.parametrize("old, new", [("127.0.0.1", "0.0.0.0"), ("0.0.0.0", "127.0.0.1")])
def test_clients_that_wait_on_a_port_that_moves_are_served(namespace, spliced, old, new):
    peers, conf = namespace.peers, "listen main {{ bind {}:80; to 127.0.0.1:81 }}".format
    peers.echo_server("127.0.0.1:81")
    daemon = spliced.start(conf(old), prefix=namespace.prefix)
    with loading(daemon, conf(new)) as caller:
        clients = [peers.connect("127.0.0.1:80") for _ in range(20)]
        strangers = [peers.connect("127.0.0.2:80")] if old == "0.0.0.0" else []
    assert_outcome(caller, None)
    assert_alive(*clients)
    for stranger in strangers:
        expect_end(stranger, RESET)
    assert Control(daemon).status()["connections"] == len(clients)


def test_a_rollback_keeps_health_and_admin_state(farm):
    farm.start("a", "b", "c", CHECK)
    farm.daemon.allow_errors(FAILED)
    farm.wait_for(a="up", b="up", c="up")
    farm.set_health("b", "down")
    farm.admin("drain", "c")
    for name in "abc":
        farm[name].answering.clear()
    with loading(farm.daemon, BROKEN) as caller:
        pass
    assert_outcome(caller, BROKEN)
    assert farm.each("state") == {"a": "up", "b": "down", "c": "draining"}
    for name in "abc":
        farm[name].answering.set()


@pytest.mark.parametrize("ending", ["mended", "term", "last connection"])
def test_a_file_that_both_confs_need_goes_after_the_dry_run(site, peers, folder, ending):
    networks = folder / "networks"
    networks.write_text("127.0.0.0/8\n")
    site.start(site.conf(inside=f"allow file:{networks}"), errors=[NO_CONF])
    client = site.connect()
    with loading(site.daemon) as caller:
        networks.unlink()
    assert str(networks) in caller.result(MAX_WAIT)["error"]
    site.daemon.log.wait_for(NO_CONF)
    assert_alive(client)
    if ending == "mended":
        newcomer = peers.connect(site.address)
        networks.write_text("127.0.0.0/8\n")
        assert_alive(newcomer, client)
        assert Control(site.daemon).status()["upgrades"]["succeeded"] == 1
        return
    if ending == "term":
        site.daemon.signal(signal.SIGTERM)
    else:
        client.close()
    site.daemon.wait(1)
