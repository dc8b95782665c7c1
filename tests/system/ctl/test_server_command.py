"""splicectl server, and what status and top show of servers."""

import contextlib
import os
import re
import subprocess

import pytest

from harness import build
from harness.addresses import port_of
from harness.control import Control
from harness.farm import CHECK, assert_alive
from harness.relay import listener_conf
from harness.streams import RESET, background, expect_end
from harness.wait import MAX_WAIT, wait_steady


def test_drain_keeps_connections_and_checks(farm):
    farm.start("a", "b", "balance first", "on-down close", CHECK)
    farm.wait_for(a="up", b="up")
    client = farm.hold("a")
    assert farm.admin("drain", "a") == (
        f"pool/a ({farm['a'].address}) is draining, with weight 1 and 1 connection\n")
    assert farm.visit(3) == "bbb"
    farm["a"].wait_for_checks(2)
    assert_alive(client)
    assert farm.total("server_state", server="a", state="draining") == 1
    farm.admin("drain", "a")
    farm.admin("enable", farm["a"].address)
    farm.wait_for(a="up")
    assert farm.visit() == "a"
    farm.log.wait_for("server a .* is enabled")
    assert len(farm.log.find("server a .* is draining")) == 1


@pytest.mark.parametrize("meanwhile", ["nothing", "reload", "removal", "upstream removal"])
def test_wait_returns_with_the_last_connection(farm, meanwhile):
    farm.start("a", "b", "balance first")
    clients = [farm.hold("a"), farm.hold("a")]
    wait = background(farm.admin, "drain", "a", "--wait")
    farm.wait_for(a="draining")
    if meanwhile == "upstream removal":
        farm.daemon.conf_path.write_text(farm.conf("b").replace("pool", "other"))
    if meanwhile != "nothing":
        farm.reload(*["b"] * (meanwhile == "removal"))
    clients[0].close()
    with pytest.raises(TimeoutError):
        wait.result(0.3)
    clients[1].close()
    assert " 0 connections" in wait.result()


def test_wait_ends_at_its_timeout_or_another_change_of_state(farm):
    farm.start("a")
    client = farm.hold("a")
    wait = background(lambda: farm.admin("drain", "a", "--wait", status=1))
    farm.wait_for(a="draining")
    farm.admin("enable", "a")
    assert "another order" in wait.result()
    assert "still has connections after 1s" in farm.admin("drain", "a", "--wait", "--timeout", "1s",
                                                          status=1)
    assert farm.each("state") == {"a": "draining"}
    assert_alive(client)


def test_disable_stops_checks_and_enable_starts_afresh(farm):
    farm.start("a", "b backup", CHECK)
    client = farm.hold("a")
    farm.admin("disable", "a")
    farm.reload("a", "b backup", CHECK + " method=HEAD")
    wait_steady(lambda: farm["a"].checks, "the checks to stop")
    assert_alive(client)
    farm["a"].answering.clear()
    farm.wait_for(b="up")
    wait = background(farm.admin, "enable", "a", "--wait")
    farm.wait_for(a="unchecked")
    assert farm.visit() == "b" and not wait.done()
    farm["a"].answering.set()
    assert " is up," in wait.result()
    assert farm.visit() == "a"


@pytest.mark.parametrize("out, back", [(["drain"], ["enable"]), (["weight", 0], ["weight", 1]),
                                       ("a weight=0", "a")], ids=["drain", "weight", "reload"])
def test_a_server_returns_only_after_a_check_that_began_since(farm, peers, out, back):
    checks = peers.listen()
    line = f"server {farm['a'].address} name=a check-port={port_of(checks.address)}"

    def change_server(how):
        if isinstance(how, str):
            farm.reload(line + how[1:], "b backup", CHECK)
        else:
            farm.admin(how[0], "a", *how[1:])

    def pass_check(peer):
        with peer, contextlib.suppress(ConnectionError):
            peer.recv(4096)
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")

    farm.start(line, "b backup", CHECK)
    pass_check(checks.accept())
    farm.wait_for(a="up", b="up")
    change_server(out)
    earlier = checks.accept()
    change_server(back)
    pass_check(earlier)
    later = checks.accept()
    assert farm.each("state")["a"] == "unchecked" and farm.visit() == "b"
    pass_check(later)
    farm.wait_for(a="up")


