"""`recent`, `mirror recent` and `show` tell of a connection after it has ended."""

import socket

import pytest

from harness.control import Control
from harness.streams import (
    EOF, KIB, MIB, expect_end, payload, reset, transfer, wait_for_reset)
from harness.tls import TlsMode, TlsRelays
from harness.udp_site import UdpSite
from harness.wait import wait_until


def recent(control, *options):
    return control.json("recent", *options)["connections"]


def wait_for_ended(control, *ids):
    wait_until(lambda: [row["id"] for row in recent(control)] == list(ids),
               lambda: f"{ids}, not {recent(control)}")


def said(control, number, *files):
    """Each message as its sender and bytes, and each gap as its sender, cause and length."""
    return [(part["sender"], part["why"], part["missing_bytes"]) if "why" in part
            else (part["sender"], part["data"].encode("latin-1"))
            for part in control.json("show", "--id", number, *files)["conversation"]]


def talk(link, question=b"GET k\r\n", answer=b"$-1\r\n"):
    transfer(link.client, link.server, question)
    transfer(link.server, link.client, answer)
    return [("client", question), ("server", answer)]


def finish(link):
    link.client.shutdown(socket.SHUT_WR)
    expect_end(link.server, EOF)
    link.close()


def reset_by_server(link):
    reset(link.server)
    wait_for_reset(link.client)


def test_recent_lists_and_filters_ended_connections_without_payload(default_relay):
    relay = default_relay()
    control = Control(relay.daemon)
    first, second = relay.link(), relay.link()
    port = first.client.getsockname()[1]
    source_port = first.server.getpeername()[1]
    talk(first)
    assert recent(control) == []
    assert control.json("show", "--id", 1)["state"] == "open"
    finish(second)
    wait_for_ended(control, 2)
    reset_by_server(first)
    wait_for_ended(control, 1, 2)
    bad, clean = recent(control)
    assert (bad["reason"], bad["from_client"]["bytes"], clean["reason"]) == (
        "server-reset", 7, "done")
    for options in (["--reason", "server-reset"], ["--client", f"127.0.0.1:{port}"], ["--id", 1],
                    ["--source-port", source_port]):
        assert [row["id"] for row in recent(control, *options)] == [1]
    assert len(recent(control, "--server", relay.server.address)) == 2
    assert recent(control, "--transport", "udp") == []
    assert "server-reset" in control.run("recent").stdout.splitlines()[1]
    assert "client-reset, server-reset" in control.run("recent", "--reason=x", status=1).stderr
    assert "a listener" in control.run("recent", "--listener=x", status=1).stderr
    text = control.run("show", "--id", 1).stdout
    assert "the server reset it first" in text and 'add "mirror recent"' in text
    assert "GET" not in text and text.splitlines()[-1].startswith("verdict")
    assert "the last id is 2" in control.run("show", "--id", 3, status=1).stderr
    assert "needs --id" in control.run("show", status=2).stderr


def test_many_clean_endings_do_not_push_out_a_bad_one(spliced, addresses, peers):
    udp = UdpSite(spliced, addresses, peers)
    udp.start(udp.conf("datagrams request\nmirror recent buffer=64k", workers=1))
    client = udp.client()
    udp.send(client, b"unanswered")
    udp.control.run("kill", "--all")
    for _ in range(1010):
        udp.exchange(client)
    udp.control.upgrade()
    wait_for_ended(udp.control, *range(1011, 11, -1), 1)
    assert said(udp.control, 1) == [("client", b"unanswered")]
    assert said(udp.control, 1011) == [("client", b"12345"), ("server", b"123")]
    assert "needed their memory" in udp.control.run("show", "--id", 12).stdout
    assert "neither open nor recent" in udp.control.run("show", "--id", 2, status=1).stderr


