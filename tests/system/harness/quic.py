"""Writes a QUIC client's first packets (RFC 9000, 9001 and 9369)."""

import hmac
import os
from typing import Sequence

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .preread import hello, vector

# The number on the wire, the salt, and the start of the keys' labels.
_VERSIONS = {1: (1, "38762cf7f55934b34d179ae6a4c80cadccbb7f0a", "quic"),
             2: (0x6b3343cf, "0dede3def700a6db819381be6e269dcbf9bd2ed9", "quicv2")}


def varint(number: int) -> bytes:
    power = next(power for power in range(4) if number < 1 << (8 << power) - 2)
    return (number | power << (8 << power) - 2).to_bytes(1 << power, "big")


def crypto_frame(offset: int, data: bytes) -> bytes:
    return b"\6" + varint(offset) + varint(len(data)) + data


def client_hello(name: str = "", alpn: Sequence[bytes] = (b"h3",), size: int = 0) -> bytes:
    """The handshake message, without the record that it has over TCP."""
    return hello(name, alpn, size, record=65535)[5:]


def _expand(secret: bytes, label: str, length: int) -> bytes:
    info = length.to_bytes(2, "big") + vector(1, f"tls13 {label}".encode()) + b"\0"
    return hmac.digest(secret, info + b"\1", "sha256")[:length]


class QuicClient:
    """The packets of one connection."""

    def __init__(self, version: int = 1, token: bytes = b"") -> None:
        self._version, self._token, self._id, self._number = version, token, os.urandom(8), 0
        _, salt, prefix = _VERSIONS[version]
        secret = _expand(hmac.digest(bytes.fromhex(salt), self._id, "sha256"), "client in", 32)
        self._key, self._iv, self._header_key = (
            _expand(secret, f"{prefix} {label}", length)
            for label, length in [("key", 16), ("iv", 12), ("hp", 16)])

    def _start(self, kind: int) -> bytes:
        first = 0xc3 | (kind + self._version - 1) << 4
        number = _VERSIONS[self._version][0]
        return bytes([first]) + number.to_bytes(4, "big") + vector(1, self._id) + vector(1, b"")

    def initial(self, frames: bytes, padded_to: int = 1170) -> bytes:
        frames = frames.ljust(padded_to, b"\0")
        self._number += 1
        header = (self._start(0) + varint(len(self._token)) + self._token +
                  varint(4 + len(frames) + 16) + self._number.to_bytes(4, "big"))
        nonce = (int.from_bytes(self._iv, "big") ^ self._number).to_bytes(12, "big")
        body = AESGCM(self._key).encrypt(nonce, frames, header)
        mask = Cipher(algorithms.AES(self._header_key), modes.ECB()).encryptor().update(body[:16])
        number = bytes(byte ^ mask[1 + at] for at, byte in enumerate(header[-4:]))
        return bytes([header[0] ^ mask[0] & 15]) + header[1:-4] + number + body

    def initials(self, message: bytes, size: int = 1100) -> list[bytes]:
        """One datagram for each `size` bytes of the message."""
        return [self.initial(crypto_frame(at, message[at:at + size]))
                for at in range(0, len(message), size)]

    def early_data(self) -> bytes:
        """A 0-RTT packet. Only the server could tell that its contents are random."""
        return self._start(1) + varint(40) + os.urandom(40)
