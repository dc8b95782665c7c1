"""The PROXY protocol, in and out."""

import json
import signal
from pathlib import Path

import pytest

from harness.addresses import port_of
from harness.capture import lossless
from harness.control import Control
from harness.farm import name_of
from harness.preread import (ALPN, AUTHORITY, NOOP, SIGNATURE, hello, read_header, send_apart, tlv,
                             v1, v2, v2_raw)
from harness.relay import Link, listener_conf
from harness.streams import (EOF, RESET, expect_end, read_exactly, read_to_end, reset,
                             send_and_finish)
from harness.wait import wait_until

ACCEPT = "accept-proxy from=127.0.0.1"
V4, V6 = "203.0.113.7", "2001:db8::7"
PATHS = b"/run/client".ljust(108, b"\0") + b"/run/server".ljust(108, b"\0")
CUSTOM = tlv(0xea, b"\1vpce-1") + tlv(0x05, b"id") + tlv(0xe0, b"")


@pytest.fixture
def chain(spliced, addresses, peers):
    """Starts a daemon that sends headers. Returns the daemon, its address and its server."""
    def start(version, inside=ACCEPT, bind=None, to=None, upstream=""):
        bind, server = bind or addresses.new(), None if to else peers.listen()
        top = f"upstream out {{ server {to or server.address}; send-proxy {version}; {upstream} }}"
        return spliced.start(listener_conf(bind, "out", listen=inside, top=top)), bind, server
    return start


def passed_on(client, server, sent, payload=b"payload"):
    """The header that the server gets. Exactly the payload must follow it."""
    send_and_finish(client, sent + payload)
    with client, server.accept() as peer:
        header = read_header(peer)
        expect_end(peer, EOF, payload)
    return header


def own(write, client):
    (source, port), (destination, to_port) = client.getsockname()[:2], client.getpeername()[:2]
    return write(source, destination, (port, to_port))


@pytest.mark.parametrize("out", [v1, v2])
def test_addresses_pass_between_the_versions(chain, peers, out):
    _, bind, server = chain(out.__name__)
    longest = "ffff:" * 7 + "ffff"
    for write in v1, v2:
        for words in (V4,), (V6,), (longest, longest, (65535, 65535)), (V4, V4, (0, 0)):
            assert passed_on(peers.connect(bind), server, write(*words)) == out(*words)
        mapped = write(f"::ffff:{V4}", "::ffff:192.0.2.99")
        assert passed_on(peers.connect(bind), server, mapped) == out(V4)
        mixed = f"::ffff:{V4}", V6
        assert passed_on(peers.connect(bind), server, write(*mixed)) == out(*mixed)


def test_a_header_that_names_nobody_leaves_the_connections_own_addresses(chain, peers):
    _, bind, server = chain("v1")
    for header in [b"PROXY UNKNOWN\r\n", b"PROXY UNKNOWN ".ljust(105, b"x") + b"\r\n",
                   v2_raw(0x20, 0), v2_raw(0x20, 0x11, v2(V4)[16:]), v2_raw(0x20, 0xff, b"junk"),
                   v2_raw(0x21, 0), v2_raw(0x21, 0, b"junk"), v2_raw(0x21, 0x12, v2(V4)[16:])]:
        client = peers.connect(bind)
        expected = own(v1, client)
        assert passed_on(client, server, header) == expected, header


@pytest.mark.parametrize("out, of_unix_client, of_unix_header", [
    (v1, b"PROXY UNKNOWN\r\n", b"PROXY UNKNOWN\r\n"),
    (v2, v2_raw(0x21, 0x31, bytes(216)), v2_raw(0x21, 0x31, PATHS))], ids=["v1", "v2"])
def test_clients_of_each_kind(chain, peers, addresses, out, of_unix_client, of_unix_header):
    port, unix = port_of(addresses.new("ipv6")), addresses.new("unix")
    _, _, server = chain(out.__name__, f"bind {unix}; accept-proxy from=127.0.0.9", f"*:{port}")
    for host in "127.0.0.3", "[::1]":
        client = peers.connect(f"{host}:{port}")
        expected = own(out, client)
        assert passed_on(client, server, b"") == expected
    assert passed_on(peers.connect(unix), server, b"") == of_unix_client
    trusted = peers.connect(f"127.0.0.1:{port}", source="127.0.0.9")
    assert passed_on(trusted, server, v2_raw(0x21, 0x31, PATHS)) == of_unix_header


