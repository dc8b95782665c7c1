"""A reload changes what it is asked to, and one that fails changes nothing."""

import os
import signal
import subprocess
import threading

import pytest

from harness import build, metrics
from harness.addresses import port_of
from harness.capture import lossless
from harness.process import anonymous_memory, children
from harness.streams import (
    EOF, KIB, MIB, RESET, background, expect_end, payload, reset, transfer)
from harness.wait import wait_until

FAILED = "reload failed, nothing changed"


def assert_alive(client):
    transfer(client, client, b"pong")


def test_hup_swaps_the_server_and_counters_go_on(site, peers):
    site.start()
    old = site.connect()
    site.daemon.conf_path.write_text(site.conf(to=peers.named_server("new").address))
    site.daemon.signal(signal.SIGHUP)
    site.daemon.log.wait_for("info: reloaded")
    assert peers.outcome(site.address) == (b"new", EOF)
    assert_alive(old)
    site.wait_for("bytes_total", 8 + 8 + 3)
    assert site.total("connections_accepted_total") == 2
    assert site.total("reloads_total", result="success") == 1


@pytest.mark.parametrize("kind", ["ipv4", "ipv6", "unix", "abstract"])
def test_a_listener_comes_and_goes(site, peers, addresses, kind):
    site.start()
    extra = addresses.new(kind)
    site.reload(site.conf(f"listen extra {{ bind {extra}; to {site.server} }}"))
    client = site.connect(extra)
    site.reload(site.conf())
    assert peers.refused(extra)
    assert_alive(client)
    client.close()
    wait_until(lambda: 'listener="extra"' not in metrics.get(site.metrics)[1], "its series to go")


def test_a_port_moves_to_another_listener(site):
    site.start()
    sockets = site.daemon.descriptors().items()
    client = site.connect()
    site.reload(site.conf(name="other"))
    site.visit()
    assert_alive(client)
    assert sockets <= site.daemon.descriptors().items()
    assert site.total("connections_accepted_total", listener="other") == 1


def test_ports_move_between_one_address_and_the_wildcard(site, peers):
    site.start()
    narrow = site.conf()
    client = site.connect()
    others = [f"127.0.0.2:{port_of(address)}" for address in (site.address, site.metrics)]
    site.reload(narrow.replace("bind 127.0.0.1", "bind *"))
    site.visit(others[0])
    site.reload(narrow.replace("metrics 127.0.0.1", "metrics *"))
    assert metrics.get(others[1], "/healthz")[0] == 200
    site.reload(narrow)
    assert all(map(peers.refused, others))
    site.visit()
    assert_alive(client)


def test_a_failed_move_off_the_wildcard_takes_no_client(site, folder):
    site.start(site.conf(bind=f"*:{port_of(site.address)}"), errors=[FAILED])
    log = folder / "access.log"
    site.daemon.conf_path.write_text(site.conf(f"access-log {log}\npid-file {site.control}"))
    with site.reload_held_at(log) as caller:
        client = site.connect()
    assert "cannot write the pid-file" in site.answer(caller)["error"]
    assert_alive(client)


def test_settings_apply_to_new_connections_only(site, peers):
    site.start(site.conf(inside="relay copy"))
    old = site.connect()
    site.reload(site.conf(inside="relay splice"))
    site.visit()
    assert_alive(old)
    site.wait_for("bytes_total", 8, path="splice")
    site.wait_for("bytes_total", 16, path="copy")
    site.reload(site.conf("idle-timeout 50ms"))
    assert peers.outcome(site.address) == (b"", RESET)
    assert_alive(old)


def test_connect_and_half_close_timeouts_change(site, peers):
    site.start(errors=["connect"])
    site.reload(site.conf("connect-timeout 20ms", to=peers.silent_address()))
    peers.outcome(site.address)
    site.wait_for("connections_closed_total", 1, reason="connect-timeout")
    site.reload(site.conf("half-close-timeout 20ms", to=peers.named_server("bye").address))
    peers.connect(site.address)
    site.wait_for("connections_closed_total", 1, reason="half-close-timeout")


def test_keepalive_changes_on_a_port_that_stays(site):
    def has_timer(client):
        shown = subprocess.check_output(
            [build.tool("ss"), "-Htno", "src", site.address, "dst", "%s:%d" % client.getsockname()])
        return b"keepalive" in shown

    site.start(site.conf("keepalive off"))
    old = site.connect()
    site.reload(site.conf("keepalive 1h"))
    new = site.connect()
    wait_until(lambda: has_timer(new), "a keepalive timer")
    assert not has_timer(old)


