"""`splicectl replay`: recorded clients are sent to a server again."""

import json
import os
import pty
import re
import socket
import struct
import subprocess
import time

import pytest

from harness import build
from harness.addresses import port_of
from harness.control import Control
from harness.relay import listener_conf
from harness.services import run
from harness.streams import (
    EOF, KIB, MIB, RESET, background, events, expect_end, payload, read_exactly, reset, transfer)
from harness.wait import MAX_WAIT

FIN, SYN, RST, ACK = 1, 2, 4, 16
CLIENT, SERVER = 0, 1


class Recording:
    """A pcap file as tcpdump would write it. Flows are told apart by small numbers."""

    def __init__(self, path):
        self.path = path
        self.time = 1000.0
        self.packets = []
        self.next = {}

    def packet(self, flow, sender, flags, data=b""):
        numbers = self.next.setdefault(flow, [1, 1])
        ports = [20000 + flow, 80]
        tcp = struct.pack("!HHIIBBHI", ports[sender], ports[1 - sender], numbers[sender],
                          numbers[1 - sender], 0x50, flags, 65535, 0)
        loopback = socket.inet_aton("127.0.0.1")
        frame = struct.pack("!BBHIBBH", 0x45, 0, 40 + len(data), 0, 64, 6, 0) + 2 * loopback
        frame += tcp + data
        numbers[sender] += len(data) + bool(flags & (SYN | FIN))
        self.time += 1e-5
        self.packets.append(struct.pack("<4I", int(self.time), int(self.time % 1 * 1e6),
                                        len(frame), len(frame)) + frame)

    def open(self, flow):
        self.packet(flow, CLIENT, SYN)
        self.packet(flow, SERVER, SYN | ACK)

    def send(self, flow, sender, data):
        for at in range(0, len(data), 60000):
            self.packet(flow, sender, ACK, data[at:at + 60000])

    def ask(self, flow, request, answer):
        self.send(flow, CLIENT, request)
        self.send(flow, SERVER, answer)

    def close(self, flow):
        self.packet(flow, CLIENT, FIN | ACK)
        self.packet(flow, SERVER, FIN | ACK)

    def whole(self, flow, request, answer):
        self.open(flow)
        self.ask(flow, request, answer)
        self.close(flow)

    def save(self):
        header = struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101)
        self.path.write_bytes(header + b"".join(self.packets))
        return self.path


@pytest.fixture
def recording(folder):
    return Recording(folder / "recording.pcap")


@pytest.fixture
def replay(folder):
    def start(path, address, *options, **more):
        return Control(folder / "none").run("replay", path, "--to", address, *options, **more)
    return start


def test_a_planted_difference_in_redis_is_found(services, spliced, addresses, folder, replay):
    def redis(address, *args):
        return run("redis-cli", "-h", "127.0.0.1", "-p", str(port_of(address)), *args)

    real, twin, changed = servers = [services.redis() for _ in range(3)]
    for server in servers:
        redis(server.address, "set", "motto", "all is\x1bwell" if server is changed
              else "all is well")
    address, path = addresses.new(), folder / "redis.pcapng"
    daemon = spliced.start(listener_conf(address, real.address, listen=f"mirror file {path}"))
    # Each command has its own connection, so the answers are right only if replay keeps the order.
    for _ in range(20):
        redis(address, "incr", "visits")
    redis(address, "get", "motto")
    redis(address, "-r", "50", "rpush", "list", "x" * 50000)
    redis(address, "lrange", "list", "0", "-1")
    daemon.stop()

    same = replay(path, twin.address, "--compare", "--speed", "max").stdout
    assert re.fullmatch(r"replayed 23 flows: .* 0 failed, 0 with a different answer\n", same)
    assert redis(twin.address, "llen", "list") == "50\n"
    lines = replay(path, changed.address, "--compare", status=1).stdout.splitlines()
    assert lines[:4] == ["flow 20: the answer differs at byte 11", r'  before    "$11\r\nall is"',
                         r'  recorded  " well\r\n"', r'  replayed  "\x1bwell\r\n"']
    assert lines[4].endswith(" 1 with a different answer")


