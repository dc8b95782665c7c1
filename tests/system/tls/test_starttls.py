"""starttls postgres, between scripted peers."""

import struct

import pytest

from harness.control import Control
from harness.preread import hello, read_header, send_apart, v2
from harness.relay import listener_conf
from harness.streams import EOF, RESET, events, expect_end, read_exactly, read_to_end
from harness.tls import TlsPeer, client_context, server_context
from harness.wait import wait_until

SSL = struct.pack("!II", 8, 80877103)
GSS = struct.pack("!II", 8, 80877104)
STARTUP = struct.pack("!II", 16, 196608) + b"user\0a\0\0"
FROM_LOOPBACK = "accept-proxy from=127.0.0.1"


def cancel(key=b"key."):
    return struct.pack("!III", 12 + len(key), 80877102, 1234) + key


class Front:
    """A listener with starttls in front of one or more scripted servers."""

    def __init__(self, spliced, addresses, peers):
        self._spliced, self._peers = spliced, peers
        self.address = addresses.new()

    def start(self, listen="", upstream="", servers=1, options=""):
        self.servers = [self._peers.listen() for _ in range(servers)]
        self.server = self.servers[0]
        lines = "".join(f"server {each.address} {options}\n" for each in self.servers)
        self.daemon = self._spliced.start(listener_conf(
            self.address, "pool", listen=f"starttls postgres\n{listen}", workers=3,
            top=f"upstream pool {{\n{lines}retries 0\n{upstream}\n}}"))
        self.control = Control(self.daemon)

    def send(self, data, source=None):
        client = self._peers.connect(self.address, source=source)
        client.sendall(data)
        return client

    def ask(self, before=b""):
        client = self.send(before + SSL)
        assert client.recv(9) == b"S"
        return client

    def server_status(self):
        return self.control.status()["upstreams"][0]["servers"]


@pytest.fixture
def front(spliced, addresses, peers):
    return Front(spliced, addresses, peers)


@pytest.fixture
def tls(authority):
    return f"tls {authority.issue()} close-notify=optional"


def expect(peer, data):
    assert read_exactly(peer, len(data)) == data


def agree(server):
    expect(server, SSL)
    server.sendall(b"S")
    return server


def test_gss_is_declined_and_tls_passes_through_behind_proxy_headers(front):
    front.start(FROM_LOOPBACK, "send-proxy v2")
    client = front.send(v2("192.0.2.7") + GSS)
    assert client.recv(9) == b"N"
    send_apart(client, [SSL[:3], SSL[3:]])
    assert client.recv(9) == b"S"
    client.sendall(hello("db.test"))
    server = front.server.accept()
    header = read_header(server)
    assert bytes([192, 0, 2, 7]) in header and b"db.test" in header
    assert server.recv(999) == SSL
    server.sendall(b"S")
    expect(server, hello("db.test"))
    server.sendall(b"reply")
    assert client.recv(9) == b"reply"


def test_plain_text_and_direct_tls_pass_through_as_they_are(front):
    front.start()
    for first in STARTUP, hello("db.test", [b"postgresql"]):
        front.send(first)
        expect(front.server.accept(), first)


def test_direct_tls_is_terminated_only_with_alpn(front, tls):
    front.start(tls)
    TlsPeer(front.send(b""), client_context())
    front.daemon.log.wait_for("without ALPN")
    client = TlsPeer(front.send(b""), client_context(alpn=["postgresql"]))
    assert client.tls.selected_alpn_protocol() == "postgresql"
    client.sendall(STARTUP)
    expect(front.server.accept(), STARTUP)


@pytest.mark.parametrize("terminates", [False, True])
def test_a_client_that_breaks_the_order_reaches_no_server(front, tls, terminates):
    front.start(tls if terminates else "")
    for data in SSL + STARTUP, SSL + hello(), GSS + SSL, cancel() + STARTUP, cancel(bytes(257)):
        expect_end(front.send(data), RESET)
    client = front.send(GSS)
    assert client.recv(9) == b"N"
    client.sendall(GSS)
    expect_end(client, RESET)
    client = front.ask()
    client.sendall(STARTUP)
    assert read_to_end(client)[1] == RESET
    assert {front.daemon.close_reason(count + 1) for count in range(7)} == {"tls-failed"}
    assert not events(front.server.listener)


def test_the_handshake_timeout_covers_each_step(front, tls):
    front.start(f"{tls}\nhandshake-timeout 200ms")
    TlsPeer(front.ask(), client_context())
    front.send(b""), front.send(cancel()[:12]), front.ask()
    assert {front.daemon.close_reason(count + 1) for count in range(4)} == {"handshake-timeout"}


@pytest.mark.parametrize("answer, reason", [
    (b"N", "the server declined TLS"),
    (b"SR", "plain text after it agreed"),
    (b"Eforged", "with an error; see its log$"),
    (b"", "no answer to the SSLRequest"),
])
def test_only_a_bare_s_from_the_server_will_do(front, answer, reason):
    front.start()
    client = front.ask()
    client.sendall(hello())
    with front.server.accept() as server:
        expect(server, SSL)
        server.sendall(answer)
    expect_end(client, RESET)
    front.daemon.log.wait_for(reason)


