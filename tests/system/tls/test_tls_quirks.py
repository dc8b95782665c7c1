"""Peers that close without close_notify, never read, or need a protocol named; and resumption."""

import ssl
import subprocess

import pytest

from harness.addresses import port_of
from harness.build import tool
from harness.peers import echo
from harness.relay import listener_conf
from harness.streams import (
    EOF, MIB, RESET, background, events, expect_end, payload, read_exactly, reset, send_and_finish,
    transfer)
from harness.tls import VERSIONS, TlsPeer, client_context, over_tls, server_context
from harness.wait import MAX_WAIT

CLOSE_HINT = "closed without a TLS close_notify.*close-notify=optional"
TICKET_HINT = "listen main: a TLS 1.3 client that only wrote.*tickets=off"


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def one_sided(default_relay, addresses, authority, side, version):
    """Starts a daemon with these options on the side's tls line.

    Returns it, and a function that opens a link.
    """
    def start(options):
        identity, to = authority.issue(), addresses.new()
        if side == "client":
            proxy = default_relay(f"tls {identity} {options}")
        else:
            proxy = default_relay(to=to, target="u", top=f"upstream u {{ server {to}\n"
                                  f"tls ca={authority.path} name=localhost {options} }}")

        def link():
            client = proxy.peers.connect(proxy.address)
            if side == "client":
                return TlsPeer(client, client_context(version=version)), proxy.server.accept()
            return TlsPeer(proxy.server.accept(), server_context(identity, version=version)), client
        return proxy.daemon, link
    return start


def test_a_fin_between_records_may_be_a_clean_end(one_sided, side):
    daemon, link = one_sided("close-notify=optional")
    secure, plain = link()
    background(send_and_finish, secure.raw, secure.encrypt(payload(100_000)))
    expect_end(plain, EOF, payload(100_000))
    send_and_finish(plain, b"answer")
    expect_end(secure, EOF, b"answer")
    assert daemon.close_reason() == "done"

    for count, torn in enumerate([1, 5, 20], 2):
        secure, plain = link()
        send_and_finish(secure.raw, secure.encrypt(b"whole") + secure.encrypt(payload(100))[:torn])
        expect_end(plain, RESET, b"whole")
        assert daemon.close_reason(count) == f"{side}-reset"
    secure, plain = link()
    transfer(secure, plain, b"whole")
    reset(secure.raw)
    expect_end(plain, RESET)
    assert not daemon.log.find(CLOSE_HINT)


def test_a_fin_without_close_notify_gets_one_hint(one_sided, side):
    daemon, link = one_sided("")
    for _ in range(3):
        secure, plain = link()
        send_and_finish(secure.raw, secure.encrypt(b"whole"))
        expect_end(plain, RESET, b"whole")
    daemon.close_reason(3)
    block = "listen main" if side == "client" else "upstream u"
    assert len(daemon.log.find(f"{block}: a {side} {CLOSE_HINT}")) == 1


def test_without_tickets_a_client_that_only_writes_loses_nothing(default_relay, authority, version):
    proxy = default_relay(f"tls {authority.issue()} tickets=off close-notify=optional")
    client = client_context(version=version).wrap_socket(proxy.peers.connect(proxy.address))
    server = proxy.server.accept()
    assert not events(client) and not client.session.has_ticket

    def write_and_close():
        with client:
            client.sendall(payload(4 * MIB))
    background(write_and_close)
    expect_end(server, EOF, payload(4 * MIB))
    server.close()
    assert proxy.daemon.close_reason() == "done"


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_reset_over_unread_tickets_gets_a_hint(default_relay, authority, is_answered):
    proxy = default_relay(f"tls {authority.issue()}")
    with client_context().wrap_socket(proxy.peers.connect(proxy.address)) as client:
        server = proxy.server.accept()
        client.sendall(b"line")
        assert read_exactly(server, 4) == b"line" and events(client, timeout=MAX_WAIT)
        if is_answered:
            transfer(server, client, b"answer")
            reset(client)
    assert proxy.daemon.close_reason() == "client-reset"
    assert bool(proxy.daemon.log.find(TICKET_HINT)) != is_answered


@pytest.mark.parametrize("program", ["redis-cli", "node"])
def test_real_clients_end_cleanly(spliced, services, addresses, authority, program):
    address = addresses.new()
    daemon = spliced.start(listener_conf(address, services.redis().address,
                                         listen=f"tls {authority.issue()} close-notify=optional"))
    script = (f"const peer = require('tls').connect({port_of(address)}, '127.0.0.1', "
              "{rejectUnauthorized: false}, () => peer.write('PING\\r\\n'));"
              "peer.on('data', data => { console.log(`${data}`); peer.destroy() })")
    arguments = {"node": ["-e", script],
                 "redis-cli": ["-p", str(port_of(address)), "--tls", "--insecure", "ping"]}
    result = subprocess.run([tool(program), *arguments[program]], capture_output=True, check=True)
    assert b"PONG" in result.stdout
    assert daemon.close_reason() == "done"


def test_an_upstreams_protocols_are_for_clients_that_agreed_on_none(site, peers, authority):
    identity, agreed = authority.issue(), []

    def note(peer):
        agreed.append(peer.tls.selected_alpn_protocol())
        echo(peer)
    server = peers.serve(over_tls(server_context(identity, alpn=["two", "one", "h2"]), note))
    site.start(site.conf(
        f"upstream u {{ server {server.address}; tls ca={authority.path} alpn=one,two }}",
        f"tls {identity} alpn=h2", to="u"))
    for offer in (["h2"], []):
        client = TlsPeer(peers.connect(site.address), client_context(alpn=offer))
        transfer(client, client, b"ping")
    assert agreed == ["h2", "two"]


@pytest.mark.parametrize("check, expected", [("script { send a; expect 200 }", "h2"),
                                             ("http /", "http/1.1")])
def test_a_check_offers_the_protocols_that_it_can_speak(farm, peers, authority, check, expected):
    agreed = []

    def answer(peer):
        agreed.append(peer.tls.selected_alpn_protocol())
        peer.recv(4096)
        peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    context = server_context(authority.issue(), alpn=["h2", "http/1.1"])
    server = peers.serve(over_tls(context, answer))
    farm.start(f"server {server.address}", f"tls ca={authority.path} alpn=h2,http/1.1",
               f"check {check}")
    farm.log.wait_for("up: check")
    assert agreed[0] == expected


@pytest.mark.parametrize("options", [0, ssl.OP_NO_TICKET], ids=["ticket", "session-id"])
def test_a_session_resumes_only_under_its_own_name(site, peers, authority, version, options):
    site.start(site.conf(inside=f"tls {authority.issue('a.test', 'b.test')}"))
    context = client_context(version=version)
    context.options |= options

    def visit(name, session=None):
        client = TlsPeer(peers.connect(site.address), context, name, session)
        transfer(client, client, b"ping")
        return client.tls

    for first, second in [("a.test", "a.test"), ("a.test", "b.test"), ("a.test", None),
                          (None, "a.test"), (None, None)]:
        assert visit(second, visit(first).session).session_reused == (first == second)
