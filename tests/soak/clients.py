"""The clients, and the check that an injected fault explains each error that they see."""

import asyncio
import itertools
import socket
import time

from harness import preread
from harness.addresses import parse
from layout import ROUTES
from link import Link
from session import CLIENT, SERVER, Peer, Session
from state import Failure


class CountingLink(Link):
    """Counts bytes as the daemon does: encrypted with TLS passthrough, otherwise plaintext."""

    def __init__(self, raw, counts, passes_tls):
        super().__init__(raw)
        self._counts = counts
        self.on_plain = lambda sent, received: None
        if passes_tls:
            self.on_wire = self._count
        else:
            self.on_plain = self._count

    def _count(self, sent, received):
        self._counts["client_bytes"] += sent
        self._counts["server_bytes"] += received

    async def send(self, data):
        await super().send(data)
        self.on_plain(len(data), 0)

    async def receive(self, *limit):
        data = await super().receive(*limit)
        self.on_plain(0, len(data))
        return data


async def fetch_file(state, session, link):
    file, offset = state.layout.file, 0
    while data := await link.receive():
        if data != file[offset:offset + len(data)]:
            raise Failure(f"wrong byte in the {len(data)} from offset {offset} of {session}")
        offset += len(data)
    if offset != len(file):
        raise Failure(f"a cut stream ended cleanly: {session} got {offset} bytes of the file")
    session.streams[SERVER].sent = offset
    state.stats["bytes verified by clients"] += offset
    link.close()


async def run_session(state, session):
    route = session.route
    family, target = parse(state.layout.listeners[route.listener])
    counts = state.listener_counts[route.listener]
    with state.layout.network.side(route.far):
        link = CountingLink(socket.socket(family), counts, route.passes_tls)
    try:
        if route.host:
            link.raw.bind((route.host, 0))
        await asyncio.get_running_loop().sock_connect(link.raw, target)
        counts["accepted"] += 1
        if route.proxy_header:
            header = preread.v1 if session.header_version == 1 else preread.v2
            await Link.send(link, header(session.source))
        if route.sni:
            await link.start_tls(state.layout.client_tls[route.sends_certificate], route.sni)
        if route.upstream:
            await link.send(session.name)
            await Peer(session, CLIENT, link).run()
        else:
            await fetch_file(state, session, link)
    except OSError as error:
        session.note_error(CLIENT, error)
    finally:
        link.abort()


def check_outcome(state, session):
    state.stats["connections"] += 1
    if not session.error:
        return
    when, what = session.error
    causes = [each.name for each in state.fault_windows
              if each.began <= when and session.began <= each.ended
              and each.covers(session)]
    cause = session.reset_cause or next(iter(causes), None)
    if not cause or not (session.route.faulty or session.route.far):
        raise Failure(f"no fault explains why, at {when - state.began:.3f} s, {what}: {session}")
    state.stats[f"resets explained by {cause}"] += 1
    state.listener_counts[session.route.listener]["explained"] += 1


async def client(state, route_number, client_number):
    """Runs one session after another."""
    needs = [state.traffic_allowed, *([] if ROUTES[route_number].far else [state.has_ports])]
    for serial in itertools.count():
        await state.has_spare_cpu.wait()
        while lacking := [each for each in needs if not each.is_set()]:
            await lacking[0].wait()
        if state.is_over:
            return
        session = Session(state, route_number, client_number, serial)
        state.sessions[session.name] = session
        await run_session(state, session)
        if session.server:
            await session.served.wait()
        check_outcome(state, session)
        session.ended = time.monotonic()
        await asyncio.sleep(session.delay_after)
