"""Every build can load the stored state of each format. Never regenerate those fixtures."""

import contextlib
import json
import re
import socket

import pytest

from harness import state
from harness.build import SOURCE
from harness.handover import ACTIVATED, FIXTURE, UDP_FIXTURE, UDP_SERVER, Handover
from harness.preread import hello, v2
from harness.relay import Link
from harness.streams import (EOF, MIB, events, expect_end, payload, read_exactly, read_to_end,
                             send_and_finish, transfer)
from harness.udp import header
from harness.wait import wait_until

METRICS = "127.0.0.1:9000"
DOCUMENT = SOURCE / "docs/upgrade-state.md"


@pytest.fixture
def old(spliced, namespace, services, folder):
    finisher = services.start(["sleep", "600"])
    with contextlib.closing(Handover(spliced, namespace, folder, finisher.process.pid)) as made:
        # Checks get no answer, and the name server is dead.
        for port in (91, 92):
            made.peers.listen(f"127.0.0.1:{port}")
        yield made
        end_finisher(made)


def end_finisher(old):
    report = old.fields("connection", id=10) | {"closed": "1", "client.offset": "16"}
    with contextlib.suppress(OSError), old.far["finisher"] as channel:
        channel.send(state.write([("connection", report)]))
        # What is left unread would turn the close into a reset.
        while events(channel) and channel.recv(4096):
            pass


def link(old, number, server="server"):
    return Link(old.far[number, "client"], old.far[number, server])


def servers(old, field):
    return {f"{upstream['name']}/{server['address'].removeprefix('127.0.0.')}": server[field]
            for upstream in old.control.status()["upstreams"] for server in upstream["servers"]}


def assert_streams_go_on(old):
    assert read_exactly(old.far[2, "server"], 360) == b"a line that waits\n" * 20
    assert read_exactly(old.far[3, "server"], 360) == payload(360)
    for number in (2, 3):
        link(old, number).exchange(MIB)
    send_and_finish(old.far[4, "server"], b"answer")
    expect_end(old.far[4, "client"], EOF, b"answer")
    expect_end(old.far[9, "client"], EOF, payload(MIB)[4096:])


def test_streams_go_on(old, folder):
    old.start()
    assert json.loads(read_to_end(old.far["caller"])[0])["connections"] == 10
    assert_streams_go_on(old)
    wait_until(lambda: '"id":4' in (folder / "access.log").read_text(), "the access log")
    lines = [json.loads(line) for line in (folder / "access.log").read_text().splitlines()]
    assert [(line["client_bytes"], line["server_bytes"], line["server"], line["reason"])
            for line in lines if line["id"] == 4] == [(8, 6, "good", "done")]


def test_connections_before_their_relay_go_on(old):
    good, slow = (old.peers.listen(f"127.0.0.1:{port}") for port in (81, 85))
    old.start()
    first = hello("a.test")
    for number, rest in [(5, v2("192.0.2.7")[14:] + first), (6, first[3:])]:
        old.far[number, "client"].sendall(rest)
        assert read_exactly(good.accept(), len(first)) == first
    dialled = link(old, 7, "dial")
    dialled.exchange()
    assert not events(slow.listener)
    dialled.close()
    Link(old.far[8, "client"], slow.accept()).exchange()


def test_servers_and_ports_go_on(old):
    for address in ("127.0.0.1:81", "127.0.0.11:81"):
        old.peers.named_server(address, address)
    old.start()
    assert servers(old, "state").items() >= {
        "pool/1:81": "up", "pool/1:82": "down", "pool/1:83": "draining", "unchecked/1:84": "down",
        "named/11:81": "up", "named/13:87": "up"}.items()
    assert servers(old, "weight").items() >= {"pool/1:81": 4, "named/13:87": 3}.items()
    assert servers(old, "reason")["pool/1:82"] == "check http: status 503"
    for address, reached in [("127.0.0.1:8001", b"127.0.0.1:81"), (ACTIVATED, b"127.0.0.11:81")]:
        assert old.peers.outcome(address) == (reached, EOF)


