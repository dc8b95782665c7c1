"""Captures continue across upgrades. Taps and shadows end, and report why."""

import codecs
import os
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness import build
from harness.capture import Capture, lossless, pairs
from harness.capture_tools import extract
from harness.control import Control
from harness.mirror import (
    TOTAL, captures, finish, open_fifo, read_until_exit, upload, wait_for_mirrors)
from harness.process import stopped
from harness.relay import SIDES, Link, listener_conf
from harness.streams import (
    EOF, KIB, MIB, RESET, assert_same, background, expect_end, payload, read_exactly, transfer)
from harness.wait import MAX_WAIT, wait_until

SIZES = [1, 70001, 33, 300 * KIB]
SENT = {side: b"".join(payload(size, seed) for size in SIZES) for seed, side in enumerate(SIDES, 1)}


@pytest.fixture
def path(folder):
    return folder / "capture"


def upgrade(daemon):
    """Lets the mirrors catch up first.

    On a busy machine, the upgrade's pause could be too short for that.
    """
    wait_for_mirrors(daemon)
    Control(daemon).upgrade()


def converse(daemon, link):
    """Sends SENT with an upgrade after each piece, and one between the two ends."""
    for size in SIZES[:-1]:
        link.exchange(size)
        upgrade(daemon)
    link.exchange(SIZES[-1])
    link.client.shutdown(socket.SHUT_WR)
    expect_end(link.server, EOF)
    upgrade(daemon)
    link.server.shutdown(socket.SHUT_WR)
    expect_end(link.client, EOF)
    daemon.stop()
    assert not daemon.log.find("dropped")


def assert_one_whole_flow(path, sent):
    (flow,) = lossless(path)
    for side in SIDES:
        assert_same(flow.streams[side].data, sent[side])
        assert_same(extract(path, 0, side), sent[side])
        assert flow.streams[side].finished and flow.closed[f"{side}_bytes"] == str(len(sent[side]))


def assert_one_whole_dump(text):
    events = re.findall(r"^\S+Z (\w+) (.*)\n((?:  .*\n)*)", text, re.M)
    assert len(re.findall("^#", text, re.M)) == 1
    assert [kind for kind, _, _ in events if kind != "data"] == [
        "open", "finish", "finish", "close"]
    streams = dict.fromkeys(SIDES, b"")
    for kind, description, lines in events:
        if kind == "data":
            said = pairs(description)
            assert int(said["offset"]) == len(streams[said["sender"]])
            escaped = "".join(line[2:] for line in lines.splitlines())
            streams[said["sender"]] += codecs.escape_decode(escaped)[0]
    for side in SIDES:
        assert_same(streams[side], SENT[side])


@pytest.mark.parametrize("kind, how", [("file", "splice"), ("pipe", "copy")])
@pytest.mark.parametrize("form", ["pcapng", "text", "raw"])
def test_a_connection_stays_one_whole_flow(default_relay, path, kind, how, form):
    relay = default_relay(f"relay {how}\nmirror {kind} {path} format={form}")
    if kind == "pipe":
        reading = background(path.read_bytes)
        relay.daemon.log.wait_for("a reader has joined")
    converse(relay.daemon, relay.link())
    if kind == "pipe":
        data = reading.result(MAX_WAIT)
        path.unlink()
        path.write_bytes(data)
    assert list(path.parent.glob("capture*")) == [path]
    if form == "pcapng":
        assert_one_whole_flow(path, SENT)
    elif form == "text":
        assert_one_whole_dump(path.read_text())
    else:
        assert_same(path.read_bytes(),
                    b"".join(payload(size, seed) for size in SIZES for seed in (1, 2)))


@pytest.mark.parametrize("kind", ["file", "pipe"])
def test_standard_output_goes_on(spliced, addresses, peers, kind):
    bind, server, (reader, writer) = addresses.new(), peers.listen(), os.pipe()
    with open(reader) as output:
        with open(writer, "wb"):
            daemon = spliced.start(args=["--listen", bind, "--to", server.address, "--mirror", "-"],
                                   stdout=writer if kind == "pipe" else None)
        reading = background(output.read)
        converse(daemon, Link(peers.connect(bind), server.accept()))
        assert_one_whole_dump(reading.result(MAX_WAIT) + daemon.stdout_path.read_text())


