"""While a disk is full, captures lose bytes and logs lose lines. Every loss is counted."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness.build import tool
from harness.capture import Capture
from harness.control import Control
from harness.daemon import READY
from harness.process import assert_idle
from harness.streams import KIB, MIB, payload, transfer
from harness.wait import wait_until

TOTAL = r"warn: mirror .* dropped (\d+) bytes in all, and wrote (\d+)"
TIME = r"\d{4}-\d\d-\d\dT[\d:.]+Z"
CLOSED = r"debug: connection \d+ closed: done( [a-z_]+=[\w.:]+){5}"


class Disk:
    """A small tmpfs. A daemon started under the prefix finds it at path, and the test at view."""

    def __init__(self, namespace, folder):
        self.path = folder / "disk"
        self.path.mkdir()
        namespace.run("mount", "--no-mtab", "-t", "tmpfs", "-o", "size=8m,nr_inodes=128", "tmpfs",
                      self.path)
        self.view = Path(f"/proc/{namespace.pid}/root{self.path}")
        self.prefix = [word for word in namespace.prefix if word != "--net"]

    def fill(self, leaving=0):
        room = os.statvfs(self.view)
        with (self.view / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, room.f_bavail * room.f_frsize - leaving)

    def use_up_inodes(self):
        for number in range(os.statvfs(self.view).f_favail):
            (self.view / f"filler{number}").touch()

    def free(self):
        for filler in self.view.glob("filler*"):
            filler.unlink()


@pytest.fixture
def disk(namespace, folder):
    return Disk(namespace, folder)


@pytest.fixture
def mirrored(default_relay, disk):
    return lambda options, relay="splice": default_relay(
        f"relay {relay}\nmirror file {disk.path}/capture buffer=256k {options}", prefix=disk.prefix)


def counts(proxy):
    (mirror,) = Control(proxy.daemon).ask({"command": "status"})["mirrors"]
    return mirror["bytes"], mirror["dropped_bytes"]


def overflow(proxy, link, data):
    # A slot of the staging pipe can hold a whole segment, so small ones fill it sooner.
    for at in range(0, len(data), 4 * KIB):
        transfer(*link, data[at:at + 4 * KIB])
    proxy.daemon.log.wait_for("warn: mirror .* No space left")
    wait_until(lambda: counts(proxy)[1], "the loss to be counted")
    assert_idle(proxy.daemon.pid, period=0.1)


def recover(proxy, disk, link, sent, more):
    """Free the disk. Once the mirror has caught up, it must lose no more."""
    disk.free()
    wait_until(lambda: sum(counts(proxy)) == sent, "every byte to be written or dropped")
    written, dropped = counts(proxy)
    transfer(*link, more)
    wait_until(lambda: counts(proxy) == (written + len(more), dropped), "new bytes to be written")


def stop(proxy, link):
    """Returns the bytes dropped and written, as the log has them."""
    link.close()
    proxy.daemon.stop()
    return tuple(map(int, proxy.daemon.log.wait_for(TOTAL).groups()))


def captures(disk):
    return [*sorted(disk.view.glob("capture.0*")), disk.view / "capture"]


@pytest.mark.parametrize("relay, shortage", [("splice", "blocks"), ("copy", "inodes")])
def test_rotation_goes_on_once_there_is_room(mirrored, disk, folder, relay, shortage):
    proxy, sent = mirrored("max-size=256k", relay), payload(4 * MIB + 16 * KIB)
    link = proxy.link()
    if shortage == "blocks":
        disk.fill(leaving=400 * KIB)
    else:
        disk.use_up_inodes()
    overflow(proxy, link, sent[:4 * MIB])
    recover(proxy, disk, link, 4 * MIB, sent[4 * MIB:])
    dropped, written = stop(proxy, link)

    files = [path.read_bytes() for path in captures(disk)]
    assert len(files) > 1 and all(0 < len(file) <= 256 * KIB for file in files)
    # Each file is a section, and tshark takes long to start.
    (folder / "joined").write_bytes(b"".join(files))
    streams, end = [flow.streams["client"] for flow in Capture(folder / "joined").flows], 0
    assert len(streams) == len(files)
    for stream in streams:
        assert stream.start == end
        end = stream.check(sent)
    assert end == len(sent) and streams[-1].finished
    assert sum(stream.lost for stream in streams) == dropped == len(sent) - written


def test_keep_holds_through_a_full_disk(mirrored, disk):
    proxy, sent = mirrored("max-size=128k keep=2"), payload(4 * MIB)
    link = proxy.link()
    disk.fill(leaving=200 * KIB)
    overflow(proxy, link, sent)
    first = (disk.view / "capture.000001").read_bytes()
    assert sent[:100] in first, "a file within keep= was given up"
    for number in range(16):
        recover(proxy, disk, link, len(sent) + number * 32 * KIB, payload(32 * KIB, seed=1))
    stop(proxy, link)
    numbers = [int(path.suffix[1:]) for path in captures(disk)[:-1]]
    assert numbers[0] > 3 and numbers == [numbers[0], numbers[0] + 1]


def test_a_capture_left_on_a_full_disk_is_readable_and_the_next_run_adds_to_it(mirrored, disk):
    proxy, sent = mirrored(""), payload(4 * MIB)
    link = proxy.link()
    disk.fill(leaving=200 * KIB)
    overflow(proxy, link, sent)
    dropped, written = stop(proxy, link)
    assert dropped + written == len(sent)
    left = (disk.view / "capture").read_bytes()

    # This one starts with no room for a single packet.
    proxy = mirrored("")
    link = proxy.link()
    overflow(proxy, link, sent)
    recover(proxy, disk, link, len(sent), b"recovered")
    dropped, _ = stop(proxy, link)
    assert (disk.view / "capture").read_bytes().startswith(left), "a torn end had to be removed"
    first, second = (flow.streams["client"] for flow in Capture(disk.view / "capture").flows)
    first.check(sent)
    assert len(first.data) == written > 0
    assert (second.check(sent + b"recovered"), second.lost) == (len(sent) + 9, dropped)


def test_a_text_capture_keeps_whole_records(mirrored, disk):
    proxy, line = mirrored("format=text"), b"0123456789abcde\n"
    link, sent = proxy.link(), line * (4 * MIB // len(line))
    disk.fill(leaving=200 * KIB)
    overflow(proxy, link, sent)
    recover(proxy, disk, link, len(sent), line)
    dropped, written = stop(proxy, link)
    text, end, lengths = (disk.view / "capture").read_text(), 0, {"data": 0, "gap": 0}
    for kind, offset, length, body in re.findall(
            r"^\S+ (data|gap) id=\d+ sender=client offset=(\d+) length=(\d+)\n((?:  .*\n)*)",
            text, re.M):
        assert int(offset) == end
        end += int(length)
        lengths[kind] += int(length)
        shown = body.replace("\n", "").replace(" ", "").replace("\\n", "\n")
        assert len(shown) == int(length) * (kind == "data")
    assert (end, lengths) == (len(sent) + len(line), {"data": written, "gap": dropped})


class Logged:
    """A daemon with one log on the disk, to which each connection adds a line.

    The kind is "access", or how a shell redirects stderr.
    """

    def __init__(self, kind, spliced, site, disk):
        self.path, self._site = disk.view / "log", site
        self._name = "access" if kind == "access" else "error"
        if kind == "access":
            conf = site.conf(f"access-log {disk.path}/log format=json")
            self.daemon = spliced.start(conf, prefix=disk.prefix)
        else:
            shell = [tool("sh"), "-c", f'exec "$@" {kind}{disk.path}/log', "sh"]
            self.daemon = spliced.spawn(site.conf("log-level debug"), prefix=disk.prefix + shell)
            wait_until(lambda: self.path.exists() and re.search(READY, self.path.read_text()),
                       "the daemon to be ready")
            self.daemon.set_baseline()

    def entries(self, path=None):
        """The connections' log lines. Each line that ends in a newline must be one whole entry."""
        lines = (path or self.path).read_text().split("\n")[:-1]
        if self._name == "access":
            return [json.loads(line)["id"] for line in lines]
        for line in lines:
            assert re.fullmatch(rf"{TIME} ({CLOSED}|(?!debug: conn)(info|debug): (?!.*{TIME}).*)",
                                line), line
        return [line for line in lines if re.search(CLOSED, line)]

    def is_torn(self):
        return self.path.read_text()[-1:] not in ("", "\n")

    def dropped(self):
        return self._site.total("log_dropped_lines_total", log=self._name)

    def visit(self, count):
        """Returns once each line is written, counted as lost, or begun."""
        def accounted():
            return len(self.entries()) + self.is_torn() + self.dropped()

        expected = accounted() + count
        for _ in range(count):
            self._site.visit()
        wait_until(lambda: accounted() == expected, lambda: f"{expected} lines, not {accounted()}")


