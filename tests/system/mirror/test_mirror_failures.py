"""Readers, disks, rotation and restarts: traffic is unharmed and captures stay whole."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from harness.build import tool
from harness.capture import Capture, lossless
from harness.mirror import TOTAL, captures, open_fifo, read_until_exit, upload
from harness.process import assert_idle, descriptors
from harness.relay import listener_conf
from harness.streams import KIB, MIB, payload
from harness.wait import MAX_WAIT, wait_until

JOINED = "a reader has joined"


@pytest.fixture
def path(folder):
    return folder / "capture"


@pytest.fixture(params=["splice", "copy"])
def mirrored(request, default_relay):
    return lambda mirror, **options: default_relay(f"relay {request.param}\nmirror {mirror}",
                                                   **options)


def check_loss(capture, daemon, sent):
    """The capture's gaps and the log must agree, to the byte."""
    (flow,) = Capture(capture).flows
    stream = flow.streams["client"]
    assert (stream.start, stream.check(sent)) == (0, len(sent))
    assert daemon.log.wait_for(TOTAL).groups() == (str(stream.lost), str(len(stream.data)))
    assert stream.finished and flow.closed
    return stream


def test_a_stalled_reader(mirrored, path):
    relay, sent = mirrored(f"pipe {path} buffer=256k"), payload(24 * MIB)
    assert path.stat().st_mode == stat.S_IFIFO | 0o600
    reader, link = open_fifo(path), relay.link()
    upload(link, sent)
    relay.daemon.log.wait_for(r"warn: mirror .* dropped \d+ bytes so far: .* too slow")
    assert_idle(relay.daemon.pid)
    check_loss(read_until_exit(reader, relay, link, path), relay.daemon, sent)


def test_an_absent_reader_that_comes(mirrored, path):
    relay, sent = mirrored(f"pipe {path}"), payload(2 * MIB)
    link = relay.link()
    upload(link, sent[:MIB])
    relay.daemon.log.wait_for("warn: mirror .* nobody is reading")
    assert_idle(relay.daemon.pid)
    reader = open_fifo(path)
    upload(link, sent[MIB:])
    stream = check_loss(read_until_exit(reader, relay, link, path), relay.daemon, sent)
    assert stream.gaps == [(0, MIB)]


def test_a_reader_that_leaves_in_mid_block_and_returns(mirrored, path):
    relay, sent = mirrored(f"pipe {path}"), payload(3 * MIB)
    link = relay.link()
    with open_fifo(path) as reader:
        upload(link, sent[:2 * MIB])
        reader.read(100001)
    relay.daemon.log.wait_for("nobody is reading")
    wait_until(lambda: str(path) not in descriptors(relay.daemon.pid).values(), "the FIFO's close")
    reader = open_fifo(path)
    upload(link, sent[2 * MIB:])
    (flow,) = Capture(read_until_exit(reader, relay, link, path)).flows
    stream = flow.streams["client"]
    assert stream.start > 0 and stream.check(sent) == len(sent)
    assert stream.data.endswith(sent[2 * MIB:])


def test_tcpdump_reads_the_fifo_live(default_relay, services, path):
    relay = default_relay(f"mirror pipe {path}")
    tcpdump = services.start(["tcpdump", "-lnAr", str(path)])
    relay.daemon.log.wait_for(JOINED)
    link = relay.link()
    upload(link, b"seen while it happens")
    tcpdump.log.wait_for("seen while it happens")
    link.close()
    relay.daemon.stop()
    assert tcpdump.process.wait(MAX_WAIT) == 0