def test_upgrades_amid_traffic_leave_every_byte_shown_or_counted(default_relay, path):
    relay, sent = default_relay(f"relay splice\nmirror file {path}"), payload(3 * MIB)
    link, control, at = relay.link(), Control(relay.daemon), 0
    for _ in range(3):
        upgrading, limit = background(control.upgrade), at + MIB
        while not upgrading.done() and at < limit:
            upload(link, sent[at:at + KIB])
            at += KIB
        upgrading.result(MAX_WAIT)
    finish(link)
    relay.daemon.stop()
    check_accounts(path, relay.daemon, sent[:at])


def check_accounts(path, daemon, sent):
    """No byte is wrong or shown twice, and the log counts exactly those that are missing."""
    flows, end = Capture(path).flows, 0
    for flow in flows:
        assert flow.opened["id"] == "1" and flow.streams["client"].start >= end
        end = flow.streams["client"].check(sent)
    assert end == len(sent) and flows[-1].closed["client_bytes"] == str(len(sent))
    shown = sum(len(flow.streams["client"].data) for flow in flows)
    assert [total.groups() for total in daemon.log.find(TOTAL)] == (
        [(str(len(sent) - shown), str(shown))] if shown < len(sent) else [])
    return shown


def test_rotation_goes_on_by_size_and_number(default_relay, path):
    relay = default_relay(f"mirror file {path} max-size=256k")
    converse(relay.daemon, relay.link())
    files, ends = captures(path), dict.fromkeys(SIDES, 0)
    # A file ends before the block that does not fit, which holds up to an eighth of max-size.
    # So how the stream was cut into reads decides whether three files are enough.
    assert [file.suffix for file in files[:-1]] in ([".000001", ".000002"],
                                                    [".000001", ".000002", ".000003"])
    assert all(file.stat().st_size > 220 * KIB for file in files[:-1])
    for file in files:
        assert file.stat().st_size <= 256 * KIB
        (flow,) = lossless(file)
        for side in SIDES:
            assert flow.streams[side].start == ends[side]
            ends[side] = flow.streams[side].check(SENT[side])
    assert ends == {side: len(SENT[side]) for side in SIDES}


def test_a_flow_keeps_its_direction_limit_and_port(default_relay, path):
    relay = default_relay(f"mirror file {path} direction=server first=100k port=7")
    link = relay.link()
    for size in SIZES:
        link.exchange(size)
        Control(relay.daemon).upgrade()
    finish(link)
    relay.daemon.stop()
    (flow,) = Capture(path).flows
    assert (flow.server_port, flow.streams["client"].data) == (7, b"")
    assert_same(flow.streams["server"].data, SENT["server"][:100 * KIB])


def rewrite(relay, listen):
    relay.daemon.conf_path.write_text(
        listener_conf(relay.address, relay.server.address, listen=listen))


@pytest.mark.parametrize("how", ["reload", "upgrade"])
def test_a_sink_that_left_the_conf_serves_its_connections_to_their_end(default_relay, path, how):
    relay = default_relay(f"mirror file {path}")
    link, control = relay.link(), Control(relay.daemon)
    link.exchange(100)
    rewrite(relay, "")
    control.run(how)
    later = relay.link()
    for _ in range(2):
        control.upgrade()
        for each in (link, later):
            each.exchange(100)
    finish(link)
    wait_until(lambda: str(path) not in relay.daemon.descriptors().values(), "the file to close")
    assert_one_whole_flow(path, {"client": payload(100, 1) * 3, "server": payload(100, 2) * 3})


@pytest.mark.parametrize("how", ["splice", "copy"])
def test_a_reader_that_stalls_through_three_upgrades(default_relay, path, how):
    relay, sent = default_relay(f"relay {how}\nmirror pipe {path} buffer=1m"), payload(12 * MIB)
    reader, link = open_fifo(path), relay.link()
    for part in range(4):
        if part:
            Control(relay.daemon).upgrade()
        upload(link, sent[part * 3 * MIB:][:3 * MIB])
    # The FIFO's MiB, the rest of a block, and the last part, which may all fit in the staging pipe.
    assert 0 < check_accounts(read_until_exit(reader, relay, link, path), relay.daemon,
                              sent) < 5 * MIB