@pytest.fixture
def overflowed(spliced, site, disk):
    def start(kind):
        log = Logged(kind, spliced, site, disk)
        disk.fill(leaving=4 * KIB)
        log.visit(100)
        assert log.entries() and log.dropped()
        return log
    return start


@pytest.mark.parametrize("kind", ["access", "2>", "2>>"])
def test_a_log_has_only_whole_lines_once_there_is_room(overflowed, site, disk, kind):
    log = overflowed(kind)
    with site.connect() as client:
        transfer(client, client, payload(4 * MIB))
        assert_idle(log.daemon.pid, period=0.1)
        dropped = log.dropped()
        disk.free()
        log.visit(10)
        assert (len(log.entries()), log.dropped()) == (110 - dropped, dropped)
    log.daemon.stop()
    assert len(set(log.entries())) == 111 - dropped and not log.is_torn()


def test_an_access_log_says_why_it_loses_lines(overflowed):
    log = overflowed("access")
    log.visit(1)
    log.daemon.log.wait_for("warn: access log: dropped lines: No space left on device")


@pytest.mark.parametrize("kind", ["access", "2>>"])
def test_an_exit_leaves_no_half_line_for_the_next_run_to_add_to(overflowed, kind):
    log = overflowed(kind)
    before = log.entries()
    log.daemon.stop()
    assert log.entries() == before and not log.is_torn()


def test_a_log_that_is_emptied_to_make_room_starts_with_a_whole_line(overflowed, site):
    log = overflowed("access")
    kept = len(log.entries())
    os.truncate(log.path, 0)
    site.visit()
    wait_until(log.entries, "a line")
    assert (len(log.entries()), log.dropped()) == (1, 100 - kept)


def test_a_log_that_is_rotated_on_a_full_disk_ends_with_a_whole_line(overflowed, disk):
    log = overflowed("access")
    kept = log.entries()
    rotated = log.path.rename(disk.view / "log.1")
    log.daemon.signal(signal.SIGUSR1)
    wait_until(lambda: log.dropped() == 100 - len(kept) and log.path.exists(), "the new log")
    assert log.entries(rotated) == kept and rotated.read_text().endswith("\n")
    disk.free()
    log.visit(3)
    assert len(log.entries()) == 3
