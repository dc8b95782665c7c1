"""Health checks of servers that speak TLS."""

import contextlib
import re

import pytest

from harness.addresses import port_of
from harness.farm import assert_alive
from harness.peers import echo
from harness.streams import RESET, expect_end, read_to_end
from harness.tls import Authority, TlsPeer, over_tls, server_context

OFTEN = "interval=20ms timeout=20s"


@pytest.fixture
def secured(peers, authority):
    """Makes the conf's line for a server that demands a certificate, and then gives its name."""
    def make(name, trusts, version="1.3", tickets=2):
        context = server_context(authority.issue(), trusts=trusts, version=version)
        context.num_tickets = tickets

        def greet(peer):
            peer.sendall(name.encode())
            echo(peer)
        return f"server {peers.serve(over_tls(context, greet)).address} name={name}"
    return make


@pytest.mark.parametrize("version, tickets, check", [
    ("1.2", 2, "tcp"), ("1.3", 2, "tcp"), ("1.3", 0, "tcp"), ("1.3", 2, "tcp close=fin"),
    ("1.3", 2, 'script { send "?" }'), ("1.3", 2, 'script { expect "a" }')])
def test_a_check_finds_that_our_certificate_is_refused(farm, secured, authority, folder, version,
                                                       tickets, check):
    kind, _, rest = check.partition(" ")
    farm.start(secured("b", Authority(folder, "other"), version),
               secured("a", authority, version, tickets),
               f"tls ca={authority.path} {authority.issue()}", f"check {kind} {OFTEN} {rest}")
    farm.wait_for(a="up", b="down")
    assert re.search("unknown ca", farm.each("reason")["b"], re.I)
    assert farm.visit(4) == "aaaa"


@pytest.mark.parametrize("has_certificate", [True, False])
@pytest.mark.parametrize("request_", [b"", b"x" * 100_000], ids=["silent", "sending"])
def test_without_a_check_one_refusal_sidelines_a_server(farm, peers, secured, authority, folder,
                                                        has_certificate, request_):
    farm.start(secured("b", Authority(folder, "other")), secured("a", None), "balance first",
               f"tls ca={authority.path} {authority.issue() if has_certificate else ''}")
    client = peers.connect(farm.address)
    with contextlib.suppress(ConnectionError):
        client.sendall(request_)
        assert read_to_end(client) == (b"", RESET)
    farm.log.wait_for("server b .* is down: it refused our TLS certificate")
    farm.wait_for(b="down")
    assert farm.visit(3) == "aaa"


def test_a_wrong_file_in_place_of_the_right_one_closes_nothing(farm, secured, authority, folder):
    farm.start(secured("a", None), f"tls ca={authority.path}", f"check tcp {OFTEN} fall=1",
               "on-down close")
    client = farm.hold("a")
    authority.path.write_bytes(Authority(folder, "other").path.read_bytes())
    for how in "reload", "upgrade":
        assert "certificate not accepted" in farm.control.run(how).stderr
        assert_alive(client)


@pytest.mark.parametrize("has_check", [False, True])
def test_a_refusal_of_a_renewed_certificate_closes_nothing(farm, peers, secured, authority, folder,
                                                           has_check):
    lines = [secured("a", authority), secured("b", None), "balance first", "on-down close"]
    if has_check:
        lines.append(f"check http / port={farm['c'].check_port} {OFTEN}")
    farm.start(*lines, f"tls ca={authority.path} {authority.issue()}")
    client = farm.hold("a")
    farm.wait_for(b="up")
    farm.reload(*lines, f"tls ca={authority.path} {Authority(folder, 'other').issue()}")
    with contextlib.suppress(ConnectionError):
        assert read_to_end(peers.connect(farm.address)) == (b"", RESET)
    farm.wait_for(a="down")
    assert farm.visit(1) == "b"
    assert_alive(client)


def test_a_renewal_does_not_suspend_a_check_that_uses_no_tls(farm, secured, authority):
    farm.start(secured("a", None), f"tls ca={authority.path}", "on-down close",
               f"check http / port={farm['c'].check_port} {OFTEN}")
    client = farm.hold("a")
    farm["c"].answering.clear()
    authority.path.write_bytes(authority.path.read_bytes() + b"\n")
    assert farm.control.run("reload").stderr == ""
    farm["c"].status = 503
    farm["c"].answering.set()
    expect_end(client, RESET)


@pytest.mark.parametrize("host, tls, options, expected", [
    ("127.0.0.1", "tls verify=off", "tls=no-verify name=Db.Example", "db.example"),
    ("127.0.0.1", "tls verify=off name=db.example", "", "db.example"),
    ("localhost", "tls verify=off", "", "localhost"),
    ("127.0.0.1", "tls verify=off name=db.example", "host=other", "other"),
    ("127.0.0.1", "tls verify=off", "", "127.0.0.1:PORT")])
def test_an_https_checks_host_is_its_sni(farm, peers, authority, host, tls, options, expected):
    server = peers.listen()
    port = port_of(server.address)
    farm.start(f"server {host}:{port}", tls, f"check http / interval=1d {options}")
    with TlsPeer(server.accept(), server_context(authority.issue())) as peer:
        assert f"\r\nHost: {expected}\r\n".replace("PORT", str(port)) in peer.recv(4096).decode()
