"""flows, extract and grep on our captures, tcpdump's and made-up ones, compared with tshark."""

import contextlib
import gzip
import itertools
import os
import pty
import random
import re
import select
import socket
import struct
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import build
from harness.capture import tshark
from harness.capture_tools import extract, flows, grep, splicectl
from harness.relay import SIDES
from harness.services import run
from harness.streams import EOF, KIB, MIB, assert_same, expect_end, payload, transfer
from harness.wait import MAX_WAIT, wait_until

SAMPLES = os.environ.get("SPLICED_CAPTURES")
FIN, SYN, RST, ACK = 1, 2, 4, 16
LINKS = {"ethernet": 1, "vlan": 1, "cooked": 113, "cooked2": 276, "raw": 101, "null": 0}


@dataclass
class Segment:
    port: int
    sender: str
    sequence: int
    flags: int = 0
    data: bytes = b""
    acknowledged: int = 0

    def frame(self, link="ethernet", ipv6=False):
        step = 1 if self.sender == "client" else -1
        tcp = struct.pack(">HHIIBBH4x", *(self.port, 999)[::step], self.sequence % 2**32,
                          self.acknowledged % 2**32, 0x50, self.flags, 65535) + self.data
        if ipv6:
            kind = b"\x86\xdd"
            ip = struct.pack(">B3xHBB15xB15xBB7x", 0x60, 8 + len(tcp), 60, 64, *(1, 2)[::step], 6)
        else:
            kind = b"\x08\x00"
            ip = struct.pack(">BxH4xBBxxII", 0x45, 20 + len(tcp), 64, 6,
                             *(0x7f000001, 0x7f000002)[::step])
        head = {"ethernet": bytes(12) + kind, "vlan": bytes(12) + b"\x88\xa8\0\1\x81\0\0\2" + kind,
                "cooked": b"\0\0\0\1\0\6" + bytes(8) + kind, "raw": b"",
                "cooked2": kind + b"\0\0\0\0\0\1\0\1\0\6" + bytes(8),
                "null": struct.pack("<I", 24 if ipv6 else 2)}[link]
        return (head + ip + tcp).ljust(60 if link == "ethernet" else 0, b"\xee")


