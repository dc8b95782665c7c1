"""TLS termination: versions, certificates, ALPN and resumption."""

import ssl
import time

import pytest

from harness.control import Control
from harness.streams import EOF, expect_end, read_to_end, transfer
from harness.tls import VERSIONS, Authority, TlsPeer, client_context
from harness.wait import wait_until


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def start(site):
    """Starts the site with these lines in its listener."""
    return lambda *lines: site.start(site.conf(inside="\n".join(lines)))


@pytest.fixture
def visit(site, peers):
    """Connects a client that has had four bytes echoed."""
    def connect(context, name=None, session=None):
        client = TlsPeer(peers.connect(site.address), context, name, session)
        transfer(client, client, b"ping")
        return client
    return connect


def refusal(visit, *args):
    """Returns the alert.

    Under TLS 1.3 it may follow the client's handshake, and the reset may arrive first.
    """
    with pytest.raises((ssl.SSLError, ConnectionError)) as caught:
        visit(*args)
    return str(caught.value)


@pytest.mark.parametrize("use_rsa", [False, True], ids=["ecdsa", "rsa"])
def test_a_chain_is_served(start, visit, folder, authority, version, use_rsa):
    start(f"tls {Authority(folder, 'middle', authority).issue(use_rsa=use_rsa)}")
    assert visit(client_context(authority, version=version)).tls.version() == f"TLSv{version}"


def test_one_file_may_hold_certificate_and_key(start, visit, authority):
    identity = authority.issue()
    identity.cert.write_text(identity.key.read_text() + identity.cert.read_text())
    start(f"tls cert={identity.cert}")
    assert visit(client_context(authority)).certificate() == identity.der


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_old_versions_and_weak_ciphers_are_refused(site, start, visit, authority):
    start(f"tls {authority.issue(use_rsa=True)}")
    old, weak = client_context(), client_context(version="1.2")
    old.minimum_version, old.maximum_version = ssl.TLSVersion.TLSv1, ssl.TLSVersion.TLSv1_1
    old.set_ciphers("ALL:@SECLEVEL=0")
    weak.set_ciphers("kRSA:SHA1")
    assert "PROTOCOL_VERSION" in refusal(visit, old)
    # The log line is rate-limited, so wait for it before another worker can take its place.
    site.daemon.log.wait_for("client 127.0.0.1:.*TLS handshake failed: unsupported protocol")
    assert "HANDSHAKE_FAILURE" in refusal(visit, weak)
    assert site.total("tls_sessions_total") == 0


def test_a_failed_handshake_reaches_no_server_and_harms_no_other_client(
        default_relay, peers, authority):
    proxy = default_relay(f"tls {authority.issue()}; handshake-timeout 1s", workers=1)
    good = TlsPeer(peers.connect(proxy.address), client_context())
    server = proxy.server.accept()
    for count, (words, reason) in enumerate([(b"GET / HTTP/1.1\r\n\r\n", "tls-failed"),
                                             (b"\x16\x03\x01\x02", "handshake-timeout")], 1):
        client = peers.connect(proxy.address)
        client.sendall(words)
        read_to_end(client)
        assert proxy.daemon.close_reason(count) == reason
        transfer(good, server, b"still here")
    assert not proxy.daemon.log.find(r"closed: .* server=127")


def test_the_name_chooses_the_certificate(start, visit, authority, version):
    default, wild, exact = (authority.issue(*names) for names in [
        ["default.test"], ["*.shop.test"], ["pay.shop.test", "Other.Test"]])
    start(f"tls {default}", f"tls {wild}", f"tls {exact}")
    for name, identity in [(None, default), ("unknown.test", default), ("shop.test", default),
                           ("www.shop.test", wild), ("pay.shop.test", exact),
                           ("PAY.shop.test.", exact), ("other.test", exact)]:
        assert visit(client_context(version=version), name).certificate() == identity.der, name


