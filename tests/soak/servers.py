"""The upstream servers, which can be stopped and restarted, and the shadow server."""

import asyncio
import contextlib
import os
import socket
import threading
import time

from harness.addresses import parse
from harness.preread import SIGNATURE
from link import Link, ready
from session import CLIENT, NAME_SIZE, SERVER, Peer, Reader
from state import Failure


async def read_source(link):
    """The client's address in a PROXY header."""
    header = await link.receive_exactly(16)
    if header.startswith(SIGNATURE):
        body = await link.receive_exactly(int.from_bytes(header[14:], "big"))
        return socket.inet_ntoa(body[:4]) if body else None
    while not header.endswith(b"\r\n"):
        header += await link.receive_exactly(1)
    return header.split()[2].decode()


async def answer_check(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while (await reader.readline()).strip():
            pass
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n")


def answer_checks_slowly(port):
    """In a thread, because on a busy machine the event loop can outlast this check's timeout."""
    def serve():
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as peer:
                time.sleep(0.1)
                peer.sendall(b"OK")

    listener = socket.create_server(("127.0.0.1", port))
    threading.Thread(target=serve, daemon=True).start()


class Server:
    def __init__(self, state, upstream, name):
        self.state, self.upstream, self.name = state, upstream, name
        self._tasks = set()
        self._links = set()

    def start(self):
        family, address = parse(self.state.layout.servers[self.name])
        with self.state.layout.network.side(far=self.upstream.kind == "far"):
            self._listener = socket.create_server(address, family=family, backlog=1024)
        self._listener.setblocking(False)
        if family == socket.AF_UNIX:
            os.chmod(address, 0o777)  # the daemon may be another user
        self._spawn(self._accept())

    async def stop(self):
        """As in a crash, every connection is reset."""
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._listener.close()
        # A task that is cancelled before its first step cleans nothing up.
        while self._links:
            self._links.pop().abort()

    def _spawn(self, coroutine):
        task = self.state.spawn(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self):
        while True:
            await ready(self._listener.fileno())
            with contextlib.suppress(BlockingIOError):
                link = Link(self._listener.accept()[0])
                self._links.add(link)
                self._spawn(self._handle(link))

    async def _handle(self, link):
        try:
            source = await read_source(link) if self.upstream.proxy_header else None
            if self.upstream.tls:
                contexts = self.state.layout.server_tls
                await link.start_tls(contexts[self.upstream.requires_certificate])
            name = await link.receive_exactly(NAME_SIZE)
            if not (session := self.state.sessions.get(name)):
                raise Failure(f"wrong bytes: {self.name} got {name!r}, which no client has sent")
            if self.upstream.proxy_header and source != session.source:
                raise Failure(f"{session} came from {source}, not {session.source}")
            if session.route.host and link.raw.getpeername()[0] != session.route.host:
                raise Failure(f"{session} came from {link.raw.getpeername()}, not its client")
            await self._serve(link, session)
        except (OSError, EOFError):
            pass  # a health check, an aborted shadow, or an error that the client reports
        finally:
            link.abort()
            self._links.discard(link)

    async def _serve(self, link, session):
        if session.server or self.name not in session.route.servers:
            raise Failure(f"{session} has also come to {self.name}")
        session.server = self.name
        try:
            await Peer(session, SERVER, link).run()
        except OSError as error:
            session.note_error(SERVER, error)
        except asyncio.CancelledError:
            session.reset_cause = "a server's stop"
            raise
        finally:
            session.served.set()


class Shadow(Server):
    """A shadow connection may be reset at any time, but its stream must have no gap."""

    async def _serve(self, link, session):
        await Reader(session, CLIENT, link, "shadow").read_to_end()
        link.close()