def test_a_hup_during_start_up_waits(site, spliced, folder):
    os.mkfifo(folder / "conf")
    daemon = spliced.spawn(args=["-c", folder / "conf"])
    with (folder / "conf").open("w") as fifo:
        daemon.signal(signal.SIGHUP)
        (folder / "conf").unlink()
        (folder / "conf").write_text(site.conf())
        fifo.write(site.conf())
    daemon.log.wait_for("info: reloaded")


def test_servers_come_and_go_and_keep_their_counts(site, peers):
    def conf(*names):
        lines = "".join(f"server {servers[name]} name={name}\n" for name in names)
        return site.conf(f"upstream pool {{\n{lines}}}", to="pool")

    def visits():
        return sorted(peers.outcome(site.address)[0] for _ in range(2))

    servers = {name: peers.named_server(name).address for name in "ab"}
    site.start(conf("a"))
    assert visits() == [b"a", b"a"]
    site.reload(conf("a", "b"))
    assert visits() == [b"a", b"b"]
    assert site.total("server_connects_total", server="a") == 3
    site.reload(conf("b"))
    assert visits() == [b"b", b"b"]


def test_limits_level_and_drain_timeout_change(site, peers):
    site.start(site.conf("max-connections 1"))
    site.connect()
    waiting = peers.connect(site.address)
    site.daemon.log.wait_for("connection limit of 1")
    site.reload(site.conf("max-connections 5; pipe-size 64k; log-level debug; drain-timeout 0s"))
    assert_alive(waiting)
    assert site.total("connections_limit") == 5
    assert site.total("pipe_size_bytes") == 64 * KIB
    site.visit()
    assert site.daemon.close_reason() == "done"
    site.daemon.stop()
    expect_end(waiting, RESET)


def test_pid_file_control_and_metrics_move(site, folder, addresses, peers):
    site.start(site.conf(f"pid-file {folder}/old.pid"))
    old_control, old_metrics, site.metrics = site.control, site.metrics, addresses.new()
    site.reload(site.conf(f"pid-file {folder}/new.pid; control {folder}/new.sock"))
    assert (folder / "new.pid").read_text() == f"{site.daemon.pid}\n"
    assert not (folder / "old.pid").exists() and not old_control.exists()
    assert peers.refused(old_metrics) and site.total("reloads_total") == 1
    site.control = folder / "new.sock"
    site.reload(site.conf().replace(f"metrics {site.metrics}", "control off"))
    assert not (folder / "new.pid").exists() and not site.control.exists()
    assert peers.refused(site.metrics)


def test_a_pid_file_survives_a_new_spelling_of_its_path(site, folder):
    (folder / "link").symlink_to(folder)
    site.start(site.conf(f"pid-file {folder}/pid"))
    site.reload(site.conf(f"pid-file {folder}/link/pid"))
    assert int((folder / "pid").read_text()) == site.daemon.pid


def test_a_log_that_cannot_be_opened_leaves_the_new_pid_file_alone(site, folder):
    site.start(errors=[FAILED])
    (folder / "pid").write_text("1\n")
    answer = site.try_reload(site.conf(f"pid-file {folder}/pid\naccess-log {site.control}"))
    assert "cannot open the access log" in answer["error"]
    assert (folder / "pid").read_text() == "1\n"


def test_a_capture_starts_goes_on_and_ends(site, folder):
    capture = folder / "capture.pcapng"
    site.start()
    site.reload(site.conf(inside=f"mirror file {capture}"))
    client = site.connect()
    site.reload(site.conf(inside=f"mirror file {capture} max-size=1g"))
    assert_alive(client)
    site.visit()
    site.wait_for("mirror_bytes_total", 24)
    assert site.total("mirror_dropped_bytes_total") == 0
    site.reload(site.conf())
    site.visit()
    client.close()
    wait_until(lambda: str(capture) not in site.daemon.descriptors().values(), "the file to close")
    site.daemon.stop()
    assert len(lossless(capture)) == 2


