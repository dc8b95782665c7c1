"""Each call in a connection's life fails in turn. At worst that one connection is reset."""

import collections
import errno

import pytest
from harness import preread
from harness.capture import Capture
from harness.faults import Fault, Faults, each_way
from harness.process import assert_rests
from harness.streams import (EOF, KIB, RESET, assert_same, events, payload,
                             read_to_end, transfer)
from harness.tls import client_context, server_context
from harness.victim import (BULK, HALF, Route, Victim, abort, download, half_close, narrow,
                            small_exchange, stalled_bulk)
from harness.wait import wait_until

# Sweep these last: after one has struck the pool of pipes, streams are copied for a while.
MEMORY = [Fault("memory"), Fault("memory", lasts=True)]
OPENING = [Fault("socket", errno.EMFILE), Fault("accept", errno.EMFILE),
           Fault("accept", errno.EINTR), Fault("connect"), Fault("connect", errno.EINTR)]
WATCHING = [Fault("epoll", errno.ENOSPC)]
COPYING = each_way("recv", "send")
SPLICING = each_way("splice")
ENDING = [Fault("shutdown")]


class Scene:
    """A daemon with one worker, which serves the victims and a bystander."""

    def __init__(self, spliced, addresses, peers, faults):
        self.spliced, self.peers, self.faults = spliced, peers, faults
        self.server = self.peers.listen()
        narrow(self.server.listener)
        self.route = Route(addresses.new(), self.server)
        self.quiet_address, self.echo = addresses.new(), self.peers.echo_server().address

    def start(self, listen="", upstream="", to="back", bystander="splice"):
        self.daemon = self.spliced.start(
            f"workers 1\naccess-log access.log\nretries 0\nhandshake-timeout 1m\n"
            f"listen main {{\nbind {self.route.address}\nto {to}\n{listen}\n}}\n"
            f"upstream back {{\nserver {self.server.address}\nconnect-timeout 1m\n{upstream}\n}}\n"
            f"listen quiet {{\nbind {self.quiet_address}\nto {self.echo}\nrelay {bystander}\n}}\n",
            **self.faults.options)
        self.bystander = self.peers.connect(self.quiet_address)
        self.check_bystander()

    def check_bystander(self):
        """It shares the pool of pipes, so it would get any bytes that a victim has left there."""
        transfer(self.bystander, self.bystander, payload(KIB, seed=3))

    def play(self, fault, script, spare_opening):
        is_whole = Victim(self.route, self.faults).play(script, spare_opening)
        self.faults.disarm()
        assert is_whole or (self.faults.has_fired and not fault.is_harmless), "it was reset"
        self.check_bystander()
        while events(self.server.listener):
            with self.server.accept() as latecomer:
                assert read_to_end(latecomer)[1] == RESET

    def sweep(self, faults, *scripts, sample=None, spare_opening=False):
        """Each fault must be reached in some script."""
        hits = collections.Counter()
        for fault in faults:
            for script in scripts:
                if fault.kind == "socket":
                    # A spare socket would save the call.
                    wait_until(lambda: self.daemon.extra_descriptors() <= 2, "spares to expire")
                hits[fault] += self.faults.sweep(
                    fault, lambda: self.play(fault, script, spare_opening), sample=sample)
        assert all(hits.values()), [str(fault) for fault in hits if not hits[fault]]
        assert_rests(self.daemon.pid, period=0.1)


@pytest.fixture
def scene(spliced, addresses, peers, folder, record_property):
    return Scene(spliced, addresses, peers, Faults(folder, record_property))


@pytest.mark.parametrize("mode", ["auto", "splice", "copy"])
def test_relaying(scene, mode):
    scene.start(f"relay {mode}")
    moving = {"auto": COPYING + SPLICING, "splice": SPLICING + [Fault("recv")], "copy": COPYING}
    scene.sweep(moving[mode] + WATCHING + ENDING + MEMORY,
                small_exchange, stalled_bulk, half_close, abort)


def test_opening(scene):
    scene.start()
    scene.sweep(OPENING, small_exchange)


@pytest.mark.parametrize("fault", [Fault("pipe", errno.EMFILE), Fault("pipe-size"),
                                   Fault("pipe-size", errno.EPERM, lasts=True)], ids=str)
def test_a_stream_without_a_pipe_is_copied(scene, fault):
    """The pool keeps its pipes and remembers a failure, so each attempt has a new daemon."""
    def attempt():
        with scene.faults.suspended():
            scene.start("relay splice\nmirror file capture.pcapng", bystander="copy")
        assert Victim(scene.route, scene.faults).play(stalled_bulk)
        scene.faults.disarm()
        scene.check_bystander()
        scene.bystander.close()
        scene.daemon.check()

    assert scene.faults.sweep(fault, attempt, from_start=True)


