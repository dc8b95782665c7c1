"""`mirror shadow`: a second server gets the client's bytes, and real traffic never notices."""

import socket

import pytest

from harness import metrics
from harness.addresses import port_of
from harness.control import Control
from harness.process import assert_idle
from harness.relay import listener_conf
from harness.services import run
from harness.streams import (
    EOF, FLOOD, KIB, MIB, RESET, assert_same, background, expect_end, payload, read_exactly,
    read_to_end, reset, send_and_finish, transfer, wait_for_reset)
from harness.wait import MAX_WAIT, wait_until


@pytest.fixture
def second(peers):
    return peers.listen(window=64 * KIB)


@pytest.fixture(params=["splice", "copy"])
def shadowed(request, default_relay, second):
    return lambda options="", **more: default_relay(
        f"relay {request.param}\nmirror shadow {second.address} {options}", **more)


def counts(daemon):
    return Control(daemon).status()["shadows"][0]


def ended(daemon, causes):
    """The counts, once exactly these shadows have ended."""
    def closed():
        return {cause: count for cause, count in counts(daemon)["closed"].items() if count}

    wait_until(lambda: closed() == causes, lambda: f"the ends {causes}, not {closed()}")
    return counts(daemon)


def finish(link):
    link.client.shutdown(socket.SHUT_WR)
    expect_end(link.server, EOF)
    link.server.close()
    expect_end(link.client, EOF)


def test_a_second_redis_gets_the_same_keys(services, spliced, addresses):
    real, shadow = (services.redis("--enable-debug-command", "yes") for _ in range(2))
    address = addresses.new()
    daemon = spliced.start(listener_conf(address, real.address,
                                         listen=f"mirror shadow {shadow.address} buffer=64m"))

    def redis(program, at, *args):
        return run(program, "-h", "127.0.0.1", "-p", str(port_of(at)), *args)

    redis("redis-benchmark", address, "-c", "20", "-n", "3000", "-r", "100000", "-t", "incr,sadd")
    redis("redis-benchmark", address, "-c", "4", "-n", "64", "-r", "1000", "-d", "200000",
          "-t", "set")
    wait_until(lambda: counts(daemon)["connections"] == 0, "the shadows to end")
    assert counts(daemon)["failed"] == counts(daemon)["dropped_bytes"] == 0
    assert int(redis("redis-cli", real.address, "dbsize")) > 2500
    for question in (["dbsize"], ["debug", "digest"]):
        assert (redis("redis-cli", shadow.address, *question)
                == redis("redis-cli", real.address, *question))


def test_it_gets_the_clients_bytes_and_its_answers_go_nowhere(shadowed, second, addresses, request):
    scrape = addresses.new()
    relay = shadowed(top=f"metrics {scrape}")
    link, shadow = relay.link(), second.accept()
    shadow.sendall(payload(FLOOD))
    data = payload(6 * MIB, seed=3)
    reading = background(read_to_end, shadow)
    transfer(link.client, link.server, data)
    transfer(link.server, link.client, b"the real answer")
    link.client.shutdown(socket.SHUT_WR)
    received, ending = reading.result(MAX_WAIT)
    assert_same(received, data)
    assert ending == EOF
    shadow.close()
    totals = ended(relay.daemon, {"done": 1})
    assert (totals["bytes"], totals["dropped_bytes"], totals["buffered_bytes"]) == (len(data), 0, 0)
    assert (totals["spliced_bytes"] > 0) == ("splice" in request.node.callspec.id)
    send_and_finish(link.server, b"more")
    expect_end(link.client, EOF, b"more")
    assert metrics.total(scrape, "spliced_shadow_bytes_total", shadow=second.address) == len(data)
    assert metrics.total(scrape, "spliced_shadow_connections_closed_total", reason="done") == 1
    assert second.address in Control(relay.daemon).run("status").stdout.split("SHADOW")[1]


@pytest.mark.parametrize("ending", [EOF, RESET])
def test_it_catches_up_after_the_real_connection_has_ended(shadowed, second, ending):
    relay = shadowed()
    link, shadow = relay.link(), second.accept()
    transfer(link.client, link.server, payload(8 * MIB))
    if ending == EOF:
        finish(link)
    else:
        reset(link.client)
    relay.daemon.close_reason()
    assert counts(relay.daemon)["buffered_bytes"] > 0
    expect_end(shadow, ending, payload(8 * MIB))
    shadow.close()
    ended(relay.daemon, {"done" if ending == EOF else "aborted": 1})


