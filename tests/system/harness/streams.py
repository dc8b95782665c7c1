"""Sends, receives and checks bytes on a connected socket."""

import fcntl
import functools
import random
import select
import socket
import struct
import termios
import threading
from concurrent.futures import Future
from typing import Any, Callable, TypeVar

from .wait import wait_until

T = TypeVar("T")

KIB = 1024
MIB = 1024 * KIB

# More than the socket buffers between two peers can hold.
FLOOD = 48 * MIB

# The two ways a stream ends.
EOF = "clean end"
RESET = "reset"


def _random_bytes(size: int, seed: int) -> bytes:
    return random.Random(seed).randbytes(size)


# A flood is slow to make, so smaller payloads must not push it out of the cache.
_floods = functools.lru_cache(maxsize=3)(_random_bytes)
_others = functools.lru_cache(maxsize=8)(_random_bytes)


def payload(size: int, seed: int = 0) -> bytes:
    """Bytes with no period, so that any loss, repeat or swap shows."""
    return (_floods if size == FLOOD else _others)(size, seed)


def assert_same(actual: bytes, expected: bytes) -> None:
    """Compare streams too large for pytest to print."""
    if actual != expected:
        offset = next((i for i, (a, b) in enumerate(zip(actual, expected)) if a != b),
                      min(len(actual), len(expected)))
        raise AssertionError(
            f"got {len(actual)} bytes for {len(expected)}, which differ from offset {offset}: "
            f"{actual[offset:offset + 16]!r} for {expected[offset:offset + 16]!r}")


def background(function: Callable[..., T], *args: Any) -> Future[T]:
    """Call a function on a thread of its own. The future's result() raises what it raised."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def read_exactly(peer: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        chunk = peer.recv(min(size - len(data), MIB))
        assert chunk, f"the stream ended after {len(data)} of {size} bytes"
        data += chunk
    return bytes(data)


def read_to_end(peer: socket.socket) -> tuple[bytes, str]:
    """All that arrives, and then EOF or RESET."""
    data = bytearray()
    try:
        while chunk := peer.recv(256 * KIB):
            data += chunk
    except ConnectionResetError:
        return bytes(data), RESET
    return bytes(data), EOF


def expect_end(peer: socket.socket, ending: str, data: bytes = b"") -> None:
    """Exactly these bytes must arrive, and then this ending."""
    received, actual = read_to_end(peer)
    assert actual == ending, f"a {actual} came after {len(received)} of {len(data)} bytes"
    assert_same(received, data)


def send_and_finish(peer: socket.socket, data: bytes) -> None:
    peer.sendall(data)
    peer.shutdown(socket.SHUT_WR)


def transfer(sender: socket.socket, receiver: socket.socket, data: bytes) -> None:
    """Send bytes and see them arrive. With an echo server, both sockets are the same."""
    if len(data) <= 4 * KIB:
        sender.sendall(data)
    else:
        background(sender.sendall, data)
    assert_same(read_exactly(receiver, len(data)), data)


def send_until_stalled(peer: socket.socket, data: bytes, period: float = 0.2) -> int:
    """Send until the path has taken nothing for a period. Return how much it took."""
    sent, view = 0, memoryview(data)
    while events(peer, select.POLLOUT, period):
        assert sent < len(data), f"no backpressure: all {sent} bytes were taken"
        sent += peer.send(view[sent:])
    return sent


def reset(peer: socket.socket) -> None:
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


def events(peer: socket.socket, wanted: int = select.POLLIN, timeout: float = 0) -> int:
    """The poll events of a socket, errors and hang-ups included, or 0 after the timeout."""
    poller = select.poll()
    poller.register(peer, wanted)
    return sum(happened for _, happened in poller.poll(timeout * 1000))


def wait_for_reset(peer: socket.socket) -> None:
    """Wait without reading. After a FIN, a read could not tell of the reset."""
    wait_until(lambda: events(peer, 0) & select.POLLERR, "a reset")


def _queued(peer: socket.socket, request: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(peer, request, bytes(4)))[0])


def unread(peer: socket.socket) -> int:
    return _queued(peer, termios.FIONREAD)


def unacknowledged(peer: socket.socket) -> int:
    return _queued(peer, termios.TIOCOUTQ)


def segments_received(peer: socket.socket) -> int:
    field = struct.Struct("140xI")  # tcpi_segs_in
    return field.unpack(peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, field.size))[0]


def wait_until_acknowledged(peer: socket.socket) -> None:
    wait_until(lambda: unacknowledged(peer) == 0, "the other end to acknowledge every byte")
