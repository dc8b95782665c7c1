"""What a tap captures, and where it writes the capture."""

import json
import os
import pty
import select
import socket
import stat

import pytest

from harness.capture import lossless, tshark
from harness.control import Control
from harness.postgres import postgres, query
from harness.relay import SIDES, listener_conf
from harness.streams import EOF, MIB, expect_end, payload, read_exactly, transfer
from harness.wait import MAX_WAIT, wait_until


@pytest.fixture
def path(folder):
    return folder / "tap.pcapng"


def test_one_open_redis_connection_among_a_thousand(spliced, services, addresses, peers, tap):
    address = addresses.new()
    daemon = spliced.start(listener_conf(address, services.redis().address, log_level="info"))
    clients = [peers.connect(address) for _ in range(1000)]

    def set_all(value):
        for number, client in enumerate(clients):
            client.sendall(f"SET key{number} {value}\r\n".encode())
        assert all(read_exactly(client, 5) == b"+OK\r\n" for client in clients)

    set_all("before")
    clients[617].sendall(b"CLIENT INFO\r\n")
    port = clients[617].recv(4096).split(b" addr=127.0.0.1:")[1].split()[0].decode()
    running = tap(daemon, "--source-port", port, "--format", "text")
    set_all("during")
    running.stop()
    set_all("after")
    lines = running.process.stdout.read().decode().splitlines()
    assert [line for line in lines if line[0] == " "] == [r"  SET key617 during\r\n", r"  +OK\r\n"]
    assert (running.matched, running.bytes, running.lost) == (1, 24, 0)


def test_from_a_row_of_pg_stat_activity_to_its_query(spliced, services, addresses, tap, path):
    address = addresses.new()
    with postgres(services, addresses.new()) as server:
        daemon = spliced.start(listener_conf(address, server.address))
        # The client waits between its two queries until the test has a tap on it.
        go = path.with_name("go")
        os.mkfifo(go)
        client = services.start(["psql", "-X", "-cselect 1", f"-f{go}",
                                 f"postgresql://postgres@{address}?sslmode=disable"])
        port = wait_until(lambda: query(server.address, "select client_port from pg_stat_activity "
                                        "where query = 'select 1' and state = 'idle'"),
                          "the session's row")
        running = tap(daemon, "--source-port", port, "--port=5432", "-w", path)
        go.write_text("select 'late';")
        assert client.process.wait(MAX_WAIT) == 0
        running.stop()
    assert tshark(path, "pgsql.query", options=("-Ypgsql.query",)) == [["select 'late';"]]


def test_joins_in_mid_stream_and_takes_new_connections(relay, tap, path):
    relay = relay()
    old = relay.link()
    old.exchange(MIB)
    running = tap(relay.daemon, "-w", path)
    old.exchange(MIB + 1)
    new = relay.link()
    new.exchange(100)
    new.close()
    relay.daemon.close_reason()
    running.stop()
    old.exchange()
    assert (running.matched, running.bytes, running.lost) == (1, 2 * (MIB + 101), 0)
    joined, whole = lossless(path)
    for seed, side in enumerate(SIDES, 1):
        assert (joined.streams[side].start, whole.streams[side].start) == (MIB, 0)
        assert joined.streams[side].check(payload(MIB) + payload(MIB + 1, seed)) == 2 * MIB + 1
        assert whole.streams[side].data == payload(100, seed)
    assert (joined.closed, joined.reset_by, whole.closed["reason"]) == (None, None, "done")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_joins_a_half_closed_connection(default_relay, tap, path):
    relay = default_relay()
    link = relay.link()
    link.client.shutdown(socket.SHUT_WR)
    expect_end(link.server, EOF)
    running = tap(relay.daemon, "-w", path)
    link.server.close()
    relay.daemon.close_reason()
    running.stop()
    [flow] = lossless(path)
    assert flow.streams["client"].finished and flow.closed["reset"] == "none"


def test_direction_first_and_port(default_relay, tap, path):
    relay = default_relay()
    link = relay.link()
    link.exchange(500)
    running = tap(relay.daemon, "-w", path, "--direction=server", "--first=10", "--port=5432")
    link.exchange(500)
    running.stop()
    [flow] = lossless(path)
    assert [flow.streams[side].data for side in SIDES] == [b"", payload(500, 2)[:10]]
    assert flow.server_port == 5432


