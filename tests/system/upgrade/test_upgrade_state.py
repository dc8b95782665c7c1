"""The daemon's state other than its connections survives an upgrade."""

import json
import os
import pwd
import re
import shutil
import socket
import threading
from pathlib import Path

import pytest

from harness import build, kernel, metrics
from harness.control import Control
from harness.farm import CHECK, assert_alive, name_of
from harness.kernel import assert_kernel_takes_over
from harness.streams import EOF, MIB, RESET, background, expect_end, payload, reset, transfer
from harness.tls import TlsPeer, client_context
from harness.wait import MAX_WAIT, wait_steady, wait_until
from harness.zone import A_IS_ONE, A_IS_TWO, ONE, SERVICE, TWO, Zone, host, srv


def hold_checks(farm, names):
    """Blocks these servers' checks, so the new program knows only what the old one saved."""
    for name in names:
        farm[name].answering.clear()
        wait_steady(lambda: farm[name].checks, "the checks", 0.1)


def test_health_carries_on_before_any_new_check_has_ended(farm):
    farm["b"].status = 503
    farm["c"].answering.clear()
    farm.start("a", "b", "c", CHECK)
    farm.wait_for(a="up", b="down")
    hold_checks(farm, "ab")
    reasons = farm.each("reason")
    for _ in range(2):
        farm.control.upgrade()
        assert farm.each("state") == {"a": "up", "b": "down", "c": "unchecked"}
        assert farm.each("reason") == reasons and "503" in reasons["b"]
        assert farm.visit(4) == "aaaa"
    farm["a"].status, farm["b"].status = 503, 200
    for name in "abc":
        farm[name].answering.set()
    farm.wait_for(a="down", b="up", c="up")


@pytest.mark.parametrize("how", ["reload", "upgrade"])
def test_changed_checks_and_new_servers_fare_as_in_a_reload(farm, how):
    farm["b"].status = 503
    farm.start("a", "b", CHECK)
    farm.wait_for(a="up", b="down")
    hold_checks(farm, "bc")
    farm.daemon.conf_path.write_text(farm.conf("a", "b", "c", f"{CHECK} status=503"))
    farm.control.run(how)
    assert farm.each("state") == {"a": "up", "b": "down", "c": "unchecked"}
    for name in "abc":
        farm[name].answering.set()
    farm.wait_for(a="down", b="up", c="down")


@pytest.mark.parametrize("start, end", [("down", "up"), ("up", "down")])
def test_a_streak_goes_on(site, peers, start, end):
    checked = peers.listen()
    site.start(site.conf(f"""upstream pool {{ server {checked.address}
        check http / interval=10ms timeout=1m rise=3 fall=3 }}""", to="pool"), errors=["pool"])
    control = Control(site.daemon)

    def next_check():
        peer = checked.accept()
        peer.recv(4096)
        return peer

    def answer(peer, state):
        """Returns the next check, which shows that this one has been counted."""
        if state == "up":
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            reset(peer)
        return next_check()

    def health():
        return control.status()["upstreams"][0]["servers"][0]["health"]

    answer(answer(next_check(), start), end)
    control.upgrade()
    waiting = answer(next_check(), end)
    assert health() == start
    answer(waiting, end)
    wait_until(lambda: health() == end, "the third in a row to count")


def test_failed_connects_add_up_and_a_sidelined_server_stays_out(farm):
    farm["a"].refuse()
    farm.start("a", "b", "balance first")
    assert farm.visit(2) == "bb"
    farm.control.upgrade()
    assert farm.each("state")["a"] == "up"
    farm.visit()
    farm.wait_for(a="down")
    farm["a"].revive()
    farm.control.upgrade()
    assert farm.visit(3) == "bbb"
    farm.admin("drain", "b")
    assert farm.visit() == "a"


def test_admin_state_and_weights_carry_on(farm):
    farm.start("a", "b", "c", "d", CHECK)
    farm.wait_for(a="up", b="up", c="up", d="up")
    farm.admin("drain", "a")
    farm.admin("disable", "b")
    farm.admin("weight", "c", 3)
    checks = wait_steady(lambda: farm["b"].checks, "the checks", 0.1)
    for _ in range(2):
        farm.control.upgrade()
    farm.reload()
    assert farm.each("state") == {"a": "draining", "b": "disabled", "c": "up", "d": "up"}
    assert sorted(farm.visit(8)) == sorted("ccccccdd")
    farm["a"].wait_for_checks(3)
    assert farm["b"].checks == checks
    for name in "ab":
        farm.admin("enable", name)
    farm.wait_for(a="up", b="up")
    assert set(farm.visit(12)) == set("abcd")


