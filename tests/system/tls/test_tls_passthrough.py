"""Listeners that decrypt some clients and pass others through, and what they tell the servers."""

import re
import ssl
import struct

import pytest

from harness.control import Control
from harness.preread import ALPN, AUTHORITY, hello, read_header, send_apart, tlv, v2
from harness.relay import listener_conf
from harness.services import run
from harness.streams import EOF, RESET, expect_end, read_exactly, read_to_end, send_and_finish
from harness.tls import VERSIONS, TlsPeer, client_context
from harness.wait import wait_until

REQUEST = b"GET / HTTP/1.1\r\nHost: one.test\r\n\r\n"
SSL_REQUEST = struct.pack("!II", 8, 80877103)
STARTUP = struct.pack("!II", 16, 196608) + b"user\0a\0\0"
SSL = 0x20


class SplitHello:
    """A socket that sends the first flight in records of 3 bytes, and pauses within it."""

    def __init__(self, raw, pause=lambda: None):
        self.raw, self.pause, self.recv = raw, pause, raw.recv

    def sendall(self, data):
        records = b"".join(data[:3] + struct.pack("!H", len(data[at:at + 3])) + data[at:at + 3]
                           for at in range(5, len(data), 3))
        send_apart(self.raw, [records[:99], b""])
        self.pause()
        self.raw.sendall(records[99:])
        self.sendall = self.raw.sendall


def decrypted(raw, name, *pieces):
    """Returns the upstream that answers, which must get every byte."""
    client = TlsPeer(raw, client_context(), name)
    for piece in pieces:
        client.sendall(piece)
    reached = client.recv(1).decode()
    client.sendall(b"rest")
    client.raw.sendall(client.encrypt(b"", finish=True))
    assert b"".join(iter(lambda: client.recv(999), b"")) == b"".join(pieces) + b"rest"
    return reached


def test_one_port_for_all(router, peers, authority):
    router.start(f"tls {authority.issue()}", "route client=127.0.3.0/24 passthrough to=e",
                 "route sni=own.test to=a", "route host=one.test to=b",
                 "route sni=*.test passthrough to=c", "route protocol=ssh passthrough to=d",
                 "route host=one.test passthrough to=e", "route prefix=SSH- to=a")
    assert router.reached(source="127.0.3.1") == "e"
    assert router.by_name("x.test") == "c"
    assert router.reached(b"SS", b"H-") + router.reached(REQUEST) == "de"
    for expected, name, *pieces in [("a", "own.test"), ("b", None, REQUEST[:20], REQUEST[20:]),
                                    ("a", None, b"SSH-2"), ("z", "x.example", b"?")]:
        assert decrypted(SplitHello(peers.connect(router.address)), name, *pieces) == expected
    assert decrypted(peers.connect(router.address), None, *(bytes([b]) for b in REQUEST)) == "b"
    brief = TlsPeer(peers.connect(router.address), client_context())
    brief.raw.sendall(brief.encrypt(b"SS", finish=True))
    expect_end(brief, EOF, b"zSS")
    plain = peers.connect(router.address)
    plain.sendall(REQUEST.replace(b"one", b"two"))
    assert b"GET" not in read_to_end(plain)[0]
    router.daemon.log.wait_for("TLS handshake failed: http request")


def test_silent_clients(router, peers, authority):
    router.start(f"tls {authority.issue()}", "route protocol=ssh passthrough to=a",
                 "route host=one.test to=b", timeout="300ms")
    plain = peers.connect(router.address)
    assert decrypted(peers.connect(router.address), None) == "z"
    expect_end(plain, RESET)


def test_upgrades(router, peers, authority):
    router.start(f"tls {authority.issue()}", "route sni=x.test passthrough to=a",
                 "route host=one.test to=b")
    passing, sent = peers.connect(router.address), hello("x.test")
    send_apart(passing, [sent[:30], b""])
    asking = TlsPeer(peers.connect(router.address), client_context())
    send_apart(asking.raw, [asking.encrypt(REQUEST[:20]), b""])
    split = SplitHello(peers.connect(router.address), Control(router.daemon).upgrade)
    assert decrypted(split, None, REQUEST) == "b"
    passing.sendall(sent[30:])
    asking.sendall(REQUEST[20:])
    assert read_exactly(passing, 1) + asking.recv(1) == b"ab"


def test_a_passthrough_client_never_falls_back(router, peers, addresses, authority):
    router.start(f"tls {authority.issue()}; fallback a",
                 f"route protocol=ssh passthrough to={addresses.new()}", to=f"to {addresses.new()}")
    router.daemon.allow_errors("refused")
    assert decrypted(peers.connect(router.address), None) == "a"
    client = peers.connect(router.address)
    client.sendall(b"SSH-")
    expect_end(client, RESET)


def test_postgres(router, peers, authority):
    server = peers.listen()
    router.start(f"tls {authority.issue()}; starttls postgres",
                 f"route sni=x.test passthrough to={server.address}",
                 "route client=127.0.3.0/24 passthrough to=a")
    passing, own, plain = (peers.connect(router.address) for _ in range(3))
    for client in passing, own:
        client.sendall(SSL_REQUEST)
        assert client.recv(9) == b"S"
    assert decrypted(own, "y.test", STARTUP) == "z"
    passing.sendall(hello("x.test"))
    reached = server.accept()
    assert read_exactly(reached, 8) == SSL_REQUEST
    reached.sendall(b"S")
    assert read_exactly(reached, len(hello("x.test"))) == hello("x.test")
    plain.sendall(STARTUP)
    assert b"requires TLS" in read_to_end(plain)[0]
    assert router.reached(STARTUP, source="127.0.3.1") == "a"


