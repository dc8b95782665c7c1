"""QUIC clients are routed by their ClientHello, and a real download survives upgrades."""

import contextlib
import json
import os
import re
import select
import socket
from pathlib import Path

import pytest

from harness import build, metrics
from harness.addresses import parse, port_of
from harness.control import Control
from harness.preread import hello
from harness.process import anonymous_memory
from harness.quic import QuicClient, client_hello, crypto_frame
from harness.streams import KIB, MIB, assert_same, background, payload, read_to_end
from harness.wait import MAX_WAIT, wait_until

DROPPED = "spliced_datagrams_dropped_total"
ROUTES = "route sni=a.test to=a; route alpn=doq to=b; route sni=*.c.test to=c"


def initials(name, alpn=(b"h3",), size=2000, **options):
    return QuicClient(**options).initials(client_hello(name, alpn, size))


class QuicRouter:
    """A daemon with an upstream for each of several servers, which the test itself plays."""

    def __init__(self, spliced, addresses, stack):
        self._spliced, self._stack = spliced, stack
        self.address, self.metrics = addresses.new(), addresses.new()
        self.addresses = {name: addresses.new() for name in "abcdz"}
        self._names = {self.socket(parse(address)[1]): name
                       for name, address in self.addresses.items()}

    def socket(self, local=("127.0.0.1", 0)):
        made = self._stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        made.settimeout(MAX_WAIT)
        made.bind(local)
        return made

    def conf(self, inside=ROUTES, *, to="to z", timeout="1h", workers=2, top=""):
        return "\n".join([
            f"workers {workers}; log-level debug; drain-timeout 0s; metrics {self.metrics}", top,
            f"listen main {{ bind udp:{self.address}; handshake-timeout {timeout}", to, inside, "}",
            *(f"upstream {name} {{ server {at} }}" for name, at in self.addresses.items())])

    def start(self, conf=None):
        self.daemon = self._spliced.start(conf or self.conf())
        self.control = Control(self.daemon)
        self._stack.callback(self.control.run, "kill", "--all")

    def send(self, datagrams, client=None):
        client = client or self.socket()
        for datagram in datagrams:
            client.sendto(datagram, parse(self.address)[1])
        return client

    def server_of(self, client, datagrams):
        """The server that gets just these datagrams, in order. Its answer must reach the client."""
        [server], _, _ = select.select(self._names, [], [], MAX_WAIT)
        received, sources = zip(*(server.recvfrom(65536) for _ in datagrams))
        assert list(received) == datagrams and len(set(sources)) == 1
        server.sendto(b"answer", sources[0])
        assert client.recv(100) == b"answer"
        self.assert_nothing_arrived()
        return self._names[server]

    def reached(self, datagrams):
        return self.server_of(self.send(datagrams), datagrams)

    def assert_nothing_arrived(self):
        assert not select.select(self._names, [], [], 0)[0]

    def sessions(self):
        return self.control.ask({"command": "connections"})["connections"]


@pytest.fixture
def quic(spliced, addresses):
    with contextlib.ExitStack() as stack:
        yield QuicRouter(spliced, addresses, stack)


def test_a_client_is_routed_by_its_name_or_protocol(quic):
    quic.start()
    for version in 1, 2:
        assert quic.reached(initials("A.test", size=0, version=version)) == "a"
        assert quic.reached(initials("b.test", [b"h3", b"doq"], version=version)) == "b"
        assert quic.reached(initials("www.c.test", version=version, token=bytes(80))) == "c"
        assert quic.reached(initials("other.test", version=version)) == "z"
        assert quic.reached(initials("", version=version)) == "z"
    assert len(quic.control.connections("--sni", "a.test")) == 2


def test_a_hello_may_come_in_any_order_and_among_other_packets(quic):
    quic.start()
    assert quic.reached(initials("a.test", size=16000)[::-1]) == "a"

    client, message = QuicClient(), client_hello("a.test", size=1800)
    first, second = (
        client.initial(b"\1\0".join(crypto_frame(at, message[at:at + 250]) for at in offsets))
        for offsets in [(1600, 200, 1000, 600), (400, 1400, 0, 1200, 800)])
    assert quic.reached([second, second, b"noise", b"", client.early_data(), first]) == "a"
    assert quic.reached([client.early_data(), first, second + client.early_data()]) == "a"


