"""A live upgrade from the previous release to this build, and back again, loses nothing.

The first run builds that release (see harness/release.py). The name of this file keeps it out of
the `races` suite, so that CI runs it only once.
"""

import os
import shutil
import threading

import pytest

from harness import build, kernel, metrics
from harness.capture import lossless
from harness.control import Control
from harness.mirror import finish, wait_for_mirrors
from harness.preread import hello, send_apart
from harness.process import children
from harness.relay import SIDES
from harness.release import BUILD_TIMEOUT, previous_release
from harness.streams import (
    EOF, FLOOD, KIB, assert_same, background, expect_end, payload, read_exactly, send_and_finish,
    send_until_stalled, transfer)
from harness.tls import TlsMode, TlsRelays
from harness.udp import exchange
from harness.wait import MAX_WAIT, wait_until

pytestmark = pytest.mark.timeout(BUILD_TIMEOUT + 120)


class Installation:
    """The path that the daemon is started from. At first it holds the previous release."""

    def __init__(self, folder):
        self._old, self._new = previous_release(), build.BUILD
        self._path = folder / "spliced"
        self._install(self._old)
        # The new program inherits the old one's seccomp filter, which denies LeakSanitizer ptrace.
        self.options = {"program": self._path, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}

    def _install(self, version):
        self._path.unlink(missing_ok=True)
        shutil.copy(version / "spliced", self._path)

    def upgrade_and_go_back(self, daemon):
        """Yields the status after each of the two upgrades.

        As with a package, the splicectl that asks for the upgrade is the one just installed.
        """
        control = Control(daemon)
        for count, version in enumerate([self._new, self._old], 1):
            self._install(version)
            control.run("upgrade", program=version / "splicectl")
            assert os.path.samefile(f"/proc/{daemon.pid}/exe", self._path)
            status = control.status()
            assert status["upgrades"] == {"succeeded": count, "failed": 0, "last_error": None}
            yield status


@pytest.fixture
def installation(folder):
    return Installation(folder)


class Traffic:
    """Sends numbered blocks both ways without a pause, and checks each block on arrival."""

    def __init__(self, link, size):
        self.blocks = [0, 0]
        self._link, self._size = link, size
        self._stopping = threading.Event()
        self._tasks = [background(self._send, 0, *link), background(self._send, 1, *link[::-1])]

    def _send(self, direction, sender, receiver):
        while not self._stopping.is_set():
            block = b"%8d" % self.blocks[direction] + payload(self._size - 8, direction)
            transfer(sender, receiver, block)
            self.blocks[direction] += 1

    def wait_for_progress(self):
        goal = max(self.blocks) + 2
        wait_until(lambda: min(self.blocks) >= goal or any(task.done() for task in self._tasks),
                   "traffic in both directions")
        for task in self._tasks:
            if task.done():
                task.result()

    def finish(self):
        """Returns how many bytes the client and the server have sent."""
        self._stopping.set()
        for task in self._tasks:
            task.result(MAX_WAIT)
        finish(self._link)
        return [count * self._size for count in self.blocks]


def assert_all_ended_cleanly(daemon, sent):
    """`sent` has the client's and the server's byte count for each connection."""
    control = Control(daemon)
    wait_until(lambda: control.status()["connections"] == 0 and not children(daemon.pid),
               "every connection and finisher to end")
    (listener,) = control.status()["listeners"]
    assert listener["accepted"] == listener["closed"]["done"] == len(sent)
    assert [listener[f"{side}_bytes"] for side in SIDES] == list(map(sum, zip(*sent)))


@pytest.mark.parametrize("how", ["splice", "copy"])
def test_busy_and_stalled_connections_move(installation, default_relay, how):
    proxy = default_relay(f"relay {how}", log_level="info", **installation.options)
    stalled = proxy.link()
    floods = [payload(FLOOD, seed) for seed in (3, 4)]
    taken = [send_until_stalled(peer, data) for peer, data in zip(stalled, floods)]
    busy = [Traffic(proxy.link(), size) for size in (64, 512 * KIB)]
    for status in installation.upgrade_and_go_back(proxy.daemon):
        assert (status["connections"], status["finishers"]) == (len(busy) + 1, [])
        # This one starts in the program that has just taken over.
        busy.append(Traffic(proxy.link(), 16 * KIB))
        for traffic in busy:
            traffic.wait_for_progress()
    sent = [traffic.finish() for traffic in busy]
    for receiver, data, count in zip(stalled[::-1], floods, taken):
        assert_same(read_exactly(receiver, count), data[:count])
    finish(stalled)
    assert_all_ended_cleanly(proxy.daemon, [*sent, taken])


