"""TLS peers, however many, cannot keep a worker from serving its other connections.

The daemon is stopped while work piles up. A trace then shows the work of each iteration.
"""

import contextlib
import signal
import ssl
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from harness.preread import hello, vector
from harness.strace import READS, WRITES, Trace
from harness.streams import (EOF, KIB, RESET, expect_end, payload, read_exactly, read_to_end,
                             transfer, wait_until_acknowledged)
from harness.tls import VERSIONS, TlsMode, TlsPeer, TlsRelays, client_context
from harness.wait import wait_until

TOO_MANY_RECORDS = "TLS handshake failed: it took more than 4096 records"
ALERT, HANDSHAKE, DATA = 21, 22, 23


def in_tiny_records(record):
    return b"".join(record[:3] + vector(2, bytes([byte])) for byte in record[5:])


def first_flight(context):
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


def offer(peer, data):
    with contextlib.suppress(OSError):
        peer.sendall(data)


class TinyHello:
    """A socket that splits its first record into records of one byte each."""

    def __init__(self, raw):
        self._raw, self._is_first = raw, True

    def sendall(self, data):
        self._raw.sendall(in_tiny_records(data) if self._is_first else data)
        self._is_first = False

    def __getattr__(self, name):
        return getattr(self._raw, name)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_real_hello_may_come_a_byte_to_a_record(site, peers, authority, version):
    site.start(site.conf(inside=f"tls {authority.issue()}"))
    client = TlsPeer(TinyHello(peers.connect(site.address)), client_context(version=version))
    transfer(client, client, b"ping")


def test_a_client_has_a_limit_on_records(site, peers, authority):
    site.start(site.conf(inside=f"tls {authority.issue()}"))
    offer(peers.connect(site.address), hello(size=8 * KIB, record=1))
    site.daemon.log.wait_for(TOO_MANY_RECORDS)
    site.wait_for("connections_closed_total", 1, reason="tls-failed")


@pytest.mark.parametrize("checks", [[], ["check tcp"]], ids=["traffic", "check"])
def test_a_server_has_a_limit_on_records(farm, peers, checks):
    def flood(peer):
        offer(peer, in_tiny_records(b"\x16\3\3\0\0\2" + vector(3, bytes(8 * KIB))))
        read_to_end(peer)
    farm.start(f"server {peers.serve(flood).address}", "tls verify=off", *checks)
    if not checks:
        assert peers.outcome(farm.address) == (b"", RESET)
    farm.log.wait_for(TOO_MANY_RECORDS)


@contextlib.contextmanager
def paused(daemon):
    """Like Daemon.paused(), but under strace, where a stopped thread is in state t."""
    daemon.signal(signal.SIGSTOP)
    try:
        wait_until(lambda: all("State:\tt" in status.read_text() for status in
                               Path(f"/proc/{daemon.pid}/task").glob("*/status")), "it to stop")
        yield
    finally:
        daemon.signal(signal.SIGCONT)


def calls_per_iteration(trace, names):
    """These calls on TCP sockets, for each loop iteration that makes any."""
    iterations = [[call for call in calls if call.name in names and call.on_tcp()]
                  for calls in trace.iterations()]
    return [calls for calls in iterations if calls]


def test_a_hello_in_tiny_records_takes_many_turns(default_relay, authority, folder):
    trace = Trace(folder)
    proxy = default_relay(f"tls {authority.issue()}", prefix=trace.prefix, workers=1)
    client = proxy.peers.connect(proxy.address)
    client.sendall(in_tiny_records(first_flight(client_context())))
    assert read_exactly(client, 1)[0] == HANDSHAKE
    client.close()
    proxy.daemon.stop()
    assert max(map(len, calls_per_iteration(trace, READS))) < 100


def test_many_handshakes_take_many_turns_and_all_end(default_relay, authority, folder):
    trace, flight = Trace(folder), first_flight(client_context())
    proxy = default_relay(f"tls {authority.issue(use_rsa=True)}\nhandshake-timeout 1h",
                          prefix=trace.prefix, workers=1)
    clients = [proxy.peers.connect(proxy.address) for _ in range(70)]
    wait_until(lambda: proxy.daemon.extra_descriptors() == len(clients), "all to be accepted")
    with paused(proxy.daemon):
        for client in clients:
            client.sendall(flight)
    for client in clients:
        assert read_exactly(client, 1)[0] == HANDSHAKE
        client.close()
    proxy.daemon.stop()
    assert len(calls_per_iteration(trace, WRITES)[0]) < 30


