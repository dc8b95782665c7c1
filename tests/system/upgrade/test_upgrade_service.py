"""An upgrade as PID 1, and under a service manager."""

import os
import signal

import pytest

from harness import build
from harness.control import Control
from harness.farm import assert_alive
from harness.privileges import unshare
from harness.process import children, status_field
from harness.tls import TlsPeer, client_context
from harness.wait import wait_until


def test_pid_1_stays_and_goes_on_reaping(site, peers, authority):
    site.start(site.conf(inside=f"tls {authority.issue()}"), prefix=[
        *unshare("--pid", "--fork", "--kill-child", "--mount-proc"),
        "sh", "-c", 'sleep 600 & exec "$@"', "sh"])
    daemon, control = site.daemon, Control(site.daemon)
    [orphan] = children(daemon.pid)
    client = TlsPeer(peers.connect(site.address), client_context())
    assert_alive(client)
    daemon.signal(signal.SIGUSR2)
    daemon.log.wait_for("info: upgraded")
    control.upgrade()
    assert status_field(daemon.pid, "NSpid").endswith("\t1") and control.status()["pid"] == 1
    assert_alive(client)
    client.close()
    os.kill(orphan, signal.SIGKILL)
    wait_until(lambda: not children(daemon.pid), "the finisher and the orphan to be reaped")


def test_the_manager_hears_from_the_new_program(site, manager):
    def wait_for(word):
        for _ in range(1000):
            if peer.recv(1000).startswith(word):
                return
        pytest.fail(f"the manager never heard {word}")

    peer, env = manager
    site.start(env=env | {"WATCHDOG_USEC": "60000"},
               prefix=["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh"])
    wait_for(b"READY=1")
    # A socket that is not read soon drops what it is sent.
    site.daemon.signal(signal.SIGUSR2)
    for word in b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1":
        wait_for(word)
    site.daemon.log.wait_for("info: upgraded")
    site.daemon.signal(signal.SIGTERM)
    wait_for(b"STOPPING=1")
    site.daemon.wait()


@pytest.mark.parametrize("kind", ["ipv4", "unix"])
def test_sockets_from_systemd_stay_whether_used_or_not(site, spliced, addresses, peers, kind):
    def upgrade(conf):
        site.daemon.conf_path.write_text(conf)
        return Control(site.daemon).ask({"command": "upgrade"})

    address, conf = addresses.new(kind), site.conf(bind="systemd:front")
    site.daemon = spliced.spawn(conf, errors=["upgrade failed"], prefix=[
        build.tool("systemd-socket-activate"), "--fdname=front", "--setenv=SPLICED_CONTROL",
        "--listen", address.removeprefix("unix:")])
    site.daemon.log.wait_for("Listening on")
    first = site.connect(address)
    site.daemon.log.wait_for("info: ready")
    assert upgrade(conf)["connections"] == 1
    site.visit(address)
    assert "it passed front" in upgrade(site.conf(bind="systemd:back"))["error"]
    site.visit(address)
    assert upgrade(site.conf())["upgraded"]
    waiting = peers.connect(address)
    assert upgrade(conf)["upgraded"]
    assert_alive(first, waiting)
