"""Sessions in every state go on through an upgrade, and through one that is rolled back."""

import fcntl

import pytest

from harness import process, quic
from harness.tls import TlsPeer, client_context
from harness.udp import exchange, header, traffic


@pytest.fixture(params=["upgrade", "rollback"])
def replace(request, udp, folder, addresses):
    """Executes the program again. A rollback is caused by a capture file that is locked."""
    def roll_back():
        udp.daemon.allow_errors("upgrade failed")
        conf = udp.daemon.conf_path.read_text()
        udp.daemon.conf_path.write_text(f"""{conf}
            listen last {{ bind {addresses.new()}; to pool; mirror file {folder}/locked }}""")
        with (folder / "locked").open("w") as capture:
            fcntl.flock(capture, fcntl.LOCK_EX)
            assert "could not start" in udp.control.ask({"command": "upgrade"})["error"]
        udp.daemon.conf_path.write_text(conf)

    return roll_back if request.param == "rollback" else lambda: udp.control.upgrade()


@pytest.mark.parametrize("mode", ["session", "session; coalesce 0.2ms", "request", "one-way"])
def test_nothing_is_lost_under_traffic(udp, replace, mode):
    server = udp.server()
    udp.start(server, listen=f"datagrams {mode}", workers=2)
    with traffic([udp.client() for _ in range(8)], server, answers=mode != "one-way") as sources:
        for _ in range(2):
            replace()
    assert not mode.startswith("session") or all(len(seen) == 1 for seen in sources)
    assert udp.drops() == {} and not server.has_data()


def test_a_session_keeps_its_header_counts_limits_and_its_way_to_move(udp, replace):
    first, second = udp.servers(2)
    udp.start(first, second, upstream="balance first; send-proxy v2 once",
              listen="accept-proxy from=127.0.0.1; max-connections 9 per-client=1")
    client, sent = udp.client(), header("192.0.2.1")
    client.send(sent + b"1")
    assert first.take() == sent + b"1"
    source = first.sender
    replace()
    client.send(sent + b"2")
    assert (first.take(), first.sender) == (b"2", source)
    client.send(header("192.0.2.1", ports=(1, 2)))
    udp.wait_for_drops(client_limit=1)
    udp.control.run("server", "disable", "pool/a")
    client.send(sent + b"3")
    assert second.take() == sent + b"3"
    [row] = udp.control.connections()
    assert (row["id"], row["from_client"]["datagrams"]) == (1, 3)


def test_a_request_keeps_its_count_of_responses(udp, replace):
    server = udp.server()
    udp.start(server, listen="datagrams request responses=2 timeout=1m")
    client = udp.client()
    exchange(client, server)
    replace()
    server.answer(b"last")
    assert client.take() == b"last" and udp.reasons() == ["done"]


def test_a_session_that_waits_for_a_server_keeps_its_datagrams_in_order(udp, replace):
    server = udp.server()
    udp.start(f"{server.address} max-connections=1", upstream="queue-timeout 1m", workers=2)
    exchange(udp.client(), server)
    client = udp.client()
    for data in (b"1", b""):
        client.send(data)
    udp.wait_for_sessions(2)
    replace()
    client.send(b"3")
    udp.control.run("kill", "--id", 1)
    assert [server.take() for _ in range(3)] == [b"1", b"", b"3"]
    assert [row["id"] for row in udp.control.connections()] == [2]


@pytest.mark.parametrize("old, new", [("listen main", "listen renamed"), ("udp:", ""),
                                      ("to pool", "to pool; datagrams one-way")])
def test_a_waiting_session_whose_listener_changes_harms_no_other(udp, old, new):
    server = udp.server()
    udp.start(f"{server.address} max-connections=1", upstream="queue-timeout 1m")
    client = udp.client()
    before = exchange(client, server)
    udp.client().send(b"waiting")
    udp.wait_for_sessions(2)
    udp.daemon.conf_path.write_text(udp.daemon.conf_path.read_text().replace(old, new))
    udp.daemon.allow_errors("1 connections could not be taken over")
    udp.control.upgrade()
    assert exchange(client, server) == before
    assert udp.status()["finishers"] == []


def test_a_session_goes_on_with_a_hello_that_is_half_read(udp, replace):
    other, named = udp.servers(2)
    udp.start(other, listen=f"route sni=a.test to={named.address}")
    client, sent = udp.client(), quic.QuicClient().initials(quic.client_hello("a.test", size=2000))
    client.send(sent[-1])
    udp.wait_for_sessions(1)
    replace()
    for data in sent[:-1]:
        client.send(data)
    assert [named.take() for _ in sent] == sent[-1:] + sent[:-1]


def test_one_way_datagrams_that_wait_for_a_check_are_kept(udp, replace):
    server, checked = udp.servers(2)
    udp.start(f"{server.address} check-port={checked.getsockname()[1]}", listen="datagrams one-way",
              upstream='check script transport=udp timeout=20s { send "up?"; expect "yes" }')
    client = udp.client()
    for data in (b"1", b""):
        client.send(data)
    checked.take()
    replace()
    client.send(b"3")
    checked.take()
    checked.take_all()
    checked.answer(b"yes")
    assert [server.take() for _ in range(3)] == [b"1", b"", b"3"]


def test_a_finisher_keeps_no_udp_socket(udp, peers, addresses, authority):
    server, secure = udp.server(), addresses.new()
    udp.start(server, top=f"""listen secure {{
        bind {secure}; to {peers.echo_server().address}; tls {authority.issue()} }}""")
    client, stream = udp.client(), TlsPeer(peers.connect(secure), client_context())
    before = exchange(client, server)
    stream.sendall(b"x")
    assert stream.recv(1) == b"x"
    udp.control.upgrade()
    assert exchange(client, server) == before
    with open("/proc/net/udp") as table:
        sockets = {f"socket:[{line.split()[9]}]" for line in table}
    for finisher in udp.status()["finishers"]:
        assert not sockets & set(process.descriptors(finisher["pid"]).values())