def test_several_taps_with_their_own_filters_survive_a_reload(site, peers, tap):
    site.start()
    first = site.connect()
    everything = tap(site.daemon, "--listener=main", "--format=raw", "--direction=client")
    other = tap(site.daemon, "--client=127.0.0.2", "--format=hex")
    site.reload(site.conf(inside="idle-timeout 1h"))
    transfer(first, first, b"one")
    second = peers.connect(site.address, source="127.0.0.2")
    transfer(second, second, b"two")
    control = Control(site.daemon)
    wait_until(lambda: [(each["pid"], each["filter"], each["connections"], each["bytes"])
                        for each in control.status()["taps"]] == [
        (everything.process.pid, "listener=main", 2, 6),
        (other.process.pid, "client=127.0.0.2", 1, 6)], "both taps in the status")
    assert "client=127.0.0.2" in control.run("status").stdout
    everything.stop()
    transfer(second, second, b"three")
    other.stop()
    assert everything.process.stdout.read() == b"onetwo"
    dump = other.process.stdout.read()
    assert (dump.count(b"|one|"), dump.count(b"|two|"), dump.count(b"|three|")) == (0, 2, 2)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_text_that_a_peer_cannot_control(site, tap, no_color):
    site.start()
    client = site.connect()
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0), open(terminal, "wb"):
        running = tap(site.daemon, stdout=terminal, env={"TERM": "xterm", "NO_COLOR": no_color})
        transfer(client, client, b"\x1b[2J\x9bhello")
        shown = bytearray()

        def has_both_lines():
            if select.select([screen], [], [], 0)[0]:
                shown.extend(os.read(screen, 4096))
            return shown.count(b"hello") == 2 and shown.endswith(b"\n")

        wait_until(has_both_lines, "the text, while the tap runs")
        running.stop()
        refusal = Control(site.daemon).run("tap", "--format=pcapng", "-w", os.ttyname(terminal),
                                           status=2)
    assert "not for a terminal" in refusal.stderr
    assert b"Z data id=1 sender=client offset=4 length=10" in shown
    assert rb"  \x1b[2J\x9bhello" in shown
    assert (b"\x1b" not in shown) if no_color else (b"\x1b[32m  " in shown and b"\x1b[33m" in shown)
    assert b"\x1b[2J" not in shown


def test_a_file_is_replaced_only_if_it_is_a_capture_of_that_kind(site, tap, path):
    site.start()
    control = Control(site.daemon)
    path.write_text("notes")
    assert "remove it" in control.run("tap", "-w", path, status=1).stderr
    assert path.read_text() == "notes"
    path.unlink()
    control.run("tap", "-w", path, "--listener=typo", status=1)
    assert not path.exists()

    running = tap(site.daemon, "-w", path)
    site.visit()
    assert "is writing it" in control.run("tap", "-w", path, status=1).stderr
    running.stop()
    before = path.read_bytes()
    control.run("tap", "-w", path, "--format=text", status=1)
    assert "no connection with that id" in control.run("tap", "-w", path, "--id=1", status=1).stderr
    assert path.read_bytes() == before
    path.chmod(0o644)
    done = control.run("--json", "tap", "-w", path, "--duration=10ms")
    started, ended = map(json.loads, done.stdout.splitlines())
    assert (started["matched"], ended["ended"]) == (0, "duration")
    assert (lossless(path), stat.S_IMODE(path.stat().st_mode)) == ([], 0o600)


def test_the_daemon_needs_no_access_to_the_file(site, tap, tmp_path):
    site.start(user="nobody")
    running = tap(site.daemon, "-w", tmp_path / "capture")
    site.connect()
    running.stop()
    assert lossless(tmp_path / "capture")[0].streams["server"].data == b"ping"


@pytest.mark.parametrize("option", ["format=json", "direction=up", "first=0", "port=65536",
                                    "buffer=1k", "duration=5"])
def test_wrong_options_are_refused_by_both_programs(site, option):
    site.start()
    name, value = option.split("=")
    control = Control(site.daemon)
    assert f"--{name} takes" in control.run("tap", f"--{option}", status=2).stderr
    assert f"{name} takes" in control.ask({"command": "tap", name: value})["error"]
