"""The access log has one line for each connection, and never delays traffic."""

import json
import os
import shlex
import signal

import pytest

from harness.build import SOURCE
from harness.streams import background, reset, transfer
from harness.wait import wait_until


def lines(path, count):
    wait_until(lambda: path.exists() and path.read_text().count("\n") >= count, f"{count} lines")
    return path.read_text().splitlines()


def fields(line, form):
    if form == "json":
        return {key: "-" if value is None else str(value)
                for key, value in json.loads(line).items()}
    return dict(word.split("=", 1) for word in shlex.split(line))


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_line_tells_the_whole_connection(site, peers, folder, form):
    log, listener = folder / "access.log", peers.listen()
    top = f"access-log {log} format={form}\nupstream pool {{ server {listener.address} name=one }}"
    site.start(site.conf(top, name=r'"a \"b\" c=d"', to="pool"), errors=["connect"])
    client, server = peers.connect(site.address), listener.accept()
    transfer(client, server, b"12345")
    transfer(server, client, b"123")
    expected = {
        "listener": 'a "b" c=d', "client_address": "%s:%d" % client.getsockname(),
        "listener_address": site.address, "upstream": "pool", "server": "one",
        "server_address": listener.address, "source_address": "%s:%d" % server.getpeername(),
        "client_bytes": "5", "server_bytes": "3", "sni": "-", "reason": "client-reset"}
    reset(client)
    first = fields(lines(log, 1)[0], form)
    assert {key: first[key] for key in expected} == expected
    assert 0 <= float(first["connect_seconds"]) <= float(first["duration_seconds"])
    manual = (SOURCE / "docs/operations.md").read_text()
    assert [key for key in first if f"`{key}`" not in manual] == []

    listener.close()
    peers.outcome(site.address)
    second = fields(lines(log, 2)[1], form)
    assert (second["reason"], second["connect_seconds"]) == ("connect-failed", "-")
    assert second["id"] != first["id"]


def test_connections_cut_at_exit_are_logged(site):
    site.start(site.conf("access-log stdout; drain-timeout 0s"))
    site.connect()
    site.daemon.stop()
    assert site.daemon.stdout_path.read_text().endswith(" reason=shutdown\n")


def test_a_reload_starts_moves_and_ends_the_log(site, folder):
    site.start()
    early = site.connect()
    site.reload(site.conf(f"access-log {folder}/a"))
    early.close()
    assert fields(lines(folder / "a", 1)[0], "text")["client_bytes"] == "4"
    site.reload(site.conf(f"access-log {folder}/b format=json"))
    site.visit()
    assert json.loads(lines(folder / "b", 1)[0])["client_bytes"] == 4
    site.reload(site.conf("access-log off"))
    site.visit()
    site.daemon.stop()
    assert len(lines(folder / "a", 1)) == len(lines(folder / "b", 1)) == 1


def test_usr1_reopens_or_else_keeps_the_old_file(site, folder):
    log, rotated = folder / "access.log", folder / "access.log.1"
    site.start(site.conf(f"access-log {log}"), errors=["lines still go to the old file"])
    log.rename(rotated)
    log.mkdir()
    site.daemon.signal(signal.SIGUSR1)
    site.daemon.log.wait_for("old file")
    site.visit()
    lines(rotated, 1)
    log.rmdir()
    site.daemon.signal(signal.SIGUSR1)
    site.daemon.log.wait_for("reopened the access log")
    site.visit()
    assert len(lines(log, 1)) == len(lines(rotated, 1)) == 1


def test_a_rotation_in_the_midst_of_a_reload_is_followed(site, folder):
    log, rotated = folder / "access.log", folder / "access.log.1"
    site.start()
    site.daemon.conf_path.write_text(site.conf(f"access-log {log}"))
    with site.reload_held_at(log) as caller:
        log.rename(rotated)
        site.daemon.signal(signal.SIGUSR1)
        # The thread that handles signals answers this too, which takes it several loop iterations.
        assert site.total("reloads_total") == 0
    assert site.answer(caller)["reloaded"]
    site.daemon.log.wait_for("reopened the access log")
    site.visit()
    assert len(lines(log, 1)) == 1 and rotated.read_text() == ""
    site.daemon.set_baseline()


def test_a_reload_moves_the_log_off_a_pipe_that_nobody_reads(site, folder):
    fifo, log, visits = folder / "fifo", folder / "access.log", 300
    os.mkfifo(fifo)
    site.start(site.conf(f"access-log {fifo}", name="n" * 5000))
    for _ in range(visits):
        site.visit()
    site.wait_for("connections_closed_total", visits)
    site.reload(site.conf(f"access-log {log}"))
    wait_until(lambda: str(fifo) not in site.daemon.descriptors().values(), "the pipe to close")
    site.visit()
    assert [fields(line, "text")["listener"] for line in lines(log, 1)] == ["main"]
    assert 0 < site.total("log_dropped_lines_total", log="access") < visits
    site.daemon.set_baseline()


def test_a_log_that_nobody_reads_drops_and_counts(site, folder):
    fifo, visits = folder / "fifo", 800
    os.mkfifo(fifo)
    # A long name fills the buffers in few lines.
    site.start(site.conf(f"access-log {fifo}", name="n" * 3500))
    for _ in range(visits):
        site.visit()
    site.wait_for("connections_closed_total", visits)
    site.wait_for("connections", 0)
    dropped = site.total("log_dropped_lines_total", log="access")
    assert dropped > 0
    with fifo.open() as reader:
        written = background(reader.readlines)
        site.daemon.stop()
        assert len(written.result()) == visits - dropped
    assert len(site.daemon.log.find("access log: dropping lines")) < dropped / 10


def test_lines_lost_to_a_full_disk_are_counted(site):
    with open("/dev/full", "wb") as full:
        site.start(site.conf("access-log stdout"), stdout=full)
    for _ in range(3):
        site.visit()
    site.wait_for("log_dropped_lines_total", 3, log="access")


def test_repeated_errors_are_rate_limited(site, peers, addresses):
    dead = addresses.new()
    site.start(site.conf(to=dead), errors=[dead])
    for _ in range(100):
        peers.outcome(site.address)
    site.wait_for("connections_closed_total", 100, reason="connect-failed")
    site.daemon.stop()
    assert 1 <= len(site.daemon.log.find(dead)) <= 5
