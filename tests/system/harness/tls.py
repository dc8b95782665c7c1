"""Certificates made at test time, and TLS peers that can be used like sockets."""

import contextlib
import datetime
import ipaddress
import os
import socket
import ssl
import struct
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from .peers import Handler
from .relay import Link, Mode, Relay, Relays
from .streams import KIB, background

RECORD = 16 * KIB
DAY = 24 * 3600
YEAR = 365 * DAY
VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}


@dataclass(frozen=True)
class Identity:
    cert: Path
    key: Path
    der: bytes

    def __str__(self) -> str:
        """The options of a tls directive."""
        return f"cert={self.cert} key={self.key}"


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _alternative(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class Authority:
    """A CA whose certificate is at `path`. With a parent, it is an intermediate CA."""

    def __init__(self, folder: Path, name: str = "ca", parent: "Authority | None" = None,
                 life: float = YEAR) -> None:
        self.path = folder / f"{name}.pem"
        self._name = name
        self._issued = 0
        self._key = ec.generate_private_key(ec.SECP256R1())
        own = (parent or self)._sign(name, self._key, x509.BasicConstraints(True, None), life)
        self.path.write_bytes(own.public_bytes(serialization.Encoding.PEM))
        self._chain = self.path.read_bytes() if parent else b""

    def _sign(self, name: str, key: Any, extension: Any, life: float,
              age: float = 2 * DAY) -> x509.Certificate:
        now = datetime.datetime.now(datetime.timezone.utc)
        return (x509.CertificateBuilder(
            _subject(self._name), _subject(name), key.public_key(), x509.random_serial_number(),
            now - datetime.timedelta(seconds=age), now + datetime.timedelta(seconds=life))
            .add_extension(extension, critical=True).sign(self._key, hashes.SHA256()))

    def issue(self, *names: str, life: float = YEAR, use_rsa: bool = False,
              passphrase: bytes = b"", age: float = 2 * DAY) -> Identity:
        """Issues a certificate for these names and IPs, or localhost.

        It expires in `life` seconds.
        """
        names = names or ("localhost", "127.0.0.1")
        key: Any = (rsa.generate_private_key(65537, 2048) if use_rsa
                    else ec.generate_private_key(ec.SECP256R1()))
        alternatives = x509.SubjectAlternativeName(map(_alternative, names))
        made = self._sign("leaf", key, alternatives, life, age)
        self._issued += 1
        stem = self.path.with_name(f"{self._name}-{self._issued}")
        identity = Identity(stem.with_suffix(".pem"), stem.with_suffix(".key"),
                            made.public_bytes(serialization.Encoding.DER))
        identity.cert.write_bytes(made.public_bytes(serialization.Encoding.PEM) + self._chain)
        identity.key.write_bytes(key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(passphrase) if passphrase
            else serialization.NoEncryption()))
        return identity


def _context(protocol: Any, identity: Identity | None, trusts: Authority | None,
             version: str | None, alpn: Sequence[str]) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED if trusts else ssl.CERT_NONE
    if trusts:
        context.load_verify_locations(trusts.path)
    if identity:
        context.load_cert_chain(identity.cert, identity.key)
    if version:
        context.minimum_version = context.maximum_version = VERSIONS[version]
    if alpn:
        context.set_alpn_protocols(alpn)
    return context


def client_context(trusts: Authority | None = None, *, identity: Identity | None = None,
                   version: str | None = None, alpn: Sequence[str] = ()) -> ssl.SSLContext:
    """It checks the chain but no name, so that a test can look at whichever certificate comes."""
    return _context(ssl.PROTOCOL_TLS_CLIENT, identity, trusts, version, alpn)


def server_context(identity: Identity, *, trusts: Authority | None = None,
                   version: str | None = None, alpn: Sequence[str] = ()) -> ssl.SSLContext:
    """If it trusts an authority, it demands a client certificate."""
    return _context(ssl.PROTOCOL_TLS_SERVER, identity, trusts, version, alpn)