def test_a_reload_renews_the_certificate_and_connections_live_on(site, start, visit, authority):
    old, new = authority.issue(), authority.issue()
    start(f"tls {old}")
    before = visit(client_context())
    new.cert.rename(old.cert)
    assert "does not match" in str(site.try_reload(site.conf(inside=f"tls {old}")))
    site.daemon.allow_errors("does not match", "reload")
    assert visit(client_context()).certificate() == old.der
    new.key.rename(old.key)
    site.reload(site.conf(inside=f"tls {old}"))
    assert visit(client_context()).certificate() == new.der
    site.reload(site.conf())
    site.visit()
    transfer(before, before, b"still here")


def test_a_handshake_outlives_the_conf_that_it_began_under(site, start, peers, authority):
    identity = authority.issue()
    start(f"tls {identity}")
    raw = peers.connect(site.address)
    wait_until(lambda: Control(site.daemon).status()["connections"], "the client to be accepted")
    site.reload(site.conf(inside=f"tls {authority.issue()}"))
    client = TlsPeer(raw, client_context())
    transfer(client, client, b"ping")
    assert client.certificate() == identity.der


def test_client_ca_admits_only_its_own_clients(site, start, visit, folder, authority, version):
    staff = Authority(folder, "staff")
    start(f"tls {authority.issue()} client-ca={staff.path}")
    visit(client_context(identity=staff.issue(), version=version))
    refusal(visit, client_context(identity=staff.issue(life=-60), version=version))
    # The log line is rate-limited, so wait for it before another worker can take its place.
    site.daemon.log.wait_for("certificate not accepted: certificate has expired")
    for identity in [authority.issue(), None]:
        refusal(visit, client_context(identity=identity, version=version))
    assert site.total("tls_sessions_total") == 1


def test_no_name_that_a_wildcard_routes_gets_round_its_client_ca(
        start, visit, peers, authority, version):
    """In a route `*.` spans several labels, but in a certificate only one."""
    start(f"tls {authority.issue('www.test')}",
          f"tls {authority.issue('*.staff.test')} client-ca={authority.path}",
          f"route sni=*.staff.test to={peers.echo_server().address}")
    for name in ("a.staff.test", "a.b.staff.test", "A.STAFF.TEST."):
        refusal(visit, client_context(version=version), name)
        visit(client_context(identity=authority.issue(), version=version), name)


def test_alpn_is_agreed_in_our_order_and_routed(site, start, visit, peers, authority, version):
    start(f"tls {authority.issue()} alpn=h2,http/1.1",
          f"route alpn=h2 to={peers.named_server('two').address}",
          f"route sni=named.test to={peers.named_server('named').address}")
    for offer, name, agreed, answer in [(["http/1.1", "h2"], None, "h2", b"two"),
                                        (["http/1.1"], "named.test", "http/1.1", b"named"),
                                        ([], "named.test", None, b"named")]:
        client = TlsPeer(peers.connect(site.address), client_context(version=version, alpn=offer),
                         name)
        assert client.tls.selected_alpn_protocol() == agreed
        expect_end(client, EOF, answer)
    assert "alert" in refusal(visit, client_context(version=version, alpn=["imap"]))


def test_sessions_resume_until_the_certificate_changes(site, start, visit, authority, version):
    line, context = f"tls {authority.issue()}", client_context(version=version)
    start(line)
    client = visit(context)
    for _ in range(2):
        client = visit(context, None, client.wait_for_ticket())
        assert client.tls.session_reused
        site.reload(site.conf(inside=line))
    site.wait_for("tls_resumed_total", 2, peer="client")
    site.reload(site.conf(inside=f"tls {authority.issue()}"))
    assert not visit(context, None, client.wait_for_ticket()).tls.session_reused


@pytest.mark.parametrize("has_tickets", [True, False], ids=["ticket", "session-id"])
def test_a_session_does_not_resume_past_client_ca(
        site, start, visit, authority, version, has_tickets):
    public, context = authority.issue("www.test"), client_context(version=version)
    if not has_tickets:
        context.options |= ssl.OP_NO_TICKET
    start(f"tls {public}", f"tls {authority.issue('staff.test')} client-ca={authority.path}")
    client = visit(context, "www.test")
    assert visit(context, "www.test", client.tls.session).tls.session_reused
    refusal(visit, context, "staff.test", visit(context, "www.test").tls.session)
    client = visit(context, "www.test")
    site.reload(site.conf(inside=f"tls {public} client-ca={authority.path}"))
    refusal(visit, context, "www.test", client.tls.session)