def test_a_weight_that_the_new_conf_changes_replaces_the_admin_weight(farm):
    farm.start("a", "b")
    for name in "ab":
        farm.admin("weight", name, 5)
    farm.daemon.conf_path.write_text(farm.conf("a weight=2", "b"))
    farm.control.upgrade()
    assert farm.each("weight") == {"a": 2, "b": 5}


def test_single_keeps_its_choice_and_its_clients(farm):
    farm.start("a", "b", "c", "balance single", "on-down close", CHECK)
    farm.wait_for(a="up", b="up", c="up")
    for state in ("down", "up"):
        farm.set_health("a", state)
    with farm.hold(chosen := farm.visit()) as client:
        assert chosen != "a"
        for _ in range(2):
            farm.control.upgrade()
            assert farm.visit(3) == chosen * 3
        assert_alive(client)
        farm.set_health(chosen, "down")
        expect_end(client, RESET)


def test_round_robin_goes_on_where_it_was(farm):
    farm.start("a weight=3", "b weight=2", "c", workers=1)
    undisturbed, names = farm.visit(6), ""
    for _ in range(3):
        names += farm.visit(2)
        farm.control.upgrade()
    assert names + farm.visit(6) == undisturbed * 2


def test_least_connections_knows_of_those_that_moved(farm):
    farm.start("a", "b", "balance least-connections")
    farm.admin("drain", "b")
    for _ in range(3):
        farm.hold("a")
    farm.admin("enable", "b")
    farm.control.upgrade()
    for _ in range(3):
        farm.hold("b")
    assert farm.each("connections") == {"a": 3, "b": 3}


def test_dns_answers_outlast_the_name_server(namespace, services, spliced):
    zone = Zone(namespace, services, spliced)
    heavy, light, spare = (f"127.0.0.13:{port}" for port in (81, 82, 83))
    zone.serve(ONE, TWO, heavy, light, spare)
    records = [*host("c.test", "127.0.0.13"), srv(81, 0, 3, "c.test"), srv(82, 0, 1, "c.test"),
               srv(83, 1, 9, "c.test")]
    name_server = zone.publish(*A_IS_ONE, *records)
    zone.start(f"server a.test:81; server srv:{SERVICE}")
    zone.wait_up(ONE, heavy, light, spare)
    before = zone.servers("active"), zone.servers("weight"), zone.visits(5)
    name_server.kill()
    for _ in range(2):
        Control(zone.daemon).upgrade()
        assert (zone.servers("active"), zone.servers("weight"), zone.visits(5)) == before
    zone.publish(*A_IS_TWO, *records[:-1])
    zone.wait_up(TWO, heavy, light)


def leaves(value, path=""):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {name: leaf for key, inner in value.items()
            for name, leaf in leaves(inner, f"{path}/{key}").items()}


# Every other field, including any added later, must be the same after an upgrade.
MAY_DIFFER = re.compile("|".join([
    r"/uptime_seconds", r"/upgrades/(succeeded|last_error)", r"spliced_checks_total.*",
    r'spliced_upgrades_total\{result="success"\}', r".*/state_seconds",
    r"spliced_server_check(s_total|_duration_seconds).*",
    r"/pipes/idle", r'spliced_pipes\{state="idle"\}', r"process_(cpu|resident|virtual|open)\w+"]))


