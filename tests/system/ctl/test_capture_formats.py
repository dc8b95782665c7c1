"""The capture tools on tunnels, IP fragments and gzip, compared with tshark."""

import gzip
import os
import random
import select
import socket
import struct
import subprocess
import zlib

import pytest

from harness import build
from harness.capture_tools import extract, flows, grep, splicectl
from harness.packets import (
    ACK, FIN, GRE, LINK_ETHERNET, LINK_NFLOG, RST, SYN, TCP, UDP, ethernet, ethertype, fragments,
    ip, pcap, tcp, udp, vxlan)
from harness.services import run
from harness.streams import EOF, MIB, assert_same, background, expect_end, payload
from harness.wait import MAX_WAIT

OUTER = (8, 9)


@pytest.fixture
def path(folder):
    return folder / "capture"


def talk(request, answer=b"fine", port=2000):
    """A whole connection, as hosts and segments."""
    there, back = (port, 999), (999, port)
    asked, answered = 101 + len(request), 501 + len(answer)
    return [((1, 2), tcp(100, SYN, ports=there)), ((2, 1), tcp(500, SYN | ACK, b"", 101, back)),
            *(((1, 2), tcp(101 + at, ACK, request[at:at + 30000], 501, there))
              for at in range(0, len(request), 30000)),
            ((2, 1), tcp(501, ACK | FIN, answer, asked, back)),
            ((1, 2), tcp(asked, ACK | FIN, b"", answered + 1, there))]


def packets(segments, version=4):
    return [ip(TCP, segment, version, hosts) for hosts, segment in segments]


def outer(protocol, body, version=4):
    return ethernet(ip(protocol, body, version, OUTER))


def gre(flags, kind, body):
    return outer(GRE, struct.pack(">H", flags) + kind + b"\0\0\0\5" * bin(flags).count("1") + body)


def snap(packet):
    return ethernet(b"\xaa\xaa\3\0\0\0" + ethertype(packet) + packet,
                    struct.pack(">H", 8 + len(packet)))


def pppoe(packet):
    protocol = 0x21 if packet[0] >> 4 == 4 else 0x57
    return ethernet(struct.pack(">BxHHH", 0x11, 1, 2 + len(packet), protocol) + packet, b"\x88\x64")


LABELS = b"\0\1\0\x40\0\2\1\x40"
WRAPPERS = [
    lambda p: outer(UDP, vxlan(p)),
    lambda p: outer(UDP, vxlan(p, port=8472), 6),
    lambda p: outer(UDP, udp(4790, b"\x0c\0\0\3\0\0\1\0" + ethernet(p))),
    lambda p: outer(UDP, udp(6081, b"\2\0\x65\x58\0\0\1\0\1\2\3\1abcd" + ethernet(p))),
    lambda p: outer(UDP, udp(6081, b"\0\0" + ethertype(p) + b"\0\0\1\0" + p)),
    lambda p: gre(0, ethertype(p), p),
    lambda p: gre(0xb000, b"\x65\x58", ethernet(p)),
    lambda p: gre(0, b"\x88\xbe", ethernet(p)),
    lambda p: gre(0x1000, b"\x88\xbe", b"\x10" + bytes(7) + ethernet(p)),
    lambda p: gre(0x1000, b"\x22\xeb", b"\x20" + bytes(11) + ethernet(p)),
    lambda p: gre(0x1000, b"\x22\xeb", b"\x20" + bytes(10) + b"\1" + bytes(8) + ethernet(p)),
    lambda p: outer(4 if p[0] >> 4 == 4 else 41, p),
    lambda p: outer(4 if p[0] >> 4 == 4 else 41, p, 6),
    lambda p: outer(UDP, vxlan(gre(0, ethertype(p), p)[14:])),
    lambda p: ethernet(LABELS + p, b"\x88\x47"),
    lambda p: outer(UDP, udp(6635, LABELS + p)),
    pppoe,
    snap,
]


