"""A UDP shadow gets whole datagrams or none, and the real traffic does not notice it."""

import socket

import pytest

from harness import metrics
from harness.addresses import port_of
from harness.streams import events, payload
from harness.udp_site import UdpSite, address_of
from harness.wait import wait_until

MODES = ["session", "request", "one-way"]
LARGEST = 65507


@pytest.fixture
def udp(spliced, addresses, peers):
    return UdpSite(spliced, addresses, peers)


@pytest.fixture
def shadow(udp):
    return udp.listen()


def conf(udp, shadow, mode="session", options="", *, pool="", server="", top="", **more):
    return udp.conf(f"datagrams {mode}\nmirror shadow pool {options}",
                    f"{top}\nupstream pool {{\nserver {address_of(shadow)} {server}\n{pool}\n}}",
                    **more)


def stats(udp):
    [own] = udp.control.ask({"command": "status"})["shadows"]
    return own | {"closed": {reason: count for reason, count in own["closed"].items() if count}}


def wait_for_stats(udp, **expected):
    wait_until(lambda: stats(udp).items() >= expected.items(),
               lambda: f"{expected}, not {stats(udp)}")


def received(peer):
    """The datagrams that have arrived."""
    found = []
    while events(peer):
        found.append(peer.recv(65536))
    return found


def header(client, bind):
    """The PROXY header of a datagram between two IPv4 addresses."""
    return (b"\r\n\r\n\0\r\nQUIT\n\x21\x12\0\x0c" + socket.inet_aton(client.getsockname()[0])
            + socket.inet_aton("127.0.0.1") + client.getsockname()[1].to_bytes(2, "big")
            + port_of(bind).to_bytes(2, "big"))


@pytest.mark.parametrize("mode", MODES)
def test_it_gets_each_datagram_whole_and_its_answers_are_discarded(udp, shadow, mode):
    udp.start(conf(udp, shadow, mode))
    client, sent = udp.client(), [b"first", b"", payload(LARGEST), b"last"]
    for data in sent:
        real_source = udp.send(client, data)
        copy, source = shadow.recvfrom(65536)
        assert copy == data and source != real_source
        shadow.sendto(b"from the shadow", source)
        if mode != "one-way":
            udp.server.sendto(b"real", real_source)
            assert client.recv(100) == b"real"
    size = sum(map(len, sent))
    wait_for_stats(udp, bytes=size, dropped_bytes=0, failed=0, connections=int(mode == "session"),
                   closed={} if mode == "session" else {"done": 4})
    assert received(client) == received(shadow) == []
    assert metrics.total(udp.metrics, "spliced_shadow_bytes_total") == size
    assert metrics.total(udp.metrics, "spliced_bytes_total", direction="client") == size
    assert udp.counts("spliced_datagrams_total", "direction")["client"] == 4
    assert udp.counts("spliced_datagrams_dropped_total", "reason") == {}


@pytest.mark.parametrize("mode, sources", [("session", 5), ("request", 1), ("one-way", 1)])
def test_only_sessions_get_sockets_of_their_own(udp, shadow, mode, sources):
    udp.start(conf(udp, shadow, mode, workers=1))
    for _ in range(5):
        udp.send(udp.client(), b"data")
    assert len({shadow.recvfrom(100)[1] for _ in range(5)}) == sources


def test_it_ends_with_its_session_and_frees_its_socket(udp, shadow):
    udp.start(conf(udp, shadow))
    udp.daemon.set_baseline()
    udp.exchange(udp.client())
    udp.control.run("kill", "--all")
    udp.reload(conf(udp, shadow, "session idle-timeout=100ms"))
    udp.send(udp.client(), b"67")
    wait_for_stats(udp, closed={"aborted": 1, "done": 1}, connections=0, bytes=7)
    udp.daemon.wait_for_baseline()


@pytest.mark.parametrize("mode, copies, closed", [
    ("session", [b"1234"], {"cut": 1}),
    ("one-way", [b"1234", b"567", b"8", b"123456"], {"done": 4, "cut": 1})])
def test_first_never_cuts_a_datagram(udp, shadow, mode, copies, closed):
    udp.start(conf(udp, shadow, mode, "first=6"))
    client = udp.client()
    for data in b"1234", b"567", b"8", b"123456", b"1234567":
        udp.send(client, data)
    wait_for_stats(udp, closed=closed, bytes=len(b"".join(copies)), dropped_bytes=0)
    assert received(shadow) == copies


@pytest.mark.parametrize("mode", ["session", "one-way"])
def test_client_and_sample_select(udp, shadow, mode):
    udp.start(conf(udp, shadow, mode, "client=127.0.0.9/32 sample=50%"))
    for _ in range(40):
        udp.send(udp.client("127.0.0.9"), b"inside")
        udp.send(udp.client(), b"outside")
    selected = stats(udp)["selected"]
    assert 8 <= selected <= 32
    wait_for_stats(udp, bytes=len(b"inside") * selected)
    assert received(shadow) == [b"inside"] * selected


@pytest.mark.parametrize("mode, once", [("session", ""), ("session", "once"), ("request", "")])
def test_it_sends_the_proxy_header_of_its_own_upstream(udp, shadow, mode, once):
    udp.start(conf(udp, shadow, mode, pool=f"send-proxy v2 {once}"))
    client = udp.client("127.0.0.9")
    own = header(client, udp.address)
    udp.send(client, b"one")
    udp.send(client, b"two")
    assert [shadow.recv(100), shadow.recv(100)] == [own + b"one", (b"" if once else own) + b"two"]


