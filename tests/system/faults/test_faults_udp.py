"""Each call that UDP makes fails in turn. Other sessions live on, and every loss is counted."""

import contextlib
import errno
import itertools
import json
import socket

import pytest

from harness.addresses import parse
from harness.build import sanitized
from harness.control import Control
from harness.daemon import ERROR, READY
from harness.faults import SHORT, Fault, Faults
from harness.process import assert_idle
from harness.streams import events, payload, read_to_end
from harness.wait import wait_until

MEMORY = Fault("memory")
EPOLL = Fault("epoll", errno.ENOSPC)
OPENING = [Fault("socket", errno.EMFILE), Fault("bind", errno.EADDRINUSE), Fault("setsockopt")]
CONNECTING = [Fault("connect"), Fault("connect", errno.EAGAIN)]
# Four failures in a row outlast the retries of a send.
MOVING = [*(Fault("recvmmsg", error) for error in (errno.ENOMEM, errno.EINTR, SHORT)),
          *(Fault(kind, error, times) for kind in ("sendto", "sendmmsg")
            for error, times in [(errno.EAGAIN, 1), (errno.EINTR, 1), (errno.ENOMEM, 4)]),
          Fault("sendmmsg", SHORT), Fault("sendmmsg", errno.EIO)]
TIMER = Fault("timerfd", errno.EMFILE)

SINGLE = [100]
BURST = [20, 40, 1200, 1200, 1200, 9000, 30]
MODES = {"session": "session idle-timeout=1h", "request": "request timeout=1h",
         "one-way": "one-way"}


class Scene:
    """A daemon with one worker, and one server that the test itself plays."""

    def __init__(self, spliced, addresses, peers, faults, cleanup):
        self.spliced, self.peers, self.faults, self._cleanup = spliced, peers, faults, cleanup
        self.fronts = {name: addresses.new() for name in ("quiet", "main")}
        self.server = self.new_socket()
        self._seeds = itertools.count()

    def new_socket(self):
        made = self._cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        made.bind(("127.0.0.1", 0))
        return made

    def conf(self, mode=None, listen="", upstream=""):
        """Without a mode, there is no listener main."""
        server = f"127.0.0.1:{self.server.getsockname()[1]}"
        text = (f"workers 1\ndrain-timeout 1ms\naccess-log access.log\n"
                f"listen quiet {{\nbind udp:{self.fronts['quiet']}\nto {server}\n}}\n")
        if mode:
            text += (f"listen main {{\nbind udp:{self.fronts['main']}\nto back\n"
                     f"datagrams {MODES[mode]}\n{listen}\n}}\n"
                     f"upstream back {{\nserver {server}\n{upstream}\n}}\n")
        return text

    def start(self, conf, errors=()):
        self.daemon = self.spliced.start(conf, errors=errors, **self.faults.options)
        self.bystander = self.new_socket()
        self.bystander_source = self.visit(self.bystander, "quiet")
        self.status()
        self.daemon.set_baseline()
        self.lost = 0

    def status(self):
        return Control(self.daemon).ask({"command": "status"})

    def ask(self, command):
        """The reply, which is empty if the daemon has hung up."""
        path = self.daemon.runtime_folder / "control.sock"
        with contextlib.suppress(ConnectionError), self.peers.connect(f"unix:{path}") as caller:
            caller.sendall(json.dumps({"command": command}).encode() + b"\n")
            return json.loads(read_to_end(caller)[0] or "{}")
        return {}

    def drops(self):
        return sum(sum(each["dropped_datagrams"].values()) for each in self.status()["listeners"])

    def visit(self, client, listener):
        """One datagram each way, which must not be lost. Returns the source that the server saw."""
        data = payload(50, next(self._seeds))
        client.sendto(data, parse(self.fronts[listener])[1])
        wait_until(lambda: events(self.server), "the datagram")
        heard, source = self.server.recvfrom(65536)
        self.server.sendto(heard, source)
        wait_until(lambda: events(client), "the answer")
        assert client.recv(65536) == data
        return source

    def check_bystander(self):
        assert self.visit(self.bystander, "quiet") == self.bystander_source

    def _pass(self, fault, sender, sends, receiver):
        """Sends in one batch. Returns what arrives, once the rest has been counted as dropped."""
        arrived = []

        def is_settled():
            while events(receiver):
                arrived.append(receiver.recvfrom(65536))
            if len(arrived) >= len(sends):
                return True
            if not self.faults.has_fired:
                return False
            # A request for the status must not meet the fault.
            if fault.times == 1:
                self.faults.disarm()
            return len(arrived) + self.drops() - self.lost >= len(sends)

        with self.daemon.paused() if len(sends) > 1 else contextlib.nullcontext():
            for data, address in sends:
                sender.sendto(data, address)
        wait_until(is_settled, lambda: f"{len(sends)} to arrive or be counted, not {len(arrived)}")
        heard = [data for data, _ in arrived]
        assert len(set(heard)) == len(heard) and set(heard) <= {data for data, _ in sends}
        assert len(heard) == len(sends) or not fault.is_harmless
        self.lost += len(sends) - len(heard)
        return arrived

    def play(self, fault, mode):
        """A new client sends a datagram and then a burst, and the server answers each."""
        front = parse(self.fronts["main"])[1]
        with self.new_socket() as client:
            for sizes in (SINGLE, BURST):
                sends = [(payload(size, next(self._seeds)), front) for size in sizes]
                arrived = self._pass(fault, client, sends, self.server)
                if mode != "one-way":
                    self._pass(fault, self.server, arrived, client)
            self.faults.disarm()
            self.check_bystander()
            assert self.drops() == self.lost and not events(client)
        self.kill_sessions()

    def kill_sessions(self):
        Control(self.daemon).ask({"command": "kill", "filter": {"listener": "main"}})
        wait_until(lambda: self.status()["connections"] == 1, "only the bystander to be left")

    def sweep(self, faults, attempt, **options):
        for fault in faults:
            assert self.faults.sweep(fault, lambda: attempt(fault), **options), (
                f"{fault} was not reached")


