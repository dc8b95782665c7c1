"""Files as targets: `to file:PATH` and `fallback file:PATH`."""

import os
import re
import signal
import socket

import pytest
from harness import process
from harness.capture import lossless
from harness.control import Control
from harness.strace import Trace
from harness.streams import (EOF, KIB, MIB, RESET, assert_same, expect_end, payload, read_exactly,
                             read_to_end, reset, unread, wait_for_reset)
from harness.wait import wait_steady, wait_until

# More than the socket buffers hold, so a client that does not read keeps it in mid-send.
LARGE = payload(16 * MIB)


class Download:
    def __init__(self, site, peers, folder):
        self.site, self.peers, self.folder = site, peers, folder
        self.path = folder / "answer"

    def start(self, data=LARGE, inside="", top="", **options):
        self.path.write_bytes(data)
        self.site.start(self.site.conf(f"log-level debug\n{top}", inside, to=f"file:{self.path}",
                                       workers=1), **options)
        self.daemon = self.site.daemon

    def connect(self, **options):
        return self.peers.connect(self.site.address, **options)

    def stalled_client(self):
        client = self.connect(window=64 * KIB)
        wait_until(lambda: unread(client), "the first bytes")
        wait_steady(lambda: self.site.total("bytes_total"), "the bytes sent")
        return client

    def traced(self, *options):
        """A prefix that traces the calls that touch the file into the file `calls`."""
        strace = Trace(self.folder).prefix[0]
        return [strace, "-f", "-qq", f"-P{self.path}", f"-o{self.folder}/calls", *options]


@pytest.fixture
def download(site, peers, folder):
    return Download(site, peers, folder)


@pytest.fixture(params=[False, True], ids=["sendfile", "mirrored"])
def inside(request, folder):
    return f"mirror file {folder}/capture" if request.param else ""


def expect_a_part_and_a_reset(client):
    data, ending = read_to_end(client)
    assert ending == RESET and len(data) < len(LARGE)


def test_sendfile_moves_every_byte_and_is_counted(download, site, folder):
    download.start(prefix=download.traced("-etrace=sendfile,read,pread64"))
    expect_end(download.connect(), EOF, LARGE)
    site.wait_for("bytes_total", len(LARGE), path="sendfile", direction="server")
    assert Control(site.daemon).status()["bytes"] == {
        "splice": 0, "copy": 0, "sendfile": len(LARGE), "kernel": 0}
    calls = re.findall(r"(sendfile|read)\w*\(.* = (\d+)$", (folder / "calls").read_text(), re.M)
    assert {name for name, _ in calls} == {"sendfile"}
    assert sum(int(moved) for _, moved in calls) == len(LARGE)


@pytest.mark.parametrize("size", [0, 1, 6 * MIB])
def test_any_size_reaches_a_tiny_window(download, inside, size):
    download.start(LARGE[:size], inside)
    with download.connect(window=4 * KIB) as client:
        expect_end(client, EOF, LARGE[:size])
    assert download.daemon.close_reason() == "done"


def test_a_unix_client(site, peers, addresses, folder, inside):
    (folder / "answer").write_bytes(LARGE)
    address = addresses.new("unix")
    site.start(site.conf("", inside, bind=address, to=f"file:{folder}/answer"))
    expect_end(peers.connect(address), EOF, LARGE)


def test_a_replaced_file_arrives_whole_and_the_next_client_gets_the_new_one(download, inside):
    download.start(inside=inside)
    client = download.stalled_client()
    process.assert_idle(download.daemon.pid)
    download.path.with_name("new").write_bytes(b"new")
    download.path.with_name("new").rename(download.path)
    expect_end(download.connect(), EOF, b"new")
    expect_end(client, EOF, LARGE)


