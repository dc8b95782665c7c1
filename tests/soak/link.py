"""An asyncio socket, with or without TLS, that never mistakes a reset for a clean close."""

import asyncio
import contextlib
import socket
import ssl

from harness.streams import KIB, reset

CHUNK = 256 * KIB


async def ready(descriptor, writing=False):
    loop = asyncio.get_running_loop()
    add, remove = ((loop.add_writer, loop.remove_writer) if writing
                   else (loop.add_reader, loop.remove_reader))
    event = asyncio.Event()
    add(descriptor, event.set)
    try:
        await event.wait()
    finally:
        remove(descriptor)


class Link:
    """One task may send while another receives. Any failure is an OSError."""

    def __init__(self, raw):
        raw.setblocking(False)
        if raw.family != socket.AF_UNIX:
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.raw = raw
        self.on_wire = lambda sent, received: None
        self._tls = None
        self._plain = bytearray()
        self._has_read_end = False
        self._send_error = None

    async def _send_raw(self, data):
        view = memoryview(data)
        while view:
            try:
                count = self.raw.send(view)
            except BlockingIOError:
                await ready(self.raw.fileno(), writing=True)
                continue
            except OSError as error:
                # The kernel reports a reset only once. A later read would see a normal EOF.
                self._send_error = error
                raise
            self.on_wire(count, 0)
            view = view[count:]

    async def _receive_raw(self, limit):
        while True:
            try:
                data = self.raw.recv(limit)
            except BlockingIOError:
                await ready(self.raw.fileno())
                continue
            if not data and self._send_error:
                raise self._send_error
            self.on_wire(0, len(data))
            return data

    async def _receive_records(self):
        if not (records := await self._receive_raw(CHUNK)):
            raise ConnectionResetError("TLS ended without close_notify")
        self._incoming.write(records)

    def _decrypt(self):
        """Decrypts everything received, because unwrap() treats unread records as an error."""
        with contextlib.suppress(ssl.SSLWantReadError):
            with contextlib.suppress(ssl.SSLZeroReturnError):
                while chunk := self._tls.read(16 * KIB):
                    self._plain += chunk
            self._has_read_end = True

    async def start_tls(self, context, name=None):
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, name is None, name)
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                await self._send_raw(self._outgoing.read())
                await self._receive_records()
        await self._send_raw(self._outgoing.read())
        self._decrypt()

    async def send(self, data):
        if self._tls:
            self._tls.write(data)
            data = self._outgoing.read()
        await self._send_raw(data)

    async def receive(self, limit=CHUNK):
        """Empty only at a clean end."""
        if not self._tls:
            return await self._receive_raw(limit)
        while not self._plain and not self._has_read_end:
            await self._receive_records()
            self._decrypt()
        data = bytes(self._plain[:limit])
        del self._plain[:limit]
        return data

    async def receive_exactly(self, size):
        data = b""
        while len(data) < size:
            if not (more := await self.receive(size - len(data))):
                raise EOFError
            data += more
        return data

    async def finish(self):
        if not self._tls:
            self.raw.shutdown(socket.SHUT_WR)
            return
        with contextlib.suppress(ssl.SSLWantReadError):
            self._tls.unwrap()
        await self._send_raw(self._outgoing.read())

    def close(self):
        self.raw.close()

    def abort(self):
        """Does nothing after close()."""
        if self.raw.fileno() >= 0:
            reset(self.raw)
