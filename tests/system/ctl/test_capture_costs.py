"""The capture tools' time and memory grow linearly with the file, whatever it contains.

Each limit is many times what the tools need, and far below what the wrong algorithm would.
"""

import gzip

import pytest

from harness import build
from harness.capture_tools import extract, flows, grep, splicectl
from harness.packets import ACK, SYN, TCP, UDP, fragments, ip, pcap, tcp, vxlan
from harness.streams import MIB, assert_same, background, payload
from harness.wait import MAX_WAIT

START = [ip(TCP, tcp(0, SYN))]


@pytest.fixture
def path(folder):
    return folder / "capture"


@pytest.fixture
def within():
    if build.sanitized():
        pytest.skip("the sanitizer needs address space and time of its own")
    return lambda size: [build.tool("prlimit"), "--cpu=3", f"--as={size * MIB}"]


@pytest.mark.parametrize("stride", [-1, 7919])
def test_segments_in_any_order(path, within, stride):
    data = payload(150001)
    places = (i * stride % len(data) for i in range(1, len(data) + 1))
    path.write_bytes(pcap(START + [ip(TCP, tcp(1 + at, 0, data[at:at + 2])) for at in places]))
    assert_same(extract(path, 0, "client", prefix=within(96)), data)


def test_a_long_pattern_costs_nothing_for_each_flow(path, within):
    segment = tcp(1, 0, b"a")
    path.write_bytes(pcap(ip(TCP, segment, hosts=(3 + i, 2)) for i in range(50000)))
    assert grep("-", b"a" * 4096, input=path.read_bytes(), prefix=within(96), status=1) == []


def test_a_long_pattern_costs_nothing_for_each_segment(path, within):
    path.write_bytes(pcap(ip(TCP, tcp(i, 0, b"a")) for i in range(300000)))
    assert grep(path, b"a" * 4095 + b"b", prefix=within(512), status=1) == []


def test_one_pair_of_addresses_in_many_tunnels(path, within):
    path.write_bytes(pcap(ip(UDP, vxlan(START[0], vni)) for vni in range(100000)))
    assert grep("-", b"a", input=path.read_bytes(), prefix=within(128), status=1) == []


def test_huge_jumps_in_the_sequence(path, within):
    jump = 2**31 - 9
    path.write_bytes(pcap(START + [
        packet for i in range(1, 5001) for packet in (
            ip(TCP, tcp(i * jump, 0, b"a")),
            ip(TCP, tcp(0, ACK, b"", i * jump + 1, (999, 2000)), hosts=(2, 1)))]))
    stream = flows(path, prefix=within(32))[0]["from_client"]
    assert (stream["bytes"], stream["missing_bytes"]) == (5000, 5000 * (jump - 1))


def test_tiny_scattered_fragments(path, within):
    data = payload(64000)
    parts = [fragments(TCP, tcp(1 + i * len(data), 0, data), 8, i) for i in range(16)]
    path.write_bytes(pcap(START + [each[i * 7919 % len(each)] for i in range(len(parts[0]))
                                   for each in parts]))
    assert_same(extract(path, 0, "client", prefix=within(64)), data * 16)


def test_fragments_that_never_join(path, within):
    piece = bytes(1400)
    path.write_bytes(pcap(ip(TCP, piece, 6, fragment=(i, 64000, True)) for i in range(60000)))
    assert b"fragments: 60000\n" in splicectl("flows", path, prefix=within(64)).stderr


def test_gzip_that_expands_greatly(path, within, peers, addresses):
    piece, count = bytes(60000), 2500
    with gzip.open(path, "wb", 1) as file:
        file.write(pcap(START))
        for i in range(count):
            file.write(pcap([ip(TCP, tcp(1 + i * len(piece), 0, piece))])[24:])
    assert flows(path, prefix=within(32))[0]["from_client"]["bytes"] == count * len(piece)
    server = peers.listen(addresses.new())

    def drain():
        with server.accept() as accepted:
            assert sum(map(len, iter(lambda: accepted.recv(MIB), b""))) == count * len(piece)

    drained = background(drain)
    splicectl("replay", path, "--to", server.address, prefix=within(96))
    drained.result(MAX_WAIT)
