"""Clients and servers inside the test's own process."""

import contextlib
import socket
import threading
from typing import Callable

from .addresses import Addresses, parse
from .streams import KIB, RESET, events, read_to_end
from .wait import MAX_WAIT

Handler = Callable[[socket.socket], object]


def echo(peer: socket.socket) -> None:
    while data := peer.recv(256 * KIB):
        peer.sendall(data)


class Server:
    """A listening socket. Either the test calls accept(), or Peers.serve() does."""

    def __init__(self, listener: socket.socket, address: str,
                 adopt: Callable[[socket.socket], socket.socket]) -> None:
        self.listener = listener
        self.address = address
        self.accepted = 0
        self._adopt = adopt

    def accept(self) -> socket.socket:
        peer = self._adopt(self.listener.accept()[0])
        self.accepted += 1
        return peer

    def close(self) -> None:
        """Refuse new connections. Accepted ones live on."""
        _close(self.listener)


class Peers:
    """Makes blocking sockets that time out, and closes them all at the end of the test."""

    def __init__(self, addresses: Addresses,
                 new_socket: Callable[[int], socket.socket] = socket.socket) -> None:
        self._addresses = addresses
        self._new_socket = new_socket
        self._sockets: list[socket.socket] = []
        self._closed = False

    def adopt(self, peer: socket.socket) -> socket.socket:
        peer.settimeout(MAX_WAIT)
        if peer.family != socket.AF_UNIX and peer.type == socket.SOCK_STREAM:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets.append(peer)
        if self._closed:
            _close(peer)
        return peer

    def _open(self, family: int, window: int | None) -> socket.socket:
        peer = self.adopt(self._new_socket(family))
        if window is not None:
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        return peer

    def connect(self, address: str, *, window: int | None = None,
                source: str | None = None) -> socket.socket:
        """Connects a client. `window` is its receive buffer's size, `source` a local IP address."""
        family, target = parse(address)
        peer = self._open(family, window)
        if source is not None:
            peer.bind((source, 0))
        peer.connect(target)
        return peer

    def refused(self, address: str) -> bool:
        try:
            self.connect(address).close()
        except (ConnectionRefusedError, FileNotFoundError):
            return True
        return False

    def outcome(self, address: str, source: str | None = None) -> tuple[bytes, str]:
        """Connect and read to the end. A quick reset may overtake the return from connect()."""
        try:
            with self.connect(address, source=source) as client:
                return read_to_end(client)
        except ConnectionResetError:
            return b"", RESET

    def listen(self, address: str | None = None, *, window: int | None = None,
               backlog: int = 4096) -> Server:
        """A server whose connections the test accepts and drives itself."""
        address = address or self._addresses.new()
        family, target = parse(address)
        listener = self._open(family, window)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(target)
        listener.listen(backlog)
        return Server(listener, address, self.adopt)

    def serve(self, handler: Handler, address: str | None = None) -> Server:
        """A server that calls the handler on a thread for each connection, and then closes it."""
        server = self.listen(address)
        server.listener.settimeout(None)

        def handle(peer: socket.socket) -> None:
            with contextlib.suppress(OSError), peer:
                peer.settimeout(None)
                try:
                    handler(peer)
                except AssertionError:
                    # The end of the test cuts off whatever is still being read, such as a probe.
                    if not self._closed:
                        raise

        def accept() -> None:
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=handle, args=(server.accept(),), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return server

    def echo_server(self, address: str | None = None) -> Server:
        return self.serve(echo, address)

    def named_server(self, name: str, address: str | None = None) -> Server:
        """A server that sends its name and closes."""
        return self.serve(lambda peer: peer.sendall(name.encode()), address)

    def silent_address(self) -> str:
        """An address at which connecting hangs: a listener with a full queue drops SYNs."""
        server = self.listen(backlog=0)
        self.connect(server.address)
        assert events(server.listener, timeout=MAX_WAIT)
        return server.address

    def close(self) -> None:
        self._closed = True
        while self._sockets:
            _close(self._sockets.pop())


def _close(peer: socket.socket) -> None:
    # close() alone does not wake a thread blocked on the socket, and has no effect until that
    # thread wakes.
    with contextlib.suppress(OSError):
        peer.shutdown(socket.SHUT_RDWR)
    peer.close()
