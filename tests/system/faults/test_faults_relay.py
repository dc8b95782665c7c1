"""Each call in a connection's life fails in turn. At worst that one connection is reset."""

import collections
import errno

import pytest

from harness import kernel, preread
from harness.capture import Capture
from harness.control import Control
from harness.faults import FOREVER, Fault, Faults, each_way
from harness.process import assert_idle, epoll_watches
from harness.streams import EOF, KIB, RESET, assert_same, events, payload, read_to_end, transfer
from harness.tls import client_context, server_context
from harness.victim import (
    BULK, HALF, Route, Victim, abort, download, half_close, narrow, small_exchange, stalled_bulk)
from harness.wait import wait_until

# Sweep these last. After a fault in the pool of pipes, streams are copied for a while.
MEMORY = [Fault("memory"), Fault("memory", times=FOREVER)]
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

    def launch(self, listen="", upstream="", to="back"):
        self.daemon = self.spliced.start(
            f"workers 1\naccess-log access.log\nretries 0\nhandshake-timeout 1m\n"
            f"listen main {{\nbind {self.route.address}\nto {to}\n{listen}\n}}\n"
            f"upstream back {{\nserver {self.server.address}\nconnect-timeout 1m\n{upstream}\n}}\n"
            f"listen quiet {{\nbind {self.quiet_address}\nto {self.echo}\nrelay splice\n}}\n",
            **self.faults.options)
        # The main loop has begun to run once it answers.
        Control(self.daemon).ask({"command": "status"})
        self.daemon.wait_for_baseline()

    def start(self, *parts, **options):
        self.launch(*parts, **options)
        self.bystander = self.peers.connect(self.quiet_address)
        self.check_bystander()

    def check_bystander(self):
        """The bystander shares the pool of pipes, so it would get any bytes that a victim left
        there."""
        transfer(self.bystander, self.bystander, payload(KIB, seed=3))

    def play(self, fault, script, spare_opening):
        is_whole = Victim(self.route, self.faults).play(script, spare_opening)
        self.faults.disarm()
        assert is_whole or (self.faults.has_fired and not fault.is_harmless), "it was reset"
        self.check_bystander()
        self.refuse_latecomers()

    def refuse_latecomers(self):
        """A connect that seemed to fail may still have reached the server."""
        while events(self.server.listener):
            with self.server.accept() as latecomer:
                assert read_to_end(latecomer)[1] == RESET

    def sweep(self, faults, *scripts, sample=None, spare_opening=False):
        """Each fault must be reached in some script."""
        hits = collections.Counter()
        for fault in faults:
            for script in scripts:
                hits[fault] += self.faults.sweep(
                    fault, lambda: self.play(fault, script, spare_opening), sample=sample)
        assert all(hits.values()), [str(fault) for fault in hits if not hits[fault]]
        assert_idle(self.daemon.pid, period=0.1)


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
                                   Fault("pipe-size", errno.EPERM, times=FOREVER), Fault("memory")],
                         ids=str)
def test_the_first_connection(scene, fault):
    """The first connection makes the pipes and tables that later ones reuse.

    A stream that gets no pipe is copied.
    """
    def attempt():
        with scene.faults.suspended():
            scene.launch("relay splice\nmirror file capture.pcapng")
        assert Victim(scene.route, scene.faults).play(stalled_bulk) or fault.kind == "memory"
        scene.faults.disarm()
        scene.refuse_latecomers()
        assert Victim(scene.route, scene.faults).play(half_close)
        scene.daemon.check()

    assert scene.faults.sweep(fault, attempt, from_start=True)


def test_kernel_relay(scene):
    scene.start("relay kernel")
    kernel.require(scene.daemon)
    scene.sweep(COPYING + ENDING + MEMORY, small_exchange, half_close, abort)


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


@pytest.mark.parametrize("faults", [MEMORY + WATCHING + ENDING, COPYING], ids=["others", "copying"])
def test_tls(scene, authority, faults):
    use_tls(scene, authority, "1.3")
    scene.sweep(faults, half_close, abort)
    scene.sweep([fault for fault in faults if fault.kind != "epoll"], stalled_bulk, sample=6,
                spare_opening=True)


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


def check_capture(scene, path):
    """Stops the daemon, and returns the flows, which half_close() has made."""
    scene.bystander.close()
    scene.daemon.check()
    flows, model = Capture(path).flows, Victim(scene.route, scene.faults)
    for flow in flows:
        for side, stream in flow.streams.items():
            end = stream.check(getattr(model, side).source)
            assert end == HALF or not stream.finished
    return flows


def has_all(flow):
    return all(len(stream.data) == HALF for stream in flow.streams.values())


@pytest.mark.parametrize("watcher", ["mirror", "tap"])
def test_a_capture_has_the_right_bytes_or_a_gap(scene, folder, tap, watcher):
    path = folder / "capture.pcapng"
    scene.start("relay splice\n" + (f"mirror file {path}" if watcher == "mirror" else ""))
    scene.daemon.allow_errors("capture.pcapng")
    running = tap(scene.daemon, "--listener", "main", "-w", path) if watcher == "tap" else None
    scene.sweep(SPLICING + each_way("tee") + MEMORY, half_close)
    if running:
        running.stop()
    assert any(has_all(flow) for flow in check_capture(scene, path))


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


