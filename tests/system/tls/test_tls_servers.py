"""Speaking TLS to servers, for traffic and for health checks."""

import ssl
import time

import pytest

from harness.addresses import port_of
from harness.farm import name_of
from harness.peers import echo
from harness.streams import RESET, reset, transfer
from harness.tls import VERSIONS, Authority, TlsPeer, client_context, over_tls, server_context

FAST = "interval=50ms timeout=20s rise=1 fall=1"


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def seen():
    """The peers of serve() that completed a handshake."""
    return []


@pytest.fixture
def serve(peers, seen):
    """Starts a TLS server that sends "a" and echoes, and returns its line for an upstream."""
    def greet(peer):
        seen.append(peer)
        peer.sendall(b"a")
        echo(peer)

    return lambda context: f"server {peers.serve(over_tls(context, greet)).address} name=a"


def restart(farm, *lines):
    """After a reload, a changed check would have to pass before it could take a server down."""
    farm.daemon.stop()
    farm.start(*lines)


def assert_turned_away(farm, peers, reason):
    assert peers.outcome(farm.address) == (b"", RESET)
    farm.log.wait_for(reason)


@pytest.mark.parametrize("option, sent_name", [("", None), ("name=DB.test", "db.test")],
                         ids=["by-ip", "by-name"])
def test_a_server_is_verified(farm, serve, seen, folder, authority, version, option, sent_name):
    identity = Authority(folder, "middle", authority).issue(sent_name or "127.0.0.1")
    context, names = server_context(identity, version=version), []
    context.sni_callback = lambda _, name, __: names.append(name)
    farm.start(serve(context), f"tls ca={authority.path} {option}")
    assert farm.visit() == "a"
    assert (seen[0].tls.version(), names) == (f"TLSv{version}", [sent_name])


@pytest.mark.parametrize("names, life, options, reason", [
    (["other.test"], 60, "ca={ca} name=db.test", "hostname mismatch"),
    (["d*.db.test"], 60, "ca={ca} name=db.db.test", "hostname mismatch"),
    (["localhost", "127.0.0.2"], 60, "ca={ca}", "IP address mismatch"),
    (["127.0.0.1"], -60, "ca={ca}", "certificate has expired"),
    (["127.0.0.1"], 60, "ca={other}", "unable to get local issuer certificate"),
    (["127.0.0.1"], 60, "", "unable to get local issuer certificate"),
], ids=["name", "partial-wildcard", "ip", "expired", "other-ca", "system-ca"])
def test_a_wrong_certificate_needs_verify_off(
        farm, peers, serve, seen, folder, authority, names, life, options, reason):
    server = serve(server_context(authority.issue(*names, life=life)))
    options = options.format(ca=authority.path, other=Authority(folder, "other").path)
    farm.start(server, f"tls {options}")
    assert_turned_away(farm, peers, f"certificate not accepted: {reason}")
    restart(farm, server, f"tls {options}", f"check tcp {FAST}")
    farm.wait_for(a="down")
    assert not seen
    farm.reload(server, "tls verify=off", f"check tcp {FAST}")
    farm.wait_for(a="up")
    assert farm.visit() == "a"


def test_the_systems_authorities_are_the_default(spliced, farm, serve, authority):
    conf = farm.conf(serve(server_context(authority.issue())), "tls")
    spliced.start(conf, env={"SSL_CERT_FILE": str(authority.path)})
    assert farm.visit() == "a"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_old_version_is_refused(farm, peers, serve, authority):
    context = server_context(authority.issue())
    context.minimum_version, context.maximum_version = ssl.TLSVersion.TLSv1, ssl.TLSVersion.TLSv1_1
    context.set_ciphers("ALL:@SECLEVEL=0")
    server = serve(context)
    farm.start(server, "tls verify=off")
    assert_turned_away(farm, peers, "TLS handshake failed: .*protocol")
    restart(farm, server, f"check tcp tls=no-verify {FAST}")
    farm.wait_for(a="down")


def test_a_failed_or_silent_handshake_is_retried_on_another_server(farm, peers, serve, authority):
    farm.start(f"server {peers.named_server('not TLS at all').address}",
               f"server {peers.listen().address}", serve(server_context(authority.issue())),
               f"tls ca={authority.path}", "balance first", "connect-timeout 1s")
    client = peers.connect(farm.address)
    client.sendall(b"early")
    assert name_of(client) == "a"
    assert name_of(client) == "e"


def test_a_client_certificate_is_shown(farm, peers, serve, seen, authority, version):
    ours = authority.issue("proxy.test")
    server = serve(server_context(authority.issue(), trusts=authority, version=version))
    farm.start(server, f"tls ca={authority.path}")
    assert_turned_away(farm, peers, "alert (handshake failure|certificate required)")
    farm.reload(server, f"tls ca={authority.path} {ours}")
    assert farm.visit() == "a"
    assert [peer.certificate() for peer in seen] == [ours.der]


