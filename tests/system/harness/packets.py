"""Made-up packets, layer by layer. Each function wraps bytes in one header."""

import struct
from typing import Iterable

FIN, SYN, RST, ACK = 1, 2, 4, 16
TCP, UDP, GRE = 6, 17, 47
LINK_ETHERNET, LINK_RAW, LINK_NFLOG = 1, 101, 239


def tcp(sequence: int, flags: int, data: bytes = b"", acknowledged: int = 0,
        ports: tuple[int, ...] = (2000, 999)) -> bytes:
    return struct.pack(">HHIIBBH4x", *ports, sequence % 2**32, acknowledged % 2**32, 0x50, flags,
                       65535) + data


def udp(port: int, body: bytes, source_port: int = 50000) -> bytes:
    return struct.pack(">HHH2x", source_port, port, 8 + len(body)) + body


def ip(protocol: int, body: bytes, version: int = 4, hosts: tuple[int, ...] = (1, 2),
       fragment: tuple[int, int, bool] | None = None) -> bytes:
    """A fragment is its id, its offset, and whether more follow."""
    number, offset, more = fragment or (0, 0, False)
    if version == 4:
        return struct.pack(">BxHHHBB2xII", 0x45, 20 + len(body), number, more << 13 | offset // 8,
                           64, protocol, *(0x7f000000 + host for host in hosts)) + body
    if fragment:
        protocol, body = 44, struct.pack(">BxHI", protocol, offset | more, number) + body
    return struct.pack(">B3xHBBB11xIB11xI", 0x60, len(body), protocol, 64, 0xfd, hosts[0], 0xfd,
                       hosts[1]) + body


def fragments(protocol: int, body: bytes, size: int, number: int = 1, version: int = 4,
              hosts: tuple[int, ...] = (1, 2), overlap: int = 0) -> list[bytes]:
    if len(body) <= size:
        return [ip(protocol, body, version, hosts)]
    return [ip(protocol, body[at:at + size + overlap], version, hosts,
               (number, at, at + size + overlap < len(body)))
            for at in range(0, len(body) - overlap, size)]


def ethertype(packet: bytes) -> bytes:
    return b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"


def ethernet(body: bytes, kind: bytes = b"") -> bytes:
    return b"\2\0\0\0\0\1\2\0\0\0\0\2" + (kind or ethertype(body)) + body


def vxlan(packet: bytes, vni: int = 7, port: int = 4789) -> bytes:
    """The UDP datagram."""
    return udp(port, struct.pack(">II", 8 << 24, vni << 8) + ethernet(packet))


def pcap(packets: Iterable[bytes], link: int = LINK_RAW, order: str = "<", step: int = 0,
         snap: int = 262144) -> bytes:
    """Packets are `step` seconds apart."""
    return struct.pack(order + "IHH8xII", 0xa1b2c3d4, 2, 4, snap, link) + b"".join(
        struct.pack(order + "4I", 1 + i * step, 0, min(len(packet), snap), len(packet)) +
        packet[:snap] for i, packet in enumerate(packets))