def test_a_slow_shadow_queues_or_is_reset(scene, peers):
    shadow = peers.listen()
    narrow(shadow.listener)
    scene.start(f"mirror shadow {shadow.address}")
    sent = Victim(scene.route, scene.faults).client.source[:BULK]

    def attempt():
        is_whole = Victim(scene.route, scene.faults).play(stalled_bulk)
        endings = []
        while events(shadow.listener):
            with shadow.accept() as peer:
                data, ending = read_to_end(peer)
            assert_same(data, sent if ending == EOF else sent[:len(data)])
            endings.append(ending)
        scene.faults.disarm()
        assert (is_whole and endings == [EOF]) or (scene.faults.has_fired and not fault.is_harmless)
        scene.check_bystander()
        scene.refuse_latecomers()

    for fault in [*each_way("send"), Fault("memory")]:
        assert scene.faults.sweep(fault, attempt)


@pytest.mark.parametrize("fault", each_way("pwrite"), ids=str)
def test_a_capture_outlasts_a_failed_write(scene, folder, fault):
    path = folder / "capture.pcapng"
    scene.start(f"relay copy\nmirror file {path}")
    scene.daemon.allow_errors("capture.pcapng")
    with scene.faults.armed(fault):
        wait_until(lambda: Victim(scene.route, scene.faults).play(half_close)
                   and scene.faults.has_fired, "a write")
    flows = check_capture(scene, path)
    assert not fault.is_harmless or all(has_all(flow) for flow in flows)


def test_an_idle_worker_learns_at_once_that_epoll_has_no_room(scene):
    scene.launch("accept-proxy from=127.0.0.1")
    # Once this is refused the worker has its listener in epoll, and no timer that would wake it.
    with scene.peers.connect(scene.route.address) as client:
        client.sendall(b"no header\r\n")
        assert read_to_end(client) == (b"", RESET)
    with scene.faults.armed(WATCHING[0]):
        assert scene.peers.outcome(scene.route.address) == (b"", RESET)


@pytest.mark.parametrize("kind", ["splice", "copy", "tls"])
def test_an_open_connection_goes_on_while_epoll_has_no_room(scene, authority, kind):
    """A socket leaves epoll when its receiver is slow, and later needs a place again."""
    if kind == "tls":
        use_tls(scene, authority, "1.3")
    else:
        scene.start(f"relay {kind}")
    idle_watches = epoll_watches(scene.daemon.pid)

    def new_watches():
        return len(epoll_watches(scene.daemon.pid) - idle_watches)

    def script(victim):
        wait_until(lambda: new_watches() == 2, "both sockets to be in epoll")
        victim.client.send(BULK)
        victim.wait_for_stall()
        victim.client.send(100)
        wait_until(lambda: new_watches() == 1, "the client's socket to leave epoll")
        scene.faults.plan.first = scene.faults.plan.calls + 1
        victim.catch_up(victim.server)
        scene.daemon.log.wait_for("fs.epoll.max_user_watches")
        assert_idle(scene.daemon.pid, period=0.1)
        small_exchange(victim)

    with scene.faults.armed(Fault("epoll", errno.ENOSPC, times=FOREVER), call=FOREVER):
        assert Victim(scene.route, scene.faults).play(script)
    scene.check_bystander()


def test_a_socket_that_epoll_has_refused_is_read_before_its_timeout(scene):
    """One poll reads the server's bytes, and only the poll at the deadline can find its FIN."""
    scene.start("half-close-timeout 90ms")

    def script(victim):
        wait_until(lambda: scene.faults.plan.calls > 2, "the first poll")
        with scene.daemon.paused():
            victim.client.finish()
            victim.server.send(100)
            victim.server.finish()
        victim.catch_up(victim.server)
        victim.catch_up(victim.client)

    with scene.faults.armed(Fault("epoll", errno.ENOSPC, times=FOREVER)):
        assert Victim(scene.route, scene.faults).play(script)


def test_a_loop_that_cannot_grow_waits_for_memory(scene):
    scene.start()
    with scene.faults.armed(Fault("libev", times=FOREVER)):
        clients = [scene.peers.connect(scene.quiet_address) for _ in range(100)]
        wait_until(lambda: scene.faults.plan.calls > 3, "libev to try again")
        assert_idle(scene.daemon.pid, period=0.1)
    for client in clients:
        transfer(client, client, b"ping")


def test_clients_wait_out_a_lack_of_descriptors(scene):
    scene.start()
    with scene.faults.armed(Fault("accept", errno.EMFILE, times=FOREVER)):
        client = scene.peers.connect(scene.quiet_address)
        wait_until(lambda: scene.faults.has_fired, "an accept")
        assert_idle(scene.daemon.pid, period=0.1)
    transfer(client, client, b"ping")
