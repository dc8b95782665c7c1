"""A session is the traffic of one connection. It is derived from the seed and the session's name,
so both ends know which bytes to expect."""

import asyncio
import random
import time
from dataclasses import dataclass

from harness.streams import KIB
from layout import ROUTES
from link import CHUNK
from state import Failure

CLIENT, SERVER = 0, 1
SIDES = ("client", "server")
NAME_SIZE = 24


class Pattern:
    """Random bytes with a long prime period. Each stream starts at its own offset."""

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
    pause: float = 0  # how long the client waits before the round
    stalls: tuple[float, float] = (0, 0)  # before each side reads
    duplex: bool = False  # the server does not wait for the request
    drip: float = 0  # seconds between small writes


def size_up_to(rng, limit):
    """A log-uniform size: each order of magnitude is equally likely."""
    return int(limit ** rng.random())


def rounds(rng, style, largest):
    while True:
        small = (size_up_to(rng, 20 * KIB), size_up_to(rng, 20 * KIB))
        large = rng.randint(largest // 16, largest)
        asymmetric = rng.choice([(large, small[1]), (small[0], large)])
        kind = style
        if style in ("long", "persistent"):
            kind = rng.choices(["idle", "ping-pong", "bulk", "stall"], [40, 158, 1, 1])[0]
        if kind == "bulk":
            # In a duplex round the server sends unasked, which would disturb a quiet point.
            duplex = rng.random() < 0.4 and style != "persistent"
            yield Round((large // 2, large // 2) if duplex else asymmetric, duplex=duplex)
        elif kind == "stall":
            yield Round(asymmetric, stalls=(rng.uniform(0, 0.4), rng.uniform(0, 0.4)))
        elif kind == "drip":
            yield Round(tuple(min(size, 60 * KIB) for size in asymmetric), drip=0.004)
        else:
            pauses = {"brief": 0, "ping-pong": 0.02, "idle": 0.8}
            yield Round(small, pause=rng.uniform(0, pauses[kind]))


class Stream:
    """One direction, as its sender knows it."""

    def __init__(self, start):
        self.start = start
        self.sent = 0
        self.finished = False


class Session:
    """Rounds of a request and a response, and then a close.

    The client first sends the session's name, by which the server finds this object. The session
    ends with a reset in mid-round, or with a half-close, after which the other side sends some last
    bytes and closes too."""

    def __init__(self, state, route_number, client_number, serial):
        self.state = state
        self.route = ROUTES[route_number]
        self.name = f"soak {route_number:02}.{client_number}.{serial}".ljust(NAME_SIZE).encode()
        self._seed = f"{state.seed} {self.name}"
        rng = random.Random(self._seed)
        self.style = self.route.clients[client_number]
        if self.style == "busy":
            self.style = rng.choice(["ping-pong", "ping-pong", "bulk", "stall", "drip"])
        self.last_round = {"brief": rng.randrange(3), "ping-pong": rng.randrange(40),
                           "long": size_up_to(rng, 1000), "persistent": None}.get(self.style, 0)
        self.streams = [Stream(rng.randrange(Pattern.PERIOD)) for _ in SIDES]
        self.first_to_close = rng.choice([CLIENT, SERVER])
        self.resets = self.route.faulty and rng.random() < 0.15
        self.tail = size_up_to(rng, 200 * KIB) - 1
        self.source = f"198.51.100.{rng.randrange(1, 255)}"
        self.header_version = rng.choice([1, 2])
        self.delay_after = rng.uniform(0, 0.3 if self.style == "brief" else 1)

        self.began = self.moved = time.monotonic()
        self.ended = None
        self.server = None
        self.served = asyncio.Event()
        self.error = None
        self.reset_cause = None
        self.killed = None

    def __str__(self):
        sent = " and ".join(f"{stream.sent}{' (finished)' * stream.finished}"
                            for stream in self.streams)
        return (f'"{self.name.decode().strip()}" ({self.style}, listener {self.route.listener}, '
                f"server {self.server}, begun at {self.began - self.state.began:.3f} s, client and "
                f"server have sent {sent})")

    def rounds(self):
        return rounds(random.Random(self._seed + "rounds"), self.style, self.route.largest)

    def note_error(self, side, error):
        self.error = self.error or (time.monotonic(), f"the {SIDES[side]} got {error!r}")


class Reader:
    """Verifies one stream as it arrives."""

    def __init__(self, session, sender, link, who):
        self._session, self._link, self._who = session, link, who
        self._stream = session.streams[sender]
        self.received = 0

    async def _read_some(self, limit):
        data = await self._link.receive(limit)
        session, stream = self._session, self._stream
        expected = session.state.pattern.at(stream.start + self.received, len(data))
        if data != expected:
            at = next(at for at, pair in enumerate(zip(data, expected)) if pair[0] != pair[1])
            raise Failure(f"wrong byte at offset {self.received + at}: the {self._who} of "
                          f"{session} got {data[at:at + 8].hex()} for "
                          f"{expected[at:at + 8].hex()}")
        self.received += len(data)
        if not data and not (stream.finished and self.received == stream.sent):
            raise Failure(f"a cut stream ended cleanly: the {self._who} of {session} got "
                          f"{self.received} bytes")
        session.moved = time.monotonic()
        session.state.stats[f"bytes verified by {self._who}s"] += len(data)
        return len(data)

    async def read(self, size):
        while size:
            size -= await self._read_some(min(size, CHUNK))

    async def read_to_end(self):
        while await self._read_some(CHUNK):
            pass


async def run_both(first, second):
    """Runs both. If one fails, cancels the other, because the socket is closed next."""
    tasks = [asyncio.ensure_future(first), asyncio.ensure_future(second)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


class Peer:
    """Runs the client's or the server's side of a session."""

    def __init__(self, session, side, link):
        self._session, self._side, self._link = session, side, link
        self._own = session.streams[side]
        self.reader = Reader(session, 1 - side, link, SIDES[side])

    async def _write(self, size, drip=0):
        while size:
            count = min(size, 1400 if drip else CHUNK)
            data = self._session.state.pattern.at(self._own.start + self._own.sent, count)
            self._own.sent += count
            size -= count
            await self._link.send(data)
            if drip:
                await asyncio.sleep(drip)

    async def _read(self, step):
        if stall := step.stalls[self._side]:
            await asyncio.sleep(stall)
        await self.reader.read(step.sizes[1 - self._side])

    async def _run_round(self, step):
        size = step.sizes[self._side]
        if step.duplex:
            await run_both(self._write(size), self._read(step))
        elif self._side == CLIENT:
            await self._write(size, step.drip)
            await self._read(step)
        else:
            await self._read(step)
            await self._write(size, step.drip)

    async def _lead(self, number, step):
        """The client sets the pace, and makes this round the last when a quiet point is near."""
        session, state = self._session, self._session.state
        if step.pause:
            await asyncio.sleep(step.pause)
        if session.style == "persistent":
            await state.traffic_allowed.wait()
        if state.is_over or not (state.traffic_allowed.is_set() or
                                 session.style == "persistent"):
            session.last_round = number
        is_dead = session.killed and time.monotonic() > session.killed
        await self._run_round(step)
        if is_dead:
            raise Failure(f"{session} has outlived a kill")
        state.stats["round trips"] += 1

    async def _finish(self):
        self._own.finished = True
        await self._link.finish()

    async def run(self):
        session = self._session
        for number, step in enumerate(session.rounds()):
            await (self._lead(number, step) if self._side == CLIENT else self._run_round(step))
            if number == session.last_round:
                break
        if self._side != session.first_to_close:
            await self.reader.read_to_end()
            await self._write(session.tail)
            await self._finish()
        elif session.resets:
            await self._write(session.tail)
            session.reset_cause = "a peer's own reset"
            self._link.abort()
        else:
            await self._finish()
            await self.reader.read_to_end()
        self._link.close()
