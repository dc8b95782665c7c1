"""A hundred upgrades in a row. No peer notices them, and every counter stays exact."""

import hashlib
import random
import socket
import threading
from collections import Counter

import pytest

from harness import metrics
from harness.build import sanitized
from harness.control import Control
from harness.process import children, status_field
from harness.streams import (
    EOF, KIB, MIB, assert_same, background, expect_end, payload, read_exactly, read_to_end,
    send_and_finish, transfer)
from harness.tls import TlsPeer, client_context
from harness.wait import MAX_WAIT, wait_until

FILE = payload(MIB + 1)


class Load:
    """Each kind of peer repeats its round until told to stop. All but the file listener echo."""

    def __init__(self, peers, binds, control, metrics_address):
        self._peers, self._binds = peers, binds
        self._control, self._metrics = control, metrics_address
        self._context = client_context()
        self._lock = threading.Lock()
        self._runs = {}
        self.stopping = threading.Event()
        self.upgrades = 0
        self.rounds, self.counts = Counter(), Counter()

    def start(self, kind, *args, pause=0.02):
        def repeat():
            while not self.stopping.wait(pause):
                for _ in kind(*args):
                    self.rounds[name] += 1

        name = " ".join([kind.__name__, *args])
        self._runs[name] = background(repeat)

    def wait_for_all_to_advance(self):
        def lagging():
            for run in self._runs.values():
                if run.done():
                    run.result()
            return [name for name in self._runs if self.rounds[name] == before[name]]

        before = Counter({name: self.rounds[name] for name in self._runs})
        wait_until(lambda: not lagging(), lambda: f"{lagging()} to advance")

    def stop(self):
        self.stopping.set()
        for run in self._runs.values():
            run.result(MAX_WAIT)

    def _connect(self, listener, **options):
        client = self._peers.connect(self._binds[listener], **options)
        return TlsPeer(client, self._context) if listener == "tls" else client

    def _count(self, listener, sent, received):
        with self._lock:
            self.counts.update({(listener, "accepted"): 1, (listener, "client_bytes"): sent,
                                (listener, "server_bytes"): received})

    def bulk(self, listener):
        def send():
            generator = random.Random(listener)
            while not self.stopping.wait(0.01):
                chunk = generator.randbytes(128 * KIB)
                sent.update(chunk)
                client.sendall(chunk)
            client.shutdown(socket.SHUT_WR)

        sent, received, size = hashlib.sha256(), hashlib.sha256(), 0
        with self._connect(listener) as client:
            sender = background(send)
            while chunk := client.recv(256 * KIB):
                received.update(chunk)
                size += len(chunk)
                yield
            sender.result(MAX_WAIT)
        assert received.digest() == sent.digest()
        self._count(listener, size, size)

    def ping_pong(self, listener):
        size = 0
        with self._connect(listener) as client:
            while not self.stopping.wait(0.005):
                transfer(client, client, b"%16d" % size)
                size += 16
                yield
            client.shutdown(socket.SHUT_WR)
            expect_end(client, EOF)
        self._count(listener, size, size)

    def _outlast_an_upgrade(self):
        goal = self.upgrades + 2
        # The test may hold its upgrades back until this round is over.
        for _ in range(100):
            if self.upgrades >= goal or self.stopping.wait(0.005):
                return

    def stall(self, listener):
        data = payload(6 * MIB)
        with self._connect(listener, window=64 * KIB) as client:
            sender = background(send_and_finish, client, data)
            for start in range(0, len(data), 2 * MIB):
                self._outlast_an_upgrade()
                assert_same(read_exactly(client, 2 * MIB), data[start:start + 2 * MIB])
                yield
            expect_end(client, EOF)
            sender.result(MAX_WAIT)
        self._count(listener, len(data), len(data))

    def answer_after_the_end(self, peer):
        question = read_to_end(peer)[0]
        self._outlast_an_upgrade()
        peer.sendall(question)

    def visit(self, listener):
        with self._connect(listener) as client:
            send_and_finish(client, payload(1000))
            expect_end(client, EOF, payload(1000))
        self._count(listener, 1000, 1000)
        yield

    def download(self):
        with self._connect("file") as client:
            expect_end(client, EOF, FILE)
        self._count("file", 0, len(FILE))
        yield

    def watch(self):
        """Counters never decrease."""
        last = 0
        while not self.stopping.wait(0.01):
            for count in (sum(self._control.ask({"command": "status"})["bytes"].values()),
                          metrics.total(self._metrics, "spliced_bytes_total")):
                assert count >= last
                last = count
            yield


@pytest.mark.timeout(300)
def test_a_hundred_upgrades_under_mixed_load(spliced, addresses, peers, folder, authority):
    # A sanitized program is several times slower to start.
    upgrades = 20 if sanitized() else 100
    (folder / "file").write_bytes(FILE)
    echo, metrics_address = peers.echo_server().address, addresses.new()
    late = peers.serve(lambda peer: load.answer_after_the_end(peer)).address
    listeners = {
        "auto": f"to {echo}", "copy": f"to {echo}; relay copy", "half": f"to {late}",
        "mirror": f"to {echo}; mirror file capture.pcapng max-size=8m keep=1 buffer=1m",
        "tls": f"to {echo}; tls {authority.issue()}", "file": f"to file:{folder}/file"}
    binds = {name: addresses.new() for name in listeners}
    daemon = spliced.start(f"workers 2; metrics {metrics_address}\n" + "".join(
        f"listen {name} {{ bind {binds[name]}; {rest} }}\n" for name, rest in listeners.items()))
    control, filters = Control(daemon), status_field(daemon.pid, "Seccomp_filters")

    load = Load(peers, binds, control, metrics_address)
    try:
        for listener in "auto", "mirror", "tls":
            for kind in load.bulk, load.ping_pong, load.visit:
                load.start(kind, listener)
        for listener in "auto", "copy", "tls":
            load.start(load.stall, listener)
        load.start(load.visit, "copy", pause=0)
        load.start(load.visit, "half")
        load.start(load.download)
        load.start(load.watch)
        for load.upgrades in range(upgrades):
            if load.upgrades % (upgrades // 5) == 0:
                load.wait_for_all_to_advance()
            assert control.upgrade()["connections"] >= 6
    finally:
        load.stopping.set()
    load.stop()

    wait_until(lambda: control.status()["connections"] == 0, "the last connection to end")
    wait_until(lambda: not children(daemon.pid), "the finishers to end")
    status = control.status()
    assert status["upgrades"] == {"succeeded": upgrades, "failed": 0, "last_error": None}
    for listener in status["listeners"]:
        for field in "accepted", "client_bytes", "server_bytes":
            assert listener[field] == load.counts[listener["name"], field], (listener, field)
        assert listener["closed"]["done"] == listener["accepted"], listener
    assert status_field(daemon.pid, "Seccomp_filters") == filters
    daemon.wait_for_baseline()