def test_a_datagram_that_is_too_large_with_its_header_is_dropped_alone(udp, shadow):
    udp.start(conf(udp, shadow, pool="send-proxy v2"))
    client = udp.client()
    udp.send(client, payload(LARGEST))
    udp.send(client, b"small")
    assert shadow.recv(65536) == header(client, udp.address) + b"small"
    wait_for_stats(udp, bytes=5, dropped_bytes=LARGEST, connections=1)
    assert udp.counts("spliced_datagrams_dropped_total", "reason") == {}


@pytest.mark.parametrize("mode", ["session", "one-way"])
def test_it_follows_the_dialled_port(udp, addresses, mode):
    other = addresses.new()
    shadows = {bind: udp.listen(f"127.0.0.2:{port_of(bind)}") for bind in (udp.address, other)}
    udp.start(udp.conf(f"bind udp:{other}\ndatagrams {mode}\nmirror shadow 127.0.0.2:*", workers=1))
    for bind, shadow in shadows.items():
        udp.send(udp.client(to=bind), bind.encode())
        assert shadow.recv(100) == bind.encode()


@pytest.mark.parametrize("has_answered, reason", [(False, "connect-failed"), (True, "reset")])
def test_a_dead_shadow_server_ends_only_the_shadow(udp, shadow, has_answered, reason):
    udp.start(conf(udp, shadow))
    client = udp.client()
    source = udp.exchange(client)
    shadow_source = shadow.recvfrom(100)[1]
    if has_answered:
        shadow.sendto(b"answer", shadow_source)
        metrics.wait_for_total(udp.metrics, "spliced_server_connects_total", 1, upstream="pool",
                               result="success")
    shadow.close()
    udp.exchange(client)
    wait_for_stats(udp, closed={reason: 1}, failed=1)
    assert udp.exchange(client, b"1234567") == source
    assert stats(udp)["dropped_bytes"] == 7
    assert udp.counts("spliced_datagrams_dropped_total", "reason") == {}


def test_a_dead_server_of_a_one_way_shadow_counts_against_that_server(udp, shadow):
    udp.start(conf(udp, shadow, "one-way"))
    shadow.close()
    udp.send(udp.client(), b"message")
    metrics.wait_for_total(udp.metrics, "spliced_server_connects_total", 1, upstream="pool",
                           result="failure")
    udp.send(udp.client(), b"message")
    assert udp.counts("spliced_datagrams_dropped_total", "reason") == {}


def test_it_never_queues_and_leaves_a_disabled_server(udp, shadow):
    udp.start(conf(udp, shadow, server="name=one max-connections=1"))
    first, second = udp.client(), udp.client()
    udp.exchange(first, b"shadowed")
    udp.exchange(second, b"not")
    wait_for_stats(udp, closed={"no-server": 1}, connections=1, dropped_bytes=3)
    udp.control.run("server", "disable", "pool/one", "--wait")
    udp.exchange(first)
    wait_for_stats(udp, closed={"no-server": 1, "evicted": 1}, connections=0)
    assert received(shadow) == [b"shadowed"]


def test_shadows_stay_within_their_descriptors(udp, shadow):
    udp.start(conf(udp, shadow, workers=1), prefix=["prlimit", "--nofile=256"])
    limit = udp.control.status()["max_shadows"]
    assert 0 < limit < 30
    for _ in range(limit + 2):
        udp.exchange(udp.client())
    wait_for_stats(udp, connections=limit, closed={"limit": 2})
    udp.control.run("kill", "--all")
    udp.exchange(udp.client())
    wait_for_stats(udp, connections=1, failed=2)


def test_shadows_leave_the_local_ports_to_real_sessions(spliced, namespace):
    namespace.run("sh", "-c", "echo 40000 40063 >/proc/sys/net/ipv4/ip_local_port_range")

    def bound(port):
        peer = namespace.peers.adopt(namespace.new_socket(socket.AF_INET, socket.SOCK_DGRAM))
        peer.bind(("127.0.0.1", port))
        return peer

    server, shadow = bound(81), bound(82)
    daemon = spliced.start("workers 1; drain-timeout 0s\nlisten main { bind udp:127.0.0.1:8000; "
                           "to 127.0.0.1:81; mirror shadow 127.0.0.1:82 }", prefix=namespace.prefix)
    for port in range(9000, 9000 + 64 * 7 // 8):
        bound(port).sendto(b"data", ("127.0.0.1", 8000))
        assert server.recv(100) == b"data"
    daemon.stop()
    assert len(received(shadow)) == 64 // 16


@pytest.mark.parametrize("mode", ["session", "one-way"])
def test_a_reload_affects_only_new_sessions(udp, shadow, mode):
    udp.start(conf(udp, shadow, mode))
    old = udp.client()
    udp.send(old, b"before")
    udp.reload(udp.conf(f"datagrams {mode}"))
    udp.send(old, b"after")
    udp.send(udp.client(), b"new")
    udp.daemon.stop()
    assert received(shadow) == [b"before", b"after"][:2 if mode == "session" else 1]


@pytest.mark.parametrize("mode, copies, closed", [
    ("session", [b"before", b"new"], {"upgrade": 1}),
    ("one-way", [b"before", b"after", b"new"], {"done": 3})])
def test_an_upgrade_ends_open_shadows_and_keeps_the_counts(udp, shadow, mode, copies, closed):
    udp.start(conf(udp, shadow, mode))
    old = udp.client()
    udp.send(old, b"before")
    udp.control.upgrade()
    udp.send(old, b"after")
    udp.send(udp.client(), b"new")
    wait_for_stats(udp, closed=closed, bytes=len(b"".join(copies)))
    assert received(shadow) == copies
