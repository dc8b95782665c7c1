"""Starting from the command line, and stopping."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import process
from harness.addresses import port_of
from harness.relay import listener_conf
from harness.services import run
from harness.streams import (
    EOF, FLOOD, RESET, expect_end, payload, read_to_end, send_and_finish, send_until_stalled)
from harness.wait import wait_until

STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT]


def start_draining(proxy, number=signal.SIGTERM):
    proxy.daemon.signal(number)
    proxy.daemon.log.wait_for("info: draining")


def test_the_command_line_needs_no_file(spliced, addresses, peers):
    address = addresses.new()
    spliced.start(args=["--listen", address, "--to", peers.named_server("a").address,
                        "--to", peers.named_server("b").address])
    assert sorted(peers.outcome(address) for _ in range(4)) == [(b"a", EOF)] * 2 + [(b"b", EOF)] * 2


@pytest.mark.parametrize("args", [
    ["--no-such-option"], ["--listen"], ["stray"], ["--listen", "127.0.0.1:1"],
    ["--to", "127.0.0.1:1"]], ids=" ".join)
def test_wrong_arguments_exit_with_2(spliced, args):
    assert spliced.run(args=args, status=2).log.lines


def test_a_bad_conf_exits_with_78(spliced):
    assert spliced.run("workers several\n", status=78).log.find(r"spliced\.conf:1:9: ")


@pytest.mark.parametrize("level", ["error", "warn", "info", "debug"])
def test_one_ready_line_comes_at_any_log_level(default_relay, level):
    proxy = default_relay(log_level=level)
    proxy.link().close()
    proxy.daemon.stop()
    log = proxy.daemon.log
    assert len(log.find("ready")) == 1
    assert bool(log.find("debug: ")) == (level == "debug")
    for line in log.lines:
        assert re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (warn|info|debug): \S", line)


def test_every_descriptor_is_close_on_exec(relay):
    proxy = relay()
    proxy.link().exchange(1_000_000)
    with proxy.daemon.paused():
        for number, name in process.descriptors(proxy.daemon.pid).items():
            details = Path(f"/proc/{proxy.daemon.pid}/fdinfo/{number}").read_text()
            flags = int(re.search(r"flags:\s+(\d+)", details)[1], 8)
            assert number <= 2 or flags & os.O_CLOEXEC, name


def test_the_pid_file_lasts_from_ready_to_exit(default_relay, folder):
    path = folder / "spliced.pid"
    path.write_text("a stale file that is longer than any pid\n")
    daemon = default_relay(top=f"pid-file {path}").daemon
    assert path.read_text() == f"{daemon.pid}\n"
    daemon.stop()
    assert not path.exists()


def test_a_failed_second_start_leaves_the_pid_file(spliced, addresses, folder):
    conf = listener_conf(addresses.new(), addresses.new(), top=f"pid-file {folder}/spliced.pid")
    daemon = spliced.start(conf)
    spliced.run(conf, status=1)
    assert (folder / "spliced.pid").read_text() == f"{daemon.pid}\n"


def test_a_pid_file_that_cannot_be_written_is_named(spliced, addresses, folder):
    conf = listener_conf(addresses.new(), addresses.new(), top=f"pid-file {folder}/absent/pid")
    assert spliced.run(conf, status=78).log.find("cannot write .*absent/pid")


@pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)
def test_draining_refuses_new_clients_and_finishes_open_ones(default_relay, peers, number):
    proxy = default_relay()
    link = proxy.link()
    start_draining(proxy, number)
    listening = f"sport = :{port_of(proxy.address)}"
    wait_until(lambda: not run("ss", "-Hltn", listening), "the listener to close")
    assert peers.refused(proxy.address)
    link.exchange(1_000_000)
    assert proxy.daemon.running()
    link.close()
    proxy.daemon.wait()
    assert proxy.daemon.close_reason() == "done"


def test_bytes_in_flight_outlive_a_drained_daemon(relay):
    proxy = relay(window=4096)
    client, server = proxy.link()
    start_draining(proxy)
    send_and_finish(client, b"")
    send_and_finish(server, payload(20_000))
    expect_end(server, EOF)
    # The daemon has time to exit here, if the kernel already holds all its unsent bytes.
    time.sleep(0.2)
    expect_end(client, EOF, payload(20_000))
    proxy.daemon.wait()


def test_the_drain_timeout_resets_what_is_left(relay):
    proxy = relay(top="drain-timeout 300ms")
    idle, stalled = proxy.link(), proxy.link()
    send_until_stalled(stalled.client, payload(FLOOD))
    start = time.monotonic()
    proxy.daemon.stop()
    assert time.monotonic() - start > 0.28
    assert [read_to_end(peer)[1] for peer in (*idle, *stalled)] == [RESET] * 4
    assert [proxy.daemon.close_reason(n) for n in (1, 2)] == ["shutdown"] * 2


@pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)
def test_a_second_signal_ends_at_once(default_relay, number):
    proxy = default_relay(top="drain-timeout 1h")
    link = proxy.link()
    start_draining(proxy)
    proxy.daemon.signal(number)
    proxy.daemon.wait()
    for peer in link:
        expect_end(peer, RESET)


def test_the_drain_timeout_ends_a_connection_that_is_still_dialling(spliced, addresses, peers):
    address = addresses.new()
    daemon = spliced.start(listener_conf(address, peers.silent_address(), top="drain-timeout 50ms"))
    client = peers.connect(address)
    wait_until(lambda: daemon.extra_descriptors() == 2, "the daemon to dial")
    daemon.stop()
    expect_end(client, RESET)
    assert daemon.close_reason() == "shutdown"