def test_what_is_not_quic_goes_to_the_default_at_once(quic):
    quic.start()
    [whole] = initials("a.test", size=0)
    unknown_version, damaged = whole[:4] + b"\7" + whole[5:], whole[:-16] + bytes(16)
    for datagram in b"", b"\x40" + bytes(50), hello("a.test"), unknown_version, damaged, whole[:-1]:
        assert quic.reached([datagram]) == "z"


def test_a_client_that_cannot_be_routed_is_closed_with_the_reason(quic):
    quic.start(quic.conf(to="", timeout="100ms"))
    for count, (datagrams, reason) in enumerate([
            (initials("a.test")[1:], "handshake-timeout"),
            (initials("a.test", size=17000)[:1], "hello-too-long"),
            (initials("other.test", size=0), "no-route")], 1):
        quic.send(datagrams)
        assert quic.daemon.close_reason(count) == reason
        metrics.wait_for_total(quic.metrics, DROPPED, count, reason="no-route")
    quic.assert_nothing_arrived()


def test_half_a_hello_outlasts_an_upgrade_and_a_reload(quic):
    quic.start()
    datagrams = initials("a.test", size=3000)[::-1]
    client = quic.send(datagrams[:1])
    [before] = wait_until(quic.sessions, "the session")
    assert before["state"] == "handshaking"
    quic.control.upgrade()
    quic.send(datagrams[1:2], client)
    quic.control.reload()
    quic.assert_nothing_arrived()
    quic.send(datagrams[2:], client)
    assert quic.server_of(client, datagrams) == "a"
    [after] = quic.sessions()
    assert (after["id"], after["state"], after["sni"]) == (before["id"], "open", "a.test")


def test_half_a_hello_times_out_although_upgrades_keep_coming(quic):
    quic.start(quic.conf(timeout="300ms", workers=1))
    quic.send(initials("a.test")[1:])
    wait_until(lambda: quic.sessions() or quic.daemon.log.find("handshake-timeout"), "the session")

    def is_gone_after_an_upgrade():
        quic.control.upgrade()
        return not quic.sessions()

    wait_until(is_gone_after_an_upgrade, "the session to time out")
    assert quic.daemon.close_reason() == "handshake-timeout"
    quic.assert_nothing_arrived()


def test_a_flood_of_half_hellos_is_bounded_and_keeps_nobody_out(quic):
    quic.start(quic.conf(workers=1))
    first = initials("a.test")
    steady = quic.send(first)
    assert quic.server_of(steady, first) == "a"
    half = QuicClient().initial(crypto_frame(0, client_hello("a.test", size=16000)[:15000]))
    before = anonymous_memory(quic.daemon.pid)
    for number in range(800):
        with quic.socket((f"127.1.{number // 200}.{number % 200 + 1}", 0)) as client:
            quic.send([half], client)
        if number % 5 == 4:  # so that the receive buffer never overflows
            assert quic.server_of(quic.send([b"more"], steady), [b"more"]) == "a"
    assert build.sanitized() or anonymous_memory(quic.daemon.pid) - before < 12 * MIB
    waiting = len(quic.sessions()) - 1
    dropped = metrics.total(quic.metrics, DROPPED, reason="hold-limit")
    assert waiting <= 8 * MIB / (2 * len(half)) and waiting + dropped == 800
    assert quic.daemon.close_reason() == "crowded-out"
    assert quic.reached(initials("www.c.test")) == "c"


