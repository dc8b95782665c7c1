"""Counters, mirrors, taps, files and bandwidth limits see plain text. Real TLS programs work."""

import time

import pytest

from harness import build
from harness.addresses import port_of
from harness.control import Control
from harness.peers import echo
from harness.relay import listener_conf
from harness.services import run
from harness.streams import (
    EOF, KIB, MIB, assert_same, background, expect_end, payload, read_exactly, send_and_finish,
    transfer)
from harness.tls import TlsMode, TlsPeer, TlsRelays, client_context, over_tls, server_context
from harness.wait import wait_until


@pytest.fixture
def secure_relay(default_relay, authority):
    return TlsRelays(default_relay, authority, TlsMode("both"))


def test_counts_are_of_plain_bytes_and_exact(secure_relay):
    proxy = secure_relay(window=4 * KIB)
    client, server = proxy.link()
    for sender, receiver, size in [(client, server, 1_000_003), (server, client, 3_000_017)]:
        background(send_and_finish, sender, payload(size))
        expect_end(receiver, EOF, payload(size))
    proxy.daemon.log.wait_for("closed: done .*client_bytes=1000003 server_bytes=3000017")
    status = Control(proxy.daemon).status()
    assert sum(status["bytes"].values()) == 4_000_020
    assert status["tls"] in ("kernel", "openssl")


def test_mirrors_and_taps_see_plain_text(secure_relay, folder, tap):
    proxy = secure_relay(f"mirror file {folder}/mirrored format=raw direction=client")
    client, server = proxy.link()
    watcher = tap(proxy.daemon, "-w", folder / "tapped", "--format", "raw")
    up, down = payload(300 * KIB, seed=1), payload(300 * KIB, seed=2)
    transfer(client, server, up)
    transfer(server, client, down)
    for name, expected in [("mirrored", up), ("tapped", up + down)]:
        wait_until(lambda: (folder / name).stat().st_size >= len(expected), name)
        assert_same((folder / name).read_bytes(), expected)
    watcher.stop()


@pytest.mark.parametrize("size", [0, 100, 3 * MIB + 1])
def test_a_file_is_sent_and_ends_in_close_notify(site, peers, folder, authority, size):
    (folder / "page").write_bytes(payload(size))
    site.start(site.conf(inside=f"tls {authority.issue()}", to=f"file:{folder}/page"))
    with TlsPeer(peers.connect(site.address, window=4 * KIB), client_context()) as client:
        client.sendall(b"a request that nobody reads")
        expect_end(client, EOF, payload(size))
    site.wait_for("bytes_total", size)


def test_bandwidth_holds_and_loses_nothing(secure_relay, side):
    sender, receiver = secure_relay("bandwidth 200k/s").link().starting_with(side)
    start = time.monotonic()
    background(send_and_finish, sender, payload(120 * KIB))
    expect_end(receiver, EOF, payload(120 * KIB))
    assert time.monotonic() - start > 0.45


def test_connecting_through_reloads_loses_nothing(site, peers, authority):
    identities = [authority.issue(), authority.issue()]
    server = peers.serve(over_tls(server_context(identities[0]), echo))
    confs = [site.conf(f"upstream u {{ server {server.address}; tls ca={authority.path} }}",
                       f"tls {identity}", to="u") for identity in identities]
    site.start(confs[0])
    reloading = background(lambda: [site.reload(confs[n % 2]) for n in range(50)])
    context, clients = client_context(authority), []
    while not clients or (not reloading.done() and len(clients) < 300):
        clients.append(TlsPeer(peers.connect(site.address), context))
    reloading.result()
    for client in clients:
        send_and_finish(client, b"ping")
        expect_end(client, EOF, b"ping")


def assert_keys_update(type_line, log, plain):
    """K asks the other end to update its keys too; k does not."""
    for count, command in enumerate("KkK", 1):
        type_line(command)
        log.wait_for(r">>> .*KeyUpdate", count)
        type_line("hither")
        assert read_exactly(plain, 7) == b"hither\n"
        plain.sendall(b"thither\n")
        log.wait_for("thither", count)
    assert len(log.find(r"<<< .*KeyUpdate")) == 2