@pytest.mark.parametrize("answer, stays, expected", [
    (b"hello\n", False, None),
    (b"help me\n", False, ("different", 3, False, r"lo\n", r"p me\n")),
    (b"hel", False, ("shorter", 3, False, r"lo\n", "")),
    (b"hel", True, ("shorter", 3, True, r"lo\n", "")),
    (b"hello\n\xff", False, ("longer", 6, False, "", r"\xff")),
])
def test_compare_names_the_first_difference(recording, replay, peers, answer, stays, expected):
    def serve(peer):
        peer.recv(100)
        peer.sendall(answer)
        if stays:
            peer.recv(100)

    recording.whole(0, b"hi\n", b"hello\n")
    address = peers.serve(serve).address
    wait = ["--wait", "1s" if stays else "20s"]
    report = json.loads(replay(recording.save(), address, "--compare", "--json", *wait,
                               status=int(bool(expected))).stdout)
    flow, = report["flows"]
    assert (flow["sent_bytes"], flow["received_bytes"], flow["error"]) == (3, len(answer), None)
    keys = ["kind", "offset", "timed_out", "recorded", "replayed"]
    assert (flow["difference"] and tuple(flow["difference"][key] for key in keys)) == expected
    assert report["differing"] == bool(expected)
    assert "differ" not in replay(recording.path, address, *wait).stdout


def test_order_overlap_half_closes_and_resets(recording, replay, peers):
    recording.open(0)
    recording.open(1)
    recording.ask(1, b"first", b"one")
    recording.send(0, CLIENT, b"second")
    recording.packet(0, CLIENT, FIN | ACK)
    recording.send(0, SERVER, b"two")
    recording.packet(0, SERVER, FIN | ACK)
    recording.send(1, CLIENT, payload(MIB))
    recording.packet(1, CLIENT, RST)
    # As a mirror's workers may write them: whole flows, one after the other.
    recording.packets.sort(key=lambda packet: struct.pack("!H", 20001) in packet[36:40])
    server = peers.listen(window=16 * KIB)
    running = background(replay, recording.save(), server.address, "--speed=max", "--wait=1m",
                         "--compare")
    zero, one = server.accept(), server.accept()
    assert read_exactly(one, 5) == b"first"
    one.sendall(b"on")
    assert not events(zero, timeout=0.2), "a send overtook the answer before it"
    one.sendall(b"e")
    expect_end(zero, EOF, b"second")
    zero.sendall(b"two")
    zero.close()
    expect_end(one, RESET, payload(MIB))
    running.result(MAX_WAIT)


@pytest.mark.parametrize("pause, speed, least", [(0.5, "1", 0.5), (50, "100", 0.5),
                                                 (0.05, "0.1", 0.5), (5000, "max", 0)])
def test_pauses_follow_the_speed(recording, replay, peers, pause, speed, least):
    recording.open(0)
    recording.time += pause
    recording.ask(0, b"late", b"late")
    began = time.monotonic()
    replay(recording.save(), peers.echo_server().address, "--speed", speed, "--compare")
    assert least <= time.monotonic() - began < MAX_WAIT


def test_a_large_upload_goes_by_sendfile_while_its_echo_comes_early(recording, replay, peers,
                                                                    folder):
    data = payload(24 * MIB)
    recording.whole(0, data, data[:-1] + bytes([data[-1] ^ 1]))
    trace = folder / "trace"
    done = replay(recording.save(), peers.echo_server().address, "--compare", "--speed=max",
                  "--wait=20s", status=1, env={"ASAN_OPTIONS": "detect_leaks=0"},
                  prefix=[build.tool("strace"), "-e", "trace=sendfile", "-o", str(trace)])
    assert f"differs at byte {len(data) - 1}\n" in done.stdout
    assert sum(map(int, re.findall(r"= (\d+)$", trace.read_text(), re.M))) > 0.99 * len(data)


