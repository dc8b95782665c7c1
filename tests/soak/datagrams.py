"""The UDP clients and servers. Each datagram has its flow's number, its own number and a checksum,
so whoever gets it can tell whether it is whole, new, and meant for them."""

import asyncio
import contextlib
import itertools
import random
import socket
import struct
import time
import zlib

from harness.addresses import parse
from harness.streams import MIB
from session import CLIENT, SERVER, SIDES, Pattern, size_up_to
from state import Failure

CHECKSUM = struct.Struct("!I")
HEADER = struct.Struct("!IIB")  # flow, number, sender
SMALLEST = CHECKSUM.size + HEADER.size
LARGEST_BURST = 6
# How long a client waits for a burst before it goes on, in seconds.
PATIENCE = 0.3


def open_socket(state, far, on_datagram, address=("", 0)):
    with state.layout.network.side(far):
        made = socket.socket(type=socket.SOCK_DGRAM)
    made.setblocking(False)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * MIB)
    made.bind(address)

    def read():
        try:
            with contextlib.suppress(BlockingIOError):
                while True:
                    on_datagram(*made.recvfrom(65536))
        except Exception as error:
            state.fail(error)

    asyncio.get_running_loop().add_reader(made, read)
    return made


def close_socket(opened):
    asyncio.get_running_loop().remove_reader(opened)
    opened.close()


def receive(state, data, sender, who):
    """Checks a datagram, and takes it off those that are missing. Returns its flow and number."""
    body = data[CHECKSUM.size:]
    if len(data) < SMALLEST or CHECKSUM.unpack_from(data)[0] != zlib.crc32(body):
        raise Failure(f"{who} got a cut, merged or changed datagram of {len(data)} bytes: "
                      f"{data[:SMALLEST].hex()}")
    flow_number, number, actual_sender = HEADER.unpack_from(body)
    flow = state.flows.get(flow_number)
    if not flow or actual_sender != sender or number not in flow.missing[sender]:
        raise Failure(f"{who} got the {SIDES[actual_sender]}'s datagram {number} of "
                      f"{flow or 'a flow that has ended'} twice, or from the wrong side")
    flow.missing[sender].remove(number)
    state.stats[f"datagrams verified by {SIDES[1 - sender]}s"] += 1
    return flow, number


class Flow:
    """The datagrams of one client socket."""

    def __init__(self, state, route):
        self.state, self.route = state, route
        self.number = next(state.flow_numbers)
        state.flows[self.number] = self
        self.missing = (set(), set())  # the numbers that each side has sent, and that have not come
        self.late = set()  # answers that were sent when the session may have timed out
        self.is_answered = False
        self.is_sending = True
        self._sent = []  # the time and size of each datagram
        self._path = None  # the server, and the source address that it saw
        self._last_seen = 0  # the number of the last datagram that the server got
        self._burst = set()
        self._burst_is_over = asyncio.Event()
        self._target = parse(state.layout.listeners[route.listener])[1]
        self.socket = open_socket(state, route.far, self._on_answer)

    def __str__(self):
        return f"flow {self.number} (listener {self.route.listener})"

    def make(self, sender, number):
        """An answer is as long as its request."""
        body = HEADER.pack(self.number, number, sender) + self.state.pattern.at(
            hash((self.number, number, sender)) % Pattern.PERIOD, self._sent[number][1] - SMALLEST)
        self.missing[sender].add(number)
        return CHECKSUM.pack(zlib.crc32(body)) + body

    def may_have_timed_out(self, number):
        # The margin allows for the daemon's coarser clock.
        return time.monotonic() - self._sent[number][0] > 0.8 * self.route.timeout

    def note_path(self, number, path):
        # A lack of ports evicts the sessions that have had no answer.
        may_be_evicted = (self._sent[self._last_seen][0] < self.state.lacked_ports_until
                          and not self.is_answered)
        if (self._path not in (None, path) and self.route.mode == "session" and not may_be_evicted
                and not self.route.faulty and not self.may_have_timed_out(self._last_seen)):
            raise Failure(f"the healthy session of {self} has moved from {self._path} to {path}")
        self._path, self._last_seen = path, number

    def note_done(self, number):
        self._burst.discard(number)
        if not self._burst:
            self._burst_is_over.set()

    def _on_answer(self, data, source):
        flow, number = receive(self.state, data, SERVER, f"the client of {self}")
        if flow is not self or source != self._target:
            raise Failure(f"the client of {self} got an answer for {flow}, from {source}")
        self.is_answered = True
        self.note_done(number)

    async def send_burst(self, rng):
        # Neighbours of one size are what the daemon joins for GSO.
        sizes = [max(size_up_to(rng, self.route.largest), SMALLEST), self.route.largest]
        self._burst.clear()
        self._burst_is_over.clear()
        for size in rng.choices([*sizes, SMALLEST, 1200], [20, 1, 2, 6],
                                k=rng.randint(1, LARGEST_BURST)):
            number = len(self._sent)
            self._sent.append((time.monotonic(), size))
            self._burst.add(number)
            self.socket.sendto(self.make(CLIENT, number), self._target)
        # wait_for() can swallow a cancellation, and a failed run would then never end.
        timer = asyncio.get_running_loop().call_later(PATIENCE, self._burst_is_over.set)
        await self._burst_is_over.wait()
        timer.cancel()

    def close(self):
        close_socket(self.socket)
        del self.state.flows[self.number]


async def datagram_client(state, route, client_number):
    """Runs one flow after another. The audit closes them, so that none misses a late answer."""
    rng = random.Random(f"{state.seed} {route.listener} {client_number}")
    while True:
        await state.traffic_allowed.wait()
        await state.has_ports.wait()
        if state.is_over:
            return
        if not state.traffic_allowed.is_set():
            continue
        flow = Flow(state, route)
        for _ in itertools.count() if route.is_lasting else range(size_up_to(rng, 100)):
            # Only an answer shows that a lasting session exists, and the audit must know that.
            if flow.is_answered or not route.is_lasting:
                if route.is_lasting:
                    flow.is_sending = False
                    await state.traffic_allowed.wait()
                    flow.is_sending = True
                if state.is_over or not (route.is_lasting or state.traffic_allowed.is_set()):
                    break
            await flow.send_burst(rng)
            await asyncio.sleep(rng.uniform(0, 0.15))
        flow.is_sending = False


class DatagramServer:
    def __init__(self, state, upstream, name):
        self.state, self.upstream, self.name = state, upstream, name

    def start(self):
        self._socket = open_socket(self.state, self.upstream.kind == "far", self._on_datagram,
                                   parse(self.state.layout.servers[self.name])[1])

    def stop(self):
        close_socket(self._socket)

    def _on_datagram(self, data, source):
        flow, number = receive(self.state, data, CLIENT, self.name)
        if flow.route.upstream != self.upstream.name:
            raise Failure(f"a datagram of {flow} has come to {self.name}")
        flow.note_path(number, (self.name, source))
        if flow.route.mode == "one-way":
            flow.note_done(number)
            return
        self._socket.sendto(flow.make(SERVER, number), source)
        if flow.may_have_timed_out(number):
            flow.late.add(number)
