"""Address families, CNAME records, search domains and slow names, with a scripted name server."""

import pytest

from harness.conf import run, with_upstream
from harness.control import Control
from harness.dns import TYPE_A, TYPE_AAAA
from harness.streams import EOF
from harness.wait import wait_until
from harness.zone import FRONT, ONE, SERVICE, THREE, TWO, host, srv

SIX, OTHER_SIX = "[fd00::1]:81", "[fd00::2]:81"
BOTH = ["127.0.0.11", "fd00::1"]
BY_NAME, BY_SERVICE = "server a.test:81", f"server srv:{SERVICE}"


@pytest.fixture
def dns(zone, name_server):
    """Knows a.test in both families, also as the target of SERVICE."""
    name_server.records["a.test"] = BOTH
    name_server.services[SERVICE] = [("a.test", 81)]
    return name_server


def search(zone, *lines):
    zone.namespace.replace_file("/etc/resolv.conf", "\n".join(["nameserver 127.0.0.1", *lines, ""]))


@pytest.mark.parametrize("kind, fault, line", [
    (TYPE_A, "servfail", BY_SERVICE), (TYPE_A, "malformed", BY_NAME), (TYPE_A, "silent", BY_NAME),
    (TYPE_AAAA, "refused", BY_NAME)])
def test_each_family_keeps_its_own_last_answer(zone, dns, kind, fault, line):
    zone.start(line)
    zone.wait_up(ONE, SIX)
    dns.faults["a.test", kind] = fault
    dns.records["a.test"] = ["127.0.0.12", "fd00::2"]
    zone.wait_up(*([ONE, OTHER_SIX] if kind == TYPE_A else [TWO, SIX]))
    if fault != "silent":
        zone.daemon.log.wait_for("warn: the A+ query for a.test.? failed: .*keeping its last")
        dns.faults.clear()
        zone.wait_up(TWO, OTHER_SIX)
        zone.daemon.log.wait_for("resolved a.test")


def test_a_familys_last_answer_outlasts_a_reload_and_an_upgrade(zone, dns):
    zone.start(BY_SERVICE)
    zone.wait_up(ONE, SIX)
    dns.faults["a.test", TYPE_A] = "servfail"
    zone.reload(BY_SERVICE)
    Control(zone.daemon).upgrade()
    dns.records["a.test"] = ["fd00::2"]
    zone.wait_up(ONE, OTHER_SIX)


@pytest.mark.parametrize("faults", [{}, {("a.test", TYPE_A): "servfail"}], ids=["alone", "failing"])
def test_a_family_that_is_removed_goes_but_the_last_one_stays(zone, dns, faults):
    zone.start(BY_NAME)
    zone.wait_up(ONE, SIX)
    dns.faults |= faults
    dns.records["a.test"] = ["127.0.0.11"]
    zone.wait_up(ONE)
    if faults:
        return
    dns.records["a.test"] = []
    dns.faults["a.test", TYPE_AAAA] = "servfail"
    zone.daemon.log.wait_for("cannot resolve a.test")
    assert zone.servers() == {ONE: "up"}


def test_a_silent_family_does_not_hold_back_the_other(zone, dns):
    search(zone, "search other test")
    dns.faults = {("a.other", TYPE_AAAA): "silent", ("a.test", TYPE_AAAA): "silent"}
    zone.serve(ONE)
    zone.start("server a:81")
    assert zone.peers.outcome(FRONT) == (ONE.encode(), EOF)
    assert not zone.daemon.log.find("query for a failed|cannot resolve")


def test_clients_wait_for_the_family_that_their_server_line_needs(zone, dns):
    dns.delays["a.test", TYPE_A] = 0.4
    zone.serve(ONE)
    zone.start(f"{BY_NAME} family=ipv4 }}\nupstream other {{ {BY_NAME}")
    assert zone.peers.outcome(FRONT) == (ONE.encode(), EOF)


@pytest.mark.parametrize("line", [BY_NAME, BY_SERVICE])
def test_family_chooses_the_addresses_and_the_queries(zone, dns, line):
    dns.ttl = 30
    zone.start(f"{line} family=ipv4")
    zone.wait_up(ONE)
    assert dns.counts["a.test", TYPE_AAAA] == 0
    zone.reload(f"{line} family=ipv6")
    zone.wait_up(SIX)
    zone.reload(line)
    zone.wait_up(ONE, SIX)