@pytest.mark.parametrize("was_drained", [True, False])
def test_enable_waits_for_a_fresh_check(farm, was_drained):
    farm.start("a", "check http / interval=1d wrong-answer=count")
    farm.wait_for(a="up")
    if was_drained:
        farm.admin("drain", "a", "--wait")
    farm["a"].status = 503
    assert "after 300ms" in farm.admin("enable", "a", "--wait", "--timeout", "300ms", status=1)
    assert farm.each("state") == {"a": "down" if was_drained else "up"}
    farm["a"].status = 200
    if was_drained:
        farm.admin("drain", "a")
    assert " is up," in farm.admin("enable", "a", "--wait", "--timeout", "1m")


def test_without_a_check_enable_says_that_it_cannot_wait(farm):
    farm.start("a")
    farm.admin("drain", "a")
    assert "has no check" in farm.admin("enable", "a", "--wait")
    assert farm.visit() == "a"


def test_disable_resets_connections_under_on_down_close(farm):
    farm.start("a", "on-down close")
    client = farm.hold("a")
    farm.admin("disable", "a", "--wait")
    expect_end(client, RESET)
    assert farm.daemon.close_reason() == "server-down"


def test_draining_hands_single_over_for_good(farm):
    farm.start("a", "b", "balance single")
    farm.admin("drain", "a")
    farm.admin("enable", "a")
    assert farm.visit(2) == "bb"


def test_admin_state_lasts_through_reloads_until_the_conf_overrules_it(farm):
    farm.start(*"abcd")
    farm.admin("drain", "a")
    farm.admin("disable", "b")
    assert farm.control.json("server", "weight", "pool/c", 3)["servers"][0]["weight"] == 3
    farm.reload(*"dcba")
    assert farm.each("state") == {"a": "draining", "b": "disabled", "c": "up", "d": "up"}
    assert sorted(farm.visit(8)) == list("ccccccdd")
    farm.reload("c weight=2", "d")
    assert farm.each("weight") == {"c": 2, "d": 1}
    farm.admin("weight", "c", 0)
    assert farm.visit(3) == "ddd"


def test_admin_state_ends_when_a_server_leaves_the_conf(farm):
    farm.start("a")
    farm.hold("a")
    farm.admin("weight", "a", 7)
    farm.admin("drain", "a")
    farm.reload("b")
    farm.reload("a")
    assert (farm.each("state"), farm.each("weight")) == ({"a": "up"}, {"a": 1})


@pytest.mark.parametrize("kind", ["ipv4", "ipv6", "unix"])
def test_a_plain_address_is_an_upstream_and_its_server(spliced, addresses, kind):
    server = addresses.new(kind)
    control = Control(spliced.start(listener_conf(addresses.new(), server)))
    assert " is draining" in control.run("server", "--wait", "drain", f"{server}/{server}").stdout


def test_mistakes_are_named(farm):
    farm.start("a")
    for words, status, message in [
        ("", 2, "needs an action"), ("halt pool/a", 2, "'halt' is not drain"),
        ("drain a", 2, "not UPSTREAM/SERVER"), ("drain pool/", 2, "not UPSTREAM/SERVER"),
        ("drain pool/a 1", 2, "unexpected argument '1'"), ("weight pool/a", 2, "whole number"),
        ("weight pool/a 1 2", 2, "unexpected argument '2'"), ("weight pool/a x", 2, "whole number"),
        ("weight -- pool/a -1", 2, "whole number"), ("weight pool/a 1 --wait", 2, "--wait goes"),
        ("weight pool/a 65536", 1, "from 0 to 65535"), ("drain pond/a", 1, "named pond"),
        ("drain pool/b --wait", 1, "no server with the name or address b"),
    ]:
        assert message in farm.control.run("server", *words.split(), status=status).stderr
    for request in [{}, {"action": "drain", "upstream": 1, "server": "a"},
                    {"action": "weight", "upstream": "pool", "server": "a", "weight": "2"}]:
        assert "error" in farm.control.ask({"command": "server", **request})
    assert (farm.each("state"), farm.each("weight")) == ({"a": "up"}, {"a": 1})


