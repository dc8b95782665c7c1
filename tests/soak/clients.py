"""The clients, and the verdict on each of their conversations."""

import asyncio
import itertools
import socket
import time

from conversation import CLIENT, SERVER, Conversation, Speaker
from harness import preread
from harness.addresses import parse
from layout import ROUTES
from link import Link
from world import Fault


class CountingLink(Link):
    """Counts what the daemon should count: the wire's bytes if TLS passes it, else the plain."""

    def __init__(self, raw, tally, passes_tls):
        super().__init__(raw)
        self._tally = tally
        self.on_plain = lambda sent, received: None
        if passes_tls:
            self.on_wire = self._count
        else:
            self.on_plain = self._count

    def _count(self, sent, received):
        self._tally["client_bytes"] += sent
        self._tally["server_bytes"] += received

    async def send(self, data):
        await super().send(data)
        self.on_plain(len(data), 0)

    async def receive(self, *most):
        data = await super().receive(*most)
        self.on_plain(0, len(data))
        return data


async def fetch_file(world, conversation, link):
    file, offset = world.layout.file, 0
    while data := await link.receive():
        if data != file[offset:offset + len(data)]:
            raise Fault(f"wrong byte in the {len(data)} from offset {offset} of {conversation}")
        offset += len(data)
    if offset != len(file):
        raise Fault(f"a cut stream ended cleanly: {conversation} got {offset} bytes of the file")
    conversation.streams[SERVER].sent = offset
    world.figures["bytes verified by clients"] += offset
    link.close()


async def converse(world, conversation):
    route = conversation.route
    family, target = parse(world.layout.listeners[route.listener])
    tally = world.tallies[route.listener]
    with world.layout.network.side(route.far):
        link = CountingLink(socket.socket(family), tally, route.passes_tls)
    try:
        if route.host:
            link.raw.bind((route.host, 0))
        await asyncio.get_running_loop().sock_connect(link.raw, target)
        tally["accepted"] += 1
        if route.proxy_header:
            header = preread.v1 if conversation.header_version == 1 else preread.v2
            await Link.send(link, header(conversation.source))
        if route.sni:
            await link.start_tls(world.layout.client_tls[route.shows_certificate], route.sni)
        if route.upstream:
            await link.send(conversation.name)
            await Speaker(conversation, CLIENT, link).speak()
        else:
            await fetch_file(world, conversation, link)
    except OSError as error:
        conversation.note_error(CLIENT, error)
    finally:
        link.abort()


def judge(world, conversation):
    world.figures["connections"] += 1
    if not conversation.error:
        return
    when, what = conversation.error
    excuses = [each.name for each in world.excuses
               if each.began <= when and conversation.began <= each.ended
               and each.covers(conversation)]
    excuse = conversation.excuse or next(iter(excuses), None)
    if not excuse or not (conversation.route.rough or conversation.route.far):
        raise Fault(f"no fault explains why, at {when - world.began:.3f} s, {what}: {conversation}")
    world.figures[f"resets explained by {excuse}"] += 1
    world.tallies[conversation.route.listener]["excused"] += 1


async def client(world, route_number, client_number):
    """Holds one conversation after another."""
    needs = [world.traffic_allowed, *([] if ROUTES[route_number].far else [world.has_ports])]
    for serial in itertools.count():
        await world.has_spare_cpu.wait()
        while lacking := [each for each in needs if not each.is_set()]:
            await lacking[0].wait()
        if world.is_over:
            return
        conversation = Conversation(world, route_number, client_number, serial)
        world.conversations[conversation.name] = conversation
        await converse(world, conversation)
        if conversation.server:
            await conversation.served.wait()
        judge(world, conversation)
        conversation.ended = time.monotonic()
        await asyncio.sleep(conversation.rest)