def test_a_check_over_tls_asks_first(front, authority):
    front.start(upstream=f"starttls postgres\ntls ca={authority.path}\n"
                         "check tcp interval=50ms timeout=20s rise=1 fall=1")
    TlsPeer(agree(front.server.accept()), server_context(authority.issue()))
    wait_until(lambda: front.server_status()[0]["state"] == "up", "the check to pass")
    server = front.server.accept()
    expect(server, SSL)
    server.sendall(b"N")
    front.daemon.log.wait_for("down.*the server declined TLS")


def test_a_cancel_request_goes_to_each_server_of_that_client_and_no_other(front):
    front.start(servers=4, options="max-connections=1", upstream="balance first")
    for listener, source in zip(front.servers, ["127.0.0.1"] * 3 + ["127.0.0.2"]):
        front.send(STARTUP, source)
        expect(listener.accept(), STARTUP)
    front.servers[0].close()
    request = cancel(bytes(range(256)))
    client = front.send(b"")
    send_apart(client, [request[:20], request[20:]])
    waiting = front.servers[1:3]
    while waiting:
        listener = wait_until(lambda: next((each for each in waiting if events(each.listener)),
                                           None), "a server to get the request")
        waiting.remove(listener)
        with listener.accept() as server:
            expect(server, request)
            assert not events(client), "the client was let go before the server had acted"
    expect_end(client, EOF)
    assert not events(front.servers[3].listener)
    assert [each["connect_failures"] for each in front.server_status()] == [0] * 4


def test_a_cancel_request_needs_tls_or_a_session_and_is_encrypted_for_the_server(
        front, tls, authority):
    front.start(tls, f"starttls postgres\ntls ca={authority.path} close-notify=optional")
    context = server_context(authority.issue())
    expect_end(front.send(cancel()), EOF)
    assert not events(front.server.listener)

    TlsPeer(front.ask(), client_context()).sendall(STARTUP)
    expect(TlsPeer(agree(front.server.accept()), context), STARTUP)
    wait_until(lambda: front.control.connections()[0]["state"] == "open", "the session")
    for client in front.send(b""), TlsPeer(front.ask(), client_context()):
        client.sendall(cancel())
        with front.server.accept() as server:
            expect(TlsPeer(agree(server), context), cancel())
        expect_end(client, EOF)


def test_an_upgrade_in_each_step(front):
    front.start()
    front.send(STARTUP)
    expect(front.server.accept(), STARTUP)
    cancelling = front.send(cancel())
    cancelled = front.server.accept()
    expect(cancelled, cancel())
    dialling = front.ask()
    dialling.sendall(hello())
    asked = front.server.accept()
    expect(asked, SSL)
    agreed, partial = front.ask(), front.send(b"")
    send_apart(partial, [SSL[:5]])
    front.control.upgrade()

    assert not events(cancelling) and not events(cancelled)
    cancelled.close()
    expect_end(cancelling, EOF)
    asked.sendall(b"S")
    expect(asked, hello())
    partial.sendall(SSL[5:])
    assert partial.recv(9) == b"S"
    for client in agreed, partial:
        client.sendall(hello())
        expect(agree(front.server.accept()), hello())


def test_a_cancel_request_finds_a_session_in_a_finisher(front, tls):
    front.start(tls)
    TlsPeer(front.ask(), client_context()).sendall(STARTUP)
    expect(front.server.accept(), STARTUP)
    late = TlsPeer(front.ask(), client_context())
    front.control.upgrade()
    front.send(cancel())
    expect(front.server.accept(), cancel())
    late.sendall(STARTUP)
    expect(front.server.accept(), STARTUP)


def test_a_cancel_request_for_a_removed_upstream_is_never_sent_in_plain_text(front, authority):
    front.start(upstream=f"starttls postgres\ntls ca={authority.path} close-notify=optional")
    context = server_context(authority.issue())
    front.send(STARTUP)
    expect(TlsPeer(agree(front.server.accept()), context), STARTUP)
    path = front.daemon.conf_path
    path.write_text(path.read_text().replace(" pool", " renamed"))
    for change in front.control.reload, front.control.upgrade:
        change()
        client = front.send(cancel())
        with front.server.accept() as server:
            expect(TlsPeer(agree(server), context), cancel())
        client.close()


@pytest.mark.parametrize("listen, upstream, message", [
    ("bind udp:127.0.0.1:5432; starttls postgres", "", '"starttls" applies only to streams'),
    ("bind 127.0.0.1:5432", "starttls postgres", 'needs a "tls" line'),
    ("bind 127.0.0.1:5432; starttls postgres; fallback 127.0.0.1:2", "tls", "cannot pass through"),
])
def test_mistakes(conf, listen, upstream, message):
    assert message in conf.error(
        f"listen a {{ to b; {listen} }}\nupstream b {{ server 127.0.0.1:1; {upstream} }}\n")