def test_only_listed_sources_are_believed(chain, peers, addresses):
    unix = addresses.new("unix")
    _, bind, server = chain("v1", f"bind {unix}; accept-proxy from=127.0.1.0/24,127.0.0.5,unix")
    for source in "127.0.1.255", "127.0.0.5":
        assert passed_on(peers.connect(bind, source=source), server, v2(V4)) == v1(V4)
    assert passed_on(peers.connect(unix), server, v2(V4)) == v1(V4)
    stranger = peers.connect(bind, source="127.0.2.0")
    expected = own(v1, stranger)
    assert passed_on(stranger, server, b"", payload=v1(V4) + b"x") == expected
    # A second header is payload too.
    assert passed_on(peers.connect(unix), server, v1(V4), payload=v1(V6)) == v1(V4)


def test_tlvs_are_passed_on_under_a_new_checksum(chain, peers):
    _, bind, server = chain("v2")
    sent = v2(V6, tlvs=tlv(NOOP, b"pad") + CUSTOM, checksum=True)
    assert passed_on(peers.connect(bind), server, sent) == v2(V6, tlvs=CUSTOM, checksum=True)


def test_the_name_and_protocol_of_a_hello_are_added(chain, peers):
    _, bind, server = chain("v2", f"{ACCEPT}; route sni=a.test to=out")
    old = tlv(AUTHORITY, b"old") + tlv(ALPN, b"old")
    sent = v2(V4, tlvs=old + CUSTOM, checksum=True)
    assert passed_on(peers.connect(bind), server, sent, hello("A.test", [b"h2", b"x"])) == v2(
        V4, tlvs=CUSTOM + tlv(ALPN, b"h2") + tlv(AUTHORITY, b"a.test"), checksum=True)
    assert passed_on(peers.connect(bind), server, sent, hello()) == sent
    full = v2(V4, tlvs=tlv(0xe1, bytes(65535 - 12 - 3)))
    assert passed_on(peers.connect(bind), server, full, hello("a.test")) == full


def test_a_bad_header_is_refused_and_reaches_no_server(chain, peers):
    daemon, bind, server = chain("v1")
    summed = v2(V4, checksum=True)
    bad = [b"GET / HTTP/1.1\r\n", hello("a.test"),
           v1(V4, ports=(65536, 1)), v1(V4)[:-2] + b"\n", summed[:-1] + bytes([summed[-1] ^ 1]),
           v2(V4, tlvs=b"\xe0\0\2x"), v2_raw(0x22, 0), v2_raw(0x21, 0x11, bytes(11)),
           v2_raw(0x21, 0, tlv(3, b"oops"))]
    for count, header in enumerate(bad, 1):
        client = peers.connect(bind)
        client.sendall(header)
        expect_end(client, RESET)
        assert daemon.close_reason(count) == "bad-proxy-header", header
    assert daemon.log.find(r"warn: listen main: bad PROXY header from 127.0.0.1:\d+: the conn")
    send_and_finish(peers.connect(bind), SIGNATURE)
    assert daemon.close_reason(len(bad) + 1) == "handshake-aborted"
    assert passed_on(peers.connect(bind), server, v1(V4)) == v1(V4)


@pytest.mark.parametrize("header", [v1(V6), v2(V6, tlvs=CUSTOM, checksum=True)], ids=["v1", "v2"])
def test_a_header_split_at_every_offset(chain, peers, header):
    _, bind, server = chain("v1")
    splits = [[header[:at], header[at:]] for at in range(1, len(header))]
    for *first, last in [*splits, [bytes([byte]) for byte in header]]:
        client = peers.connect(bind)
        send_apart(client, [*first, b""])
        assert passed_on(client, server, last) == v1(V6)


