"""Running under a service manager, as another user, and as PID 1."""

import os
import pwd
import re
import signal
from pathlib import Path

import pytest

from harness import build
from harness.privileges import NET_BIND_SERVICE, unshare
from harness.process import children
from harness.streams import RESET, expect_end, reset, transfer
from harness.wait import wait_until


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
@pytest.mark.parametrize("low_port", [False, True])
def test_user_keeps_only_the_needed_capabilities(site, folder, low_port):
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    top = f"user nobody; access-log {folder}/log"
    inside = f"mirror file {folder}/capture\n" + ("bind 0.0.0.0:80" if low_port else "")
    site.address, site.metrics = f"unix:{folder}/in", f"unix:{folder}/metrics"
    site.start(site.conf(top, inside), prefix=unshare("--net") if low_port else [])
    if not low_port:
        site.visit()
    site.reload(site.conf(top, inside.replace(":80", ":81")))
    kept = f"{NET_BIND_SERVICE if low_port else 0:016x}"
    expected = {
        "Uid": "\t".join([str(nobody.pw_uid)] * 4), "Gid": "\t".join([str(nobody.pw_gid)] * 4),
        "Groups": " ".join(map(str, sorted(os.getgrouplist("nobody", nobody.pw_gid)))),
        "CapPrm": kept, "CapEff": kept, "CapBnd": kept, "CapInh": "0" * 16, "CapAmb": "0" * 16,
        "NoNewPrivs": "1"}
    threads = list(Path(f"/proc/{site.daemon.pid}/task").glob("*/status"))
    assert len(threads) >= 6
    for thread in threads:
        status = dict(re.findall(r"^(\w+):\t(.*?) *$", thread.read_text(), re.M))
        assert {key: status[key] for key in expected} == expected
    assert {(folder / name).stat().st_uid for name in ("log", "capture")} == {nobody.pw_uid}


def test_a_user_that_cannot_be_had_stops_the_start(site, spliced):
    daemon = spliced.run(site.conf("user root"), status=1,
                         user="nobody" if os.geteuid() == 0 else None)
    assert daemon.log.find("cannot become the user root")


def test_the_manager_hears_of_each_state(site, manager):
    peer, env = manager
    # The watchdog is meant for another process.
    site.start(env=env | {"WATCHDOG_USEC": "1000", "WATCHDOG_PID": "1"}, errors=["reload failed"])
    site.reload(site.conf())
    site.try_reload("nonsense")
    site.daemon.stop()
    reloading = rb"RELOADING=1\nMONOTONIC_USEC=\d+"
    for pattern in (rb"READY=1\n.*", reloading, rb"READY=1\nSTATUS=Serving", reloading,
                    rb"READY=1\n.*failed", rb"STOPPING=1\n.*"):
        assert re.fullmatch(pattern, peer.recv(1000))


def test_the_watchdog_is_fed_and_a_deaf_manager_stalls_nothing(site, manager):
    peer, env = manager
    site.start(env=env | {"WATCHDOG_USEC": "3000"})
    assert [peer.recv(1000) for _ in range(6)].count(b"WATCHDOG=1") >= 5
    for _ in range(20):
        site.reload(site.conf())


@pytest.mark.parametrize("kind", ["ipv4", "unix"])
def test_socket_activation(site, spliced, addresses, peers, kind):
    address = addresses.new(kind)
    conf = site.conf(bind="systemd:front")
    site.daemon = spliced.spawn(conf, errors=["reload failed"], prefix=[
        build.tool("systemd-socket-activate"), "--fdname=front", "--setenv=SPLICED_CONTROL",
        "--listen", address.removeprefix("unix:")])
    site.control = site.daemon.runtime_folder / "control.sock"
    site.daemon.log.wait_for("Listening on")
    first = site.connect(address)
    site.daemon.log.wait_for("info: ready")
    assert "it passed front" in site.try_reload(site.conf(bind="systemd:back"))["error"]
    # While no listener uses the socket, its clients wait.
    site.reload(site.conf())
    waiting = peers.connect(address)
    site.reload(conf)
    for client in first, waiting:
        transfer(client, client, b"pong")
    site.daemon.kill()
    if kind == "ipv4":
        expect_end(first, RESET)


def test_pid_1_takes_signals_and_reaps(site):
    # The shell leaves a child behind, which spliced never started.
    site.start(prefix=[*unshare("--pid", "--fork", "--kill-child"),
                       "sh", "-c", 'sleep 600 & exec "$@"', "sh"])
    daemon = site.daemon
    assert re.search(r"^NSpid:.*\t1$", Path(f"/proc/{daemon.pid}/status").read_text(), re.M)
    [orphan] = children(daemon.pid)
    os.kill(orphan, signal.SIGKILL)
    wait_until(lambda: not children(daemon.pid), "the child to be reaped")
    daemon.signal(signal.SIGHUP)
    daemon.log.wait_for("info: reloaded")
    client = site.connect()
    daemon.signal(signal.SIGINT)
    daemon.log.wait_for("draining 1 conn")
    reset(client)
    daemon.wait()