@pytest.mark.parametrize("options", [[], ["-groups", "ffdhe2048:P-256"], ["-maxfraglen", "512"]],
                         ids=["usual", "second-hello", "small-records"])
def test_s_client_and_its_key_updates(default_relay, authority, openssl, options):
    proxy = default_relay(f"tls {authority.issue()}")
    type_line, log = openssl("s_client", "-connect", proxy.address, "-CAfile", authority.path,
                             "-verify_return_error", "-verify_ip", "127.0.0.1", "-msg", *options)
    server = proxy.server.accept()
    assert_keys_update(type_line, log, server)
    # Twice, since the trace of a record may land in the middle of a line.
    server.sendall(b"a long line of text\n" * 15000 + b"the end\n" * 2)
    log.wait_for("the end$")


def test_s_server_and_its_key_updates(farm, peers, addresses, authority, openssl):
    identity, address = authority.issue(), addresses.new()
    type_line, log = openssl("s_server", "-accept", address, "-cert", identity.cert,
                             "-key", identity.key, "-msg")
    log.wait_for("ACCEPT")
    farm.start(f"server {address}", f"tls ca={authority.path}")
    client = peers.connect(farm.address)
    client.sendall(b"greetings\n")
    log.wait_for("greetings")
    assert_keys_update(type_line, log, client)


def test_renegotiation_is_refused(default_relay, authority, openssl):
    proxy = default_relay(f"tls {authority.issue()}")
    type_line, log = openssl("s_client", "-connect", proxy.address, "-tls1_2")
    proxy.server.accept()
    type_line("R")
    log.wait_for("no.renegotiation")


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_curl_to_nginx_with_tls_on_both_sides(
        spliced, services, addresses, folder, authority, version):
    identity, address = authority.issue(), addresses.new()
    nginx = services.nginx(
        f"ssl_certificate {identity.cert}; ssl_certificate_key {identity.key};"
        f"ssl_protocols TLSv{version}; dav_methods PUT; client_max_body_size 0;",
        listen_options="ssl")
    spliced.start(listener_conf(
        address, "web", listen=f"tls {identity} alpn=http/1.1",
        top=f"upstream web {{ server {nginx.address}; tls ca={authority.path} }}"))
    (folder / "sent").write_bytes(payload(8 * MIB))
    for action in (["-T", folder / "sent"], ["-o", folder / "fetched"]):
        run("curl", "-q", "-sSf", "--noproxy", "*", "--cacert", authority.path,
            "--tls-max", version, f"https://{address}/file", *action)
    assert_same((folder / "fetched").read_bytes(), payload(8 * MIB))


def test_redis_cli(spliced, services, addresses, authority):
    identity, address = authority.issue(), addresses.new()
    spliced.start(listener_conf(address, services.redis().address,
                                listen=f"tls {identity} client-ca={authority.path}"))
    command = ["redis-cli", "-h", "127.0.0.1", "-p", str(port_of(address)), "--tls",
               "--cacert", authority.path, "--cert", identity.cert, "--key", identity.key]
    assert run(*command, "setrange", "key", "999999", "!") == "1000000\n"
    assert run(*command, "getrange", "key", "0", "-1") == "\0" * 999999 + "!\n"


def test_a_build_without_openssl_relays_and_refuses_tls(spliced, site, authority):
    program = build.program("spliced-without-tls")
    assert b"SSL_new" not in program.read_bytes() and b"SSL_new" in build.program().read_bytes()
    for top, inside in [("", f"tls {authority.issue()}"),
                        (f"upstream u {{ server {site.server}; tls }}", ""),
                        (f"upstream u {{ server {site.server}; check tcp tls=on }}", "")]:
        log = spliced.run(site.conf(top, inside), args=["-t"], program=program, status=78).log
        assert log.find(r"spliced\.conf:\d+:\d+: this spliced was built without TLS"), log.tail()
    site.start(program=program)
    site.visit()