def test_a_slow_one_is_reset_and_has_no_hole(shadowed, second):
    relay = shadowed("buffer=2m")
    link, shadow = relay.link(), second.accept()
    transfer(link.client, link.server, payload(FLOOD))
    finish(link)
    received, ending = read_to_end(shadow)
    assert ending == RESET and received
    assert_same(received, payload(FLOOD)[:len(received)])
    totals = ended(relay.daemon, {"overflow": 1})
    assert totals["bytes"] + totals["dropped_bytes"] == FLOOD
    assert totals["bytes"] <= len(received) and totals["buffered_bytes"] == 0
    relay.daemon.log.wait_for(r"warn: listen main: a shadow .* \(overflow\)")

    link, shadow = relay.link(), second.accept()
    transfer(link.client, link.server, b"a fresh start")
    finish(link)
    expect_end(shadow, EOF, b"a fresh start")


def test_one_that_stalls_does_not_hold_its_memory_for_ever(default_relay, second):
    relay = default_relay(f"mirror shadow {second.address}")
    link, shadow = relay.link(), second.accept()
    transfer(link.client, link.server, payload(8 * MIB))
    assert_idle(relay.daemon.pid)
    assert ended(relay.daemon, {"stalled": 1})["buffered_bytes"] == 0
    assert read_to_end(shadow)[1] == RESET
    link.exchange()


def test_a_full_buffer_ends_the_one_that_is_furthest_behind(default_relay, second):
    relay = default_relay(f"socket-buffer 64k; mirror shadow {second.address} buffer=4m", workers=1)
    stalled, _ = relay.link(), second.accept()
    transfer(stalled.client, stalled.server, payload(3 * MIB))
    link, shadow = relay.link(), second.accept()
    transfer(link.client, link.server, payload(2 * MIB))
    ended(relay.daemon, {"overflow": 1})
    assert_same(read_exactly(shadow, 2 * MIB), payload(2 * MIB))


def test_one_that_fills_the_buffer_from_another_worker_is_ended(default_relay, second, addresses):
    relay = default_relay(f"socket-buffer 64k; mirror shadow {second.address} buffer=4m",
                          bind=addresses.new("unix"))
    stalled, shadow = relay.link(), second.accept()
    transfer(stalled.client, stalled.server, payload(3840 * KIB))
    # The workers take turns on a unix socket, so one of these is nearly always on the other.
    link = [relay.link() for _ in range(5)][-1]
    transfer(link.client, link.server, payload(MIB))
    wait_for_reset(shadow)
    assert not counts(relay.daemon)["closed"]["stalled"]


@pytest.mark.parametrize("leave", [reset, socket.socket.close])
def test_one_that_leaves_is_counted(shadowed, second, leave):
    relay = shadowed()
    link, shadow = relay.link(), second.accept()
    link.exchange()
    read_exactly(shadow, 64)
    leave(shadow)
    link.exchange()
    ended(relay.daemon, {"reset": 1})
    link.exchange(MIB)


@pytest.mark.parametrize("kind", ["refusing", "silent"])
def test_a_dead_one_delays_nothing(default_relay, peers, addresses, kind):
    address = addresses.new() if kind == "refusing" else peers.silent_address()
    relay = default_relay("mirror shadow dead",
                          top=f"upstream dead {{ server {address}; connect-timeout 1h }}")
    link = relay.link()
    transfer(link.client, link.server, payload(FLOOD if kind == "silent" else KIB))
    totals = ended(relay.daemon, {"overflow" if kind == "silent" else "connect-failed": 1})
    assert totals["bytes"] == 0 and totals["dropped_bytes"] >= KIB
    link.exchange()


@pytest.mark.parametrize("size, ending, cause", [(1000, EOF, "done"), (MIB, RESET, "cut")])
def test_first_never_passes_a_part_for_the_whole(shadowed, second, size, ending, cause):
    relay = shadowed("first=1000")
    link, shadow = relay.link(), second.accept()
    transfer(link.client, link.server, payload(size))
    finish(link)
    expect_end(shadow, ending, payload(size)[:1000])
    shadow.close()
    assert ended(relay.daemon, {cause: 1})["dropped_bytes"] == 0