def test_status_and_top_show_trouble(farm):
    for name in "bcde":
        farm[name].status = 503
    farm.start("a weight=4 max-connections=1", "b backup", *"cde", "queue-timeout 1m", CHECK)
    farm.wait_for(b="down", c="down", d="down", e="down")
    farm.hold("a")
    farm.enqueue()
    status = farm.control.run("status").stdout
    top = farm.control.run("top", "-n1", "-i100ms").stdout
    for text in status, top:
        assert "Queue        pool: 1 waiting for a server\n" in text
        assert "Server down  pool/b: check http: status 503 (for " in text
    assert status.count("Server down") == 4 and "... and 2 more" in top
    assert re.search(r"STATE +BALANCE +ACTIVE +BACKUP +WEIGHT +OPEN +LIMIT .*\n"
                     r".* up +round-robin +yes +no +4 +1 +1 .*\n"
                     r".* down +round-robin +no +yes +1 +0 +- ", status)
    assert re.search(r"STATE +ACTIVE +WEIGHT .*\n.* up +yes +4 ", top)


def test_a_down_server_keeps_its_time_through_an_upgrade(farm):
    farm.start("a", "b", CHECK)
    farm.wait_for(a="up", b="up")
    while_up = farm.each("state_since")
    farm.set_health("a", "down")
    since, seconds = farm.each("state_since"), farm.each("state_seconds")
    assert since["a"] > while_up["a"] and since["b"] == while_up["b"]
    farm.control.upgrade()
    assert farm.each("state_since") == since and farm.each("state_seconds")["a"] > seconds["a"]
    assert f", since {since['a'][:19]}Z)\n" in farm.control.run("status").stdout


def test_a_star_names_a_server_in_every_upstream(farm):
    farm.start("a", "b", "balance first",
               "};upstream only {", "a", "};upstream other {", "b")
    client = farm.hold("a")
    done = farm.control.run("server", "drain", "*/a", "--wait", "--timeout", "200ms", status=1)
    assert re.findall("upstream (.*) has no server left", done.stderr) == ["only"]
    assert "*/a still has connections" in done.stderr
    client.close()
    for words, shown in [("disable */a --wait", "disabled, with weight 1"),
                         ("enable */a --wait", "up, with weight 1"),
                         ("weight */a 3", "up, with weight 3")]:
        lines = farm.control.run("server", *words.split()).stdout
        assert sorted(re.findall(rf"(\w+)/a .* is {shown} ", lines)) == ["only", "pool"]
    assert "no upstream has a server" in farm.control.run("server", "drain", "*/x", status=1).stderr


def test_a_terminal_is_asked_before_the_last_server_goes(farm):
    def on_terminal(typed, *words):
        keyboard, terminal = os.openpty()
        with open(keyboard, "r+b", buffering=0) as screen, open(terminal, "rb") as device:
            screen.write(typed)
            subprocess.run(["setsid", "--ctty", "--wait", build.program("splicectl"), "server",
                            *words], stdin=device, stdout=device, stderr=device, check=False,
                           env=farm.control.environment(), timeout=MAX_WAIT)
            os.write(terminal, b"END")
            shown = b""
            while not shown.endswith(b"END"):
                shown += screen.read(4096)
            return b"upstream pool would have no server left" in shown

    farm.start("a", "b")
    assert not on_terminal(b"", "drain", "pool/b")
    assert on_terminal(b"\n", "weight", "pool/a", "0")
    assert farm.visit() == "a"
    assert on_terminal(b"y\n", "drain", "*/a")
    assert farm.each("state")["a"] == "draining"
    farm.admin("enable", "a")
    assert not on_terminal(b"", "disable", "pool/a", "--yes")
    assert farm.each("state")["a"] == "disabled"
