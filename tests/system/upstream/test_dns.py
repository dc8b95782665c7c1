"""Servers from DNS, with dnsmasq as the resolver, in a network namespace of the test's own."""

import signal

import pytest

from harness.addresses import has_ipv6
from harness.control import Control
from harness.streams import EOF, RESET, transfer
from harness.wait import wait_until
from harness.zone import A_IS_ONE, A_IS_TWO, FRONT, ONE, SERVICE, THREE, TWO, host, srv


def test_addresses_of_both_families_come_and_go(zone):
    if not has_ipv6():
        pytest.skip("there is no IPv6")
    zone.serve(ONE, TWO, "[::1]:81")
    zone.publish(*A_IS_ONE)
    zone.start("server a.test:81")
    assert zone.visits(2) == {ONE: 2}
    zone.publish(*host("a.test", "127.0.0.12", "::1"))
    zone.wait_up(TWO, "[::1]:81")
    assert zone.visits(4) == {TWO: 2, "[::1]:81": 2}


def test_a_connection_outlives_its_address(zone):
    zone.peers.echo_server(ONE)
    zone.publish(*A_IS_ONE)
    zone.start("server a.test:81")
    client = zone.peers.connect(FRONT)
    transfer(client, client, b"before")
    zone.publish(*A_IS_TWO)
    wait_until(lambda: TWO in zone.servers(), "the new address")
    transfer(client, client, b"after")


def test_each_record_is_asked_for_again_at_its_own_ttl(zone):
    dnsmasq = zone.publish("host-record=short.test,127.0.0.12,1", *A_IS_ONE, srv(81), ttl=30)
    zone.start(f"server srv:{SERVICE}; server short.test:81")
    dnsmasq.log.wait_for(r"query\[A\] short.test ", count=3)
    assert len(dnsmasq.log.find(rf"query\[SRV\] {SERVICE} ")) == 1
    assert len(dnsmasq.log.find(r"query\[A\] a.test ")) == 1


def test_srv_records_give_ports_weights_and_priorities(zone):
    heavy, light, spare = (f"127.0.0.11:{port}" for port in (81, 82, 83))
    preferred = zone.serve(heavy, light, spare)[:2]
    zone.publish(*A_IS_ONE, srv(81, 1, 3), srv(82, 1, 1), srv(83, 2, 50))
    zone.start(f"server srv:{SERVICE}; check tcp interval=50ms timeout=10s")
    zone.wait_up(heavy, light, spare)
    assert zone.visits(8) == {heavy: 6, light: 2}
    for server in preferred:
        server.close()
    zone.wait_for({heavy: "down", light: "down", spare: "up"})
    assert zone.visits(2) == {spare: 2}


def test_srv_records_and_their_targets_come_and_go(zone):
    zone.publish(*A_IS_ONE, srv(81), srv(82), srv(83, target="missing.test"))
    zone.start(f"server srv:{SERVICE}")
    zone.wait_up(ONE, "127.0.0.11:82")
    zone.publish(*A_IS_TWO, *host("c.test", "127.0.0.13"), srv(81, weight=7),
                 srv(81, weight=0, target="c.test"))
    zone.wait_for({TWO: 7, THREE: 1}, "weight")
    zone.publish(f"srv-host={SERVICE}")
    zone.wait_up()
    assert zone.peers.outcome(FRONT) == (b"", RESET)


def test_the_hosts_file_comes_first_and_is_read_again(zone):
    zone.publish(*A_IS_ONE)
    zone.namespace.replace_file("/etc/hosts", "127.0.0.12 a.test\n")
    zone.start("server a.test:81")
    zone.wait_up(TWO)
    zone.namespace.replace_file("/etc/hosts", "127.0.0.13 a.test\n")
    zone.wait_up(THREE)


@pytest.mark.parametrize("top", ["", "resolver 127.0.0.1"])
def test_search_domains(zone, top):
    zone.publish(*A_IS_ONE, *host("b.test", "127.0.0.12"), srv(81))
    zone.start("server b:81; server srv:_app._tcp", top)
    zone.wait_up(ONE, TWO)


def test_answers_too_long_for_udp(zone):
    ips = [f"127.0.{1 + n // 200}.{1 + n % 200}" for n in range(300)]
    ports = range(1000, 1300)
    zone.publish(*host("many.test", *ips), *A_IS_ONE, *map(srv, ports))
    zone.start(f"server many.test:81; server srv:{SERVICE}")
    zone.wait_up(*(f"{ip}:81" for ip in ips), *(f"127.0.0.11:{port}" for port in ports))