def test_the_example_sends_a_name_to_one_server_over_tcp_and_udp(quic, peers):
    """The example's text, with every address replaced by one on loopback."""
    text = (build.SOURCE / "conf/examples/http3.conf").read_text().replace("*:443", quic.address)
    servers = iter(quic.addresses.values())
    text = re.sub(r"(?m)^ +server \S+", lambda _: f"server {next(servers)}", text)
    assert set(re.findall(r"(?m)^ *(?:bind|server) (?:udp:)?(\S+):\d+$", text)) == {"127.0.0.1"}
    for name, address in quic.addresses.items():
        peers.serve(lambda peer, name=name.encode(): peer.recv(999) and peer.sendall(name), address)
    quic.start(text)

    def over_both(name):
        with peers.connect(quic.address) as client:
            client.sendall(hello(name, [b"h2"]))
            return read_to_end(client)[0].decode() + quic.reached(initials(name))

    assert over_both("video.example.com") == "cc"
    assert set(over_both("www.example.com")) <= {"a", "b"}
    assert {over_both(f"n{number}.apps.example.com") for number in range(24)} == {"dd", "zz"}


def test_balance_hash_sni_reads_the_name_without_a_route(quic):
    servers = "; ".join(f"server {address} name={name}" for name, address in quic.addresses.items())
    quic.start(quic.conf("", to="to all", top=f"upstream all {{ {servers}; balance hash sni }}"))
    first, second = ([quic.reached(initials(f"n{number}.test", version=version))
                      for number in range(12)] for version in (1, 2))
    assert first == second and len(set(first)) > 1


def test_a_build_without_openssl_refuses_only_what_needs_a_name(quic, spliced):
    program = build.program("spliced-without-tls")
    hashing = f"upstream all {{ server {quic.addresses['a']}; balance hash sni }}"
    for conf, line in [(quic.conf(), 5), (quic.conf("", to="to all", top=hashing), 3)]:
        log = spliced.run(conf, args=["-t"], program=program, status=78).log
        assert log.find(rf"conf:{line}:\d+: cannot read the names .* QUIC .* without TLS"), log
    spliced.run(quic.conf("route client=10.0.0.0/8 to=a"), args=["-t"], program=program)


def test_a_download_stays_whole_through_upgrades_and_reloads(quic, services, addresses, authority,
                                                             folder):
    upgrades, step = 20, 256 * KIB
    content, identity, origin = payload((upgrades + 1) * step), authority.issue(), addresses.new()
    (folder / "file").write_bytes(content)
    services.start(["gtlsserver", "-q", f"--htdocs={folder}", "127.0.0.1", str(port_of(origin)),
                    identity.key, identity.cert])
    wait_until(lambda: f" 0100007F:{port_of(origin):04X} " in Path("/proc/net/udp").read_text(),
               "the server to bind")
    log = folder / "access.log"
    quic.start(quic.conf(f"route sni=localhost alpn=h3 to={origin}",
                         top=f"access-log {log} format=json"))

    # The client saves to a FIFO, so the download cannot end before the last upgrade. It asks for
    # the name localhost when it is given an IP address.
    saved = folder / "saved"
    saved.mkdir()
    os.mkfifo(saved / "file")
    client = services.start(["gtlsclient", "-q", f"--download={saved}",
                             "--exit-on-all-streams-close", "--max-stream-data-bidi-local=64K",
                             "--max-stream-window=64K", "127.0.0.1", str(port_of(quic.address)),
                             "https://localhost/file"])
    with background(open, saved / "file", "rb").result(MAX_WAIT) as download:
        [before] = quic.sessions()
        received = b""
        for number in range(upgrades):
            part = background(download.read, step)
            quic.control.upgrade()
            if number % 5 == 0:
                assert quic.control.ask({"command": "reload"})["reloaded"]
            received += part.result(MAX_WAIT)
        assert client.process.poll() is None
        assert_same(received + download.read(), content)
    assert client.process.wait(MAX_WAIT) == 0, client.log

    assert quic.control.json("kill", "--all") == {"killed": 1}
    [line] = wait_until(lambda: log.read_text().splitlines(), "the access log")
    after = json.loads(line)
    for field in "id", "source_address", "sni":
        assert after[field] == before[field]
    assert after["server_bytes"] > len(content)
    quic.assert_nothing_arrived()