@pytest.mark.parametrize("line, message", [
    ("127.0.0.1:80 family=ipv6", "family=ipv6 rules out this server, whose address is IPv4"),
    ("[::1]:80 family=ipv4", "family=ipv4 rules out this server, whose address is IPv6"),
    ("unix:/run/a family=ipv4", "family= has no use with a unix socket")])
def test_family_must_fit_the_address(conf, line, message):
    assert message in conf.error(with_upstream(f"server {line}"))


def test_family_may_agree_with_the_address(conf):
    assert "family=ipv6" in conf.printed(with_upstream("server [::1]:80 family=ipv6"))


@pytest.mark.parametrize("is_recursive", [True, False], ids=["whole", "piecemeal"])
def test_cname_records_are_followed_and_their_ttl_counts(zone, dns, is_recursive):
    dns.ttl, dns.is_recursive = 30, is_recursive
    dns.records |= {"b.test": ["127.0.0.12"], "c.test": ["127.0.0.13"]}
    dns.services["_next._tcp.test"] = [("c.test", 81)]
    dns.aliases = {"www.test": ("middle.test", 30), "middle.test": ("a.test", 1),
                   "_www._tcp.test": (SERVICE, 1)}
    zone.start("server www.test:81; server srv:_www._tcp.test family=ipv4")
    wait_until(lambda: len(Control(zone.daemon).status()["upstreams"][0]["servers"]) == 3, "all")
    dns.aliases |= {"middle.test": ("b.test", 1), "_www._tcp.test": ("_next._tcp.test", 1)}
    zone.wait_up(TWO, THREE)


@pytest.mark.parametrize("is_recursive", [True, False], ids=["whole", "piecemeal"])
def test_a_loop_of_cname_records_is_refused(zone, dns, is_recursive):
    dns.is_recursive = is_recursive
    dns.aliases = {"x.test": ("y.test", 1), "y.test": ("x.test", 1)}
    zone.start("server x.test:81; server srv:y.test")
    for name in "x.test", "srv:y.test":
        zone.daemon.log.wait_for(f"cannot resolve {name}: its CNAME records form a loop")


def test_the_hosts_file_knows_srv_targets_and_hides_dns(zone, dns):
    zone.namespace.replace_file(
        "/etc/hosts", "127.0.0.1 localhost\n127.0.0.12 A.test\n127.0.0.13 b.test a.test\n")
    dns.services[SERVICE].append(("localhost", 82))
    zone.start(f"{BY_SERVICE} family=ipv4")
    zone.wait_up(TWO, THREE, "127.0.0.1:82")
    assert set(dns.questions) == {SERVICE}


def test_both_families_come_from_one_search_domain(zone, dns):
    search(zone, "search none first test")
    dns.records |= {"a.first": ["127.0.0.12"], "b.first": [], "b.test": ["127.0.0.13"]}
    dns.delays["a.first", TYPE_A] = 0.2
    zone.start("server a:81; server B:81")
    zone.wait_up(TWO, THREE)
    assert "a.test" not in dns.questions


def test_a_failure_does_not_lead_to_the_next_search_domain(zone, dns):
    search(zone, "search first test")
    dns.records["a.first"] = ["127.0.0.12"]
    dns.faults["a.first", TYPE_A] = "servfail"
    zone.start("server a:81")
    zone.daemon.log.wait_for("cannot resolve a:")
    assert "a.test" not in dns.questions


@pytest.mark.parametrize("name, lines, prefix, tried", [
    ("x.y", ["search one two."], [], ["x.y", "x.y.one", "x.y.two"]),
    ("x.y", ["search old", "domain\tone # note", "options rotate ndots:2"], [], ["x.y.one", "x.y"]),
    ("x.y.", ["search one", "options ndots:5"], [], ["x.y"]),
    ("x", ["search ."], [], ["x"]),
    ("x.y", ["search one"], ["env", "LOCALDOMAIN=two", "RES_OPTIONS=ndots:3"], ["x.y.two", "x.y"]),
])
def test_the_order_of_search_domains(zone, dns, name, lines, prefix, tried):
    search(zone, *lines)
    daemon = zone.launcher.start(zone.conf(f"server {name}:81"),
                                 prefix=[*zone.namespace.prefix, *prefix])
    daemon.log.wait_for("cannot resolve")
    assert list(dict.fromkeys(dns.questions)) == tried