def test_several_shadows_and_a_capture_each_choose_their_clients(default_relay, peers, folder):
    servers = [peers.listen(), peers.listen(f"unix:{folder}/shadow"), peers.listen(),
               peers.listen()]
    options = ["", "client=127.0.0.1", "client=127.0.0.9", "sample=0.0001%"]
    lines = [f"mirror shadow {server.address} {own}" for server, own in zip(servers, options)]
    relay = default_relay("\n".join([*lines, "mirror file raw format=raw", "relay splice"]))
    relay.daemon.log.wait_for("a unix socket cannot be reset")
    link = relay.link()
    transfer(link.client, link.server, payload(2 * MIB))
    finish(link)
    for server in servers[:2]:
        expect_end(server.accept(), EOF, payload(2 * MIB))
    assert [row["selected"] for row in Control(relay.daemon).status()["shadows"]] == [1, 1, 0, 0]
    capture = relay.daemon.runtime_folder / "raw"
    wait_until(lambda: capture.read_bytes() == payload(2 * MIB), "the capture")


def test_it_never_queues_and_makes_way_for_real_clients(default_relay, second):
    top = f"upstream next {{ server {second.address} max-connections=1; queue-timeout 1h }}"
    relay = default_relay("mirror shadow next", top=top)
    _, shadow = relay.link(), second.accept()
    relay.link().exchange()
    ended(relay.daemon, {"no-server": 1})

    relay.daemon.conf_path.write_text(listener_conf(relay.address, "next", top=top))
    Control(relay.daemon).reload()
    transfer(relay.peers.connect(relay.address), second.accept(), b"promoted")
    expect_end(shadow, RESET)
    ended(relay.daemon, {"no-server": 1, "evicted": 1})


def test_every_admitted_client_is_served_when_shadows_run_out_of_descriptors(default_relay, second):
    relay = default_relay(f"mirror shadow {second.address}", descriptor_limit=200)
    status = Control(relay.daemon).status()
    assert 0 < status["max_shadows"] < status["max_connections"]
    for link in [relay.link() for _ in range(status["max_connections"])]:
        link.exchange()
    totals = ended(relay.daemon, {"limit": status["max_connections"] - status["max_shadows"]})
    assert totals["connections"] == status["max_shadows"]


def test_it_lives_through_reloads_and_is_reset_at_shutdown(default_relay, second):
    relay = default_relay(f"mirror shadow {second.address}")
    link, shadow = relay.link(), second.accept()
    for conf in (relay.daemon.conf_path.read_text(),
                 listener_conf(relay.address, relay.server.address)):
        relay.daemon.conf_path.write_text(conf)
        Control(relay.daemon).reload()
        transfer(link.client, link.server, b"still here")
        assert read_exactly(shadow, 10) == b"still here"
        assert counts(relay.daemon)["selected"] == 1
    transfer(link.client, link.server, payload(8 * MIB))
    finish(link)
    relay.daemon.stop()
    assert read_to_end(shadow)[1] == RESET


@pytest.mark.parametrize("line, complaint", [
    ("127.0.0.1:3 format=raw", '"format" is not an option of "mirror shadow"'),
    ("127.0.0.1:3 direction=server", '"direction" is not an option'),
    ("127.0.0.1:3 port=1", '"port" is not an option'),
    ("127.0.0.1:3 max-size=1m", '"max-size" is not an option'),
    ("", "needs an upstream's name or an address"),
    ("file:/nowhere", 'write "mirror file"'),
    ("stagin", 'did you mean "staging"'),
    ("127.0.0.1:1", "points at itself"),
    ("127.0.0.1:2", "every request twice"),
    ("staging", "would use up the max-connections"),
])
def test_a_bad_line_is_refused(spliced, line, complaint):
    top = ("upstream staging { server 127.0.0.1:4 max-connections=5 }\n"
           "listen other { bind 127.0.0.1:5; to staging }")
    conf = listener_conf("127.0.0.1:1", "127.0.0.1:2", listen=f"mirror shadow {line}", top=top)
    assert spliced.run(conf, args=["-t"], status=78).log.find(complaint)


def test_the_effective_conf_has_it(spliced):
    conf = listener_conf("127.0.0.1:1", "127.0.0.1:2", listen="mirror shadow 127.0.0.1:3 first=1k")
    printed = spliced.run(conf, args=["-T"]).stdout_path.read_text()
    assert "mirror shadow 127.0.0.1:3 sample=100% first=1k buffer=16m\n" in printed
    assert spliced.run(printed, args=["-T"]).stdout_path.read_text() == printed