@pytest.mark.parametrize("large", [0, 20 * KIB], ids=["alone", "after-a-large-one"])
def test_tiny_records_of_data_take_many_turns(default_relay, authority, folder, large):
    trace = Trace(folder)
    relays = TlsRelays(default_relay, authority, TlsMode("client"))
    proxy = relays("relay copy", prefix=trace.prefix)
    client, server = proxy.link()
    data = payload(large + 1800)
    records = client.encrypt(data[:large]) + b"".join(
        client.encrypt(bytes([byte])) for byte in data[large:])
    with paused(proxy.daemon):
        client.raw.sendall(records + client.encrypt(b"", finish=True))
        wait_until_acknowledged(client.raw)
    expect_end(server, EOF, data)
    server.close()
    proxy.daemon.stop()
    assert max(call.result for call in trace.calls()
               if call.name == "sendto" and call.on_tcp()) < large + 1000


class Records:
    """Makes TLS 1.3 records that Python's library has no call for, from its log of keys."""

    def __init__(self, key_log, side):
        label = f"{side.upper()}_TRAFFIC_SECRET_0"
        [line] = [line for line in key_log.read_text().splitlines() if line.startswith(label)]
        self._secret, self._sequence = bytes.fromhex(line.split()[2]), 0

    def _derive(self, label, length):
        info = length.to_bytes(2, "big") + vector(1, b"tls13 " + label) + vector(1, b"")
        return HKDFExpand(SHA256(), length, info).derive(self._secret)

    def make(self, kind, body):
        nonce = int.from_bytes(self._derive(b"iv", 12), "big") ^ self._sequence
        self._sequence += 1
        header = b"\x17\3\3" + (len(body) + 17).to_bytes(2, "big")
        return header + AESGCM(self._derive(b"key", 16)).encrypt(
            nonce.to_bytes(12, "big"), body + bytes([kind]), header)

    def key_update(self):
        record = self.make(HANDSHAKE, b"\x18" + vector(3, b"\1"))
        self._secret, self._sequence = self._derive(b"traffic upd", 32), 0
        return record

    def ticket(self):
        return self.make(HANDSHAKE, b"\4" + vector(
            3, b"\0\0\1\0" + bytes(4) + vector(1, b"") + vector(2, b"t") + vector(2, b"")))


@pytest.fixture
def by_hand(default_relay, authority, folder):
    """A link, with the raw socket of the side's TLS peer and a maker of its records."""
    def link(side):
        proxy = TlsRelays(default_relay, authority, TlsMode(side))()
        context = proxy.client_tls or proxy.server_tls
        context.keylog_filename = folder / "keys"
        if side == "server":
            context.num_tickets = 0
            context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
        secure, plain = proxy.link().starting_with(side)
        assert secure.tls.cipher()[0] == "TLS_AES_128_GCM_SHA256"
        return secure.raw, Records(folder / "keys", side), plain
    return link


@pytest.mark.parametrize("side, make", [
    ("client", Records.key_update), ("server", Records.key_update), ("server", Records.ticket),
    ("client", lambda records: records.make(DATA, b"")),
    ("client", lambda records: records.make(ALERT, b"\1\x5a"))],
    ids=["client-key-updates", "server-key-updates", "tickets", "empty-records", "warnings"])
def test_a_flood_of_records_without_data_is_cut_off(by_hand, side, make):
    raw, records, plain = by_hand(side)
    raw.sendall(make(records) + records.make(DATA, b"first"))
    assert read_exactly(plain, 5) == b"first"
    offer(raw, b"".join(make(records) for _ in range(1000)) + records.make(DATA, b"last"))
    expect_end(plain, RESET)


def test_a_peer_may_update_its_key_for_every_message(by_hand):
    raw, records, plain = by_hand("client")
    for _ in range(300):
        raw.sendall(records.key_update() + records.make(DATA, b"x"))
        assert read_exactly(plain, 1) == b"x"


def test_a_flood_of_change_cipher_spec_is_cut_off(site, peers, authority):
    site.start(site.conf(inside=f"tls {authority.issue()}; handshake-timeout 1h"))
    offer(peers.connect(site.address), first_flight(client_context()) + b"\x14\3\3\0\1\1" * 5000)
    site.wait_for("connections_closed_total", 1, reason="tls-failed")