def test_a_sidelined_server_returns_when_its_time_is_up(old):
    old.fields("server", name="sidelined")["sidelined_for"] = "100000000"
    old.start()
    wait_until(lambda: servers(old, "state")["unchecked/1:84"] == "up", "its return", timeout=8)


def test_counters_go_on(old):
    old.start()
    assert_streams_go_on(old)
    wait_until(lambda: servers(old, "client_bytes")["pool/1:81"] == 12254 + 2 * (360 + MIB),
               "the bytes to be counted")
    status = old.control.status()
    listeners = {listener["name"]: listener for listener in status["listeners"]}
    assert {name: listener["accepted"] for name, listener in listeners.items()} == {
        "copied": 2, "piped": 1, "watched": 3, "routed": 2, "slow": 2, "page": 1, "secure": 1,
        "activated": 1}
    assert listeners["piped"]["client_bytes"] == 6480 + MIB
    assert listeners["activated"]["closed"]["connect-failed"] == 1
    assert listeners["secure"]["tls_sessions"]["openssl"] == 1
    assert (status["shadows"][0]["selected"], status["shadows"][0]["closed"]["upgrade"]) == (3, 1)
    assert (status["reloads"]["succeeded"], status["upgrades"]["succeeded"]) == (1, 1)
    assert status["uptime_seconds"] > 5
    scrape = old.peers.connect(METRICS)
    scrape.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    assert b'spliced_checks_total{result="success"} 2\n' in read_to_end(scrape)[0]


def test_a_capture_goes_on(old, folder):
    old.start()
    transfer(*link(old, 13), b"more")
    wait_until(lambda: old.control.status()["mirrors"][0]["bytes"] == 21 + 4, "the writer")
    assert re.fullmatch(r"\n{1336}\S+ data id=13 sender=client offset=4 length=4\n  more\n",
                        (folder / "capture").read_text())


def test_an_old_finisher_is_understood(old):
    old.start()
    assert old.far["finisher"].recv(4096) == b"go\n"
    assert [each["connections"] for each in old.control.status()["finishers"]] == [1]
    assert old.control.ask({"command": "kill", "filter": {"id": 10}}) == {"killed": 1}
    assert old.far["finisher"].recv(4096) == b"close id=10 reason=killed\n"
    end_finisher(old)
    wait_until(lambda: not old.control.status()["finishers"], "the finisher to go")
    assert servers(old, "connections")["pool/1:81"] == 3
    assert [listener["client_bytes"] for listener in old.control.status()["listeners"]
            if listener["name"] == "secure"] == [16]


def test_what_a_later_release_adds_is_ignored_and_its_descriptors_are_closed(old):
    watched = []

    def new_fields():
        near, far = socket.socketpair()
        watched.append(old.peers.adopt(far))
        return {"novel": "1", "client.novel": "two\nlines \0", "novel.fd": old.pass_on(near)}

    old.records[:-1] = [record for kind, fields in old.records[:-1]
                        for record in [(kind, fields | new_fields()), ("novelty", new_fields())]]
    assert old.dry_run(state.write(old.records)) == ("ready\naccepted\n", "")
    old.start()
    for far in watched:
        expect_end(far, EOF)
    assert_streams_go_on(old)
    assert servers(old, "state")["pool/1:82"] == "down"


def test_a_dry_run_leaves_a_phase_that_it_does_not_know(old):
    old.fields("connection", id=5)["phase"] = "novel"
    assert old.dry_run(state.write(old.records)) == ("ready\nleave 5\naccepted\n", "")