@pytest.mark.parametrize("change", [
    lambda path: os.truncate(path, 0),
    lambda path: os.truncate(path, len(LARGE) - 1),
    lambda path: path.write_bytes(LARGE[::-1]),
], ids=["emptied", "a-byte-shorter", "overwritten"])
def test_a_file_that_changes_in_mid_send_ends_in_a_reset(download, inside, change):
    download.start(inside=inside)
    client = download.stalled_client()
    change(download.path)
    expect_a_part_and_a_reset(client)
    assert download.daemon.close_reason() == "file-error"
    download.daemon.log.wait_for(f"cannot send {download.path}: it (shrank|changed)")


@pytest.mark.parametrize("make, why", [(lambda path: None, "No such file"),
                                       (os.mkfifo, "it is not a regular file")])
def test_a_missing_file_resets_until_it_is_back(download, site, peers, make, why):
    download.start(b"old")
    download.path.unlink()
    make(download.path)
    assert peers.outcome(site.address) == (b"", RESET)
    assert download.daemon.close_reason() == "file-error"
    download.daemon.log.wait_for(f"cannot send {download.path}: {why}")
    download.path.unlink(missing_ok=True)
    download.path.write_bytes(b"back")
    assert peers.outcome(site.address) == (b"back", EOF)


@pytest.mark.parametrize("size", [10, len(LARGE)])
@pytest.mark.parametrize("finishes", [False, True])
def test_a_client_that_sends_first_gets_the_whole_file(download, inside, size, finishes):
    download.start(LARGE[:size], inside)
    with download.connect(window=64 * KIB) as client:
        client.sendall(LARGE)
        if finishes:
            client.shutdown(socket.SHUT_WR)
        expect_end(client, EOF, LARGE[:size])
    assert download.daemon.close_reason() == "done"


@pytest.mark.parametrize("finishes", [False, True])
def test_a_client_that_resets_frees_the_file(download, inside, finishes):
    download.start(inside=inside)
    client = download.stalled_client()
    if finishes:
        client.shutdown(socket.SHUT_WR)
    reset(client)
    assert download.daemon.close_reason() == "client-reset"
    download.daemon.wait_for_baseline()


def test_bytes_are_counted_though_the_client_resets_before_sendfile_returns(download, site):
    download.start(b"answer", prefix=download.traced("-einject=sendfile:delay_exit=500ms"))
    client = download.connect()
    assert read_exactly(client, 6) == b"answer"
    reset(client)
    download.daemon.close_reason()
    assert site.total("bytes_total", path="sendfile") == 6


def test_a_client_that_never_reads_is_timed_out(download):
    download.start(inside="idle-timeout 200ms")
    wait_for_reset(download.connect(window=64 * KIB))
    assert download.daemon.close_reason() == "idle-timeout"


@pytest.mark.parametrize("end", [
    lambda daemon: Control(daemon).run("kill", "--all"),
    lambda daemon: daemon.stop(),
    lambda daemon: daemon.kill(),
], ids=["splicectl-kill", "drain-timeout", "SIGKILL"])
def test_an_end_in_mid_send_is_a_reset(download, inside, end):
    download.start(inside=inside, top="drain-timeout 50ms")
    client = download.stalled_client()
    end(download.daemon)
    expect_a_part_and_a_reset(client)


def test_a_download_outlasts_a_reload_and_a_drain(download, site):
    download.start()
    with download.stalled_client() as client:
        site.reload(site.conf(workers=1))
        download.daemon.signal(signal.SIGTERM)
        expect_end(client, EOF, LARGE)
    download.daemon.wait()


def test_a_mirror_holds_the_file(download, folder):
    data = LARGE[:300 * KIB]
    download.start(data, f"mirror file {folder}/capture")
    with download.connect() as client:
        expect_end(client, EOF, data)
    download.daemon.stop()
    (flow,) = lossless(folder / "capture")
    assert_same(flow.streams["server"].data, data)
    assert flow.streams["server"].finished


@pytest.mark.parametrize("check", ["", "check tcp"])
def test_a_file_as_the_fallback(site, peers, addresses, folder, check):
    (folder / "sorry").write_bytes(b"sorry")
    server = addresses.new()
    site.start(site.conf(f"upstream u {{ server {server}; {check} }}",
                         f"fallback file:{folder}/sorry", to="u"))
    client = peers.connect(site.address)
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    expect_end(client, EOF, b"sorry")
    assert site.total("connections_fallback_total") == 1


