"""Random writes, pauses, half-closes and resets, from both peers at once."""

import contextlib
import random
import select
import socket
import time

import pytest

from harness.modes import modes
from harness.streams import EOF, KIB, MIB, RESET, assert_same, background, events, payload, reset
from harness.wait import MAX_WAIT

LINKS = 12
ROUNDS = 3
SIZES = [1, 7, 1000, 4 * KIB, 16 * KIB, 64 * KIB, 300 * KIB, MIB]
ENDINGS = [["finish"]] * 4 + [["reset"], ["pause", "reset"], ["finish", "pause", "reset"]]


class Actor:
    """One peer. It reads and writes on one thread, since a socket reports an error only once."""

    def __init__(self, peer, chance):
        self.peer = peer
        self.script = [(chance.choice(["write", "write", "write", "pause", "listen"]),
                        chance.randint(1, chance.choice(SIZES)))
                       for _ in range(chance.randrange(12))]
        self.script += [(step, chance.randrange(MIB)) for step in chance.choice(ENDINGS)]
        self.source = memoryview(payload(16 * MIB))[chance.randrange(MIB):]
        self.sent = 0
        self.received = bytearray()
        self.ending = None
        self.write_took_reset = self.finished = self.aborted = False

    def read(self):
        try:
            chunk = self.peer.recv(256 * KIB)
        except ConnectionResetError:
            self.ending = RESET
            return
        self.received += chunk
        if not chunk:
            self.ending = RESET if self.write_took_reset else EOF

    def write(self, size):
        end = self.sent + size
        while self.sent < end:
            reading = 0 if self.ending else select.POLLIN
            ready = events(self.peer, select.POLLOUT | reading, MAX_WAIT)
            assert ready, f"stuck after sending {self.sent} and receiving {len(self.received)}"
            if ready & reading:
                self.read()
            if ready != select.POLLIN:
                self.sent += self.peer.send(self.source[self.sent:end])

    def step(self, action, amount):
        seconds = amount % 20 / 1000
        if action == "write":
            self.write(amount)
        elif action == "pause":
            time.sleep(seconds)
        elif action == "listen":
            if not self.ending and events(self.peer, timeout=seconds):
                self.read()
        elif action == "finish":
            # This fails if a reset has come in.
            with contextlib.suppress(OSError):
                self.peer.shutdown(socket.SHUT_WR)
                self.finished = True
        else:
            self.aborted = True
            reset(self.peer)

    def play(self):
        for action, amount in self.script:
            try:
                self.step(action, amount)
            except ConnectionResetError:
                self.write_took_reset = True
            except BrokenPipeError:
                # Either a FIN came before the reset or the reset was seen: reading tells which.
                pass
        while not self.aborted and not self.ending:
            self.read()
        self.peer.close()


def check(sender, receiver):
    story = f"sender: {sender.script}\nreceiver: {receiver.script}"
    assert len(receiver.received) <= sender.sent, story
    assert_same(receiver.received, bytes(sender.source[:len(receiver.received)]))
    if receiver.ending == EOF:
        assert sender.finished, f"a reset became a clean end\n{story}"
        assert len(receiver.received) == sender.sent, f"a clean end came early\n{story}"
    if not sender.aborted and not receiver.aborted:
        assert receiver.ending == EOF, f"a reset that nobody sent\n{story}"


@pytest.mark.parametrize("seed, pipe_size, window", [(1, "1m", None), (2, "64k", 16 * KIB)])
@modes(vm=True, tls=True)
def test_streams_arrive_as_they_were_sent(relay, seed, pipe_size, window):
    proxy = relay(top=f"pipe-size {pipe_size}", window=window)
    chance = random.Random(seed)
    endings = set()
    for _ in range(ROUNDS):
        pairs = [[Actor(peer, chance) for peer in proxy.link()] for _ in range(LINKS)]
        for task in [background(actor.play) for pair in pairs for actor in pair]:
            task.result()
        for client, server in pairs:
            check(client, server)
            check(server, client)
            endings |= {client.ending, server.ending}
    assert endings >= {EOF, RESET}
