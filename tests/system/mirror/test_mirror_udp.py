"""Mirrors and taps of UDP listeners, as tshark, tcpdump and splicectl read them."""

import contextlib
import re
import socket
import struct
import subprocess

import pytest

from harness.addresses import parse
from harness.capture import pairs, tshark
from harness.capture_tools import datagrams, flows, splicectl
from harness.control import Control
from harness.dns import encode_name, encode_record
from harness.mirror import captures, open_fifo, wait_for_mirrors
from harness.relay import listener_conf
from harness.services import run
from harness.streams import payload
from harness.wait import MAX_WAIT

QUESTION = encode_name("example.com") + b"\0\1\0\1"
QUERY = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + QUESTION
ANSWER = (struct.pack("!6H", 7, 0x8180, 1, 1, 0, 0) + QUESTION +
          encode_record(b"\xc0\x0c", 1, 60, bytes([127, 0, 0, 9])))


class UdpRelay:
    """A daemon with one UDP listener. The test plays its client and its server."""

    def __init__(self, stack, spliced, addresses, listen, kind="ipv4"):
        front, back = addresses.new(kind), addresses.new(kind)
        self.client, self.server = (
            stack.enter_context(socket.socket(parse(address)[0], socket.SOCK_DGRAM))
            for address in (front, back))
        self.client.settimeout(MAX_WAIT)
        self.server.settimeout(MAX_WAIT)
        self.server.bind(parse(back)[1])
        self.daemon = spliced.start(listener_conf(f"udp:{front}", back, listen=listen))
        self.client.connect(parse(front)[1])

    def send(self, data):
        """Returns the address from which the server got it."""
        self.client.send(data)
        received, source = self.server.recvfrom(65536)
        assert received == data
        return source

    def answer(self, data, source):
        self.server.sendto(data, source)
        assert self.client.recv(65536) == data


@pytest.fixture
def udp_relay(spliced, addresses):
    with contextlib.ExitStack() as stack:
        yield lambda *args: UdpRelay(stack, spliced, addresses, *args)


@pytest.fixture
def path(folder):
    return folder / "udp.pcapng"


def test_wireshark_dissects_dns_from_a_mirror_and_a_tap(udp_relay, tap, path):
    relay = udp_relay(f"datagrams request\nmirror file {path} port=53")
    tapped = path.with_name("tap.pcapng")
    running = tap(relay.daemon, "--port=53", "-w", tapped)
    for source in [relay.send(QUERY), relay.send(QUERY)][::-1]:
        relay.answer(ANSWER, source)
    running.stop()
    relay.daemon.stop()
    both = path.with_name("both.pcapng")
    both.write_bytes(path.read_bytes() + tapped.read_bytes())
    rows = tshark(both, "dns.qry.name", "dns.a", "frame.comment")
    assert [(name, address, pairs(comment)["id"]) for name, address, comment in rows] == [
        ("example.com", "", "1"), ("example.com", "", "2"),
        ("example.com", "127.0.0.9", "2"), ("example.com", "127.0.0.9", "1")] * 2
    assert pairs(rows[0][2])["listener"] == "main"
    assert run("tcpdump", "-nr", both).count("A? example.com.") == 4
    assert [(flow["id"], flow["listener"], flow["end"], flow["from_server"]["datagrams"])
            for flow in flows(path)] == [(1, "main", "done", 1), (2, "main", "done", 1)]


@pytest.mark.parametrize("kind, longest", [("ipv4", 65507), ("ipv6", 65527)])
def test_each_datagram_is_one_packet_with_valid_checksums(udp_relay, path, kind, longest):
    relay = udp_relay(f"mirror file {path} port=4789", kind)
    sent = [b"", b"\x08" + bytes(40), payload(longest), b"odd", b"odd", b""]
    for data in sent:
        relay.answer(data, relay.send(data))
    Control(relay.daemon).run("kill", "--listener=main")
    relay.daemon.stop()
    rows = tshark(path, "udp.checksum.status", "udp.payload", "_ws.expert.message",
                  options=("-oudp.check_checksum:TRUE", "-dudp.port==1-65535,data"))
    assert [(status, bytes.fromhex(data)) for status, data, _ in rows] == [
        ("1", data) for data in sent for _ in range(2)]
    assert all(re.fullmatch(r"spliced data [^|]*", remark) for _, _, remark in rows)
    assert datagrams(path, "u0", "client") == datagrams(path, "u0", "server") == sent
    assert [flow["end"] for flow in flows(path)] == ["killed"]