def test_an_srv_target_that_changes_its_case_keeps_its_servers(zone, dns):
    zone.start(BY_SERVICE)
    zone.wait_up(ONE, SIX)
    dns.delays["a.test", TYPE_A] = 0.1
    dns.services[SERVICE] = [("A.TEST", 81), ("A.TEST", 82)]
    wait_until(lambda: "127.0.0.11:82" in zone.servers(), "the new record")
    assert not zone.daemon.log.find("no longer has")


def test_no_answer_is_cached_beyond_a_second_look(zone, dns):
    """c-ares 1.31 and later would keep the AAAA answer for its TTL."""
    dns.ttl = 3600
    dns.faults["a.test", TYPE_A] = "servfail"
    zone.start(BY_NAME)
    zone.wait_up(SIX)
    dns.records["a.test"] = ["fd00::2"]
    zone.wait_up(OTHER_SIX)


def test_a_slow_name_resolves_beside_quick_ones(zone, dns):
    """From quick answers, c-ares 1.32 and later learn a timeout of 250 ms."""
    zone.start(BY_SERVICE)
    zone.wait_up(ONE, SIX)
    dns.records["slow.test"] = ["127.0.0.12"]
    dns.delays["slow.test", TYPE_A] = 0.7
    zone.reload(f"{BY_SERVICE}; server slow.test:81")
    zone.wait_up(ONE, SIX, TWO)


def test_silent_names_hold_back_no_other_name_start_or_reload(zone, dns):
    """If silent names filled the limit on queries, other names would wait for them to time out."""
    dns.records["b.test"] = BOTH[1:]
    for begin, name, expected in (zone.start, "a", [ONE, SIX]), (zone.reload, "b", [SIX]):
        silent = [f"{name}{number}.test" for number in range(100)]
        dns.faults |= {(each, TYPE_A): "silent" for each in silent}
        begin("".join(f"server {each}:81 family=ipv4\n" for each in silent)
              + f"server {name}.test:81")
        zone.wait_up(*expected)
        assert not zone.daemon.log.find(f"cannot resolve {name}")


def assert_series_are_unique(zone):
    with zone.peers.connect("127.0.0.1:9100") as scraper:
        scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        body = scraper.makefile().read().partition("\n\n")[2]
    series = [line.rpartition(" ")[0] for line in body.splitlines() if line[0] != "#"]
    assert any(each.startswith("spliced_server_state") for each in series)
    assert len(series) == len(set(series))


@pytest.mark.parametrize("records, lines, expected", [
    ([srv(81, 2, 9), srv(81, 1, 3)], BY_SERVICE,
     [("a.test.:81", 3, True), ("a.test.:81", 9, False)]),
    ([srv(81), srv(81, target="b.test")], f"{BY_SERVICE} name=app", [("app", 1, True)] * 2),
    ([srv(81)], f"server a.test.:81 backup weight=7; {BY_SERVICE}; server {ONE} name=plain",
     [("a.test.:81", 7, False), ("a.test.:81", 1, True), ("plain", 1, True)]),
    ([], "server a.test:81; server b.test:81", [("a.test:81", 1, True), ("b.test:81", 1, True)]),
], ids=["priorities", "targets", "lines", "names"])
def test_a_server_that_is_listed_twice_has_series_of_its_own(zone, records, lines, expected):
    zone.publish(*host("a.test", "127.0.0.11"), *host("b.test", "127.0.0.11"), *records)
    zone.start(lines, "metrics 127.0.0.1:9100")

    def servers():
        return [(server["name"], server["weight"], server["active"])
                for server in Control(zone.daemon).status()["upstreams"][0]["servers"]]

    wait_until(lambda: servers() == expected, lambda: f"{expected}, not {servers()}")
    assert_series_are_unique(zone)


@pytest.mark.parametrize("lines, count", [
    ("tls", 1), ("tls; check tcp tls=on", 1), ("check tcp tls=on", 1),
    ("tls verify=off; check http / tls=on", 1), ("tls name=db.test; check tcp tls=on", 0),
    ("tls verify=off; check tcp", 0), ("check tcp name=db.test", 0), ("check tcp tls=no-verify", 0),
])
def test_verifying_an_srv_target_needs_a_name(conf, lines, count):
    result = run("-t", "-c", conf.write("srv.conf", with_upstream(f"{BY_SERVICE}; {lines}")))
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("warning: without name=, a certificate is verified") == count