def test_a_split_header_in_every_mode(relay, peers):
    proxy = relay(ACCEPT)
    client = peers.connect(proxy.address)
    send_apart(client, [v2(V4)[:14], v2(V4)[14:] + b"first"])
    link = Link(client, proxy.server.accept())
    assert read_exactly(link.server, 5) == b"first"
    link.exchange(200_000)
    assert Control(proxy.daemon).connections("--client", V4)


def test_the_header_does_not_wait_for_a_silent_client(chain, peers):
    _, bind, server = chain("v2", "")
    client, peer = peers.connect(bind), server.accept()
    assert read_header(peer) == own(v2, client)
    send_and_finish(peer, b"220 hello")
    expect_end(client, EOF, b"220 hello")


def test_the_words_of_a_server_that_leaves_before_the_header_arrive(chain, peers):
    # With its queue full, the server leaves the daemon's first SYN unanswered.
    server = peers.listen(backlog=0)
    peers.connect(server.address)
    daemon, bind, _ = chain("v1", "", to=server.address, upstream="retries 0")
    client = peers.connect(bind)
    wait_until(lambda: daemon.extra_descriptors() == 2, "the dial")
    Control(daemon).status()
    with daemon.paused():
        server.accept()
        peer = server.accept()
        peer.sendall(b"too many connections")
        reset(peer)
    expect_end(client, RESET, b"too many connections")


def test_logs_and_captures_show_the_real_address(default_relay, peers, folder):
    log, capture = folder / "access.log", folder / "capture.pcapng"
    proxy = default_relay(f"{ACCEPT}; mirror file {capture}", top=f"access-log {log} format=json")
    cases = [(v1(V4), f"{V4}:4321", "192.0.2.99:443"),
             (v2(V6), f"[{V6}]:4321", "[2001:db8::99]:443"),
             (v2(V6, "::ffff:192.0.2.99"), f"[{V6}]:4321", "192.0.2.99:443")]
    for count, header in enumerate([case[0] for case in cases] + [v2_raw(0x21, 0x31, PATHS)], 1):
        client = peers.connect(proxy.address)
        send_and_finish(client, header + b"data")
        with proxy.server.accept() as peer:
            expect_end(peer, EOF, b"data")
        assert proxy.daemon.close_reason(count) == "done"
    proxy.daemon.stop()
    lines = sorted(map(json.loads, log.read_text().splitlines()), key=lambda line: line["id"])
    assert [(line["client_address"], line["listener_address"], line["client_bytes"])
            for line in lines[:3]] == [(*case[1:], 4) for case in cases]
    flows = lossless(capture)
    assert {flow.source for flow in flows} >= {case[1] for case in cases}
    assert [flow.streams["client"].data for flow in flows] == [b"data"] * 4


def test_the_real_address_is_hashed(spliced, addresses, peers):
    bind = addresses.new()
    servers = "; ".join(f"server {peers.named_server(name).address}" for name in "abc")
    spliced.start(listener_conf(bind, "pool", listen=ACCEPT,
                                top=f"upstream pool {{ balance hash client; {servers} }}"))

    def reached(header=b"", source=None):
        with peers.connect(bind, source=source) as client:
            client.sendall(header)
            return name_of(client)

    hosts = [f"127.0.5.{number}" for number in range(1, 31)]
    direct = [reached(source=host) for host in hosts]
    assert [reached(v1(host)) for host in hosts] == direct and len(set(direct)) > 1


@pytest.mark.parametrize("upstream, options, expected", [
    ("send-proxy v2", "", "v2"), ("send-proxy v1", "", "v1"), ("", "send-proxy=v2", "v2"),
    ("send-proxy v2", "send-proxy=off", ""), ("send-proxy v2", "port=PORT", ""),
    ("send-proxy v2", "port=PORT send-proxy=v1", "v1")])