def test_a_session_goes_on_through_an_upgrade_and_rotations(udp_relay, path):
    rotated = path.with_name("rotated")
    relay = udp_relay(f"mirror file {path}\nmirror file {rotated} max-size=2k")
    sent = [b"", payload(1500), b"", payload(3000), b"last"]
    for data in sent[:3]:
        relay.send(data)
    Control(relay.daemon).upgrade()
    for data in sent[3:]:
        relay.send(data)
    Control(relay.daemon).run("kill", "--listener=main")
    relay.daemon.stop()
    (flow,) = flows(path)
    assert (flow["gaps"], flow["end"], datagrams(path, "u0", "client")) == (0, "killed", sent)
    files = captures(rotated)
    assert len(files) >= 3
    assert [data for file in files for data in datagrams(file, "u0", "client")] == sent
    together = splicectl("extract", *files[::-1], "--id", flow["id"], "--direction", "client")
    assert together.stdout == b"".join(sent)


def test_a_fifo_reader_that_comes_late_sees_the_loss(udp_relay, path):
    relay = udp_relay(f"mirror pipe {path}")
    relay.answer(b"", relay.send(b"missed"))
    wait_for_mirrors(relay.daemon)
    Control(relay.daemon).upgrade()
    with open_fifo(path) as reader:
        relay.send(b"seen")
        Control(relay.daemon).run("kill", "--listener=main")
        relay.daemon.stop()
        capture = reader.read()
    (flow,) = flows("-", input=capture)
    assert [(flow[side]["datagrams"], flow[side]["missing_datagrams"], flow[side]["missing_bytes"])
            for side in ("from_client", "from_server")] == [(1, 1, 6), (0, 1, 0)]
    done = splicectl("extract", "-", "--flow=u0", "--direction=client", input=capture, status=1)
    assert done.stdout == b"seen" and b"the mirror dropped: 1\n" in done.stderr
    # Wireshark's capture helper reads the pipe here, as it does for a live view.
    live = subprocess.run(["tshark", "-i-", "-Tfields", "-eframe.comment"], input=capture,
                          capture_output=True, timeout=MAX_WAIT, check=True)
    assert re.fullmatch(rb"spliced data id=1 sender=client offset=6 .* lost=1\n", live.stdout)


def test_a_tap_joins_a_session_and_takes_its_next_datagram_whole(udp_relay, tap):
    relay = udp_relay("")
    relay.send(b"before")
    running = tap(relay.daemon, "--format=text", "--first=1")
    relay.send(b"one\ntwo")
    relay.send(b"beyond")
    running.stop()
    _, opened, data, *lines = running.process.stdout.read().decode().splitlines()
    assert pairs(opened).items() >= {"transport": "udp", "client_offset": "6"}.items()
    assert data.endswith(" data id=1 sender=client offset=6 length=7")
    assert lines == [r"  one\n", "  two"]
    Control(relay.daemon).run("kill", "--listener=main")


def test_one_way_datagrams_are_a_line_each_and_one_flow(udp_relay, path):
    text = path.with_name("text")
    relay = udp_relay(f"datagrams one-way\nmirror file {path}\nmirror file {text} format=text")
    sent = [b"first", b"", b"third"]
    for data in sent:
        relay.send(data)
    relay.daemon.stop()
    (flow,) = flows(path)
    assert (flow["id"], flow["listener"], flow["end"]) == (None, "main", "one-way")
    assert datagrams(path, "u0", "client") == sent
    event = (f"data listener=main server={flow['server']} client={flow['client_address']} "
             "sender=client length=")
    assert [line.split(" ", 1)[1] for line in text.read_text().splitlines()[1:]] == [
        event + "5", " first", event + "0", event + "5", " third"]