@pytest.mark.parametrize("how", ["splice", "copy"])
def test_a_mirrored_connection_stays_one_whole_flow(installation, default_relay, folder, how):
    path = folder / "capture.pcapng"
    proxy = default_relay(f"relay {how}\nmirror file {path}", **installation.options)
    link, sent = proxy.link(), dict.fromkeys(SIDES, b"")

    def exchange(seed):
        for side, size in zip(SIDES, (300 * KIB, 70_001)):
            transfer(*link.starting_with(side), payload(size, seed))
            sent[side] += payload(size, seed)
        # On a busy machine, the upgrade's pause could be too short for the mirror to catch up.
        wait_for_mirrors(proxy.daemon)

    exchange(0)
    for seed, status in enumerate(installation.upgrade_and_go_back(proxy.daemon), 1):
        assert (status["connections"], status["finishers"]) == (1, [])
        exchange(seed)
    finish(link)
    assert_all_ended_cleanly(proxy.daemon, [[len(sent[side]) for side in SIDES]])
    proxy.daemon.stop()
    (flow,) = lossless(path)
    for side in SIDES:
        assert_same(flow.streams[side].data, sent[side])
        assert flow.streams[side].finished and flow.closed[f"{side}_bytes"] == str(len(sent[side]))


def test_kernel_relayed_connections_stay_in_the_kernel(installation, default_relay):
    # Skips unless both versions can use BPF here.
    current = default_relay("relay kernel")
    kernel.require(current.daemon)
    current.daemon.stop()
    proxy = default_relay("relay kernel", log_level="info", **installation.options)
    kernel.require(proxy.daemon)

    def wait_for_kernel_bytes():
        before = kernel.bytes_by_path(proxy)["kernel"]
        wait_until(lambda: kernel.bytes_by_path(proxy)["kernel"] > before + 100 * 64,
                   "small messages to go through the kernel")

    traffic = Traffic(proxy.link(), 64)
    wait_for_kernel_bytes()
    for status in installation.upgrade_and_go_back(proxy.daemon):
        assert (status["kernel_relay"]["connections"], status["finishers"]) == (1, [])
        wait_for_kernel_bytes()
        traffic.wait_for_progress()
    assert_all_ended_cleanly(proxy.daemon, [traffic.finish()])


def test_tls_connections_continue_in_a_finisher_of_each_version(installation, default_relay,
                                                                authority):
    relay = TlsRelays(default_relay, authority, TlsMode("both"))
    proxy = relay(log_level="info", **installation.options)
    busy = [Traffic(proxy.link(), 64 * KIB)]
    for status in installation.upgrade_and_go_back(proxy.daemon):
        assert [finisher["connections"] for finisher in status["finishers"]] == [1] * len(busy)
        busy.append(Traffic(proxy.link(), 64 * KIB))
        for traffic in busy:
            traffic.wait_for_progress()
    assert_all_ended_cleanly(proxy.daemon, [traffic.finish() for traffic in busy])


def test_the_metrics_socket_stays_open(installation, site):
    def listening():
        return set(site.daemon.descriptors().values()) & sockets

    site.start(**installation.options)
    sockets = {name for name in site.daemon.descriptors().values() if name.startswith("socket:")}
    for _ in installation.upgrade_and_go_back(site.daemon):
        assert metrics.get(site.metrics, "/healthz") == (200, "ok\n")
        assert site.total("workers") == 2 and listening() == sockets
    site.daemon.stop()


def test_half_read_first_bytes_meet_the_new_routes(installation, router, peers, authority):
    old = "route protocol=http to=z", "route sni=x.test to=z"
    daemon = router.spliced.start(router.conf(*old), **installation.options)
    cases = [(b"a", b"GET / HTTP/1.1\r\nHost: x.test\r\n\r\n", 2), (b"b", hello("x.test"), 30)]
    clients = [peers.connect(router.address) for _ in cases]
    for client, (_, sent, cut) in zip(clients, cases):
        send_apart(client, [sent[:cut], b""])
    daemon.conf_path.write_text(router.conf(
        f"tls {authority.issue()}", "route host=x.test passthrough to=a",
        "route sni=x.test passthrough to=b"))
    status = next(installation.upgrade_and_go_back(daemon))
    assert (status["connections"], status["finishers"]) == (2, [])
    for client, (name, sent, cut) in zip(clients, cases):
        send_and_finish(client, sent[cut:])
        expect_end(client, EOF, name + sent)


def test_a_release_without_udp_is_refused_while_sessions_exist(udp, folder):
    server, program = udp.server(), folder / "spliced"
    shutil.copy(build.program(), program)
    udp.start(server, launch={"program": program, "errors": ["upgrade failed"]})
    client = udp.client()
    before = exchange(client, server)
    udp.reload(server, bind=udp.address)
    program.unlink()
    shutil.copy(previous_release() / "spliced", program)
    assert "format 2" in udp.control.run("upgrade", status=1).stderr
    assert exchange(client, server) == before
    udp.control.run("kill", "--id", 1)
    udp.control.upgrade()
    udp.daemon.stop()