def test_checks_send_the_header(farm, peers, addresses, upstream, options, expected):
    server = peers.listen()
    check = "check http /ok " + options.replace("PORT", str(port_of(server.address)))
    farm.start(f"server {addresses.new() if 'PORT' in options else server.address} name=s",
               f"{upstream}\n{check} interval=1h")
    peer = server.accept()
    header = {"": b"", "v2": v2_raw(0x20, 0),
              "v1": v1("127.0.0.1", "127.0.0.1", (peer.getpeername()[1], port_of(server.address)))}
    start = header[expected] + b"GET /ok "
    assert read_exactly(peer, len(start)) == start
    peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    farm.wait_for(s="up")


def haproxy(services, address, lines):
    conf = ("global\n nbthread 1\n maxconn 50\ndefaults\n timeout client 20s\n timeout server 20s\n"
            f" timeout connect 20s\nlisten main\n{lines}\n")
    service = services.start(["haproxy", "-db", "-f", "conf"], address, {"conf": conf})
    wait_until(service.accepts, "HAProxy to listen")


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("program", ["haproxy", "nginx"])
def test_real_programs_read_our_headers(chain, services, addresses, peers, program, version):
    if program == "nginx":
        to = services.nginx('return 200 "$proxy_protocol_addr $proxy_protocol_port '
                            '$proxy_protocol_server_addr";',
                            listen_options="proxy_protocol").address
    else:
        to = addresses.new()
        haproxy(services, to, f" mode http\n bind {to} accept-proxy\n http-request return status"
                ' 200 content-type text/plain lf-string "%[src] %[src_port] %[dst]"')
    _, bind, _ = chain(version, to=to, upstream="check http / interval=1h")
    for source, destination in (V4, "192.0.2.1"), (V6, "2001:db8::1"):
        client = peers.connect(bind)
        # HAProxy verifies the checksum, which changes as the padding is dropped.
        client.sendall(v2(source, destination, tlvs=CUSTOM + tlv(NOOP, b"x"), checksum=True)
                       + b"GET / HTTP/1.0\r\n\r\n")
        assert read_to_end(client)[0].endswith(f"\r\n\r\n{source} 4321 {destination}".encode())


@pytest.mark.parametrize("kind", ["ipv4", "ipv6"])
@pytest.mark.parametrize("sender", ["nginx", "send-proxy",
                                    "send-proxy-v2 proxy-v2-options crc32c,unique-id"])
def test_we_read_the_headers_of_real_programs(chain, services, addresses, peers, sender, kind):
    back, front = peers.serve(lambda peer: peer.sendall(read_header(peer))), addresses.new(kind)
    _, bind, _ = chain("v1", to=back.address)
    if sender == "nginx":
        module = Path("/usr/lib/nginx/modules/ngx_stream_module.so")
        if not module.exists():
            pytest.skip("nginx's stream module is not installed")
        conf = (f"load_module {module}; daemon off; master_process off; pid nginx.pid; events {{}}"
                f"stream {{ server {{ listen {front}; proxy_pass {bind}; proxy_protocol on; }} }}")
        service = services.start(["nginx", "-p", ".", "-e", "stderr", "-c", "conf"], front,
                                 {"conf": conf})
        wait_until(service.accepts, "nginx to listen")
    else:
        haproxy(services, front, f" bind {front.replace('[', '').replace(']', '')}\n"
                f" unique-id-format id\n server spliced {bind} {sender}")
    client = peers.connect(front, source="127.0.0.77" if kind == "ipv4" else None)
    assert read_header(client) == own(v1, client)


def test_a_client_from_before_send_proxy_was_turned_on_is_named(spliced, addresses, peers):
    port, server = port_of(addresses.new("ipv6")), peers.listen()

    def conf(version):
        return listener_conf(f"*:{port}", "out", listen="route protocol=ssh to=out",
                             top=f"upstream out {{ server {server.address}; "
                                 f"send-proxy {version} }}")
    daemon = spliced.start(conf("off"))
    client = peers.connect(f"127.0.0.1:{port}")
    wait_until(lambda: Control(daemon).connections(), "the client to be accepted")
    daemon.conf_path.write_text(conf("v1"))
    daemon.signal(signal.SIGHUP)
    daemon.log.wait_for("reloaded")
    expected = own(v1, client)
    assert passed_on(client, server, b"") == expected