class TlsPeer:
    """Does a TLS handshake on a connected socket, and then works with streams.py.

    shutdown() sends close_notify and no FIN. recv() gives b"" only for a close_notify, and raises
    ConnectionResetError for any other end. One thread may send while another receives.
    """

    def __init__(self, raw: socket.socket, context: ssl.SSLContext, name: str | None = None,
                 session: ssl.SSLSession | None = None) -> None:
        self.raw = raw
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing,
                                    context.protocol == ssl.PROTOCOL_TLS_SERVER, name, session)
        self._state, self._sending = threading.Lock(), threading.Lock()
        self._plain = bytearray()
        self._has_read_end = self._has_finished = False
        self._close_notify: Future[None] | None = None
        while not self._shake_hands():
            self._incoming.write(self._receive())
        self._decrypt(b"")

    def _shake_hands(self) -> bool:
        try:
            self.tls.do_handshake()
            return True
        except ssl.SSLWantReadError:
            return False
        finally:
            if self._outgoing.pending:
                self.raw.sendall(self._outgoing.read())

    def _receive(self) -> bytes:
        if records := self.raw.recv(128 * KIB):
            return records
        raise ConnectionResetError("the stream was cut: it ended without close_notify")

    def _decrypt(self, records: bytes) -> None:
        """Decrypts all records at once, since unwrap() treats unread records as an error."""
        with self._state, contextlib.suppress(ssl.SSLWantReadError):
            self._incoming.write(records)
            with contextlib.suppress(ssl.SSLZeroReturnError):
                while chunk := self.tls.read(RECORD):
                    self._plain += chunk
            self._has_read_end = True

    def wait_for_ticket(self) -> ssl.SSLSession:
        """A client's session. Under TLS 1.3 it comes after the handshake."""
        while not (self.tls.session and self.tls.session.has_ticket):
            self._decrypt(self._receive())
        return self.tls.session

    def certificate(self) -> bytes | None:
        """The other end's certificate, to compare with Identity.der."""
        return self.tls.getpeercert(binary_form=True)

    def recv(self, size: int) -> bytes:
        while not self._plain and not self._has_read_end:
            self._decrypt(self._receive())
        chunk = bytes(self._plain[:size])
        del self._plain[:size]
        return chunk

    def encrypt(self, data: bytes, *, finish: bool = False) -> bytes:
        """Records for the caller to send on the raw socket, ending in close_notify if asked."""
        with self._state:
            if data:
                self.tls.write(data)
            if finish:
                self._has_finished = True
                with contextlib.suppress(ssl.SSLWantReadError):
                    self.tls.unwrap()
            return self._outgoing.read()

    def send(self, data: bytes) -> int:
        """Sends one record, which a writable socket has room for."""
        self.sendall(data[:RECORD])
        return min(len(data), RECORD)

    def sendall(self, data: bytes) -> None:
        with self._sending:
            for start in range(0, len(data), 16 * RECORD):
                self.raw.sendall(self.encrypt(data[start:start + 16 * RECORD]))

    def shutdown(self, how: int) -> None:
        """Sends close_notify. Like a socket's shutdown(), it does not block."""
        assert how == socket.SHUT_WR
        with self._sending:
            record = self.encrypt(b"", finish=True)
            with contextlib.suppress(BlockingIOError):
                record = record[os.write(self.fileno(), record):]
            if record:
                self._close_notify = background(self.raw.sendall, record)

    def close(self) -> None:
        """Closes with close_notify, unless the socket is set to reset."""
        with self.raw, contextlib.suppress(OSError):
            linger = self.raw.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER, 8)
            if struct.unpack("ii", linger)[0]:
                return
            if not self._has_finished:
                self.shutdown(socket.SHUT_WR)
            if self._close_notify:
                self._close_notify.result()

    def fileno(self) -> int:
        return self.raw.fileno()

    def __getattr__(self, name: str) -> Any:
        if name not in ("setsockopt", "getsockname", "getpeername"):
            raise AttributeError(name)
        return getattr(self.raw, name)

    def __enter__(self) -> "TlsPeer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def over_tls(context: ssl.SSLContext, handler: Callable[[Any], object]) -> Handler:
    """Turns a handler for Peers.serve() into one that speaks TLS."""
    def handle(raw: socket.socket) -> None:
        with TlsPeer(raw, context) as peer:
            handler(peer)
    return handle


@dataclass(frozen=True)
class TlsMode:
    """Which of the proxy's sides speak TLS: client, server or both."""

    sides: str
    version: str = "1.3"
    mode: Mode = Mode()

    def __str__(self) -> str:
        return f"{self.sides}-{self.version}-{self.mode}"


@dataclass
class TlsRelay(Relay):
    client_tls: ssl.SSLContext | None = None
    server_tls: ssl.SSLContext | None = None

    def link(self) -> Link:
        client: Any = self.peers.connect(self.address, window=self.window)
        if self.client_tls:
            client = TlsPeer(client, self.client_tls)
            # Left unread, it would make the socket readable with nothing to receive.
            client.wait_for_ticket()
        server: Any = self.server.accept()
        return Link(client, TlsPeer(server, self.server_tls) if self.server_tls else server)


@dataclass
class TlsRelays:
    """Like Relays, with TLS on the sides that the mode names."""

    relays: Relays
    authority: Authority
    mode: TlsMode

    def __call__(self, listen: str = "", *, top: str = "", to: str | None = None,
                 **options: Any) -> TlsRelay:
        identity, version = self.authority.issue(), self.mode.version
        to = to or self.relays.addresses.new()
        client_tls = server_tls = target = None
        if self.mode.sides != "server":
            listen += f"\ntls {identity}"
            client_tls = client_context(self.authority, version=version)
        if self.mode.sides != "client":
            target = "secure"
            top += (f"\nupstream {target} {{\nserver {to}\n"
                    f"tls ca={self.authority.path} name=localhost\n}}")
            server_tls = server_context(identity, version=version)
        relay = self.relays(f"{self.mode.mode.directives()}\n{listen}", top=top, to=to,
                            target=target, **options)
        return TlsRelay(**vars(relay), client_tls=client_tls, server_tls=server_tls)