def test_every_counter_carries_on(site, peers, addresses, folder, authority, tap):
    secure, filed, failing, dead = (addresses.new() for _ in range(4))
    (folder / "page").write_text("sorry")
    conf = site.conf(f"""access-log {folder}/access.log
        upstream pool {{ server {site.server} name=good; server {dead} name=bad
            check tcp interval=1h timeout=1m }}
        listen secure {{ bind {secure}; to pool; tls {authority.issue()} }}
        listen filed {{ bind {filed}; to {dead}; fallback file:{folder}/page }}
        listen failing {{ bind {failing}; to {dead}; deny all }}""", f"""
        mirror file {folder}/capture; mirror pipe {folder}/unread
        mirror shadow {peers.echo_server().address}""", to="pool")
    site.start(conf, errors=["reload failed", "upgrade failed", "connect"])
    control = Control(site.daemon)
    site.daemon.log.wait_for("server good .* is up")
    site.daemon.log.wait_for("server bad .* is down")
    site.daemon.conf_path.write_text("nonsense")
    control.reload(status=1)
    control.run("upgrade", status=1)
    site.reload(conf)
    tap(site.daemon).stop()
    with site.connect() as client:
        transfer(client, client, payload(4 * MIB))
    reset(site.connect())
    context, session = client_context(authority), None
    for _ in range(2):
        with peers.connect(secure) as raw:
            client = TlsPeer(raw, context, session=session)
            assert_alive(client)
            session = client.wait_for_ticket()
    assert peers.outcome(filed) == (b"sorry", EOF)
    assert peers.outcome(failing) == (b"", RESET)
    site.wait_for("connections", 0)
    wait_until(lambda: control.status()["shadows"][0]["connections"] == 0, "the shadows to end")

    def everything():
        samples = re.findall(r"^([^#].*) (\S+)$", metrics.get(site.metrics)[1], re.M)
        found = leaves(control.ask({"command": "status"})) | dict(samples)
        return {name: value for name, value in found.items() if not MAY_DIFFER.fullmatch(name)}

    before, uptime = wait_steady(everything, "the counters"), control.status()["uptime_seconds"]
    assert sum(value not in (0, "0", None) for value in before.values()) > 150
    for count in (1, 2):
        control.upgrade()
        for result in ("success", "failure"):  # the new program checks at once
            site.wait_for("checks_total", 1 + count, result=result)
        after = wait_steady(everything, "the counters")
        assert {name: (before.get(name), after.get(name)) for name in before | after
                if before.get(name) != after.get(name)} == {}
        assert control.status()["upgrades"]["succeeded"] == count
    assert control.status()["uptime_seconds"] > uptime
    assert tap(site.daemon) and control.status()["taps"][0]["id"] == 2


def test_limits_count_the_connections_that_moved(site, peers):
    site.start(site.conf(inside="max-connections 3 per-client=2"))

    def try_connect(source):
        try:
            client = peers.connect(site.address, source=source)
            assert_alive(client)
        except (ConnectionResetError, BrokenPipeError):
            return None
        return client

    first = [try_connect("127.0.1.1") for _ in range(2)]
    Control(site.daemon).upgrade()
    assert not try_connect("127.0.1.1") and try_connect("127.0.1.2")
    Control(site.daemon).upgrade()
    assert not try_connect("127.0.1.3")
    first[0].close()
    site.wait_for("connections", 2)
    assert try_connect("127.0.1.1") and not try_connect("127.0.1.3")


def test_the_daemons_own_limit_holds_a_client_back_throughout(farm, spliced, peers):
    farm.daemon = spliced.start("max-connections 2\n" + farm.conf("a", workers=1))
    control = Control(farm.daemon)
    holders = [farm.hold("a") for _ in range(2)]
    waiting = peers.connect(farm.address)
    assert control.upgrade()["connections"] == 2
    assert wait_steady(lambda: control.status()["listeners"][0]["accepted"], "accepting") == 2
    holders[0].close()
    assert name_of(waiting) == "a"


def test_files_stay_until_the_exit_unless_they_leave_the_conf(site, addresses, folder):
    site.address, site.metrics, dropped = (addresses.new("unix") for _ in range(3))
    top = f"pid-file {folder}/pid"
    site.start(site.conf(top, f"bind {dropped}"))
    files = [folder / "pid", site.control,
             *(Path(each.removeprefix("unix:")) for each in (site.address, site.metrics))]

    def identities():
        return [(file.stat().st_ino, file.stat().st_mode) for file in files[1:]]

    before = identities()
    site.daemon.conf_path.write_text(site.conf(top))
    for _ in range(2):
        Control(site.daemon).upgrade()
        assert identities() == before and int(files[0].read_text()) == site.daemon.pid
        site.visit()
    assert site.total("connections_accepted_total") == 2
    assert not Path(dropped.removeprefix("unix:")).exists()
    site.daemon.stop()
    assert [file for file in files if file.exists()] == []