def write(path, segments, form="pcapng", order="<", link="ethernet", ipv6=False, snap=262144):
    """Packets are a millisecond apart."""
    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + length + body + length

    with path.open("wb") as file:
        if form == "pcapng":
            file.write(block(0x0a0d0d0a, struct.pack(order + "IHHq", 0x1a2b3c4d, 1, 0, -1)) +
                       block(1, struct.pack(order + "HxxI", LINKS[link], snap)))
        else:
            magic = 0xa1b23c4d if form == "nano" else 0xa1b2c3d4
            file.write(struct.pack(order + "IHH8xII", magic, 2, 4, snap, LINKS[link]))
        for tick, segment in enumerate(segments):
            if isinstance(segment, bytes):
                file.write(block(0x12345, segment))
                continue
            frame = segment.frame(link, ipv6)
            rest = struct.pack(order + "II", len(frame[:snap]), len(frame)) + frame[:snap]
            part = tick % 1000 * (10**6 if form == "nano" else 1000)
            file.write(block(6, struct.pack(order + "8xI", tick * 1000) + rest) if form == "pcapng"
                       else struct.pack(order + "II", tick // 1000, part) + rest)
    return path


def conversation(chance, port, sent, longest=1400, disorder=True):
    """A whole connection whose client's sequence numbers wrap."""
    first = {"client": -chance.randrange(1, 1000), "server": chance.getrandbits(32)}
    yield Segment(port, "client", first["client"] - 1, SYN)
    yield Segment(port, "server", first["server"] - 1, SYN | ACK, b"", first["client"])
    acknowledged = {"client": first["server"], "server": first["client"]}
    for side, other in (SIDES, SIDES[::-1]):
        spans, at = [], 0
        while at < len(sent[side]):
            size = chance.choice([1, 3, longest, chance.randint(1, longest)])
            spans.append((at, at := at + size))
            if disorder and chance.random() < 0.3:
                spans.append((chance.randrange(max(at - longest, 0), at), at))
            if disorder and chance.random() < 0.3:
                spans.insert(max(len(spans) - chance.randint(2, 5), 0), spans.pop())
        for start, end in spans:
            yield Segment(port, side, first[side] + start, ACK, sent[side][start:end],
                          acknowledged[side])
        yield Segment(port, side, first[side] + len(sent[side]), FIN | ACK, b"", acknowledged[side])
        acknowledged[other] += len(sent[side]) + 1
    yield Segment(port, "client", acknowledged["server"], ACK, b"", acknowledged["client"])


def interleaved(chance, sources):
    while sources:
        source = chance.choice(sources)
        if segment := next(source, None):
            yield segment
        else:
            sources.remove(source)


def client_stream(*pieces):
    """A SYN, then pieces of (offset, bytes)."""
    return [Segment(2000, "client", -1, SYN),
            *(Segment(2000, "client", offset, 0, data) for offset, data in pieces)]


def assert_agrees_with_tshark(path):
    ours = flows(path)
    follow = [f"-zfollow,tcp,raw,{number}" for number in range(len(ours) + 1)]
    theirs = {}
    for part in run("tshark", "-nqr", path, "-dtcp.port==1-65535,data", *follow).split("Follow:"):
        if found := re.search(r"eq (\d+)\nNode 0: (\S+)\nNode 1: (\S+)\n([^=]*)", part):
            theirs[int(found[1])] = {
                node: bytes.fromhex("".join(re.findall(f"^{indent}(\\w+)$", found[4], re.M)))
                for node, indent in ((found[2], ""), (found[3], "\t"))}
    times = {}
    for number, time in tshark(path, "tcp.stream", "frame.time_epoch", options=("-Ytcp",)):
        times.setdefault(int(number), time)
    assert [flow["flow"] for flow in ours] == list(times) != []
    for flow in ours:
        assert flow["start"][-4:-1] == times[flow["flow"]].partition(".")[2][:3]
        for side in SIDES:
            data = extract(path, flow["flow"], side)
            assert_same(data, theirs[flow["flow"]][flow[f"{side}_address"]])
            assert flow[f"from_{side}"]["bytes"] == len(data)
    return ours


@pytest.fixture
def path(folder):
    return folder / "capture"


def test_sample_captures():
    if not (samples := SAMPLES and sorted(Path(SAMPLES).glob("*.pcap"))):
        pytest.skip("SPLICED_CAPTURES names no folder of sample captures")
    for sample in samples:
        assert_agrees_with_tshark(sample)


@pytest.mark.parametrize("form, order, link, ipv6", [
    ("pcap", "<", "ethernet", False), ("pcap", ">", "vlan", True), ("nano", ">", "cooked", False),
    ("nano", "<", "null", True), ("pcapng", ">", "cooked2", True), ("pcapng", "<", "raw", False)])
def test_disordered_flows_that_use_ports_again(path, form, order, link, ipv6):
    chance = random.Random(link)
    sent = [{side: chance.randbytes(chance.randint(1, 20000)) for side in SIDES} for _ in range(4)]
    talks = [conversation(chance, 2000 + i // 2, each) for i, each in enumerate(sent)]
    write(path, interleaved(chance, [itertools.chain(*talks[:2]), itertools.chain(*talks[2:])]),
          form, order, link, ipv6)
    listed = assert_agrees_with_tshark(path)
    assert [(each["end"], each["gaps"], *each["notes"]) for each in listed] == [("closed", 0)] * 4
    assert ({extract("-", number, "server", input=path.read_bytes()) for number in range(4)} ==
            {each["server"] for each in sent})


def test_a_handshake_that_is_tried_again_stays_one_flow(path):
    """This matches tshark 4.0. Other versions differ, so the test does not run tshark."""
    write(path, [Segment(2000, *each) for each in [
        ("client", 5, SYN), ("server", 0, RST | ACK, b"", 6), ("client", 5, SYN),
        ("server", 7, SYN | ACK, b"", 6), ("server", 70, SYN | ACK, b"", 6),
        ("server", 71, ACK, b"hello", 6)]])
    assert [flow["end"] for flow in flows(path)] == ["open"]
    assert extract(path, 0, "server") == b"hello"


def test_odd_handshakes_are_numbered_as_tshark_does(path):
    stories = [
        [("client", 5, SYN), ("client", 5, SYN)],
        [("client", 5, SYN), ("client", 9, SYN)],
        [("server", 7, ACK, b"x", 6), ("client", 5, SYN)],
        [("server", 7, ACK, b"x", 6), ("client", 50, SYN)],
    ]
    write(path, [Segment(2000 + i, *each) for i, story in enumerate(stories) for each in story])
    theirs = {int(number): max(map(int, ports))
              for number, *ports in tshark(path, "tcp.stream", "tcp.srcport", "tcp.dstport")}
    assert {flow["flow"]: int(flow["client_address"][-4:]) for flow in flows(path)} == theirs


@pytest.mark.parametrize("options", ["-i lo", "-i any --nano", "-i any -y LINUX_SLL"])
def test_tcpdump_on_loopback(namespace, services, addresses, path, options):
    if os.geteuid() != 0:
        pytest.skip("tcpdump needs root")
    dump = services.start([*namespace.prefix, build.tool("tcpdump"), *options.split(), "-Zroot",
                           "-B16384", "-Uw", str(path), "tcp"])
    wait_until(lambda: "listening on" in str(dump.log), lambda: f"tcpdump:\n{dump.log}")
    for kind in ("ipv4", "ipv6"):
        server = namespace.peers.listen(addresses.new(kind))
        with namespace.peers.connect(server.address) as client, server.accept() as accepted:
            transfer(client, accepted, payload(200 * KIB))
            transfer(accepted, client, b"thanks")
    wait_until(lambda: path.stat().st_size > 400 * KIB and
               [flow["end"] for flow in flows(path)] == ["closed"] * 2, "both flows' ends")
    dump.kill()
    assert_agrees_with_tshark(path)
    assert_same(extract(path, 1, "client"), payload(200 * KIB))


def record(relay, *messages):
    link = relay.link()
    for message in messages:
        transfer(link.client, link.server, message)
    transfer(link.server, link.client, b"thanks")
    for sender, receiver in map(link.starting_with, SIDES):
        sender.shutdown(socket.SHUT_WR)
        expect_end(receiver, EOF)
    relay.daemon.stop()


def test_our_rotated_files_alone_and_joined(default_relay, path):
    sent = payload(3 * MIB)
    record(default_relay(f"mirror file {path} max-size=1m"), sent)
    files = [*sorted(path.parent.glob("capture.0*")), path]
    joined = path.with_name("joined")
    joined.write_bytes(b"".join(file.read_bytes() for file in files))
    listed = assert_agrees_with_tshark(joined)
    assert len(listed) == len(files) > 2
    assert {(flow["id"], flow["listener"]) for flow in listed} == {(listed[0]["id"], "main")}
    assert [(flow["end"], flow["notes"]) for flow in (listed[0], listed[-1])] == [
        ("open", []), ("done", ["no-start"])]
    assert_same(b"".join(extract(file, 0, "client") for file in files), sent)
    offset = listed[1]["from_client"]["start_offset"] + 100
    assert grep(files[1], sent[offset:offset + 20]) == [(0, "client", offset)]
    assert grep(joined, b"listener=main", status=1) == []


def test_what_a_mirror_left_out_is_said(default_relay, path):
    record(default_relay(f"mirror file {path} direction=client first=4"), b"question")
    assert flows(path)[0]["notes"] == ["client-only", "cut"]
    assert extract(path, 0, "client") == b"ques"
    assert extract(path, 0, "server", status=1) == b""


def test_gaps(path):
    write(path, client_stream((0, b"abc"), (5, b"def"), (8, b"gh"), (20, b"")))
    stream = flows(path)[0]["from_client"]
    assert (stream["bytes"], stream["gaps"], stream["missing_bytes"]) == (8, 2, 12)
    done = splicectl("extract", path, "--flow=0", "--direction=client", status=1)
    assert done.stdout == b"abcdefgh" and b"first at offset 3" in done.stderr
    assert grep(path, b"cd", status=1) == []
    assert grep(path, b"fg") == [(0, "client", 7)]

    write(path, client_stream((0, b"0123456789"), (10, b"abcdefghij")), snap=54 + 6)
    assert extract(path, 0, "client", status=1) == b"012345abcdef"
    assert flows(path)[0]["from_client"]["missing_bytes"] == 8


@pytest.mark.parametrize("snap, expected, status", [(0, b"abcde", 0), (43, b"abc", 1)])
def test_simple_packet_blocks_end_before_their_padding(path, snap, expected, status):
    with write(path, [], link="raw", snap=snap).open("ab") as file:
        for segment in client_stream((0, b"abcde")):
            frame = segment.frame("raw")
            kept = frame[:snap or None]
            kept += bytes(-len(kept) % 4)
            length = 16 + len(kept)
            file.write(struct.pack(f"<III{len(kept)}sI", 3, length, len(frame), kept, length))
    assert extract(path, 0, "client", status=status) == expected


def test_extract_escapes_for_a_terminal(path):
    write(path, client_stream((0, b"\x1b[2J\x9b\r\n"), (7, b"end\a")))
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen:
        with open(theirs, "wb") as terminal:
            extract(path, 0, "client", stdout=terminal)
        shown = b""
        with contextlib.suppress(OSError):  # a closed terminal reads as EIO
            while part := screen.read(KIB):
                shown += part
    assert shown.split(b"\r\n") == [rb"\x1b[2J\x9b\r\n", rb"end\x07", b""]


def test_bytes_under_way_at_a_reset_are_kept(path):
    write(path, [Segment(2000, "server", 7, 0, b"a"), Segment(2000, "client", 1, RST),
                 Segment(2000, "server", 8, 0, b"b")])
    assert [(flow["end"], *flow["notes"]) for flow in flows(path)] == [("client-reset", "no-start")]
    assert extract(path, 0, "server") == b"ab"


def test_bytes_long_after_a_reset_are_left_out_with_a_warning(path):
    start = [*client_stream((0, b"early")), Segment(2000, "server", 1, RST), *[b""] * 1001,
             Segment(2000, "client", 0, 0, b"early")]
    assert splicectl("flows", write(path, start)).stderr == b""
    write(path, start + [Segment(2000, "client", 5, 0, b"late")] * 2)
    for words in (["flows"], ["grep", "early"], ["extract", "--flow=0", "--direction=client"]):
        assert b"after a reset; bytes left out: 4\n" in splicectl(*words, path).stderr


@pytest.mark.parametrize("form", ["pcap", "pcapng"])
def test_a_torn_end_gives_the_rest(path, form):
    whole = write(path, client_stream((0, b"kept"), (4, b"lost")), form).read_bytes()
    for cut in (1, 30, 70):
        done = splicectl("extract", "-", "--flow=0", "--direction=client", input=whole[:-cut])
        assert done.stdout == b"kept" and b"cut short" in done.stderr


def test_bad_input_names_its_cause(path):
    good = write(path, client_stream((0, b"\x1b[mword\n"))).read_bytes()
    for content, cause in [(gzip.compress(gzip.compress(good)), b"gzip -dc"),
                           (b"# another file", b"not a pcap"),
                           (b"", b"empty"), (good + bytes(40), b"damaged"),
                           (good[:36] + b"\x69" + good[37:], b"link type is 105")]:
        assert cause in splicectl("flows", "-", input=content, status=1).stderr
        assert cause in splicectl("grep", "word", "-", input=content, status=2).stderr
    done = splicectl("grep", "word", path.with_name("absent"), path, status=2)
    assert done.stdout.decode() == f"{path}:0:client:3:\\x1b[mword\\n\n"
    assert b"no flow 1" in splicectl("extract", path, "--flow=1", "--direction=client",
                                     status=1).stderr
    for words in (["flows"], ["extract", path], ["grep", "", path], ["grep", "--hex", "abc", path]):
        assert b"--help" in splicectl(*words, status=2).stderr
    with open("/dev/full", "wb") as full:
        assert b"No space" in splicectl("grep", "word", path, stdout=full, status=2).stderr


@pytest.mark.parametrize("longest", [1400, 65000])
def test_grep_finds_what_a_search_of_the_streams_does(path, longest):
    chance = random.Random(longest)
    two_values = bytes(byte & 1 for byte in range(256))
    sent = [{side: chance.randbytes(MIB).translate(two_values) for side in SIDES} for _ in range(2)]
    segments = list(interleaved(chance, [conversation(chance, 2000 + i, each, longest)
                                         for i, each in enumerate(sent)]))
    segments.insert(len(segments) // 2, bytes(MIB + 300 * KIB))
    write(path, segments)
    by_port = [sent[int(flow["client_address"][-1])] for flow in flows(path)]
    # The cases range from thousands of adjacent matches to a single match.
    for needle in (bytes(10), *(sent[1]["server"][-size:] for size in (13, 19, 21, 4096))):
        expected = [(number, side, found.start()) for number, each in enumerate(by_port)
                    for side in SIDES for found in re.finditer(needle, each[side])]
        assert sorted(grep(path, needle)) == expected
        assert sorted(grep("-", needle, input=path.read_bytes())) == expected


def test_grep_finds_a_match_on_the_edge_of_each_chunk(path):
    data = bytearray(9 * MIB)
    size = 60000

    def written():
        return write(path, client_stream(*((at, bytes(data[at:at + size]))
                                           for at in range(0, len(data), size))), "pcap")

    # In the file, the nth match starts n bytes before a whole MiB.
    start, headers = 24 + 16 + 60, 16 + 54
    places = [n * MIB - n - start for n in range(8)][1:]
    offsets = [at - (at // (size + headers) + 1) * headers for at in places]
    for offset in offsets:
        data[offset:offset + 6] = b"needle"
    assert written().read_bytes()[MIB - 1:MIB + 5] == b"needle"
    assert grep(path, b"needle") == [(0, "client", offset) for offset in offsets]


def test_a_file_that_shrinks_is_a_failure(path):
    write(path, client_stream(*((at, b"a" * 50000) for at in range(0, 8 * MIB, 50000))))
    with subprocess.Popen([build.program("splicectl"), "grep", "a" * 500, path],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        os.truncate(path, MIB)
        assert b"shrank" in process.communicate(timeout=MAX_WAIT)[1]
    assert process.returncode == 2


def test_memory_is_bounded(path):
    """Without bounds, either the flows or the waiting segments alone would exceed the limit."""
    if build.sanitized():
        pytest.skip("the sanitizer needs address space of its own")
    prlimit = build.tool("prlimit")
    with path.open("wb") as file:
        file.write(write(path.with_name("head"), [], "pcap").read_bytes())
        frame = Segment(2000, "client", 0, RST).frame()
        for number in range(140000):
            file.write(struct.pack("<4I", number, 0, 60, 60) + frame[:26] +
                       struct.pack(">I", 0x7f100000 + number) + frame[30:])
    rows = splicectl("flows", path, prefix=[prlimit, f"--as={56 * MIB}"]).stdout.splitlines()[1:]
    assert [int(row.split()[0]) for row in rows] == list(range(140000))

    piece = bytes(60000)
    write(path, client_stream(*((1 + i * len(piece), piece) for i in range(2000))))
    stream = flows(path, prefix=[prlimit, f"--as={96 * MIB}"])[0]["from_client"]
    assert (stream["bytes"], stream["missing_bytes"]) == (2000 * len(piece), 1)


def test_progress_shows_on_a_terminal(path):
    section = write(path, [bytes(300 * KIB)]).read_bytes()
    ours, theirs = pty.openpty()
    with contextlib.ExitStack() as stack:
        for end in (ours, theirs):
            stack.callback(os.close, end)
        process = stack.enter_context(subprocess.Popen(
            [build.program("splicectl"), "flows", "-"], stdin=subprocess.PIPE, stderr=theirs))
        wait_until(lambda: process.stdin.write(section) and select.select([ours], [], [], 0)[0],
                   "progress")
        assert re.match(rb"\rread [\d.]+ .iB", os.read(ours, 100))
    assert process.returncode == 0


def test_the_benchmark_compares_and_cleans_up(folder):
    build.tool("rg")
    build.tool("tshark")
    said = run(sys.executable, "-B", build.SOURCE / "bench/grep.py", "--build", build.BUILD,
               "--size=2", "--small-size=1", "--rounds=1", "--folder", folder,
               "--json", folder / "figures")
    assert re.findall(r"x the speed of (\w+)", said) == ["rg", "rg", "tshark"]
    assert os.listdir(folder) == ["figures"]