def assert_read(path, requests):
    """splicectl and tshark both find these clients' bytes, in this order of flows, with no
    error."""
    said = run("tshark", "-nqr", path, "-dtcp.port==999,data", "-dudp.port==8472,vxlan",
               *(f"-zfollow,tcp,raw,{number}" for number in range(len(requests))))
    theirs = [bytes.fromhex("".join(line for line in part.splitlines() if line.isalnum()))
              for part in said.split("Follow:")[1:]]
    assert theirs[::-1] == requests
    assert splicectl("flows", path).stderr == b""
    assert [(flow["end"], flow["gaps"]) for flow in flows(path)] == [("closed", 0)] * len(requests)
    for number, request in enumerate(requests):
        assert_same(extract(path, number, "client"), request)


def test_tunnels_and_links(path):
    cases = [(wrap, version) for wrap in WRAPPERS for version in (4, 6)]
    requests = [b"request %d." % i for i in range(len(cases))]
    path.write_bytes(pcap((wrap(packet) for i, (wrap, version) in enumerate(cases)
                           for packet in packets(talk(requests[i], port=2000 + i), version)),
                          LINK_ETHERNET))
    assert_read(path, requests)
    assert grep(path, b"request") == [(i, "client", 0) for i in range(len(cases))]


@pytest.mark.parametrize("order", "<>")
def test_nflog(path, order):
    def attribute(kind, value):
        return struct.pack(order + "HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)

    path.write_bytes(pcap((b"\2\0\0\0" + attribute(10, b"note\0") + attribute(9, packet)
                           for packet in packets(talk(b"hello"))), LINK_NFLOG, order))
    assert_read(path, [b"hello"])


def test_the_same_addresses_in_two_tunnels_are_two_flows(path):
    pairs = zip(packets(talk(b"first")), packets(talk(b"other")))
    path.write_bytes(pcap(ip(UDP, vxlan(packet, vni), hosts=OUTER)
                          for pair in pairs for vni, packet in enumerate(pair)))
    assert [(flow["tunnel"], flow["end"]) for flow in flows(path)] == [(0, "closed"), (1, "closed")]
    assert [extract(path, number, "client") for number in (0, 1)] == [b"first", b"other"]
    assert b"tunnel=1" in splicectl("flows", path).stdout


@pytest.mark.parametrize("client, server", [([1], [2]), ([None, 1], [2, None]), ([1], [None]),
                                            ([None], [1])])
@pytest.mark.parametrize("start", [0, 2])
def test_a_connection_that_takes_several_ways_is_one_flow(path, client, server, start):
    """The cases are a VNI for each direction, `tcpdump -i any`, and direct server return.

    None means no tunnel.
    """
    path.write_bytes(pcap(
        packet if vni is None else ip(UDP, vxlan(packet, vni), hosts=OUTER)
        for hosts, segment in talk(b"hello")[start:] for packet in [ip(TCP, segment, hosts=hosts)]
        for vni in (client if hosts == (1, 2) else server)))
    assert [flow["end"] for flow in flows(path)] == ["closed"]
    assert (extract(path, 0, "client"), extract(path, 0, "server")) == (b"hello", b"fine")


def test_what_is_skipped_is_counted_and_named(path):
    others = [outer(132, bytes(12))] * 3 + [
        outer(50, bytes(20)), outer(253, bytes(20)), ethernet(bytes(28), b"\x08\x06"),
        ethernet(bytes(28), b"\x88\xb5"), outer(UDP, vxlan(ip(1, bytes(8)))), outer(GRE, b"\0")]
    path.write_bytes(pcap(others + list(map(ethernet, packets(talk(b"hello")))), LINK_ETHERNET))
    for words in (["flows"], ["grep", "hello"], ["extract", "--flow=0", "--direction=client"]):
        said = splicectl(*words, path).stderr.decode()
        assert "3 SCTP, 1 ESP, 1 of IP protocol 253, 1 ARP, 1 of EtherType 0x88b5, 1 ICMP\n" in said
        assert "broken headers: 1\n" in said


def fragmented(segments, version, where, chance):
    """Shuffled, overlapping and repeated."""
    for number, (hosts, segment) in enumerate(segments):
        parts = fragments(TCP, segment, 65000 if where == "outer" else 1000, number, version, hosts,
                          chance.choice([0, 16]))
        if where != "plain":
            parts = [piece for i, part in enumerate(parts)
                     for piece in fragments(UDP, vxlan(part), 65000 if where == "inner" else 400,
                                            100 * number + i, version, OUTER)]
        chance.shuffle(parts)
        yield from parts[:1] + parts


@pytest.mark.parametrize("version, where", [(4, "plain"), (6, "plain"), (4, "outer"), (6, "inner"),
                                            (4, "both"), (6, "both")])
def test_fragments_are_joined(path, version, where):
    chance = random.Random(where)
    request = chance.randbytes(70000)
    segments = talk(request, chance.randbytes(3000))
    path.write_bytes(pcap(fragmented(segments, version, where, chance)))
    assert_read(path, [request])
    assert grep(path, request[900:1100]) == [(0, "client", 900)]


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("is_tunnelled", [False, True])
@pytest.mark.parametrize("lost", range(3))
def test_a_missing_fragment_is_reported_even_at_a_streams_end(path, version, is_tunnelled, lost):
    def carried(segment, size=2000):
        if is_tunnelled:
            return fragments(UDP, vxlan(ip(TCP, segment)), size, 1, version, OUTER)
        return fragments(TCP, segment, size, 1, version)

    data = payload(500)
    parts = carried(tcp(1, FIN, data), 200)
    del parts[lost]
    path.write_bytes(pcap(carried(tcp(0, SYN)) + parts))
    done = splicectl("extract", path, "--flow=0", "--direction=client", status=1)
    assert data.startswith(done.stdout) and len(done.stdout) >= 100 * lost
    assert (b"bytes are missing" if lost else b"may be missing") in done.stderr
    assert b"lack some of their fragments: 1\n" in done.stderr
    (flow,) = flows(path)
    assert (flow["gaps"], flow["notes"]) == ((1, []) if lost else (0, ["lost-fragment"]))
    assert b"nothing was sent" in splicectl("replay", path, f"--to=unix:{path}.none",
                                            status=1).stderr

    path.write_bytes(pcap(carried(tcp(0, SYN)) + parts + carried(tcp(1, 0, data))))
    assert extract(path, 0, "client") == data


def test_packets_that_share_an_id_are_not_mixed(path):
    old, new = (fragments(TCP, tcp(at, 0, letter * 100), 64)
                for at, letter in ((1, b"a"), (101, b"b")))
    start = [ip(TCP, tcp(0, SYN))]
    path.write_bytes(pcap(start + old + new[::-1]))
    assert extract(path, 0, "client") == b"a" * 100 + b"b" * 100
    path.write_bytes(pcap(start + old[:1] + new))
    assert extract(path, 0, "client", status=1) == b"a" * 44 + b"b" * 100
    path.write_bytes(pcap(start + old[1:] + new[:1], step=31))
    assert extract(path, 0, "client", status=1) == b"b" * 44


def test_an_id_that_comes_round_does_not_complete_an_old_packet(path):
    """On a busy link, the IP id wraps in well under the 30 seconds for which fragments are kept."""
    old = fragments(TCP, tcp(1, 0, b"a" * 100, ports=(2001, 999)), 64)
    new = fragments(TCP, tcp(1, 0, b"b" * 100), 64)
    between = [ip(TCP, tcp(1, ACK, ports=(2002, 999)))] * 40000
    path.write_bytes(pcap([ip(TCP, tcp(0, SYN)), *old[1:], *between, *new]))
    assert extract(path, 0, "client") == b"b" * 100


def test_a_reset_does_not_hide_a_missing_first_fragment(path):
    parts = fragments(TCP, tcp(1, 0, payload(100)), 64)
    path.write_bytes(pcap([ip(TCP, tcp(0, SYN)), *parts[1:], ip(TCP, tcp(101, RST))]))
    assert flows(path)[0]["notes"] == ["lost-fragment"]
    assert extract(path, 0, "client", status=1) == b""


def test_fragments_that_disagree_or_are_cut(path):
    start = [ip(TCP, tcp(0, SYN))]
    head, tail = (fragments(TCP, tcp(1, 0, letter * 100), 64, overlap=8)[i]
                  for i, letter in enumerate((b"a", b"b")))
    path.write_bytes(pcap(start + [tail, head]))
    done = splicectl("extract", path, "--flow=0", "--direction=client")
    assert done.stdout == b"a" * 52 + b"b" * 48 and b"different bytes: 1\n" in done.stderr
    path.write_bytes(pcap(start + [head, tail], snap=50))
    assert extract(path, 0, "client", status=1) == b"a" * 10
    assert flows(path)[0]["from_client"]["missing_bytes"] == 90


def test_gzip_in_several_members_from_a_file_and_a_pipe(path):
    request = payload(3 * MIB)
    plain = pcap(packets(talk(request)))
    parts = (plain[:7], b"", plain[7:MIB], plain[MIB:])
    path.write_bytes(b"".join(gzip.compress(part, 1) for part in parts) + bytes(100))
    assert_same(extract(path, 0, "client"), request)
    assert_same(extract("-", 0, "client", input=path.read_bytes()), request)
    assert flows(path) == flows("-", input=plain)
    with path.open("rb") as file:
        assert grep("-", request[-40:], stdin=file) == [(0, "client", len(request) - 40)]


def test_damaged_gzip_gives_what_it_can_and_fails(path):
    whole = gzip.compress(pcap(packets(talk(b"hello") + talk(payload(MIB), port=2001))), 1)
    for content, cause in [(whole[:len(whole) // 2], b"truncated"), (whole[:-1], b"truncated"),
                           (whole[:-8] + bytes(8), b"damaged"), (whole + b"junk", b"damaged")]:
        path.write_bytes(content)
        for words, status, found in [(["flows"], 1, b":2000"), (["grep", "hello"], 2, b"hello"),
                                     (["extract", "--flow=0", "--direction=client"], 1, b"hello"),
                                     (["replay", "--flow=0", f"--to=unix:{path}.none"], 1, b"")]:
            done = splicectl(*words, path, status=status)
            assert cause in done.stderr and found in done.stdout


def test_a_live_gzipped_pipe_is_searched_at_once():
    packer = zlib.compressobj(wbits=31)
    start = packer.compress(pcap(packets(talk(b"hello")))) + packer.flush(zlib.Z_SYNC_FLUSH)
    with subprocess.Popen([build.program("splicectl"), "grep", "hello", "-"], bufsize=0,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for byte in start:
            process.stdin.write(bytes([byte]))
        assert select.select([process.stdout], [], [], MAX_WAIT)[0]
        assert b"hello" in os.read(process.stdout.fileno(), 100)
        process.stdin.write(packer.flush())
        process.stdin.close()
        assert process.wait(MAX_WAIT) == 0


@pytest.mark.parametrize("magic, tool", [(b"\x28\xb5\x2f\xfd", "zstd"), (b"\xfd7zXZ\0", "xz"),
                                         (b"\x04\x22\x4d\x18", "lz4"), (b"BZh9", "bzip2")])
def test_other_compressions_are_named(magic, tool):
    assert f"'{tool} -dc FILE'" in splicectl("flows", "-", input=magic + bytes(20),
                                             status=1).stderr.decode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_replay_sends_and_compares_joined_and_unpacked_bytes(path, peers, addresses, pack):
    chance = random.Random(1)
    request, answer = chance.randbytes(70000), chance.randbytes(3000)
    path.write_bytes(pack(pcap(fragmented(talk(request, answer), 4, "both", chance))))
    server = peers.listen(addresses.new())
    for given, status, said in [(answer, 0, b"0 with a different"),
                                (answer[:2500] + bytes(500), 1, b"differs at byte 2500")]:
        def serve():
            with server.accept() as accepted:
                accepted.sendall(given)
                accepted.shutdown(socket.SHUT_WR)
                expect_end(accepted, EOF, request)

        served = background(serve)
        assert said in splicectl("replay", path, "--to", server.address, "--compare",
                                 status=status).stdout
        served.result(MAX_WAIT)
