"""Reads captures with tshark and tcpdump."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .relay import SIDES
from .services import run
from .streams import assert_same

# The notes that Wireshark makes on any healthy connection.
ORDINARY = re.compile(r"Connection (establish|finish)|This frame (initiates|undergoes)|spliced ")


def tshark(path: Path, *fields: str, options: tuple[str, ...] = ()) -> list[list[str]]:
    """The fields of each packet. Repeats of a field are joined by |."""
    output = run("tshark", "-n", "-r", path, "-otcp.check_checksum:TRUE",
                 "-oip.check_checksum:TRUE", *options, "-Tfields", "-Eaggregator=|",
                 *(f"-e{name}" for name in fields))
    return [line.split("\t") for line in output.splitlines()]


def pairs(description: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in description.split() if "=" in word)


@dataclass
class Stream:
    """One direction. Offsets count from the connection's start, not the capture's."""

    start: int
    pieces: list[tuple[int, bytes]] = field(default_factory=list)
    gaps: list[tuple[int, int]] = field(default_factory=list)
    finished: bool = False

    @property
    def data(self) -> bytes:
        return b"".join(data for _, data in self.pieces)

    @property
    def lost(self) -> int:
        return sum(length for _, length in self.gaps)

    def check(self, sent: bytes) -> int:
        """Checks that pieces and gaps are contiguous and match `sent`. Returns the end offset."""
        for offset, data in self.pieces:
            assert_same(data, sent[offset:offset + len(data)])
        end = self.start
        for offset, length in sorted(self.gaps + [(at, len(data)) for at, data in self.pieces]):
            assert offset == end, f"nothing accounts for the bytes from {end} to {offset}"
            end += length
        return end


@dataclass
class Flow:
    opened: dict[str, str]
    source: str
    server_port: int
    streams: dict[str, Stream]
    closed: dict[str, str] | None = None
    reset_by: str | None = None


class Capture:
    """Both tools must read the file to its end. Payload is not dissected: it may be random."""

    def __init__(self, path: Path) -> None:
        self.flows: list[Flow] = []
        self.complaints: set[str] = set()
        rows = tshark(path, "_ws.expert.message", "tcp.stream", "ip.src", "ipv6.src", "tcp.srcport",
                      "tcp.dstport", "tcp.flags", "tcp.seq", "tcp.payload", "frame.comment",
                      options=("-dtcp.port==1-65535,data",))
        for remarks, *packet in rows:
            self.complaints |= {remark for remark in remarks.split("|")
                                if remark and not ORDINARY.match(remark)}
            self._add(*packet)
        assert len(run("tcpdump", "-nq", "-r", path).splitlines()) == len(rows)

    def _add(self, number: str, ipv4: str, ipv6: str, source_port: str, port: str, flags: str,
             sequence: str, payload: str, comment: str) -> None:
        source, note = f"{ipv4 or f'[{ipv6}]'}:{source_port}", pairs(comment)
        if comment.startswith("spliced open "):
            streams = {side: Stream(int(note[f"{side}_offset"])) for side in SIDES}
            self.flows.append(Flow(note, source, int(port), streams))
        flow = self.flows[int(number)]
        sender = "client" if source == flow.source else "server"
        stream = flow.streams[sender]
        offset = stream.start + int(sequence) - 1
        if payload:
            stream.pieces.append((offset, bytes.fromhex(payload)))
        if comment.startswith("spliced gap "):
            assert (note["sender"], int(note["offset"]) + int(note["length"])) == (sender, offset)
            stream.gaps.append((int(note["offset"]), int(note["length"])))
        if comment.startswith("spliced close "):
            flow.closed = note
        stream.finished |= bool(int(flags, 16) & 1)
        if int(flags, 16) & 4:
            flow.reset_by = sender


def lossless(path: Path) -> list[Flow]:
    """The flows of a capture in which Wireshark must find no fault."""
    capture = Capture(path)
    assert not capture.complaints, capture.complaints
    return capture.flows