def test_a_dry_run_refuses_with_the_reason(old):
    text = state.write(old.records)

    def changed(before, after):
        assert before in text
        return text.replace(before, after, 1)

    for damaged, reason in [
            (changed(b"format=1", b"format=999"), "has format 999, .* needs a restart"),
            (b"", "not whole"),
            (text.removesuffix(b"end\n"), "not whole"),
            (text[:-1], f"record {len(old.records)} of the state is damaged"),
            (text[:text.index(b"that waits")], r"record \d+ of the state is damaged"),
            (changed(b"buffered:360", b"buffered:361"), r"record \d+ of the state is damaged"),
            (changed(b"\ndaemon ", b"\ndemon "), "no record of the daemon"),
            (changed(b"accepted=2", b"accepted=two"), r"\(listener\) has a bad accepted"),
            (changed(b"offset=6480", b"offset=1"), r"\(connection\) has a bad offset"),
            (changed(b"\nport_socket", b"\nlost"), r"\(port\) does not fit the others"),
            (changed(b"members=3", b"members=2"), r"\(server\) does not fit the others")]:
        said, complaint = old.dry_run(damaged, status=1)
        assert "accepted" not in said and re.search(reason, complaint), (reason, complaint)


def test_the_sessions_and_datagrams_of_format_2_go_on(spliced, namespace, private_udp, folder):
    server, checked = private_udp.peer(UDP_SERVER), private_udp.peer("127.0.0.1:82")
    client = private_udp.peer("127.0.0.1:6000")
    with contextlib.closing(Handover(spliced, namespace, folder, fixture=UDP_FIXTURE)) as old:
        assert old.fields("spliced-state")["format"] == "2"
        assert old.dry_run(state.write(old.records)) == ("ready\naccepted\n", "")
        old.start()
    behind = header("192.0.2.1")
    client.sendto(behind + b"more", ("127.0.0.1", 8001))
    assert (server.take(), server.sender[1]) == (behind + b"more", 7001)
    for number, port in [(1, 8001), (2, 8002)]:
        server.sendto(b"answer", ("127.0.0.1", 7000 + number))
        assert (client.take(), client.sender[1]) == (b"answer", port)
    assert [(row["id"], row["from_client"]["datagrams"])
            for row in old.control.connections()] == [(1, 2), (3, 0)]
    checked.take()
    checked.answer(b"yes")
    assert sorted(server.take() for _ in range(3)) == [b"", b"held\n", b"waiting"]
    old.control.run("kill", "--transport", "udp")


def written_by_the_code():
    """The kinds, and the last parts of keys, that the sources spell out."""
    code = "".join(path.read_text() for path in (SOURCE / "src").rglob("*.c"))
    kinds = re.findall(r'\b(?:codec_begin|save_sockets|save_descriptor)\([^;"{]*"([\w-]+)"', code)
    keys = re.findall(r'\bcodec_(?!begin)\w+\(\s*&?\w+,\s*"(\w+)"|codec->group = "(\w+)"', code)
    # Rows of the lists that generate code, such as RELAY_SETTINGS and LISTENER_COUNTERS.
    headers = "".join(path.read_text() for path in (SOURCE / "include").rglob("*.h"))
    keys += re.findall(r'"(\w+)",[\s\\]*codec_\w+\)|\bPLAIN\(\w+, "(\w+)"', headers)
    return set(kinds), {first or second for first, second in keys}


def test_the_document_has_every_kind_and_field():
    kinds, keys = written_by_the_code()
    assert len(kinds) > 20 and len(keys) > 140
    text = DOCUMENT.read_text()
    named = {part for name in re.findall(r"`([\w.-]+)`", text) for part in name.split(".")}
    assert (kinds | keys) - named == set()


def test_no_name_of_the_first_release_is_dropped():
    """The stored state lacks some names, such as those for a FIFO or the kernel relay.

    A reader ignores a name that it does not know, so no other test would notice a dropped one.
    """
    kinds, keys = written_by_the_code()
    assert set(FIXTURE.with_suffix(".names").read_text().split()) - kinds - keys == set()


def test_the_fixture_has_every_phase_and_no_real_path():
    records = state.parse(FIXTURE.read_bytes())
    assert {kind for kind, _ in records} <= written_by_the_code()[0]
    assert {fields.get("phase", "relay") for kind, fields in records if kind == "connection"} == {
        "relay", "header", "hello", "dial", "elsewhere"}
    assert not re.search(rb"[=:]/\w", FIXTURE.read_bytes())