def test_a_full_disk(mirrored, folder):
    disk = folder / "disk"
    disk.mkdir()
    script = (f"mount -t tmpfs -o size=32m tmpfs {disk} && fallocate -l 31m {disk}/filler && "
              'exec "$@"')
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = [tool("unshare"), "--mount", *user, "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("cannot mount a tmpfs in a private namespace")
    relay, sent = mirrored(f"file {disk}/capture buffer=256k", prefix=prefix), payload(24 * MIB)
    inside, copy = Path(f"/proc/{relay.daemon.pid}/root{disk}"), folder / "copy"
    link = relay.link()
    with (inside / "capture").open("rb") as capture:
        # Keep pace with the writer at first. It might otherwise drop too much to fill the disk.
        piece, paced = 64 * KIB, 15 * 64 * KIB
        for start in range(0, paced, piece):
            upload(link, sent[start:start + piece])
            wait_until(lambda: (inside / "capture").stat().st_size > start, "the writer")
        upload(link, sent[paced:])
        relay.daemon.log.wait_for("warn: mirror .* No space left")
        assert_idle(relay.daemon.pid)

        def ends_on_a_block():
            """Each retry leaves a partial block in the file for an instant."""
            copy.write_bytes(os.pread(capture.fileno(), 2 * MIB, 0))
            return copy.stat().st_size < MIB

        wait_until(ends_on_a_block, "the torn block to go")
        assert Capture(copy).flows[0].streams["client"].check(sent) > 512 * KIB

        (inside / "filler").unlink()
        wait_until(lambda: (inside / "capture").stat().st_size > MIB, "writing to resume")
        link.close()
        relay.daemon.stop()
        copy.write_bytes(capture.read())
    check_loss(copy, relay.daemon, sent)


def run_once(default_relay, mirror, sent):
    relay = default_relay(f"mirror {mirror}")
    link = relay.link()
    upload(link, sent)
    link.close()
    relay.daemon.stop()


def test_each_rotated_file_stands_alone(default_relay, path):
    sent, end = payload(700 * KIB), 0
    run_once(default_relay, f"file {path} max-size=256k", sent)
    assert len(captures(path)) == 3
    for file in captures(path):
        assert file.stat().st_size <= 256 * KIB and stat.S_IMODE(file.stat().st_mode) == 0o600
        (flow,) = lossless(file)
        assert flow.streams["client"].start == end
        end = flow.streams["client"].check(sent)
    assert end == len(sent)


def test_keep_removes_only_the_oldest_rotated_files(default_relay, path):
    strangers = [path.with_suffix(suffix) for suffix in (".1", ".20260101", ".000001.gz")]
    for stranger in strangers:
        stranger.write_text("not ours")
    for keep in (4, 2):
        run_once(default_relay, f"file {path} max-size=64k keep={keep}", payload(MIB))
        numbers = [int(file.suffix[1:]) for file in captures(path)[:-1] if file not in strangers]
        assert numbers[0] > 10 and numbers == list(range(numbers[0], numbers[0] + keep))
    assert numbers[0] > 30 and all(stranger.exists() for stranger in strangers)


def test_a_restart_adds_to_a_capture_that_a_crash_tore(default_relay, path):
    relay = default_relay(f"mirror file {path}")
    link = relay.link()
    for message in (b"before the crash", b"torn"):
        upload(link, message)
        wait_until(lambda: message in path.read_bytes(), "the writer")
    relay.daemon.kill()
    os.truncate(path, path.stat().st_size - 9)
    for message in (b"second run", b"third run"):
        run_once(default_relay, f"file {path}", message)
    assert [flow.streams["client"].data for flow in Capture(path).flows] == [
        b"before the crash", b"second run", b"third run"]


def test_other_content_is_set_aside_and_never_pruned(default_relay, path):
    path.write_text("someone's notes")
    run_once(default_relay, f"file {path} format=text", b"as text")
    text = path.read_bytes()
    run_once(default_relay, f"file {path} max-size=64k keep=1", payload(MIB))
    assert path.with_suffix(".saved-000001").read_text() == "someone's notes"
    assert path.with_suffix(".saved-000002").read_bytes() == text


def test_a_symbolic_link_stays_and_its_target_is_rotated(default_relay, path):
    target, sent = path.parent / "elsewhere" / "target", payload(700 * KIB)
    target.parent.mkdir()
    target.write_text("someone's notes")
    path.symlink_to(target)
    run_once(default_relay, f"file {path} max-size=256k", sent)
    assert path.is_symlink() and list(path.parent.glob(f"{path.name}.*")) == []
    assert target.with_suffix(".saved-000001").read_text() == "someone's notes"
    assert b"".join(lossless(file)[0].streams["client"].data for file in captures(target)) == sent


def test_usr1_follows_a_move(default_relay, path):
    relay = default_relay(f"mirror file {path}")
    link = relay.link()
    upload(link, b"early")
    wait_until(lambda: b"early" in path.read_bytes(), "the writer")
    moved = path.rename(path.with_suffix(".moved"))
    relay.daemon.signal(signal.SIGUSR1)
    wait_until(path.exists, "a new capture")
    upload(link, b"late")
    link.close()
    relay.daemon.stop()
    assert [lossless(file)[0].streams["client"].data for file in (moved, path)] == [
        b"early", b"late"]


def test_a_second_daemon_cannot_have_the_file(default_relay, spliced, addresses, path):
    default_relay(f"mirror file {path}")
    conf = listener_conf(addresses.new(), addresses.new(), listen=f"mirror file {path}")
    assert spliced.run(conf, status=1).log.find("another mirror is writing it")
    assert path.exists()