def test_sessions_resume_but_not_past_new_settings(
        farm, peers, serve, seen, folder, authority, version):
    server = serve(server_context(authority.issue(), version=version))
    farm.start(server, f"tls ca={authority.path}")
    assert farm.visit(3) == "aaa"
    assert [peer.tls.session_reused for peer in seen] == [False, True, True]
    assert farm.total("tls_resumed_total", peer="server") == 2
    held = farm.hold("a")
    farm.reload()
    assert farm.visit(2) == "aa" and seen[-1].tls.session_reused
    farm.reload(server, f"tls ca={Authority(folder, 'other').path}")
    assert_turned_away(farm, peers, "certificate not accepted")
    transfer(held, held, b"still here")


def test_a_session_ends_with_the_servers_certificate(farm, peers, serve, seen, authority):
    context = server_context(authority.issue())
    farm.start(serve(context), f"tls ca={authority.path}")
    identity, expiry = authority.issue(life=3), time.time() + 3
    context.load_cert_chain(identity.cert, identity.key)
    assert farm.visit(2) == "aa" and seen[-1].tls.session_reused
    time.sleep(max(expiry + 0.1 - time.time(), 0))
    assert_turned_away(farm, peers, "certificate has expired")


def test_the_protocol_agreed_with_the_client_is_offered_on(site, peers, serve, seen, authority):
    identity = authority.issue()
    server = serve(server_context(identity, alpn=["h2", "http/1.1"]))
    site.start(site.conf(f"upstream pool {{ {server}; tls ca={authority.path} }}",
                         f"tls {identity} alpn=h2,http/1.1", to="pool"))
    for offer in (["http/1.1"], ["h2"], []):
        assert name_of(TlsPeer(peers.connect(site.address), client_context(alpn=offer))) == "a"
    assert [peer.tls.selected_alpn_protocol() for peer in seen] == ["http/1.1", "h2", None]


def test_a_script_check_speaks_tls_as_the_traffic_does(farm, serve, authority, version):
    server = serve(server_context(authority.issue(), trusts=authority, version=version))
    lines = [server, f"tls ca={authority.path} {authority.issue()}"]
    script = f'check script {FAST} {{ send "{"x" * 40000}ping"; expect "ping" fail="%s" }}'
    farm.start(*lines, script % "never")
    farm.wait_for(a="up")
    restart(farm, *lines, script % "ax")
    farm.wait_for(a="down")


def test_a_check_on_another_port_is_plain_unless_told(farm, peers, serve, authority):
    context = server_context(authority.issue())
    lines = [serve(context), f"tls ca={authority.path}"]
    farm.start(*lines, f"check http /health port={farm['b'].check_port} {FAST}")
    farm.wait_for(a="up")
    restart(farm, *lines, f"check http /health port={farm['b'].check_port} tls=on {FAST}")
    farm.wait_for(a="down")
    port = port_of(peers.serve(over_tls(context, answer_with(lambda: 200))).address)
    farm.reload(*lines, f"check http /health port={port} tls=on {FAST}")
    farm.wait_for(a="up")


def answer_with(status):
    def answer(peer):
        if peer.recv(4096).startswith(b"GET /"):
            # The answer and close_notify in one segment, and then no FIN to wake the reader.
            reply = f"HTTP/1.1 {status()} X\r\n\r\n".encode()
            peer.raw.sendall(peer.encrypt(reply, finish=True))
            peer.recv(1)
    return answer


def test_an_https_check_under_passthrough(farm, peers, authority, version):
    """As in front of kube-apiserver: clients bring their own TLS, and /readyz is on the same
    port."""
    identity, status = authority.issue("kubernetes"), [200]
    context = server_context(identity, version=version)
    context.verify_mode = ssl.CERT_OPTIONAL
    server = f"server {peers.serve(over_tls(context, answer_with(lambda: status[0]))).address}"
    check = f"check http /readyz {FAST}"
    farm.start(f"{server} name=a", f"{check} ca={authority.path} name=kubernetes")
    client = TlsPeer(peers.connect(farm.address), client_context(authority))
    assert client.certificate() == identity.der
    reset(client.raw)
    assert farm.total("tls_sessions_total") == 0
    status[0] = 500
    farm.wait_for(a="down")
    status[0] = 200
    farm.wait_for(a="up")
    restart(farm, f"{server} name=a", f"{check} ca={authority.path}")
    farm.wait_for(a="down")
    farm.reload(f"{server} name=a", f"{check} tls=no-verify")
    farm.wait_for(a="up")