@pytest.mark.parametrize("fault, reason", [
    ("wokers 3", r'unknown directive "wokers"'),
    ("listen taken {{ bind {taken}; to {server} }}", "in use"),
    ("access-log {folder}/dangling", "dangling"),
    ("user nobody", "change of user needs a restart"),
    ("", "change of workers (from 2 to 3) needs a restart"),
], ids=["syntax", "port", "log", "user", "workers"])
def test_a_failed_reload_changes_nothing(site, peers, addresses, folder, fault, reason):
    (folder / "dangling").symlink_to(folder / "missing/access.log")
    site.start(errors=[FAILED])
    client, extra = site.connect(), addresses.new()
    fault_line = fault.format(taken=peers.listen().address, server=site.server, folder=folder)
    top = f"pid-file {folder}/pid\nlisten extra {{ bind {extra}; to {site.server} }}\n{fault_line}"
    answer = site.try_reload(site.conf(top, to=addresses.new(), workers=2 if fault else 3))
    assert reason in answer["error"]
    assert peers.refused(extra) and not (folder / "pid").exists()
    site.visit()
    assert_alive(client)
    assert site.total("last_reload_successful") == 0
    site.reload(site.conf())
    assert site.total("last_reload_successful") == 1
    assert site.total("reloads_total", result="failure") == 1


def hold_reload(site):
    """Start a reload that waits for its conf until the returned FIFO is closed."""
    site.daemon.conf_path.unlink()
    os.mkfifo(site.daemon.conf_path)
    caller = site.ask_reload()
    fifo = site.daemon.conf_path.open("w")
    site.daemon.conf_path.unlink()
    return caller, fifo


def test_callers_during_a_reload_get_the_newest_conf(site, peers):
    site.start()
    first, fifo = hold_reload(site)
    with fifo:
        site.daemon.conf_path.write_text(site.conf(to=peers.named_server("newest").address))
        later = [site.ask_reload() for _ in range(8)]
        site.visit()
        fifo.write(site.conf())
    assert all(site.answer(caller)["reloaded"] for caller in [first, *later])
    assert peers.outcome(site.address) == (b"newest", EOF)


def test_term_during_a_reload(site, peers):
    site.start(errors=[FAILED])
    client = site.connect()
    caller, fifo = hold_reload(site)
    with fifo:
        site.daemon.signal(signal.SIGTERM)
        site.daemon.log.wait_for("draining 1 conn")
        fifo.write(site.conf())
    assert "shutting down" in site.answer(caller)["error"]
    assert peers.refused(site.address)
    assert_alive(client)
    client.close()
    site.daemon.wait()


@pytest.mark.parametrize("path", ["auto", "splice", "copy"])
def test_fifty_reloads_under_load(site, peers, path, record_property):
    def repeat(action):
        count = 0
        while not stop.is_set() and count < 5000:
            action()
            count += 1
        return count

    def measure():
        return anonymous_memory(site.daemon.pid), len(site.daemon.descriptors())

    servers = [site.server, peers.echo_server().address]
    inside = f"relay {path}"
    site.start(site.conf(inside=inside))
    stop, stream, data = threading.Event(), site.connect(), payload(256 * KIB)
    loads = [background(repeat, action)
             for action in (site.visit, site.visit, lambda: transfer(stream, stream, data))]
    held = []
    try:
        for number in range(60):
            if number == 10:
                before = measure()
            site.reload(site.conf(inside=inside, to=servers[(number + 1) % 2]))
            held.append(site.connect())
    finally:
        stop.set()
    counts = [load.result() for load in loads]
    for client in [stream, *held]:
        assert_alive(client)
    assert all(counts) and not children(site.daemon.pid)
    site.wait_for("connections", len(held) + 1)
    assert site.total("connections_closed_total", reason="done") == counts[0] + counts[1]
    for client in [stream, *held]:
        reset(client)
    site.daemon.wait_for_baseline()
    growth = measure()[0] - before[0]
    record_property("figures", f"visits={counts[0] + counts[1]} memory={before[0]} {growth=}")
    assert build.sanitized() or growth < MIB // 2


@pytest.mark.parametrize("shown", [False, True])
def test_logs_hide_secrets(site, peers, folder, shown):
    (folder / "name").write_text("hush-name\n")
    (folder / "to").write_text(f"unix:{folder}/hush.sock\n")
    taken = peers.listen().address
    (folder / "bind").write_text(taken)
    name, to, bind = (f"${{file:{folder}/{file}}}" for file in ("name", "to", "bind"))
    site.start(site.conf("access-log stdout; log-level debug", name=name, to=to),
               args=["--show-secrets"] * shown, errors=[FAILED, "connect"])
    peers.outcome(site.address)
    assert (taken in site.try_reload(site.conf(bind=bind))["error"]) == shown
    site.daemon.stop()
    log, access_log = str(site.daemon.log), site.daemon.stdout_path.read_text()
    assert ["hush" in log, taken in log, "hush" in access_log] == [shown] * 3
