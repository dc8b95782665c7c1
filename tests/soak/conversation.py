"""What a client and its server say to each other. All of it follows from the seed and a name."""

import asyncio
import random
import time
from dataclasses import dataclass

from harness.streams import KIB
from layout import ROUTES
from link import CHUNK
from world import Fault

CLIENT, SERVER = 0, 1
SIDES = ("client", "server")
NAME_SIZE = 24


class Pattern:
    """Random bytes with a long prime period. Each stream starts at a place of its own."""

    PERIOD = 4_194_301

    def __init__(self, seed):
        once = random.Random(seed).randbytes(self.PERIOD)
        self._bytes = once + once[:CHUNK]

    def at(self, offset, size):
        offset %= self.PERIOD
        return self._bytes[offset:offset + size]


@dataclass
class Round:
    sizes: tuple[int, int]
    pause: float = 0  # the client's, before it
    stalls: tuple[float, float] = (0, 0)  # before each side reads
    duplex: bool = False  # the server does not wait for the request
    drip: float = 0  # between small writes


def size_up_to(chance, most):
    """Each order of magnitude is as likely."""
    return int(most ** chance.random())


def rounds(chance, style, largest):
    while True:
        small = (size_up_to(chance, 20 * KIB), size_up_to(chance, 20 * KIB))
        large = chance.randint(largest // 16, largest)
        lopsided = chance.choice([(large, small[1]), (small[0], large)])
        kind = style
        if style in ("long", "lifelong"):
            kind = chance.choices(["idle", "ping-pong", "bulk", "stall"], [40, 158, 1, 1])[0]
        if kind == "bulk":
            duplex = chance.random() < 0.4
            yield Round((large // 2, large // 2) if duplex else lopsided, duplex=duplex)
        elif kind == "stall":
            yield Round(lopsided, stalls=(chance.uniform(0, 0.4), chance.uniform(0, 0.4)))
        elif kind == "drip":
            yield Round(tuple(min(size, 60 * KIB) for size in lopsided), drip=0.004)
        else:
            pauses = {"brief": 0, "ping-pong": 0.02, "idle": 0.8}
            yield Round(small, pause=chance.uniform(0, pauses[kind]))


class Stream:
    """One direction, as its sender knows it."""

    def __init__(self, start):
        self.start = start
        self.sent = 0
        self.finished = False


class Conversation:
    """Rounds of a request and an answer, and then an ending.

    The client sends the name first, by which its server finds this object. The ending is a reset
    in mid-round, or one side finishes and the other sends a tail before it does so too.
    """

    def __init__(self, world, route_number, client_number, serial):
        self.world = world
        self.route = ROUTES[route_number]
        self.name = f"soak {route_number:02}.{client_number}.{serial}".ljust(NAME_SIZE).encode()
        self._seed = f"{world.seed} {self.name}"
        chance = random.Random(self._seed)
        self.style = self.route.clients[client_number]
        if self.style == "busy":
            self.style = chance.choice(["ping-pong", "ping-pong", "bulk", "stall", "drip"])
        self.last_round = {"brief": chance.randrange(3), "ping-pong": chance.randrange(40),
                           "long": size_up_to(chance, 1000), "lifelong": None}.get(self.style, 0)
        self.streams = [Stream(chance.randrange(Pattern.PERIOD)) for _ in SIDES]
        self.ender = chance.choice([CLIENT, SERVER])
        self.resets = self.route.rough and chance.random() < 0.15
        self.tail = size_up_to(chance, 200 * KIB) - 1
        self.source = f"198.51.100.{chance.randrange(1, 255)}"
        self.header_version = chance.choice([1, 2])
        self.rest = chance.uniform(0, 0.3 if self.style == "brief" else 1)

        self.began = self.moved = time.monotonic()
        self.ended = None
        self.server = None
        self.served = asyncio.Event()
        self.error = None
        self.excuse = None
        self.killed = None

    def __str__(self):
        sent = " and ".join(f"{stream.sent}{' (finished)' * stream.finished}"
                            for stream in self.streams)
        return (f'"{self.name.decode().strip()}" ({self.style}, listener {self.route.listener}, '
                f"server {self.server}, begun at {self.began - self.world.began:.3f} s, client and "
                f"server have sent {sent})")

    def rounds(self):
        return rounds(random.Random(self._seed + "rounds"), self.style, self.route.largest)

    def note_error(self, side, error):
        self.error = self.error or (time.monotonic(), f"the {SIDES[side]} got {error!r}")


class Reader:
    """Verifies one stream as it arrives."""

    def __init__(self, conversation, sender, link, who):
        self._conversation, self._link, self._who = conversation, link, who
        self._stream = conversation.streams[sender]
        self.received = 0

    async def _read_some(self, most):
        data = await self._link.receive(most)
        conversation, stream = self._conversation, self._stream
        expected = conversation.world.pattern.at(stream.start + self.received, len(data))
        if data != expected:
            at = next(at for at, pair in enumerate(zip(data, expected)) if pair[0] != pair[1])
            raise Fault(f"wrong byte at offset {self.received + at}: the {self._who} of "
                        f"{conversation} got {data[at:at + 8].hex()} for "
                        f"{expected[at:at + 8].hex()}")
        self.received += len(data)
        if not data and not (stream.finished and self.received == stream.sent):
            raise Fault(f"a cut stream ended cleanly: the {self._who} of {conversation} got "
                        f"{self.received} bytes")
        conversation.moved = time.monotonic()
        conversation.world.figures[f"bytes verified by {self._who}s"] += len(data)
        return len(data)

    async def read(self, size):
        while size:
            size -= await self._read_some(min(size, CHUNK))

    async def read_to_end(self):
        while await self._read_some(CHUNK):
            pass


async def together(first, second):
    """Neither outlives a failure of the other, since the socket is closed next."""
    tasks = [asyncio.ensure_future(first), asyncio.ensure_future(second)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


class Speaker:
    """Plays one side."""

    def __init__(self, conversation, side, link):
        self._conversation, self._side, self._link = conversation, side, link
        self._own = conversation.streams[side]
        self.reader = Reader(conversation, 1 - side, link, SIDES[side])

    async def _write(self, size, drip=0):
        while size:
            count = min(size, 1400 if drip else CHUNK)
            data = self._conversation.world.pattern.at(self._own.start + self._own.sent, count)
            self._own.sent += count
            size -= count
            await self._link.send(data)
            if drip:
                await asyncio.sleep(drip)

    async def _read(self, turn):
        if stall := turn.stalls[self._side]:
            await asyncio.sleep(stall)
        await self.reader.read(turn.sizes[1 - self._side])

    async def _play(self, turn):
        size = turn.sizes[self._side]
        if turn.duplex:
            await together(self._write(size), self._read(turn))
        elif self._side == CLIENT:
            await self._write(size, turn.drip)
            await self._read(turn)
        else:
            await self._read(turn)
            await self._write(size, turn.drip)

    async def _lead(self, number, turn):
        """The client sets the pace, and makes this round the last when a quiet point is near."""
        conversation, world = self._conversation, self._conversation.world
        if turn.pause:
            await asyncio.sleep(turn.pause)
        if conversation.style == "lifelong":
            await world.traffic_allowed.wait()
        if world.is_over or not (world.traffic_allowed.is_set() or
                                 conversation.style == "lifelong"):
            conversation.last_round = number
        is_dead = conversation.killed and time.monotonic() > conversation.killed
        await self._play(turn)
        if is_dead:
            raise Fault(f"{conversation} has outlived a kill")
        world.figures["round trips"] += 1

    async def _finish(self):
        self._own.finished = True
        await self._link.finish()

    async def speak(self):
        conversation = self._conversation
        for number, turn in enumerate(conversation.rounds()):
            await (self._lead(number, turn) if self._side == CLIENT else self._play(turn))
            if number == conversation.last_round:
                break
        if self._side != conversation.ender:
            await self.reader.read_to_end()
            await self._write(conversation.tail)
            await self._finish()
        elif conversation.resets:
            await self._write(conversation.tail)
            conversation.excuse = "a peer's own reset"
            self._link.abort()
        else:
            await self._finish()
            await self.reader.read_to_end()
        self._link.close()
