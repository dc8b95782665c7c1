"""The capture tools on UDP that another program captured."""

import json
import random
import struct

import pytest

from harness.capture import tshark
from harness.capture_tools import datagrams, extract, flows, grep, splicectl
from harness.packets import ACK, FIN, SYN, TCP, UDP, fragments, ip, pcap, tcp, udp, vxlan
from harness.streams import payload

OUTER = (8, 9)
CONNECTION = [ip(TCP, tcp(0, SYN)), ip(TCP, tcp(1, FIN, b"over tcp")),
              ip(TCP, tcp(0, ACK | FIN, b"", 10, (999, 2000)), hosts=(2, 1))]


@pytest.fixture
def path(folder):
    return folder / "capture"


def query(data, port=2000, version=4):
    return ip(UDP, udp(999, data, port), version)


def answer(data, port=2000, version=4):
    return ip(UDP, udp(port, data, 999), version, (2, 1))


def test_flows_and_datagrams_are_those_of_tshark(path):
    chance = random.Random(1)
    large = fragments(UDP, udp(999, payload(65527), 2000), 1200, version=6)
    chance.shuffle(large)
    path.write_bytes(pcap([
        query(b"one"), query(b"", 2001), query(b"six", version=6), answer(b"two"), query(b"one"),
        query(b"padded") + bytes(9), *large,
        *fragments(UDP, udp(999, payload(3000), 2001), 1000, 2), answer(payload(65507), 2001),
        query(b"")]))
    theirs = {}
    for number, port, data in tshark(path, "udp.stream", "udp.srcport", "udp.payload",
                                     options=("-Yudp", "-dudp.port==999,data",
                                              "-oip.check_checksum:FALSE")):
        side = "server" if port == "999" else "client"
        theirs.setdefault((f"u{number}", side), []).append(bytes.fromhex(data))
    assert {key: datagrams(path, *key) for key in theirs} == theirs
    assert [(flow["flow"], flow["transport"], flow["from_client"]["datagrams"],
             flow["from_server"]["datagrams"], flow["notes"]) for flow in flows(path)] == [
        ("u0", "udp", 4, 1, []), ("u1", "udp", 2, 1, []), ("u2", "udp", 2, 0, [])]
    assert extract(path, "u0", "client") == b"oneonepadded"


def test_udp_leaves_tcp_its_numbers_and_columns(path):
    path.write_bytes(pcap(CONNECTION))
    alone = [line.split() for line in splicectl("flows", path).stdout.splitlines()]
    path.write_bytes(pcap([query(b"over udp"), *CONNECTION]))
    mixed = [line.split() for line in splicectl("flows", path).stdout.splitlines()]
    assert [row[:-3] for row in mixed[:2]] == alone
    assert [b" ".join(row[:1] + row[-3:]) for row in mixed] == [
        b"FLOW TRANSPORT DGRAMS-IN DGRAMS-OUT", b"0 tcp - -", b"u0 udp 1 0"]
    assert (extract(path, 0, "client"), extract(path, "u0", "client")) == (b"over tcp", b"over udp")
    for flow, option, status, said in [
            ("u1", "--", 1, b"no flow u1: it has 1 for TCP, numbered from 0, and 1 for UDP"),
            ("0", "--datagrams", 2, b"needs a UDP flow"), ("u", "--", 2, b"from u0 for UDP")]:
        assert said in splicectl("extract", path, "--flow", flow, "--direction=client", option,
                                 status=status).stderr


def test_grep_stays_inside_a_datagram(path):
    path.write_bytes(pcap([query(b"nee"), query(b"dle"), query(b""), query(b"a needle."),
                           query(b"next"), answer(b"needle")]))
    assert grep(path, b"needle") == [("u0", "client", 8), ("u0", "server", 0)]
    assert splicectl("grep", "needle", path).stdout.startswith(b"%s:u0:client:8:a needle.\n" % path)
    assert json.loads(splicectl("--json", "grep", "a needle", path).stdout)["datagram"] == 3


def test_udp_in_a_tunnel_and_on_a_tunnels_port(path):
    like_vxlan = b"\x08" + bytes(40)
    path.write_bytes(pcap([
        *(ip(UDP, vxlan(query(b"inner"), vni), hosts=OUTER) for vni in (1, 2)),
        *fragments(UDP, vxlan(query(payload(900)), 1), 400, hosts=OUTER),
        ip(UDP, udp(4789, bytes(20))), ip(UDP, udp(4789, like_vxlan, 53), hosts=(2, 1)),
        *(ip(UDP, udp(4789, vxlan(packet)[8:], 53), hosts=OUTER) for packet in CONNECTION)]))
    assert [(flow["flow"], flow.get("tunnel"), flow["server_address"], flow["notes"])
            for flow in flows(path)] == [
        (0, 7, "127.0.0.2:999", []), ("u0", 1, "127.0.0.2:999", []), ("u1", 2, "127.0.0.2:999", []),
        ("u2", None, "127.0.0.2:4789", []), ("u3", None, "127.0.0.2:53", [])]
    assert datagrams(path, "u0", "client") == [b"inner", payload(900)]
    assert datagrams(path, "u3", "server") == [like_vxlan]


@pytest.mark.parametrize("lost", range(3))
def test_a_datagram_that_lacks_a_fragment_is_left_out_whole(path, lost):
    parts = fragments(UDP, udp(999, payload(500), 2000), 200)
    del parts[lost]
    path.write_bytes(pcap([query(b"before"), *parts, query(b"after")]))
    # Only the first fragment has the ports, which name the flow.
    done = splicectl("extract", path, "--flow=u0", "--direction=client", status=1 if lost else 0)
    assert done.stdout == b"beforeafter"
    assert b"lack some of their fragments: 1\n" in done.stderr
    (flow,) = flows(path)
    assert (flow["from_client"]["missing_datagrams"], flow["notes"]) == (
        (1, ["lost-fragment"]) if lost else (0, []))


def test_a_snap_length_leaves_a_gap_and_a_bad_length_is_counted(path):
    path.write_bytes(pcap([query(b"0123456789"), query(b"end"), ip(UDP, b"\0\1\0\2"),
                           ip(UDP, struct.pack(">4H", 2000, 999, 7, 0))], snap=32))
    done = splicectl("extract", path, "--flow=u0", "--direction=client", status=1)
    assert done.stdout == b"0123end"
    assert b"6 bytes are missing in 1 gap" in done.stderr and b"broken headers: 2" in done.stderr


def test_replay_says_that_it_skips_udp(path, peers, addresses):
    server = peers.listen(addresses.new())
    path.write_bytes(pcap([query(b"over udp"), *CONNECTION[:2]]))
    done = splicectl("--json", "replay", path, "--to", server.address)
    assert b"UDP flows skipped, as replay sends only TCP: 1\n" in done.stderr
    assert json.loads(done.stdout)["sent_bytes"] == len(b"over tcp")
    done = splicectl("replay", path, "--flow=u0", "--to", server.address, status=2)
    assert b"replay sends only TCP" in done.stderr
