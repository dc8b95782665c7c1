"""A connection moves into the new program in whatever state it is, and loses nothing."""

import signal
import socket

import pytest

from harness.control import Control
from harness.farm import assert_alive, name_of
from harness.preread import hello, read_header, send_apart, tlv, v2
from harness.process import assert_idle, children
from harness.relay import listener_conf
from harness.streams import (
    EOF, FLOOD, KIB, MIB, RESET, assert_same, background, expect_end, payload, read_exactly, reset,
    send_and_finish, send_until_stalled, transfer, wait_until_acknowledged)
from harness.wait import wait_until


def upgrade(daemon, connections):
    """Every connection must move, so that no test passes because a finisher did the work."""
    control = Control(daemon)
    assert control.upgrade()["connections"] == connections
    assert control.status()["finishers"] == []


def wait_for_state(daemon, state):
    wait_until(lambda: state in [each["state"] for each in Control(daemon).connections()], state)


def test_an_idle_connection_keeps_its_id_and_counts(relay):
    proxy = relay()
    link, control = proxy.link(), Control(proxy.daemon)
    link.exchange(100)

    def facts():
        return [(each["id"], each["client_address"], each["source_address"], each["server"],
                 each["from_client"]["bytes"]) for each in control.connections()]

    before = wait_until(lambda: facts()[0][-1] == 100 and facts(), "the count")
    upgrade(proxy.daemon, 1)
    assert facts() == before
    assert control.status()["pid"] == proxy.daemon.pid
    link.exchange(100)
    link.exchange(MIB)
    proxy.link()
    assert sorted(each[0] for each in facts()) == [1, 2]
    assert sum(control.status()["bytes"].values()) == 400 + 2 * MIB
    assert_idle(proxy.daemon.pid)
    wait_until(lambda: not children(proxy.daemon.pid), "the dry run to be reaped")


def test_more_connections_move_than_the_dry_run_sees(default_relay):
    proxy = default_relay(log_level="info")
    links = [proxy.link() for _ in range(600)]
    links[-1].exchange()
    upgrade(proxy.daemon, 600)
    for link in links:
        link.exchange()
        reset(link.client)


def test_usr2_upgrades(default_relay):
    proxy = default_relay()
    link = proxy.link()
    proxy.daemon.signal(signal.SIGUSR2)
    proxy.daemon.log.wait_for(r"info: upgraded: .* connections=1 ")
    link.exchange()


def test_busy_streams_move(relay):
    proxy = relay(log_level="info")
    link, data = proxy.link(), payload(8 * MIB)
    for _ in range(3):
        moving = [background(transfer, *link.starting_with(side), data)
                  for side in ("client", "server")]
        upgrade(proxy.daemon, 1)
        for each in moving:
            each.result()


@pytest.mark.vm
def test_stalled_streams_move_with_their_pipes_and_buffers(relay):
    proxy = relay()
    link, data = proxy.link(), payload(FLOOD)
    sent = [send_until_stalled(peer, data) for peer in link]
    for _ in range(2):
        upgrade(proxy.daemon, 1)
    assert_idle(proxy.daemon.pid)
    assert_same(read_exactly(link.server, sent[0]), data[:sent[0]])
    assert_same(read_exactly(link.client, sent[1]), data[:sent[1]])
    link.exchange(MIB)


def test_a_half_closed_connection_moves(relay, side):
    proxy = relay()
    asker, answerer = proxy.link().starting_with(side)
    send_and_finish(asker, b"question")
    expect_end(answerer, EOF, b"question")
    upgrade(proxy.daemon, 1)
    assert_idle(proxy.daemon.pid)
    send_and_finish(answerer, b"answer")
    expect_end(asker, EOF, b"answer")
    assert proxy.daemon.close_reason() == "done"


def test_an_abort_under_way_stays_an_abort(relay, side):
    proxy = relay(window=4 * KIB)
    failing, slow = proxy.link().starting_with(side)
    data = payload(48 * KIB)
    failing.sendall(data)
    wait_until_acknowledged(failing)
    reset(failing)
    wait_for_state(proxy.daemon, "aborting")
    upgrade(proxy.daemon, 1)
    expect_end(slow, RESET, data)
    assert proxy.daemon.close_reason() == f"{side}-reset"


def test_a_crash_after_an_upgrade_is_still_a_reset(default_relay):
    proxy = default_relay()
    link = proxy.link()
    link.exchange()
    upgrade(proxy.daemon, 1)
    proxy.daemon.kill()
    for peer in link:
        expect_end(peer, RESET)


