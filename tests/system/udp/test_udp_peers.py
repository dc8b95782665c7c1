"""Real clients and servers."""

import re

from harness.zone import host


def test_dig_and_dnsperf_reach_dnsmasq(private_udp, zone, namespace, folder):
    for port in (5301, 5302):
        zone.publish(*host("a.test", "192.0.2.1"), "listen-address=127.0.0.1", "bind-interfaces",
                     port=port)
    private_udp.start("127.0.0.1:5300", "127.0.0.1:5301", "127.0.0.1:5302", workers=2,
                      bind="udp:127.0.0.1:53", listen="bind 127.0.0.1:53; datagrams request")
    for transport in ("+notcp", "+tcp"):
        assert namespace.run("dig", "-r", "@127.0.0.1", "+short", "+tries=1", transport,
                             "a.test") == "192.0.2.1\n"
    (folder / "queries").write_text("a.test A\n")
    report = namespace.run("dnsperf", "-s", "127.0.0.1", "-d", folder / "queries", "-n", "500",
                           "-c", "4", "-q", "20", "-l", "20")
    assert re.search(r"NOERROR 500 \(100", report), report
    assert all(server.log.find(r"query\[A\]") for server in zone.name_servers.values())
    assert private_udp.drops() == {}


def test_the_lines_of_one_logger_are_spread(private_udp, namespace, folder):
    servers = private_udp.servers(2)
    private_udp.start(*servers, bind="udp:127.0.0.1:514", listen="datagrams one-way")
    (folder / "lines").write_text("".join(f"line {number}\n" for number in range(20)))
    namespace.run("logger", "--udp", "--server", "127.0.0.1", "--port", "514", "--file",
                  folder / "lines")
    assert sorted(int(server.take().split()[-1])
                  for server in servers for _ in range(10)) == list(range(20))