def test_show_has_the_same_bytes_while_open_after_upgrades_and_in_a_capture(default_relay, folder):
    relay = default_relay(f"mirror recent\nmirror file {folder}/all.pcapng")
    control = Control(relay.daemon)
    link = relay.link()
    expected = talk(link, b"\x1b[2J\0\xff")
    assert said(control, 1) == expected
    shown = control.json("show", "--id", 1)
    asked, answered = (part["seconds"] for part in shown["conversation"])
    assert 0 < asked <= answered <= shown["duration_seconds"]
    control.reload()
    control.upgrade()
    expected += talk(link)
    reset_by_server(link)
    wait_for_ended(control, 1)
    control.upgrade()
    assert said(control, 1) == expected
    relay.daemon.wait_for_baseline()
    live = control.run("show", "--id", 1).stdout
    relay.daemon.stop()
    assert said(control, 1, folder / "all.pcapng") == expected
    for text in (live, control.run("show", "--flow", 0, folder / "all.pcapng").stdout):
        assert r"client > \x1b[2J\x00\xff" in text and "server < [reset]" in text
    assert "no connection with the id 2" in control.run(
        "show", "--id", 2, folder / "all.pcapng", status=1).stderr


def test_bulk_is_spliced_and_shows_as_a_gap(default_relay):
    relay = default_relay("mirror recent")
    link = relay.link()
    talk(link, answer=payload(4 * MIB))
    parts = said(Control(relay.daemon), 1)
    assert parts[0] == ("client", b"GET k\r\n")
    assert sum(part[2] for part in parts if part[1] == "spliced") > 3 * MIB
    assert sum(part[2] if len(part) == 3 else len(part[1]) for part in parts[1:]) == 4 * MIB


def test_a_quiet_connection_gives_its_memory_to_a_busy_one(default_relay):
    relay = default_relay("mirror recent size=8k buffer=64k", workers=1)  # three fit
    control = Control(relay.daemon)
    busy = relay.link()
    talk(busy)
    others = [relay.link() for _ in range(6)]
    for link in others:
        talk(link)
        talk(busy, b"1", b"2")
    assert [bool(said(control, number)) for number in range(2, 8)] == [False] * 4 + [True] * 2
    assert len(said(control, 1)) >= 8
    talk(others[0], b"a", payload(10 * KIB))
    assert said(control, 2)[:2] == [("client", "earlier", 7), ("client", b"a")]
    assert b"".join(part[1] for part in said(control, 2)[3:]) == payload(10 * KIB)[2 * KIB:]


def test_a_reload_turns_it_on_and_off_for_open_connections(site):
    site.start()
    site.daemon.baseline = None
    control = Control(site.daemon)
    client = site.connect()
    site.reload(site.conf(inside="mirror recent client=127.0.0.1"))
    other = site.connect()
    transfer(client, client, b"again")
    assert said(control, 1)[-1] == ("server", b"again") and said(control, 2)
    site.reload(site.conf(inside="mirror recent size=1k client=127.0.0.2"))
    site.connect()
    assert said(control, 1) == said(control, 3) == []
    site.reload(site.conf())
    transfer(other, other, b"unseen")
    assert not any("spliced-recent" in name for name in site.daemon.descriptors().values())


def test_a_connection_that_ends_in_a_finisher_is_recent(default_relay, authority):
    relay = TlsRelays(default_relay, authority, TlsMode("client"))("mirror recent")
    control = Control(relay.daemon)
    link = relay.link()
    before = talk(link)
    control.upgrade()
    talk(link)
    reset(link.server)
    wait_for_ended(control, 1)
    assert recent(control)[0]["reason"] == "server-reset"
    assert said(control, 1) == [*before, ("server", "unseen", 5), ("client", "unseen", 7)]


@pytest.mark.parametrize("lines, message", [
    ("mirror recent\nmirror recent", 'can have one "mirror recent"'),
    ("mirror recent size=1m buffer=1m", "at least 4 times size="),
    ("mirror recent first=1k", "first"),
])
def test_mistakes_in_the_conf_are_named(site, spliced, lines, message):
    spliced.run(site.conf(inside=lines), args=["-t"], status=78).log.wait_for(message)
