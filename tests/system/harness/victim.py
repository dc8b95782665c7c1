"""Connections under injected faults. Each stream arrives whole, or both ends are reset."""

import contextlib
import errno
import select
import socket
import ssl
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

from .addresses import parse
from .faults import Faults
from .peers import Server
from .streams import EOF, KIB, MIB, RESET, assert_same, events, payload, reset, unacknowledged
from .tls import TlsPeer
from .wait import MAX_WAIT, wait_until

# More than the daemon can write to a narrow socket, and less than a peer can write to the daemon.
BULK = 256 * KIB
# What each peer sends in half_close().
HALF = 8 * KIB


class WasReset(Exception):
    """A peer has seen a reset."""


def narrow(peer: socket.socket) -> socket.socket:
    """Uses small segments. tests/faults then shrinks the daemon's buffer, so writes stall soon."""
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * KIB)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
    return peer


@dataclass
class End:
    """One peer, and all that it has done and seen."""

    source: bytes
    peer: Any = None
    sent: int = 0
    has_finished: bool = False
    received: bytearray = field(default_factory=bytearray)
    ending: str | None = None

    @contextlib.contextmanager
    def noting_reset(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # The socket reports it only once, and would give the next read a false end.
            if isinstance(error, (ConnectionResetError, ssl.SSLError)):
                self.ending = self.ending or RESET
            elif error.errno not in (errno.EPIPE, errno.ENOTCONN):
                raise
            raise WasReset from error

    def send(self, size: int) -> None:
        self.sent += size
        with self.noting_reset():
            self.peer.sendall(self.source[self.sent - size:self.sent])

    def finish(self) -> None:
        self.has_finished = True
        with self.noting_reset():
            self.peer.shutdown(socket.SHUT_WR)

    def abort(self) -> None:
        wait_until(lambda: self.is_reset() or not unacknowledged(self.peer), "an acknowledgement")
        reset(self.peer)
        self.peer = None

    def is_reset(self) -> bool:
        return bool(self.peer and events(self.peer, 0))

    def read(self, total: float = float("inf")) -> None:
        """Reads until `total` bytes have arrived in all, or the stream ends."""
        with self.noting_reset():
            while len(self.received) < total and not self.ending:
                chunk = self.peer.recv(BULK)
                self.received += chunk
                self.ending = None if chunk else EOF

    def check_against(self, sender: "End") -> None:
        assert_same(bytes(self.received), sender.source[:min(len(self.received), sender.sent)])
        if self.ending == EOF:
            assert sender.has_finished and len(self.received) == sender.sent, (
                f"a cut stream ended cleanly, after {len(self.received)} of {sender.sent} bytes")


@dataclass
class Route:
    """The path through a daemon to a server, or to a file with these contents."""

    address: str
    target: Server | bytes
    header: bytes = b""  # sent first, and not relayed
    hello: bytes = b""  # sent next, and relayed
    server_header: Callable[[socket.socket], object] | None = None
    client_tls: ssl.SSLContext | None = None
    server_tls: ssl.SSLContext | None = None


def _handshake(raw: socket.socket, context: ssl.SSLContext | None) -> Any:
    try:
        return TlsPeer(raw, context) if context else raw
    except ssl.SSLError as error:
        raise WasReset from error


class Victim:
    def __init__(self, route: Route, faults: Faults) -> None:
        self.client = End(route.hello + payload(2 * BULK, seed=1))
        self.server = End(payload(2 * BULK, seed=2))
        self._route, self._faults = route, faults
        self._stalls = faults.plan.stalls
        self._sockets = contextlib.ExitStack()

    def play(self, script: Callable[["Victim"], None], spare_opening: bool = False) -> bool:
        """Runs the script. Returns False if a reset interrupted it."""
        with self._sockets:
            try:
                with self._faults.suspended() if spare_opening else contextlib.nullcontext():
                    self._connect()
                    self._accept()
                script(self)
                return True
            except WasReset:
                for end in (self.client, self.server):
                    with contextlib.suppress(WasReset):
                        if end.peer:
                            end.read()
                return False
            finally:
                self.client.check_against(self.server)
                self.server.check_against(self.client)

    def _connect(self) -> None:
        route = self._route
        raw = self._adopt(narrow(socket.socket()))
        with self.client.noting_reset():
            raw.connect(parse(route.address)[1])
            raw.sendall(route.header + route.hello)
            self.client.peer = _handshake(raw, route.client_tls)
        self.client.sent = len(route.hello)

    def _accept(self) -> None:
        route = self._route
        if isinstance(route.target, bytes):
            self.server = End(route.target, sent=len(route.target), has_finished=True)
            return
        poller = select.poll()
        poller.register(route.target.listener, select.POLLIN)
        poller.register(self.client.peer, select.POLLRDHUP)
        assert poller.poll(MAX_WAIT * 1000), "the client was neither served nor reset"
        if not events(route.target.listener):
            raise WasReset
        raw = self._adopt(route.target.listener.accept()[0])
        with self.server.noting_reset():
            if route.server_header:
                route.server_header(raw)
            self.server.peer = _handshake(raw, route.server_tls)

    def _adopt(self, peer: socket.socket) -> socket.socket:
        peer.settimeout(MAX_WAIT)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._sockets.enter_context(peer)

    def other(self, end: End) -> End:
        return self.server if end is self.client else self.client

    def catch_up(self, receiver: End) -> None:
        """Reads all that the other end has sent, including its half-close."""
        sender = self.other(receiver)
        receiver.read(sender.sent + sender.has_finished)
        if len(receiver.received) < sender.sent or receiver.ending == RESET:
            raise WasReset

    def wait_for_stall(self) -> None:
        wait_until(lambda: self._faults.plan.stalls > self._stalls or self._faults.has_fired,
                   "a write of the daemon's to stall")

    def close_both(self) -> None:
        for end in (self.client, self.server):
            end.finish()
            self.catch_up(self.other(end))


def small_exchange(victim: Victim) -> None:
    for end in (victim.client, victim.server):
        end.send(100)
        victim.catch_up(victim.other(end))
    victim.close_both()


def stalled_bulk(victim: Victim) -> None:
    victim.client.send(BULK)
    victim.server.send(BULK)
    victim.wait_for_stall()
    victim.catch_up(victim.server)
    victim.catch_up(victim.client)
    victim.close_both()


def half_close(victim: Victim) -> None:
    for end in (victim.client, victim.server):
        end.send(HALF)
        end.finish()
        victim.catch_up(victim.other(end))


def abort(victim: Victim) -> None:
    victim.client.send(100)
    victim.catch_up(victim.server)
    victim.server.send(60 * KIB)
    victim.server.abort()
    with contextlib.suppress(WasReset):
        victim.client.read()
    if len(victim.client.received) < victim.server.sent:
        raise WasReset


def download(victim: Victim) -> None:
    victim.wait_for_stall()
    victim.catch_up(victim.client)