@pytest.mark.parametrize("line", ["route sni=x.test passthrough to=z",
                                  "route protocol=ssh passthrough to=a; fallback a",
                                  "route host=one.test to=a; route prefix=x passthrough to=a"])
def test_a_way_around_client_ca_is_reported(router, authority, line):
    router.start(f"tls {authority.issue()} client-ca={authority.path}", line)
    assert router.daemon.log.find("without the certificate")


def test_only_passthrough_clients_need_no_certificate(router, peers, authority):
    router.start(f"tls {authority.issue()} client-ca={authority.path}",
                 "route sni=x.test passthrough to=a", "route host=one.test to=b")
    assert not router.daemon.log.find("without (a|the) certificate")
    assert router.by_name("x.test") == "a"
    known = TlsPeer(peers.connect(router.address), client_context(identity=authority.issue()))
    known.sendall(REQUEST)
    assert known.recv(1) == b"b"
    with pytest.raises((ssl.SSLError, ConnectionError)):
        decrypted(peers.connect(router.address), "y.test", REQUEST)
    router.daemon.log.wait_for("TLS handshake failed: .*certificate")
    cut_short = peers.connect(router.address)
    send_and_finish(cut_short, hello("x.test")[:-1])
    assert b"x.tes" not in read_to_end(cut_short)[0]


def ssl_tlv(flags, version, name=b""):
    return tlv(SSL, struct.pack("!BI", flags, not name) + tlv(0x21, f"TLSv{version}".encode())
               + (tlv(0x22, name) if name else b""))


def test_the_choice_of_tlvs(spliced, addresses, peers, authority):
    bind, server, own = addresses.new(), peers.listen(), tlv(0xe0, b"own")
    passed = ssl_tlv(7, "1.3", b"admin") + tlv(0x22, b"admin") + own
    alpn, tls = tlv(ALPN, b"h2"), ssl_tlv(1, "1.3")
    cases = {"a": ("", passed + alpn + tlv(AUTHORITY, b"a")), "b": ("tlvs=none", b""),
             "c": ("tlvs=authority once", tlv(AUTHORITY, b"c")), "d": ("tlvs=alpn,ssl", tls + alpn),
             "e": ("once tlvs=passed,ssl", tls + own)}
    spliced.start(listener_conf(
        bind, "a", listen=f"accept-proxy from=127.0.0.1; tls {authority.issue()} alpn=h2\n"
        "route protocol=ssh passthrough to=e\n" + "".join(f"route sni={n} to={n}\n" for n in cases),
        top="".join(f"upstream {name} {{ server {server.address}; send-proxy v2 {words} }}\n"
                    for name, (words, _) in cases.items())))
    for name, (_, expected) in cases.items():
        raw = peers.connect(bind)
        raw.sendall(v2("192.0.2.7", tlvs=passed))
        TlsPeer(raw, client_context(alpn=["h2"]), name)
        assert read_header(server.accept()) == v2("192.0.2.7", tlvs=expected), name
    peers.connect(bind).sendall(v2("192.0.2.7", tlvs=passed) + b"SSH-")
    assert read_header(server.accept()) == v2("192.0.2.7", tlvs=own)


def test_the_ssl_tlv_is_haproxys_own(spliced, services, addresses, peers, authority):
    ours, theirs, receiver = (addresses.new() for _ in range(3))
    identity, server = authority.issue(), peers.serve(lambda peer: peer.sendall(read_header(peer)))
    service = services.start(["haproxy", "-db", "-f", "conf"], receiver, {
        "both.pem": identity.cert.read_text() + identity.key.read_text(),
        "conf": f"""global\n nbthread 1\n maxconn 50
            defaults\n timeout client 20s\n timeout server 20s\n timeout connect 20s
            listen sender\n bind {theirs} ssl crt both.pem ca-file {authority.path} verify required
              server s {server.address} send-proxy-v2-ssl-cn
            listen receiver\n mode http\n bind {receiver} accept-proxy
              http-request set-var(txn.name) str(unreadable)
              .if version_atleast(2.9)
                # The name follows the flags, the verdict, the version's TLV and its own head.
                http-request set-var(txn.name) fc_pp_tlv(SSL),bytes(18)
              .endif
              http-request return status 200 hdr seen "%[fc_pp_authority] %[var(txn.name)]"
            \n"""})
    spliced.start(listener_conf(
        ours, "out", listen=f"tls {identity} client-ca={authority.path}; route sni=x.test to=real",
        top=f"upstream out {{ server {server.address}; send-proxy v2 tlvs=ssl }}\n"
            f"upstream real {{ server {receiver}; send-proxy v2 tlvs=ssl,authority }}"))
    wait_until(service.accepts, "HAProxy to listen")
    for version in VERSIONS:
        context = client_context(identity=identity, version=version)
        for address in theirs, ours:
            session = None
            for flags in 7, 5:
                client = TlsPeer(peers.connect(address), context, None, session)
                assert read_header(client)[28:] == ssl_tlv(flags, version, b"leaf"), address
                session = client.wait_for_ticket()
    client = TlsPeer(peers.connect(ours), context, "x.test")
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    release = re.search(r"(\d+)\.(\d+)", run("haproxy", "-v")).groups()
    name = b"leaf" if tuple(map(int, release)) >= (2, 9) else b"unreadable"
    assert b"\r\nseen: x.test %b\r\n" % name in read_to_end(client)[0]
