"""Each allocation of an upgrade fails in turn. It succeeds or the old program keeps running."""

import contextlib
import errno
import json
import signal
import socket

import pytest

from harness.build import sanitized
from harness.control import Control
from harness.faults import Fault
from harness.process import assert_idle
from harness.relay import Link
from harness.streams import (
    EOF, FLOOD, assert_same, events, expect_end, payload, read_exactly, read_to_end,
    send_until_stalled, transfer, wait_for_reset)
from harness.tls import TlsPeer, client_context
from harness.victim import narrow
from harness.wait import wait_until

MEMORY = Fault("memory")
ONE_LOST = "1 connections? could not be taken over"


def echoes(peer):
    try:
        transfer(peer, peer, b"ping")
    except ConnectionResetError:
        return False
    return True


class Scene:
    """A daemon with an idle connection, one stalled in a pipe, and one stalled in a buffer."""

    def __init__(self, site, addresses, peers, authority, faults):
        self.site, self.peers, self.faults = site, peers, faults
        self.server, self.secure = peers.listen(), addresses.new()
        narrow(self.server.listener)
        self.tls = client_context(authority)
        fronts = {mode: addresses.new() for mode in ("splice", "copy")}
        top = "".join(f"listen {mode} {{ bind {front}; to {self.server.address}; relay {mode} }}\n"
                      for mode, front in fronts.items())
        top += f"listen tls {{\nbind {self.secure}\nto {site.server}\ntls {authority.issue()}\n}}\n"
        site.start(site.conf(f"{top}access-log access.log", "mirror file capture.pcapng buffer=1m"),
                   errors=["upgrade failed"], **faults.options)
        self.idle = site.connect()
        self.stalled = {front: self.stall(front) for front in fronts.values()}
        self.lost = 0

    def stall(self, front):
        link = Link(self.peers.connect(front), self.server.accept())
        return link, send_until_stalled(link.client, payload(FLOOD))

    def successes(self):
        return Control(self.site.daemon).ask({"command": "status"})["upgrades"]["succeeded"]

    def upgrade(self):
        with self.faults.suspended():
            # This connection cannot move, and stays in a finisher.
            session = TlsPeer(self.peers.connect(self.secure), self.tls)
            assert echoes(session)
            before = self.successes()
        answer = {}
        with (contextlib.suppress(ConnectionError),
              self.peers.connect(f"unix:{self.site.control}") as caller):
            caller.sendall(b'{"command":"upgrade"}\n')
            answer = json.loads(read_to_end(caller)[0] or "{}")
        self.faults.disarm()
        assert answer.get("upgraded") or self.faults.has_fired, answer
        assert not answer or self.successes() == before + answer.get("upgraded", False)
        with session:
            if echoes(session):
                session.shutdown(socket.SHUT_WR)
                expect_end(session, EOF)
            else:
                self.lost += 1
        self.replace_the_lost()
        self.site.visit()

    def replace_the_lost(self):
        if not echoes(self.idle):
            self.idle = self.site.connect()
            self.lost += 1
        for front, (link, _) in self.stalled.items():
            if any(events(end, 0) for end in link):
                for end in link:
                    wait_for_reset(end)
                self.stalled[front] = self.stall(front)
                self.lost += 1

    def finish(self):
        for link, size in self.stalled.values():
            assert_same(read_exactly(link.server, size), payload(FLOOD)[:size])
            link.exchange()
        assert_idle(self.site.daemon.pid, period=0.1)


@pytest.fixture
def scene(site, addresses, peers, authority, faults):
    return Scene(site, addresses, peers, authority, faults)


@pytest.mark.parametrize("fault", [MEMORY, MEMORY._replace(times=5)], ids=str)
def test_a_fault_in_the_old_program_harms_no_connection(scene, fault):
    sample = 8 if sanitized() or fault.times > 1 else None
    assert scene.faults.sweep(fault, scene.upgrade, sample=sample)
    assert scene.lost == 0
    scene.finish()


def test_an_upgrade_keeps_the_connections_for_which_epoll_has_no_room(scene):
    assert scene.faults.sweep(Fault("epoll", errno.ENOSPC), scene.upgrade, from_start=True,
                              sample=8)
    assert scene.lost == 0
    scene.finish()


@pytest.mark.parametrize("fault", [MEMORY, Fault("open", errno.EMFILE)], ids=str)
def test_a_fault_in_any_program_resets_one_connection_at_most(scene, fault):
    """After rollback is no longer possible, a fault can only cost the new program a connection."""
    daemon = scene.site.daemon
    daemon.allow_errors(ONE_LOST, "Too many open files")
    assert scene.faults.sweep(fault, scene.upgrade, from_start=True,
                              sample=6 if sanitized() else 20)
    if scene.lost:
        daemon.log.wait_for(ONE_LOST, scene.lost)
    scene.finish()


def test_a_finisher_is_heard_after_epoll_had_no_room_for_its_channel(spliced, peers, addresses,
                                                                     authority, faults):
    front = addresses.new()
    daemon = spliced.start(f"workers 1\nlisten main {{\nbind {front}\ntls {authority.issue()}\n"
                           f"to {peers.echo_server().address}\n}}\n", errors=["upgrade failed"],
                           **faults.options)

    def count(pattern):
        return len(daemon.log.find(pattern))

    def upgrade():
        with faults.suspended():
            session = TlsPeer(peers.connect(front), client_context(authority))
            assert echoes(session)
        before = count("upgraded:|upgrade failed")
        with session:
            daemon.process.send_signal(signal.SIGUSR2)
            daemon.log.wait_for("upgraded:|upgrade failed", before + 1)
        wait_until(lambda: count(r"finisher \d+ has ended") == count("upgraded:"),
                   "the end of each finisher")

    assert faults.sweep(Fault("epoll", errno.ENOSPC), upgrade, from_start=True)
