"""Each allocation of an upgrade fails in turn. It succeeds or the old program serves on."""

import contextlib
import errno
import json
import socket

import pytest
from harness.build import sanitized
from harness.control import Control
from harness.faults import Fault, Faults
from harness.process import assert_rests
from harness.relay import Link
from harness.streams import (EOF, FLOOD, assert_same, events, expect_end, payload, read_exactly,
                             read_to_end, send_until_stalled, transfer)
from harness.tls import TlsPeer, client_context
from harness.victim import narrow

MEMORY = Fault("memory")


@pytest.mark.parametrize("fault, strikes_new, sample", [
    (MEMORY, False, 15 if sanitized() else None),
    (MEMORY._replace(times=5), False, 10 if sanitized() else None),
    (Fault("open", errno.EMFILE), True, 10),
    (MEMORY, True, 15 if sanitized() else 50),
], ids=["old", "old-repeatedly", "descriptors", "trial-and-new"])
def test_no_connection_suffers(site, addresses, peers, authority, folder, record_property, fault,
                               strikes_new, sample):
    faults = Faults(folder, record_property)
    server, secure, fronts = peers.listen(), addresses.new(), {}
    narrow(server.listener)
    top = f"listen secure {{\nbind {secure}\nto {site.server}\ntls {authority.issue()}\n}}\n"
    for mode in ("splice", "copy"):
        fronts[mode] = addresses.new()
        top += f"listen {mode} {{\nbind {fronts[mode]}\nto {server.address}\nrelay {mode}\n}}\n"
    site.start(site.conf(f"{top}access-log access.log", "mirror file capture.pcapng buffer=1m"),
               errors=["upgrade failed", "Too many open files"], **faults.options)
    control, idle = Control(site.daemon), site.connect()
    stalled = [Link(peers.connect(front), server.accept()) for front in fronts.values()]
    held = [send_until_stalled(link.client, payload(FLOOD)) for link in stalled]

    def outcomes():
        upgrades = control.ask({"command": "status"})["upgrades"]
        return upgrades["succeeded"], upgrades["failed"]

    def attempt():
        with faults.suspended():
            # This one cannot move, and stays behind in a child.
            session = TlsPeer(peers.connect(secure), client_context(authority))
            transfer(session, session, b"before")
            before = outcomes()
        answer = {}
        with contextlib.suppress(ConnectionError), peers.connect(f"unix:{site.control}") as caller:
            caller.sendall(b'{"command":"upgrade"}\n')
            answer = json.loads(read_to_end(caller)[0] or "{}")
        faults.disarm()
        assert answer.get("upgraded") or faults.has_fired, answer
        assert not answer.get("upgraded") or outcomes() == (before[0] + 1, before[1])
        transfer(idle, idle, b"after")
        transfer(session, session, b"after")
        session.shutdown(socket.SHUT_WR)
        expect_end(session, EOF)
        session.close()
        assert not any(events(end, 0) for link in stalled for end in link), "a reset"
        site.visit()

    assert faults.sweep(fault, attempt, sample=sample, from_start=strikes_new)
    for link, size in zip(stalled, held):
        assert_same(read_exactly(link.server, size), payload(FLOOD)[:size])
        link.exchange()
    assert_rests(site.daemon.pid, period=0.1)