def test_a_session_ends_with_its_client_certificate(start, visit, authority):
    start(f"tls {authority.issue()} client-ca={authority.path}")
    identity, expiry = authority.issue(life=5), time.time() + 5
    sessions = {}
    for version, options in [("1.3", 0), ("1.2", 0), ("1.2", ssl.OP_NO_TICKET)]:
        context = client_context(identity=identity, version=version)
        context.options |= options
        client = visit(context, None, visit(context).tls.session)
        assert client.tls.session_reused
        sessions[context] = client.tls.session
    time.sleep(max(expiry + 0.1 - time.time(), 0))
    for context, session in sessions.items():
        refusal(visit, context, None, session)


@pytest.mark.parametrize("line", ["tls {}", "}}\nupstream u {{ server 127.0.0.1:1; tls {}"],
                         ids=["listen", "upstream"])
def test_unusable_files_fail_the_check_with_their_location(spliced, site, folder, authority, line):
    good, locked = authority.issue(), authority.issue(passphrase=b"secret")
    (folder / "junk").write_text("junk")
    ca = "client-ca" if line.startswith("tls") else "ca"
    for options, complaint in [
            (f"cert={good.cert} key={authority.issue().key}", "does not match the certificate"),
            (f"cert={good.cert} key={authority.issue(use_rsa=True).key}", "does not match"),
            (locked, "has a passphrase"),
            (f"cert={good.cert} key={folder}/missing", "missing: No such file"),
            (f"cert={good.cert} key={folder}/junk", "junk holds no usable private key"),
            (f"cert={good.cert}", "holds no usable private key"),
            (f"cert={folder}/junk key={good.key}", "junk holds no usable certificate"),
            (f"cert={folder} key={good.key}", "not a regular file"),
            (f"{good} {ca}={folder}/junk", "junk holds no usable certificate")]:
        conf = site.conf(inside=line.format(options))
        number = conf[:conf.index(str(options))].count("\n") + 1
        log = spliced.run(conf, args=["-t"], status=78).log
        assert log.find(rf"spliced\.conf:{number}:\d+: .*{complaint}"), log.tail()


def test_a_missing_ca_fails_the_check_even_without_verification(spliced, site, folder):
    line = f"}}\nupstream u {{ server 127.0.0.1:1; tls verify=off ca={folder}/missing"
    assert spliced.run(site.conf(inside=line), args=["-t"], status=78).log.find("No such file")


def test_the_check_warns_of_a_name_in_two_certificates(spliced, site, authority):
    lines = [authority.issue("a.test", "A.test"), authority.issue("*.a.test"),
             authority.issue("b.test", "a.test", use_rsa=True), authority.issue("c.test")]
    log = spliced.run(site.conf(inside="\n".join(f"tls {line}" for line in lines)), args=["-t"]).log
    assert len(log.find("warning")) == 1
    assert log.find("warning: this line is not used for a.test")


@pytest.mark.parametrize("routes, way_in", [
    ("", "no name"),
    ("route sni=staff.test to={0}", None),
    ("route sni=staff.test client=10.0.0.0/8 to={0}", "no name"),
    ("route sni=*.test to={0}", r"(\*|www)\.test"),
    ("route sni=staff.test to={0}; route sni=old.test to={0}", "old.test"),
    ("route sni=staff.test to={0}; route client=10.0.0.0/8 to={0}", "no name"),
    ("route sni=staff.test to={0}; fallback {0}", "no name"),
    ("route sni=staff.test to={0}; fallback 127.0.0.1:2", None),
    ("route sni=staff.test to={0}; route client=10.0.0.0/8 to=127.0.0.1:2", None)])
def test_the_check_warns_of_a_way_round_client_ca(spliced, site, authority, routes, way_in):
    lines = (f"tls {authority.issue('www.test')}; {routes.format('127.0.0.1:1')}\n"
             f"tls {authority.issue('staff.test')} client-ca={authority.path}")
    log = spliced.run(site.conf(inside=lines), args=["-t"]).log
    assert len(log.find("warning")) == bool(way_in), log.tail()
    assert not way_in or log.find(f"asks for {way_in} can reach .* without a certificate")