def test_more_steps_than_it_holds_at_once(recording, replay, peers):
    recording.open(0)
    data = payload(140000)
    for at in range(len(data)):
        recording.send(0, CLIENT, data[at:at + 1])
    server = peers.listen()
    running = background(replay, recording.save(), server.address, "--speed=max")
    expect_end(server.accept(), EOF, data)
    running.result(MAX_WAIT)


@pytest.mark.parametrize("fault, rest", [("has a gap", b"ac"), ("has no start", b"abc")])
def test_a_flow_that_is_not_whole_needs_force(recording, replay, peers, fault, rest):
    recording.whole(0, b"fine", b"")
    if fault == "has a gap":
        recording.open(1)
    for letter in (b"a", b"b", b"c"):
        recording.send(1, CLIENT, letter)
    if fault == "has a gap":
        del recording.packets[-2]
    server = peers.listen()
    complaint = replay(recording.save(), server.address, status=1).stderr
    assert f"flow 1 {fault}" in complaint and "--force" in complaint
    assert not events(server.listener)
    for options, sent in [(["--flow=0", "--wait=1ms"], b"fine"), (["--flow=1", "--force"], rest)]:
        replay(recording.path, server.address, *options)
        expect_end(server.accept(), EOF, sent)
    assert not events(server.listener)


@pytest.mark.parametrize("direction", ["both", "client"])
def test_a_reset_in_our_own_capture(default_relay, replay, peers, folder, direction):
    path = folder / "own.pcapng"
    relay = default_relay(f"mirror file {path} direction={direction}")
    link = relay.link()
    transfer(link.client, link.server, b"again")
    reset(link.client)
    relay.daemon.stop()
    server = peers.listen()
    if direction == "client":
        assert "lacks answers" in replay(path, server.address, "--compare", status=1).stderr
    replay(path, server.address)
    expect_end(server.accept(), RESET, b"again")


def test_a_server_that_fails_is_named(recording, replay, peers, addresses):
    recording.whole(0, payload(16 * MIB), b"")
    nobody = addresses.new()
    assert f"cannot connect to {nobody}" in replay(recording.save(), nobody, status=1).stderr
    server = peers.serve(lambda peer: peer.recv(1))
    assert "flow 0: cannot send" in replay(recording.path, server.address, status=1).stdout
    del recording.packets[-2:]
    recording.packet(0, SERVER, RST)
    assert " 0 failed" in replay(recording.save(), server.address).stdout, "as it was recorded"


def test_a_unix_server_and_progress_on_a_terminal(recording, peers, folder):
    recording.open(0)
    recording.time += 1.5
    recording.ask(0, b"x", b"x")
    server = peers.echo_server(f"unix:{folder}/server")
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb"):
        subprocess.run([build.program("splicectl"), "replay", recording.save(), "--compare", "--to",
                        server.address], stdout=subprocess.DEVNULL, stderr=terminal, check=True,
                       timeout=MAX_WAIT, env={**os.environ, "TERM": "xterm"})
        assert events(shown, timeout=MAX_WAIT) and b"%" in shown.read(KIB)


@pytest.mark.parametrize("options, status, complaint", [
    (["--speed", "0"], 2, "--speed takes"),
    (["--speed", "nan"], 2, "--speed takes"),
    (["--wait", "5"], 2, "--wait"),
    (["--flow", "7"], 1, "there is no flow 7"),
])
def test_wrong_arguments_send_nothing(recording, replay, peers, options, status, complaint):
    recording.whole(0, b"x", b"")
    server = peers.listen()
    assert complaint in replay(recording.save(), server.address, *options, status=status).stderr
    assert not events(server.listener)