def test_shaped_and_limited(scene):
    scene.start("bandwidth 1g/s\ncoalesce 2ms\nmax-connections 100 per-client=50")
    scene.sweep(MEMORY, small_exchange, stalled_bulk)


def test_proxy_header_and_routing(scene):
    def skip_header(peer):
        assert b"example.test" in preread.read_header(peer)

    scene.route.header, scene.route.hello = preread.v2("192.0.2.1"), preread.hello("example.test")
    scene.route.server_header = skip_header
    # A client that went to the default by mistake would hear its own bytes.
    scene.start("accept-proxy from=127.0.0.1\nroute sni=example.test to=back", "send-proxy v2",
                to=scene.echo)
    scene.sweep(MEMORY + WATCHING + COPYING, small_exchange)


def use_tls(scene, authority, version):
    identity = authority.issue()
    scene.route.client_tls = client_context(authority, version=version)
    scene.route.server_tls = server_context(identity, version=version)
    scene.start(f"tls {identity}", f"tls ca={authority.path} name=localhost")


def test_tls(scene, authority):
    use_tls(scene, authority, "1.3")
    scene.sweep(MEMORY + WATCHING + ENDING + COPYING, half_close, abort)
    scene.sweep(MEMORY + COPYING, stalled_bulk, sample=10)


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_openssl_allocations(scene, authority, version):
    use_tls(scene, authority, version)
    scene.sweep([Fault("openssl")], half_close, abort, spare_opening=True)
    scene.sweep([Fault("openssl")], half_close, sample=40)


@pytest.mark.parametrize("mirror, moving", [("", "sendfile"), ("mirror file c.pcapng", "pread")])
def test_file(scene, folder, mirror, moving):
    scene.route.target = payload(BULK)
    (folder / "file").write_bytes(scene.route.target)
    scene.start(mirror, to=f"file:{folder}/file")
    scene.sweep(MEMORY + WATCHING + ENDING + each_way(moving) + [Fault("open", errno.EMFILE)],
                download)


@pytest.mark.parametrize("watcher", ["mirror", "tap"])
def test_a_capture_has_the_right_bytes_or_a_gap(scene, folder, tap, watcher):
    path = folder / "capture.pcapng"
    scene.start("relay splice\n" + (f"mirror file {path}" if watcher == "mirror" else ""))
    scene.daemon.allow_errors("capture.pcapng")
    running = tap(scene.daemon, "--listener", "main", "-w", path) if watcher == "tap" else None
    scene.sweep(SPLICING + each_way("tee") + MEMORY, half_close)
    if running:
        running.stop()
    scene.bystander.close()
    scene.daemon.check()
    flows, model = Capture(path).flows, Victim(scene.route, scene.faults)
    for flow in flows:
        for side, stream in flow.streams.items():
            end = stream.check(getattr(model, side).source)
            assert end == HALF or not stream.finished
    assert any(len(flow.streams["server"].data) == HALF for flow in flows)


@pytest.mark.parametrize("mode, moving", [("splice", SPLICING + each_way("tee")),
                                          ("copy", COPYING)], ids=["splice", "copy"])
def test_a_shadow_is_whole_or_reset(scene, peers, mode, moving):
    heard = []
    shadow = peers.serve(lambda peer: heard.append(read_to_end(peer)))
    scene.start(f"relay {mode}\nmirror shadow {shadow.address}")
    scene.sweep(moving + WATCHING + OPENING + ENDING + MEMORY, half_close)
    scene.bystander.close()
    scene.daemon.check()
    wait_until(lambda: len(heard) == shadow.accepted, "the shadows to end")
    sent = Victim(scene.route, scene.faults).client.source[:HALF]
    for data, ending in heard:
        assert_same(data, sent if ending == EOF else sent[:len(data)])
    assert (sent, EOF) in heard


def test_a_loop_that_cannot_grow_waits_for_memory(scene):
    scene.start()
    with scene.faults.armed(Fault("libev", lasts=True)):
        clients = [scene.peers.connect(scene.quiet_address) for _ in range(100)]
        wait_until(lambda: scene.faults.orders.calls > 3, "libev to try again")
        assert_rests(scene.daemon.pid, period=0.1)
    for client in clients:
        transfer(client, client, b"ping")


def test_clients_wait_out_a_lack_of_descriptors(scene):
    scene.start()
    with scene.faults.armed(Fault("accept", errno.EMFILE, lasts=True)):
        client = scene.peers.connect(scene.quiet_address)
        wait_until(lambda: scene.faults.has_fired, "an accept")
        assert_rests(scene.daemon.pid, period=0.1)
    transfer(client, client, b"ping")