def test_a_connection_keeps_the_timeout_that_it_had(default_relay):
    proxy = default_relay("idle-timeout 2s")
    link = proxy.link()
    proxy.daemon.conf_path.write_text(listener_conf(proxy.address, proxy.server.address))
    Control(proxy.daemon).upgrade()
    expect_end(link.client, RESET)
    assert proxy.daemon.close_reason() == "idle-timeout"


@pytest.mark.parametrize("listen", ["bandwidth 200k/s", "coalesce 20ms"])
def test_a_paced_stream_moves(default_relay, listen):
    proxy = default_relay(listen)
    link, data = proxy.link(), payload(200 * KIB)

    def trickle():
        for at in range(0, len(data), KIB):
            link.server.sendall(data[at:at + KIB])
            wait_until_acknowledged(link.server)

    background(trickle)
    for part in range(4):
        assert_same(read_exactly(link.client, 50 * KIB), data[part * 50 * KIB:][:50 * KIB])
        upgrade(proxy.daemon, 1)
    link.exchange(1)


def test_queued_clients_keep_their_order_and_the_limit_holds(farm):
    farm.start("a max-connections=1", "queue-timeout 1m")
    holder = farm.hold("a")
    queue = [farm.enqueue() for _ in range(5)]
    upgrade(farm.daemon, 6)
    for waiting, client in enumerate(queue):
        assert farm.upstream()["queued"] == 5 - waiting
        holder.close()
        assert name_of(holder := client) == "a"


def test_a_dial_under_way_goes_on_with_its_socket(spliced, addresses, peers):
    server, bind = peers.listen(backlog=0), addresses.new()
    peers.connect(server.address)
    daemon = spliced.start(listener_conf(bind, "slow", top=f"""upstream slow {{
        server {server.address}; connect-timeout 1m; send-proxy v2 }}""", listen="""
        accept-proxy from=127.0.0.1; route sni=a.test to=slow"""))
    client, first = peers.connect(bind), hello("a.test")
    client.sendall(v2("192.0.2.7", tlvs=tlv(0xe0, b"kept")) + first)
    wait_for_state(daemon, "connecting")
    sockets = {name for name in daemon.descriptors().values() if name.startswith("socket:")}
    upgrade(daemon, 1)
    assert len(sockets - set(daemon.descriptors().values())) <= 1  # a client of the control socket
    server.accept()
    reached = server.accept()
    header = read_header(reached)
    assert socket.inet_aton("192.0.2.7") in header and b"kept" in header and b"a.test" in header
    assert read_exactly(reached, len(first)) == first
    transfer(reached, client, b"answer")


@pytest.mark.parametrize("cut", [0, 5, 20, 60, -1])
def test_a_preread_goes_on_from_any_byte(default_relay, peers, cut):
    routed = peers.listen()
    proxy = default_relay("accept-proxy from=127.0.0.1; handshake-timeout 1m;"
                          f"route sni=a.test client=192.0.2.7 to={routed.address}")
    first = hello("a.test")
    opening = v2("192.0.2.7") + first
    client = peers.connect(proxy.address)
    send_apart(client, [opening[:cut]])
    wait_for_state(proxy.daemon, "handshaking")
    upgrade(proxy.daemon, 1)
    client.sendall(opening[cut:])
    assert read_exactly(routed.accept(), len(first)) == first


@pytest.mark.parametrize("listen", ["", "mirror file capture.pcapng"])
def test_a_file_is_sent_to_its_end_though_it_was_replaced(default_relay, peers, folder, listen):
    file, data = folder / "file", payload(24 * MIB)
    file.write_bytes(data)
    proxy = default_relay(listen, target=f"file:{file}")
    client = peers.connect(proxy.address)
    assert_same(read_exactly(client, MIB), data[:MIB])
    file.unlink()
    file.write_bytes(b"another")
    upgrade(proxy.daemon, 1)
    expect_end(client, EOF, data[MIB:])


@pytest.mark.parametrize("reloads", [True, False], ids=["earlier", "with-the-upgrade"])
def test_connections_of_a_listener_that_has_left_the_conf_move(site, addresses, peers, reloads):
    site.start()
    client, control = site.connect(), Control(site.daemon)
    other = site.conf(name="other", bind=addresses.new(), to=peers.echo_server().address)
    site.daemon.conf_path.write_text(other)
    if reloads:
        control.reload()
    for _ in range(2):
        upgrade(site.daemon, 1)
    assert_alive(client)
    assert peers.refused(site.address)
    (listed,) = control.connections()
    assert (listed["listener"], listed["server_address"]) == ("main", site.server)
    client.close()
    wait_until(lambda: len(control.status()["listeners"]) == 1, "the old listener to go")
    assert sum(control.status()["bytes"].values()) == 16