def test_the_pid_file_moves_with_the_conf(site, folder):
    site.start(site.conf(f"pid-file {folder}/old"))
    site.daemon.conf_path.write_text(site.conf(f"pid-file {folder}/new"))
    Control(site.daemon).upgrade()
    assert int((folder / "new").read_text()) == site.daemon.pid and not (folder / "old").exists()


@pytest.mark.parametrize("kind", ["file", "fifo", "stdout"])
def test_the_access_log_has_every_connection_once(site, folder, kind):
    path = folder / "access.log"
    if kind == "fifo":
        os.mkfifo(path)
        # Like cat, it stops at the first end of file.
        reading = background(path.read_text)
    site.start(site.conf(f"access-log {'stdout' if kind == 'stdout' else path} format=json"))
    lasting, done = site.connect(), threading.Event()

    def visit_on():
        count = 0
        while not done.wait(0.002):
            site.visit()
            count += 1
        return count

    visiting = background(visit_on)
    # A log gets 100 ms of the pause to flush. A busy machine can prevent that, but not every time.
    control, drops = Control(site.daemon), [0]
    try:
        while len(drops) < 4 or drops[-4] != drops[-1]:
            assert len(drops) < 12, f"upgrades keep dropping lines: {drops}"
            pause = control.upgrade()["pause_seconds"]
            drops.append(control.status()["dropped_log_lines"]["access"])
            assert drops[-1] == drops[-2] or pause >= 0.1
    finally:
        done.set()
    count = visiting.result(MAX_WAIT) + 1
    lasting.shutdown(socket.SHUT_WR)
    expect_end(lasting, EOF)
    site.daemon.stop()
    text = (reading.result(MAX_WAIT) if kind == "fifo"
            else (path if kind == "file" else site.daemon.stdout_path).read_text())
    lines = [json.loads(line) for line in text.splitlines()]
    ids = {line["id"] for line in lines}
    assert count > 1 and ids <= set(range(1, count + 1))
    # A late writer can still write lines between their count and the exec.
    assert len(lines) == len(ids) >= count - drops[-1]
    assert {(line["client_bytes"], line["server_bytes"], line["reason"]) for line in lines} == {
        (4, 4, "done")}


def test_a_secret_stays_hidden_though_it_has_left_the_conf(site, folder):
    (folder / "name").write_text("hush-name\n")
    top = "access-log stdout; log-level debug"
    site.start(site.conf(top, name=f"${{file:{folder}/name}}"))
    client = site.connect()
    site.daemon.conf_path.write_text(site.conf(top, name="plain"))
    for _ in range(2):
        Control(site.daemon).upgrade()
    assert b"hush" not in Path(f"/proc/{site.daemon.pid}/environ").read_bytes()
    assert not [name for name in site.daemon.descriptors().values() if "memfd" in name]
    client.close()
    site.daemon.stop()
    written = f"{site.daemon.log}{site.daemon.stdout_path.read_text()}"
    assert "hush" not in written and "[hidden]" in written


@pytest.mark.vm
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_the_kernel_relays_on_for_a_user_who_could_not_load_the_program(default_relay, folder):
    nobody = pwd.getpwnam("nobody")
    proxy = default_relay("relay kernel", top="user nobody",
                          program=Path(shutil.copy(build.program(), folder)))
    kernel.require(proxy.daemon)
    os.chown(proxy.daemon.runtime_folder, nobody.pw_uid, nobody.pw_gid)
    links = [proxy.link()]
    assert_kernel_takes_over(proxy, links[0])
    for _ in range(2):
        before = kernel.status(proxy.daemon)["bytes"]["kernel"]
        Control(proxy.daemon).upgrade()
        assert kernel.status(proxy.daemon)["bytes"]["kernel"] == before
        links.append(proxy.link())
        for link in links:
            assert_kernel_takes_over(proxy, link)
    status = kernel.status(proxy.daemon)
    assert (status["kernel_relay"]["connections"], status["finishers"]) == (3, [])
    assert f"Uid:\t{nobody.pw_uid}\t" in Path(f"/proc/{proxy.daemon.pid}/status").read_text()
    for link in links:
        link.close()
    wait_until(lambda: kernel.status(proxy.daemon)["kernel_relay"]["connections"] == 0,
               "the map to empty")
