"""An upgrade starts only if a rollback is possible, and destroys nothing that a rollback needs."""

import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import build
from harness.control import Control
from harness.farm import assert_alive
from harness.wait import wait_until


def test_a_conf_in_force_that_no_longer_loads_must_be_reloaded_first(site, addresses, authority):
    def conf(identity):
        return site.conf(f"listen secure {{ bind {secure}; to {site.server}; tls {identity} }}")

    secure, old, new = addresses.new(), authority.issue(), authority.issue()
    site.start(conf(old), errors=["upgrade failed"])
    client, control = site.connect(), Control(site.daemon)
    old.cert.unlink()
    site.daemon.conf_path.write_text(conf(new))
    said = control.run("upgrade", status=1).stderr
    assert "reload first" in said and str(old.cert) in said
    control.reload()
    control.upgrade()
    assert_alive(client)


def test_a_rollback_restores_every_capability(site, folder):
    if os.geteuid() != 0:
        pytest.skip("only root can change its user")
    transparent = f"user nobody\nupstream unused {{ server {site.server}; source client }}"
    site.start(site.conf(transparent), errors=["upgrade failed"],
               program=Path(shutil.copy(build.program(), folder)))
    client = site.connect()
    site.daemon.conf_path.write_text(site.conf("user nobody", f"mirror file {folder}/roots"))
    assert "could not start" in Control(site.daemon).run("upgrade", status=1).stderr
    assert_alive(client, site.connect())


def test_a_change_that_needs_a_restart_is_refused_before_taps_end(site, tap):
    site.start(errors=["upgrade failed"])
    control = Control(site.daemon)
    tap(site.daemon)
    site.daemon.conf_path.write_text(site.conf(workers=3))
    assert "rejects the conf: a change of workers" in control.run("upgrade", status=1).stderr
    assert len(control.status()["taps"]) == 1


def test_lines_that_a_stalled_log_could_not_take_are_counted(site, folder):
    fifo, visits = folder / "access.fifo", 600
    os.mkfifo(fifo)
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        site.start(site.conf(f"access-log {fifo}"))
        control = Control(site.daemon)
        for _ in range(visits):
            site.visit()
        wait_until(lambda: control.status()["connections"] == 0, "the last visit to end")
        control.upgrade()
        dropped = control.status()["dropped_log_lines"]["access"]
        assert dropped > 0
        assert reader.read(1 << 20).count(b"\n") == visits - dropped


def conf_with_files(site, stem):
    return f"""control {stem}.control
        metrics unix:{stem}.metrics
        pid-file {stem}.pid
        listen main {{
            bind unix:{stem}.port
            to {site.server}
            mirror pipe {stem}.fifo
            mirror file {stem}.pcapng
        }}
        """


def fail_late(site, folder, conf):
    """Upgrades to `conf` and a locked capture, which fails once all else is bound and open."""
    site.daemon.conf_path.write_text(conf + (
        f"listen last {{ bind {site.address}; to {site.server}; mirror file {folder}/locked }}"))
    with (folder / "locked").open("w") as capture:
        fcntl.flock(capture, fcntl.LOCK_EX)
        site.daemon.signal(signal.SIGUSR2)
        site.daemon.log.wait_for("upgrade failed.*could not start")


@pytest.mark.parametrize("stem", ["new", "old"])
def test_a_rollback_removes_the_new_files_and_no_others(site, folder, peers, stem):
    site.start(conf_with_files(site, folder / "old"), errors=["upgrade failed"])
    fail_late(site, folder, conf_with_files(site, folder / stem))
    assert list(folder.glob("new.*")) == [] and len(list(folder.glob("old.*"))) == 6
    assert_alive(peers.connect(f"unix:{folder}/old.port"))


def test_a_rollback_leaves_the_pid_file_as_it_was(site, folder):
    site.start(errors=["upgrade failed"])
    (folder / "new.pid").write_text("4242\n")
    fail_late(site, folder, conf_with_files(site, folder / "new"))
    assert (folder / "new.pid").read_text() == "4242\n"
