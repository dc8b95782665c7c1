"""PROXY headers and ClientHellos, written and read without any of spliced's code."""

import ipaddress
import socket
import struct
from typing import Iterable, Sequence

import pytest

from .streams import read_exactly, wait_until_acknowledged
from .wait import wait_until

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
ALPN, AUTHORITY, CRC32C, NOOP = 1, 2, 3, 4
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY = 4, 20


def vector(width: int, data: bytes) -> bytes:
    return len(data).to_bytes(width, "big") + data


def crc32c(data: bytes) -> bytes:
    crc = 0xffffffff
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82f63b78 * (crc & 1)
    return (crc ^ 0xffffffff).to_bytes(4, "big")


def tlv(kind: int, value: bytes) -> bytes:
    return bytes([kind]) + vector(2, value)


def v2_raw(command: int, family: int, body: bytes = b"") -> bytes:
    return SIGNATURE + bytes([command, family]) + vector(2, body)


def v1(source: str, destination: str = "", ports: tuple[int, int] = (4321, 443)) -> bytes:
    family, default = (6, "2001:db8::99") if ":" in source else (4, "192.0.2.99")
    return f"PROXY TCP{family} {source} {destination or default} {ports[0]} {ports[1]}\r\n".encode()


def v2(source: str, destination: str = "", ports: tuple[int, int] = (4321, 443),
       tlvs: bytes = b"", checksum: bool = False) -> bytes:
    """The checksum comes before the other TLVs."""
    hosts = v1(source, destination).decode().split()[2:4]
    block = b"".join(ipaddress.ip_address(h).packed for h in hosts) + struct.pack("!HH", *ports)

    def build(first: bytes) -> bytes:
        return v2_raw(0x21, 0x21 if ":" in source else 0x11, block + first + tlvs)

    return build(tlv(CRC32C, crc32c(build(tlv(CRC32C, bytes(4))))) if checksum else b"")


def read_header(peer: socket.socket) -> bytes:
    header = read_exactly(peer, 15)
    if header.startswith(SIGNATURE):
        header += read_exactly(peer, 1)
        return header + read_exactly(peer, int.from_bytes(header[14:], "big"))
    while not header.endswith(b"\r\n"):
        header += read_exactly(peer, 1)
    return header


def hello(name: str | bytes = "", alpn: Sequence[bytes] = (), size: int = 0,
          record: int = 16384) -> bytes:
    """A ClientHello, padded to `size` before the name, and split into records of `record` bytes."""
    name = name.encode() if isinstance(name, str) else name
    extensions = b"\0\0" + vector(2, vector(2, b"\0" + vector(2, name))) if name else b""
    if alpn:
        extensions += b"\0\x10" + vector(2, vector(2, b"".join(vector(1, each) for each in alpn)))
    start = b"\3\3" + bytes(32) + vector(1, bytes(32)) + vector(2, b"\x13\1") + vector(1, b"\0")
    padding = b"\0\x15" + vector(2, bytes(max(size - len(start + extensions) - 6, 0)))
    message = b"\1" + vector(3, start + vector(2, padding + extensions))
    return b"".join(b"\x16\3\1" + vector(2, message[at:at + record])
                    for at in range(0, len(message), record))


def _unread_by_other_end(peer: socket.socket) -> int:
    """Asks the kernel for that one IPv4 socket: /proc/net/tcp is too slow to read so often."""
    (near, near_port), (far, far_port) = peer.getsockname(), peer.getpeername()
    request = struct.pack("!BBxxiHH16s16sIq", socket.AF_INET, socket.IPPROTO_TCP, -1, far_port,
                          near_port, socket.inet_aton(far), socket.inet_aton(near), 0, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("IHHII", 16 + len(request), SOCK_DIAG_BY_FAMILY, 1, 0, 0) + request)
        answer = kernel.recv(4096)
    if struct.unpack_from("H", answer, 4)[0] != SOCK_DIAG_BY_FAMILY:
        peer.send(b"")  # raises if the socket is missing because it was reset
        pytest.skip("the kernel has no tcp_diag")
    return int(struct.unpack_from("I", answer, 72)[0])


def send_apart(peer: socket.socket, pieces: Iterable[bytes]) -> None:
    """Send each piece only once the program at the other end has read the one before."""
    for number, piece in enumerate(pieces):
        if number:
            wait_until_acknowledged(peer)
            wait_until(lambda: _unread_by_other_end(peer) == 0, "the last piece to be read")
        peer.sendall(piece)