def test_a_reader_that_comes_after_an_upgrade(default_relay, path):
    relay, sent = default_relay(f"mirror pipe {path}"), payload(2 * KIB)
    link = relay.link()
    upload(link, sent[:KIB])
    upgrade(relay.daemon)
    reader = open_fifo(path)
    upload(link, sent[KIB:])
    assert check_accounts(read_until_exit(reader, relay, link, path), relay.daemon, sent) == KIB


def test_a_reader_that_opens_in_the_pause_and_waits_gets_a_header(default_relay, path, folder):
    program = Path(shutil.copy(build.program(), folder))
    relay, sent = default_relay(f"mirror pipe {path}", program=program), payload(2 * KIB)
    with open_fifo(path):
        link = relay.link()
        upload(link, sent[:KIB])
        wait_for_mirrors(relay.daemon)
        program.unlink()
        program.write_text('#!/bin/sh\n[ "$1" = --upgrade-trial ] || kill -STOP $$\n'
                           f'exec {build.program()} "$@"\n')
        program.chmod(0o755)
        upgrading = background(Control(relay.daemon).upgrade)
        wait_until(lambda: stopped(relay.daemon.pid), "the pause")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        relay.daemon.signal(signal.SIGCONT)
        upgrading.result(MAX_WAIT)
        relay.daemon.log.wait_for("a reader has joined", 2)
        os.set_blocking(reader.fileno(), True)
        upload(link, sent[KIB:])
        (flow,) = Capture(read_until_exit(reader, relay, link, path)).flows
    assert (flow.streams["client"].start, flow.streams["client"].data) == (KIB, sent[KIB:])


@pytest.mark.parametrize("how", ["reload", "upgrade"])
def test_a_changed_format_fares_as_in_a_reload(default_relay, path, how):
    relay = default_relay(f"mirror file {path}")
    link = relay.link()
    upload(link, b"before")
    wait_until(lambda: b"before" in path.read_bytes(), "the writer")
    rewrite(relay, f"mirror file {path} format=text")
    Control(relay.daemon).run(how)
    wait_until(path.with_suffix(".saved-000001").exists, "the writer to change its format")
    upload(link, b"after")
    finish(link)
    relay.daemon.stop()
    assert lossless(path.with_suffix(".saved-000001"))[0].streams["client"].data == b"before"
    assert re.search(r"\A#.*\n.* open id=1 .*client_offset=6 .*\n.* offset=6 length=5\n  after\n",
                     path.read_text())


def test_a_tap_ends_whole_and_says_why(default_relay, tap, path):
    relay = default_relay()
    link = relay.link()
    for offset in (0, 100):
        running = tap(relay.daemon, "-w", path)
        link.exchange(100)
        Control(relay.daemon).upgrade()
        running.wait("spliced is being upgraded")
        assert (running.bytes, running.lost) == (200, 0)
        stream = lossless(path)[0].streams["client"]
        assert (stream.start, stream.data) == (offset, payload(100, 1))
        path.unlink()


def test_a_stalled_tap_does_not_stop_an_upgrade(default_relay, tap):
    relay = default_relay()
    link = relay.link()
    tap(relay.daemon)
    link.exchange(4 * MIB)
    Control(relay.daemon).upgrade()
    assert Control(relay.daemon).status()["taps"] == []
    link.exchange()


def test_a_shadow_is_reset_and_new_connections_get_new_ones(default_relay, peers):
    second = peers.listen()
    relay = default_relay(f"mirror shadow {second.address}")
    link, shadow, control = relay.link(), second.accept(), Control(relay.daemon)
    transfer(link.client, link.server, b"early")
    assert read_exactly(shadow, 5) == b"early"
    control.upgrade()
    expect_end(shadow, RESET)
    link.exchange()
    link = relay.link()
    transfer(link.client, link.server, b"late")
    finish(link)
    with second.accept() as shadow:
        expect_end(shadow, EOF, b"late")
    wait_until(lambda: control.status()["shadows"][0]["connections"] == 0, "the shadow to end")
    closed = control.status()["shadows"][0]["closed"]
    assert {cause: count for cause, count in closed.items() if count} == {"upgrade": 1, "done": 1}