@pytest.mark.parametrize("call", ["openat", "sendfile", "close"])
def test_a_stalled_disk_does_not_stall_the_worker(download, site, addresses, folder, call):
    other = addresses.new()
    download.start(b"answer", top=f"listen other {{ bind {other}; to {site.server} }}",
                   prefix=download.traced(f"-etrace={call}", f"-einject={call}:delay_enter=2s"))
    calls = folder / "calls"
    client = download.connect()
    client.shutdown(socket.SHUT_WR)
    wait_until(lambda: f"{call}(" in calls.read_text(), "the call to begin")
    site.visit(other)
    assert "DELAYED" not in calls.read_text()
    expect_end(client, EOF, b"answer")


def test_a_kill_does_not_wait_for_a_stalled_disk(download, site, folder):
    download.start(prefix=download.traced("-etrace=sendfile", "-einject=sendfile:delay_enter=2s"))
    client = download.connect()
    wait_until(lambda: "sendfile(" in (folder / "calls").read_text(), "the call to begin")
    Control(site.daemon).run("kill", "--all")
    expect_end(client, RESET)
    assert "DELAYED" not in (folder / "calls").read_text()


def test_an_exit_does_not_lose_the_reset_to_a_stalled_disk(download, folder):
    download.start(top="drain-timeout 0s", prefix=download.traced(
        "-etrace=sendfile", "-einject=sendfile:delay_enter=1s"))
    client = download.connect()
    wait_until(lambda: "sendfile(" in (folder / "calls").read_text(), "the call to begin")
    download.daemon.stop()
    expect_end(client, RESET)


def test_a_stalled_file_does_not_stall_another(download, addresses, peers, folder):
    other = addresses.new()
    (folder / "other").write_bytes(b"quick")
    download.start(b"slow", top=f"listen other {{ bind {other}; to file:{folder}/other }}",
                   prefix=download.traced("-etrace=openat", "-einject=openat:delay_enter=2s"))
    clients = [download.connect() for _ in range(100)]
    download.site.wait_for("connections", len(clients))
    assert peers.outcome(other) == (b"quick", EOF)
    assert "DELAYED" not in (folder / "calls").read_text()
    Control(download.daemon).run("kill", "--all")


def test_a_tap_counts_the_turn_in_which_it_joined_as_lost(download, folder, tap):
    download.start(LARGE[:MIB], prefix=download.traced(
        "-etrace=sendfile", "-einject=sendfile:delay_enter=1500ms:when=1"))
    client = download.connect()
    wait_until(lambda: "sendfile(" in (folder / "calls").read_text(), "the call to begin")
    running = tap(download.daemon, "-w", os.devnull)
    expect_end(client, EOF, LARGE[:MIB])
    running.stop()
    assert running.lost > 0 and running.bytes + running.lost == MIB


def test_more_clients_than_threads(download):
    data = LARGE[:MIB]
    download.start(data)
    for client in [download.connect() for _ in range(64)]:
        expect_end(client, EOF, data)


def test_logs_hide_secrets_in_paths_and_scripts(site, peers, folder):
    (folder / "key").write_text("hunter2\n")
    (folder / "hunter2").touch()
    secret = f"${{file:{folder}/key}}"
    site.start(site.conf(f"""log-level debug
        upstream u {{
            server {site.server}
            check script {{ send "swordfish {secret}"; expect never fail={secret} }}
        }}""", f"fallback file:{folder}/{secret}", to="u"))
    site.daemon.log.wait_for(" is down")
    (folder / "hunter2").unlink()
    assert peers.outcome(site.address) == (b"", RESET)
    site.daemon.log.wait_for(r"cannot send .*\[hidden\]")
    assert not site.daemon.log.find("hunter2|swordfish")