def test_more_names_than_are_asked_for_at_once(zone):
    numbers = range(1, 201)
    zone.publish(*(f"host-record=n{n}.test,127.0.1.{n}" for n in numbers))
    zone.start(";".join(f"server n{n}.test:81" for n in numbers))
    zone.wait_up(*(f"127.0.1.{n}:81" for n in numbers))


def test_dns_is_down_at_start(zone):
    zone.serve(ONE, TWO)
    zone.start(f"server a.test:81; server {TWO}")
    assert zone.peers.outcome(FRONT) == (TWO.encode(), EOF)
    zone.daemon.log.wait_for("cannot resolve a.test")
    zone.publish(*A_IS_ONE)
    zone.wait_up(ONE, TWO)
    assert zone.visits(4) == {ONE: 2, TWO: 2}


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGSTOP], ids=["gone", "silent"])
def test_the_last_answer_stands_when_dns_dies(zone, death):
    zone.serve(ONE)
    dnsmasq = zone.publish(*A_IS_ONE, srv(81))
    zone.start(f"server srv:{SERVICE}")
    zone.wait_up(ONE)
    dnsmasq.process.send_signal(death)
    zone.daemon.log.wait_for("cannot resolve .*keeping its last answer", count=2)
    zone.reload(f"server srv:{SERVICE}")
    assert zone.visits(2) == {ONE: 2}
    zone.publish(*A_IS_TWO, srv(81))
    zone.wait_up(TWO)
    assert len(zone.daemon.log.find("cannot resolve")) == 2


def test_a_down_server_stays_down_through_a_dns_change(zone):
    zone.serve(TWO)
    zone.publish(*A_IS_ONE)
    zone.start("server a.test:81; check tcp interval=1h")
    zone.wait_for({ONE: "down"})
    # If its state were lost, a fresh check would now find it up.
    zone.serve(ONE)
    zone.publish(*A_IS_ONE, *A_IS_TWO)
    zone.wait_for({ONE: "down", TWO: "up"})
    assert zone.visits(4) == {TWO: 4}


def test_a_drain_outlasts_a_flap_in_dns(zone):
    zone.publish(*A_IS_ONE, *A_IS_TWO)
    zone.start("server a.test:81")
    zone.wait_up(ONE, TWO)
    control = Control(zone.daemon)
    control.run("server", "drain", f"{control.status()['upstreams'][0]['name']}/{ONE}")
    zone.publish(*A_IS_TWO)
    zone.wait_up(TWO)
    zone.publish(*A_IS_ONE, *A_IS_TWO)
    zone.wait_for({ONE: "draining", TWO: "up"})


def test_enable_overrides_disabled_for_new_addresses_too(zone):
    zone.publish(*A_IS_ONE)
    zone.start("server a.test:81 name=a disabled")
    zone.wait_for({ONE: "disabled"})
    zone.publish(*A_IS_TWO)
    zone.wait_for({TWO: "disabled"})
    Control(zone.daemon).run("server", "enable", "*/a")
    zone.publish(*A_IS_ONE)
    zone.wait_up(ONE)


def test_a_reload_changes_the_resolver(zone):
    zone.publish(*A_IS_ONE, ttl=30)
    zone.publish(*A_IS_TWO, port=5353, ttl=30)
    zone.start("server a.test:81")
    zone.wait_up(ONE)
    zone.reload("server a.test:81", "resolver 127.0.0.1:5354 127.0.0.1:5353")
    zone.wait_up(TWO)
    zone.reload("server a.test:81")
    zone.wait_up(ONE)


def test_a_changed_resolv_conf_needs_no_reload(zone):
    zone.publish(*host("a.other", "127.0.0.12"))
    zone.start("server a:81")
    zone.daemon.log.wait_for("cannot resolve a:")
    zone.namespace.replace_file("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch other\n")
    zone.wait_up(TWO)


def test_a_reload_leaves_a_silent_resolver_in_mid_query(zone):
    zone.publish().process.send_signal(signal.SIGSTOP)
    zone.publish(*A_IS_TWO, srv(81), port=5353)
    upstream = f"server srv:{SERVICE}"
    zone.start(f"{upstream}; server dropped.test:81")
    zone.reload(upstream, "resolver 127.0.0.1:5353")
    zone.wait_up(TWO)