@pytest.fixture
def scene(spliced, addresses, peers, folder, record_property):
    with contextlib.ExitStack() as cleanup:
        yield Scene(spliced, addresses, peers, Faults(folder, record_property), cleanup)


def test_one_way_relaying(scene):
    scene.start(scene.conf("one-way"))
    scene.sweep(MOVING, lambda fault: scene.play(fault, "one-way"))
    assert scene.lost
    wait_until(lambda: scene.daemon.extra_descriptors() <= 1, "only the server's socket to be left")
    scene.daemon.set_baseline()


# A socket with a source address is never kept as a spare, so each request opens one.
@pytest.mark.parametrize("mode", ["session", "request"])
def test_setting_up_and_relaying(scene, mode):
    scene.start(scene.conf(mode, "max-connections 100 per-client=50", "source 127.0.0.1"))
    scene.sweep([*OPENING, *CONNECTING, EPOLL, MEMORY, *MOVING],
                lambda fault: scene.play(fault, mode), sample=6 if mode == "request" else None)
    assert scene.lost
    assert_idle(scene.daemon.pid, period=0.1)


@pytest.mark.parametrize("mode, listen, faults", [
    ("one-way", "", [*OPENING[::2], *CONNECTING, EPOLL, MEMORY]),
    ("request", "", [*CONNECTING, MEMORY]),
    ("session", "coalesce 1ms", [TIMER, EPOLL]),
], ids=["one-way", "spare-sockets", "coalesce"])
def test_sockets_and_timers_that_a_worker_keeps(scene, mode, listen, faults):
    """They are made once, so each attempt gets a new daemon."""
    def attempt(fault):
        with scene.faults.suspended():
            scene.start(scene.conf(mode, listen))
        scene.play(fault, mode)
        scene.play(fault, mode)
        # It may keep one for each request of a burst, or one for the server, or the timer.
        kept = len(BURST) if mode == "request" else 1
        wait_until(lambda: scene.daemon.extra_descriptors() <= kept, "descriptors to close")
        scene.daemon.set_baseline()
        scene.daemon.check()

    scene.sweep(faults, attempt, from_start=True, sample=4 if mode == "request" else None)


def test_a_start_fails_with_a_reason_or_serves(scene, spliced):
    def attempt(_):
        daemon = spliced.spawn(scene.conf("session"), errors=[ERROR], **scene.faults.options)
        wait_until(lambda: daemon.log.find(READY) or not daemon.running(), "the start to end")
        scene.faults.disarm()
        if daemon.running():
            scene.visit(scene.new_socket(), "main")
        else:
            assert scene.faults.has_fired and daemon.process.returncode in (1, 78)
            daemon.wait(daemon.process.returncode)
            assert daemon.log.find("memory|open files|temporarily|in use"), daemon.log.tail()
        daemon.check()

    scene.sweep([*OPENING, MEMORY], attempt, from_start=True, sample=8 if sanitized() else 40)


def test_a_reload_succeeds_or_changes_nothing(scene):
    scene.start(scene.conf(), errors=["reload failed"])

    def has_main():
        return "main" in [each["name"] for each in scene.status()["listeners"]]

    def attempt(_):
        scene.daemon.conf_path.write_text(scene.conf("session"))
        answer = scene.ask("reload")
        scene.faults.disarm()
        assert answer.get("reloaded") or scene.faults.has_fired
        assert not answer or has_main() == answer.get("reloaded", False)
        if has_main():
            scene.visit(scene.new_socket(), "main")
            scene.kill_sessions()
            scene.daemon.conf_path.write_text(scene.conf())
            assert scene.ask("reload")["reloaded"]
        scene.check_bystander()
        scene.daemon.wait_for_baseline()

    scene.sweep([*OPENING, EPOLL, MEMORY], attempt)


@pytest.mark.parametrize("from_start", [False, True], ids=["old-program", "any-program"])
def test_an_upgrade_ends_at_most_one_session(scene, from_start):
    """Only a fault in the new program may end one."""
    scene.start(scene.conf("session"), errors=["upgrade failed", "could not be taken over"])
    clients = [scene.new_socket() for _ in range(3)]

    def sources():
        return {scene.visit(scene.bystander, "quiet"),
                *(scene.visit(client, "main") for client in clients)}

    def attempt(_):
        with scene.faults.suspended():
            before = sources()
        answer = scene.ask("upgrade")
        scene.faults.disarm()
        assert answer.get("upgraded") or scene.faults.has_fired, answer
        assert len(before - sources()) <= (from_start and scene.faults.has_fired)
        assert scene.status()["connections"] == len(before)

    scene.sweep([MEMORY], attempt, from_start=from_start, sample=8 if sanitized() else 25)
    scene.kill_sessions()
