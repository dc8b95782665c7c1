"""Connections that cannot move end in a child of the old program, under the new one's control."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import metrics
from harness.control import Control
from harness.farm import CHECK, assert_alive, name_of
from harness.preread import hello, send_apart
from harness.process import assert_idle, children, descriptors, status_field
from harness.relay import Link, listener_conf
from harness.streams import (
    EOF, FLOOD, KIB, MIB, RESET, assert_same, background, events, expect_end, payload, read_exactly,
    reset, send_and_finish, send_until_stalled, transfer)
from harness.tls import VERSIONS, TlsMode, TlsPeer, TlsRelays, client_context
from harness.wait import MAX_WAIT, wait_until


@pytest.fixture(params=["client", "server", "both"])
def any_relay(request, default_relay, authority):
    return TlsRelays(default_relay, authority, TlsMode(request.param))


@pytest.fixture
def relay(default_relay, authority):
    return TlsRelays(default_relay, authority, TlsMode("client"))


@pytest.fixture
def hold(farm, peers, authority):
    """Starts the farm with TLS to its clients. Returns a function that connects a client."""
    def start(*lines):
        conf = farm.conf(*lines).replace("to pool", f"to pool; tls {authority.issue()}")
        farm.conf = lambda: conf
        farm.start()
        return connect

    def connect(expected=None):
        client = TlsPeer(peers.connect(farm.address), client_context())
        assert expected is None or name_of(client) == expected
        return client

    return start


def upgrade(daemon, *held):
    """Upgrades, and checks how many connections each finisher holds.

    Returns the newest one's PID.
    """
    control = Control(daemon)
    control.upgrade()
    finishers = control.ask({"command": "status"})["finishers"]
    assert tuple(each["connections"] for each in finishers) == held
    return finishers[-1]["pid"]


def test_a_tap_says_that_it_cannot_see_into_a_finisher(farm, hold, tap):
    connect = hold("a")
    old = connect("a")
    upgrade(farm.daemon, 1)
    connect("a")
    running = tap(farm.daemon, "-w", os.devnull)
    assert running.matched == 2
    running.log.wait_for("1 stayed in a finisher")
    transfer(old, old, b"ping")
    wait_until(lambda: farm.control.status()["taps"][0]["dropped_bytes"], "the finisher's report")
    running.stop()
    assert running.log.find("in a finisher count as lost")


def wait_for_state(daemon, state):
    wait_until(lambda: state in [each["state"] for each in Control(daemon).connections()], state)


def wait_for_no_finisher(daemon):
    wait_until(lambda: not Control(daemon).status()["finishers"] and not children(daemon.pid),
               "the finishers to end")


def finish(link):
    for sender, receiver in link, reversed(link):
        send_and_finish(sender, b"bye")
        expect_end(receiver, EOF, b"bye")


def expect_resets(link):
    for peer in link:
        expect_end(peer, RESET)


def test_busy_streams_finish_and_are_counted_and_logged_once(any_relay, folder):
    proxy = any_relay(top=f"access-log {folder}/access.log format=json", log_level="info")
    link, data = proxy.link(), payload(8 * MIB)
    link.exchange(100)
    moving = [background(transfer, *ends, data) for ends in (link, reversed(link))]
    for _ in range(2):
        upgrade(proxy.daemon, 1)
    for each in moving:
        each.result()
    transfer(*link, b"more")
    finish(link)
    wait_for_no_finisher(proxy.daemon)
    expected = {"client_bytes": len(data) + 107, "server_bytes": len(data) + 103}
    (listener,) = Control(proxy.daemon).status()["listeners"]
    assert expected.items() <= listener.items()
    assert sum(listener["tls_sessions"].values()) == sum(isinstance(end, TlsPeer) for end in link)
    proxy.daemon.stop()
    (line,) = (folder / "access.log").read_text().splitlines()
    assert (expected | {"id": 1, "reason": "done"}).items() <= json.loads(line).items()


def test_stalled_streams_finish(any_relay):
    proxy = any_relay()
    link, data = proxy.link(), payload(FLOOD)
    sent = [send_until_stalled(peer, data) for peer in link]
    assert_idle(upgrade(proxy.daemon, 1))
    assert_same(read_exactly(link.server, sent[0]), data[:sent[0]])
    assert_same(read_exactly(link.client, sent[1]), data[:sent[1]])
    finish(link)


@pytest.mark.vm
@pytest.mark.parametrize("version", VERSIONS)
def test_kernel_tls_finishes(kernel_tls, default_relay, authority, version):
    proxy = TlsRelays(default_relay, authority, TlsMode("both", version))()
    link = proxy.link()
    link.exchange(100)
    moving = background(link.exchange, MIB)
    upgrade(proxy.daemon, 1)
    moving.result()
    link.exchange(100 * KIB)
    finish(link)
    wait_for_no_finisher(proxy.daemon)
    assert Control(proxy.daemon).status()["listeners"][0]["tls_sessions"]["kernel"] == 2


class Interrupted:
    """A socket that calls a function once its first flight has been answered."""

    def __init__(self, raw, function):
        self._raw, self._pending = raw, [function]

    def recv(self, size):
        received = self._raw.recv(size)
        while self._pending:
            self._pending.pop()()
        return received

    def __getattr__(self, name):
        return getattr(self._raw, name)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_handshake_with_a_client_goes_on(default_relay, authority, peers, version):
    proxy = TlsRelays(default_relay, authority, TlsMode("client", version))("handshake-timeout 1m")
    raw = Interrupted(peers.connect(proxy.address), lambda: upgrade(proxy.daemon, 1))
    finish(Link(TlsPeer(raw, proxy.client_tls), proxy.server.accept()))
    assert proxy.daemon.close_reason() == "done"
    (listener,) = Control(proxy.daemon).status()["listeners"]
    assert (listener["client_bytes"], sum(listener["tls_sessions"].values())) == (3, 1)


def test_a_client_that_has_yet_to_say_hello_is_served(relay, peers):
    proxy = relay("handshake-timeout 1m")
    raw = peers.connect(proxy.address)
    wait_for_state(proxy.daemon, "handshaking")
    Control(proxy.daemon).upgrade()
    finish(Link(TlsPeer(raw, proxy.client_tls), proxy.server.accept()))


def test_a_handshake_with_a_server_goes_on(default_relay, authority, peers):
    proxy = TlsRelays(default_relay, authority, TlsMode("server"))(top="connect-timeout 1m")
    client, raw = peers.connect(proxy.address), proxy.server.accept()
    assert events(raw, timeout=MAX_WAIT)
    upgrade(proxy.daemon, 1)
    finish(Link(client, TlsPeer(raw, proxy.server_tls)))
    assert proxy.daemon.close_reason() == "done"
    (server,) = Control(proxy.daemon).status()["upstreams"][0]["servers"]
    assert (server["connected"], server["connections"], server["client_bytes"]) == (1, 0, 3)


def test_a_dial_for_a_tls_client_goes_on(relay, peers):
    server = peers.listen(backlog=0)
    peers.connect(server.address)
    proxy = relay.relays(f"tls {relay.authority.issue()}", target=server.address,
                         top="connect-timeout 1m")
    client = TlsPeer(peers.connect(proxy.address), client_context())
    wait_for_state(proxy.daemon, "connecting")
    upgrade(proxy.daemon, 1)
    server.accept()
    finish(Link(client, server.accept()))


def test_a_finisher_is_shown_stays_idle_and_holds_only_its_own(relay, addresses, peers, folder):
    plain, server, scraped = addresses.new(), peers.listen(), addresses.new()
    proxy = relay("mirror file capture.pcapng", top=f"""metrics {scraped}; access-log {folder}/log
        listen plain {{ bind {plain}; to {server.address} }}""")
    link, moved = proxy.link(), Link(peers.connect(plain), server.accept())
    for each in link, moved:
        each.exchange(MIB)
    pid, control = upgrade(proxy.daemon, 1), Control(proxy.daemon)
    assert Path(f"/proc/{pid}/comm").read_text() == "spliced-finish\n"
    assert str(pid) in control.run("status").stdout.partition("FINISHER")[2].split()
    assert metrics.total(scraped, "spliced_finishers") == 1
    assert sorted(each["listener"] for each in control.connections()) == ["main", "plain"]
    assert_idle(pid)
    assert_idle(proxy.daemon.pid)

    names = descriptors(pid)
    held = {name for name in names.values() if not name.startswith("anon_inode:")}
    held -= {names[number] for number in range(3)}
    assert not held & {*proxy.daemon.descriptors().values(), *proxy.daemon.pipes()}
    # The connection's two sockets, and the socket to the daemon.
    assert [name[:7] for name in held if not name.startswith("pipe:")] == ["socket:"] * 3
    reset(moved.client)
    expect_end(moved.server, RESET)
    link.exchange()


def test_a_timeout_still_runs(relay):
    proxy = relay("idle-timeout 2s")
    link = proxy.link()
    Control(proxy.daemon).upgrade()
    expect_resets(link)
    assert proxy.daemon.close_reason() == "idle-timeout"


def test_each_upgrade_may_leave_a_finisher(relay):
    proxy = relay()
    links = [proxy.link()]
    upgrade(proxy.daemon, 1)
    links += [proxy.link(), proxy.link()]
    upgrade(proxy.daemon, 1, 2)
    links.append(proxy.link())
    upgrade(proxy.daemon, 1, 2, 1)
    for link in links[1:3]:
        finish(link)
    proxy.daemon.log.wait_for(r"finisher \d+ has ended")
    upgrade(proxy.daemon, 1, 1)
    for link in links[0], links[3]:
        finish(link)
    wait_for_no_finisher(proxy.daemon)
    assert sum(Control(proxy.daemon).status()["bytes"].values()) == 4 * 6


def test_its_connections_count_towards_the_global_limit(relay, peers):
    proxy = relay(top="max-connections 1")
    link = proxy.link()
    upgrade(proxy.daemon, 1)
    waiting = background(proxy.link)
    with pytest.raises(TimeoutError):
        waiting.result(0.3)
    finish(link)
    waiting.result().exchange()


def test_its_connections_count_towards_a_servers_limit(farm, hold):
    connect = hold("a max-connections=1", "queue-timeout 1m")
    holder = connect("a")
    upgrade(farm.daemon, 1)
    waiting = connect()
    wait_until(lambda: farm.upstream()["queued"] == 1, "the client to be queued")
    holder.close()
    assert name_of(waiting) == "a"


@pytest.mark.parametrize("upgrades", [1, 2])
def test_its_queued_clients_keep_their_order_and_the_limit_holds(farm, hold, upgrades):
    def enqueue():
        queue.append(connect())
        wait_until(lambda: farm.upstream()["queued"] == len(queue), "the client to be queued")

    connect, queue = hold("a max-connections=1", "queue-timeout 1m"), []
    holder = connect("a")
    if upgrades == 2:
        upgrade(farm.daemon, 1)
    for _ in range(3):
        enqueue()
    for _ in range(upgrades):
        upgrade(farm.daemon, *([4] if upgrades == 1 else [1, 3]))
    enqueue()
    for served, client in enumerate(queue, 1):
        assert (len(farm["a"].sources), farm.upstream()["queued"]) == (served, 5 - served)
        holder.close()
        assert name_of(holder := client) == "a"
    holder.close()
    farm.wait_for("connections", a=0)
    assert farm.each("connected") == {"a": 5}


@pytest.mark.parametrize("ending", ["killed", "queue-timeout"])
def test_a_queued_client_that_ends_there_leaves_the_queue(farm, hold, ending):
    connect = hold("a max-connections=1", f"queue-timeout {'1m' if ending == 'killed' else '2s'}")
    holder, waiting = connect("a"), connect()
    wait_until(lambda: farm.upstream()["queued"] == 1, "the client to be queued")
    farm.control.upgrade()
    if ending == "killed":
        farm.control.run("kill", "--id", 2)
    expect_end(waiting, RESET)
    assert (farm.daemon.close_reason(), farm.upstream()["queued"]) == (ending, 0)
    holder.close()
    connect("a")


@pytest.mark.parametrize("disabled, outcome", [("a", b"b"), ("ab", b"")])
def test_a_client_in_its_handshake_follows_later_admin_state(farm, hold, peers, disabled, outcome):
    def meanwhile():
        upgrade(farm.daemon, 1)
        for name in disabled:
            farm.admin("disable", name)

    hold("a", "b", "balance first")
    client = TlsPeer(Interrupted(peers.connect(farm.address), meanwhile), client_context())
    if outcome:
        assert read_exactly(client, 1) == outcome
    else:
        assert farm.daemon.close_reason() == "no-server"


def test_kill_reaches_it(relay):
    proxy = relay()
    doomed, spared = proxy.link(), proxy.link()
    upgrade(proxy.daemon, 2)
    Control(proxy.daemon).run("kill", "--id", 1)
    expect_resets(doomed)
    assert proxy.daemon.close_reason() == "killed"
    spared.exchange()


def test_on_down_close_reaches_it(farm, hold):
    connect = hold("a", "b", "on-down close", CHECK)
    farm.wait_for(a="up", b="up")
    clients = {name_of(client): client for client in (connect(), connect())}
    upgrade(farm.daemon, 2)
    farm.set_health("a", "down")
    expect_end(clients["a"], RESET)
    assert_alive(clients["b"])


def test_a_server_drain_waits_for_it(farm, hold):
    client = hold("a")("a")
    upgrade(farm.daemon, 1)
    wait = background(farm.admin, "drain", "a", "--wait")
    farm.wait_for(a="draining")
    assert_alive(client)
    assert not wait.done()
    client.close()
    assert " 0 connections" in wait.result()


@pytest.mark.parametrize("ending", ["finish", "timeout", "again"])
def test_term_to_the_daemon_drains_it(relay, peers, ending):
    proxy = relay(top=f"drain-timeout {'50ms' if ending == 'timeout' else '1m'}")
    link = proxy.link()
    pid = upgrade(proxy.daemon, 1)
    proxy.daemon.signal(signal.SIGTERM)
    proxy.daemon.log.wait_for("draining 1 conn")
    if ending != "timeout":
        wait_until(lambda: peers.refused(proxy.address), "the port to close")
        link.exchange()
    if ending == "again":
        proxy.daemon.signal(signal.SIGTERM)
    (finish if ending == "finish" else expect_resets)(link)
    proxy.daemon.wait()
    assert not Path(f"/proc/{pid}").exists()
    peers.listen(proxy.address)


@pytest.mark.parametrize("timeout", ["50ms", "1m"])
def test_term_to_a_finisher_ends_only_its_connections(relay, timeout):
    proxy = relay(top=f"drain-timeout {timeout}")
    old = proxy.link()
    pid, new = upgrade(proxy.daemon, 1), proxy.link()
    os.kill(pid, signal.SIGTERM)
    if timeout == "1m":
        wait_until(lambda: int(status_field(pid, "ShdPnd"), 16) == 0, "the signal to be taken")
        old.exchange()
        os.kill(pid, signal.SIGTERM)
    expect_resets(old)
    assert proxy.daemon.close_reason() == "shutdown"
    wait_for_no_finisher(proxy.daemon)
    new.exchange()


def test_a_killed_finisher_resets_and_is_reported(relay):
    proxy = relay(errors=[r"finisher \d+ is gone, and 1 conn"])
    old = proxy.link()
    os.kill(upgrade(proxy.daemon, 1), signal.SIGKILL)
    expect_resets(old)
    assert proxy.daemon.close_reason() == "finisher-lost"
    wait_for_no_finisher(proxy.daemon)
    assert Control(proxy.daemon).status()["connections"] == 0
    proxy.link().exchange()


def test_a_killed_daemon_takes_its_finishers_along(relay, peers):
    proxy, links = relay(), []
    for count in 1, 2:
        links.append(proxy.link())
        upgrade(proxy.daemon, *[1] * count)
    # This waits for the end of the log, which the finishers hold open.
    proxy.daemon.kill()
    for link in links:
        expect_resets(link)
    peers.listen(proxy.address)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_ticket_resumes_in_the_new_program(site, peers, authority, version):
    site.start(site.conf(inside=f"tls {authority.issue()}"))
    context = client_context(version=version)
    ticket = TlsPeer(peers.connect(site.address), context).wait_for_ticket()
    for _ in range(2):
        upgrade(site.daemon, 1)
    client = TlsPeer(peers.connect(site.address), context, None, ticket)
    assert client.tls.session_reused
    assert_alive(client)


def test_a_preread_whose_listener_has_left_the_conf_finishes(default_relay, addresses, peers):
    routed = peers.listen()
    proxy = default_relay(f"handshake-timeout 1m; route sni=a.test to={routed.address}")
    client, first = peers.connect(proxy.address), hello("a.test")
    send_apart(client, [first[:20]])
    wait_for_state(proxy.daemon, "handshaking")
    proxy.daemon.conf_path.write_text(
        listener_conf(addresses.new(), proxy.server.address).replace("main", "other"))
    upgrade(proxy.daemon, 1)
    assert peers.refused(proxy.address)
    client.sendall(first[20:])
    assert read_exactly(server := routed.accept(), len(first)) == first
    finish(Link(client, server))
    assert proxy.daemon.close_reason() == "done"


def test_a_dial_whose_upstream_has_left_the_conf_finishes(default_relay, peers):
    server = peers.listen(backlog=0)
    peers.connect(server.address)
    proxy = default_relay(target="slow", top=f"""upstream slow {{
        server {server.address}; connect-timeout 1m }}""")
    client = peers.connect(proxy.address)
    wait_for_state(proxy.daemon, "connecting")
    proxy.daemon.conf_path.write_text(listener_conf(proxy.address, proxy.server.address))
    upgrade(proxy.daemon, 1)
    server.accept()
    finish(Link(client, server.accept()))
    assert proxy.daemon.close_reason() == "done"
    proxy.link().exchange()
