"""Which program an upgrade runs. If the new program fails, the old one keeps serving."""

import contextlib
import os
import pwd
import shutil
import signal
from pathlib import Path

import pytest

from harness import build, kernel
from harness.control import Control
from harness.farm import CHECK, assert_alive, name_of
from harness.privileges import NET_BIND_SERVICE
from harness.process import assert_idle, children, status_field
from harness.streams import EOF, MIB, background, expect_end, payload, send_and_finish, transfer
from harness.tls import TlsPeer, client_context
from harness.wait import wait_until

FAILED = "upgrade failed"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")


class Program:
    """The path that a daemon is started from."""

    def __init__(self, folder):
        self.path = folder / "spliced"
        self.install()

    def install(self, name="spliced"):
        self.path.unlink(missing_ok=True)
        shutil.copy(build.program(name), self.path)

    def install_script(self, text):
        self.path.unlink()
        self.path.write_text(f"#!/bin/sh\n{text}\n")
        self.path.chmod(0o755)

    def is_run_by(self, daemon):
        return os.path.samefile(f"/proc/{daemon.pid}/exe", self.path)


class Service:
    """A daemon with many kinds of state: connections, a finisher, checks, a mirror and logs."""

    def __init__(self, farm, spliced, addresses, peers, folder, authority, program, user=None):
        self.farm, self._peers, self._folder, self.program = farm, peers, folder, program
        self._secure, self._visits, identity = addresses.new(), 0, authority.issue()
        (folder / "file").write_text("a file")
        self._others = [addresses.new(kind) for kind in ("unix", "abstract")]
        self.conf = farm.conf("a weight=3", "b backup max-connections=9", CHECK) + f"""
            access-log {folder}/access.log format=json; pid-file {folder}/pid
            control {folder}/control.sock; {f'user {user}' if user else ''}
            listen secure {{
                bind {self._secure}; to pool; tls {identity} alpn=h2
                allow 127.0.0.0/8; max-connections 50 per-client=40; idle-timeout 1h
            }}
            listen mirrored {{
                bind {self._others[0]}; to pool; mirror file "{folder}/a capture.pcapng"
            }}
            listen file {{ bind {self._others[1]}; to file:{folder}/file; bandwidth 1m/s }}
            listen routed {{
                bind {addresses.new()}; accept-proxy from=127.0.0.1; to pool
                route sni=*.test client=192.0.2.0/24 to={farm['b'].address}
            }}\n"""
        if user:
            shutil.chown(folder, user)
            identity.key.chmod(0o644)
        self.daemon = farm.daemon = spliced.start(self.conf, program=program.path, errors=[FAILED])
        self.daemon.runtime_folder = folder
        self.control = farm.control = Control(self.daemon)
        farm.wait_for(a="up", b="up")
        self._clients = self._connect()

    def _connect(self):
        clients = [self._peers.connect(self.farm.address), self._peers.connect(self._others[0]),
                   TlsPeer(self._peers.connect(self._secure), client_context())]
        assert [name_of(client) for client in clients] == ["a"] * 3
        return clients

    def assert_works(self):
        self._visits += 1
        mark = b"the mark of visit %d" % self._visits
        for client in self._clients:
            transfer(client, client, mark)
        wait_until(lambda: (self._folder / "a capture.pcapng").read_bytes().count(mark) == 2,
                   "the capture to grow")
        for client in self._connect():
            send_and_finish(client, b"")
            expect_end(client, EOF)
        assert self._peers.outcome(self._others[1]) == (b"a file", EOF)
        log = self._folder / "access.log"
        wait_until(lambda: log.read_text().count("\n") == 4 * self._visits, "the log to grow")
        for state in "down", "up":
            self.farm.set_health("b", state)
        self.daemon.log.wait_for("server b .* is down", self._visits)
        assert (self._folder / "pid").read_text() == f"{self.daemon.pid}\n"

    def assert_survives(self, reason):
        """A failed upgrade, and then a good one."""
        old = os.stat(f"/proc/{self.daemon.pid}/exe")
        assert reason in self.control.run("upgrade", status=1).stderr
        assert os.path.samestat(os.stat(f"/proc/{self.daemon.pid}/exe"), old)
        outcomes = self.control.status()["upgrades"]
        assert outcomes["failed"] == 1 and reason in outcomes["last_error"]
        self.daemon.log.wait_for(FAILED)
        self.assert_works()
        finishers = [each["pid"] for each in self.control.status()["finishers"]]
        wait_until(lambda: children(self.daemon.pid) == finishers, "the dry run to be gone")

        self.program.install()
        self.daemon.conf_path.write_text(self.conf)
        assert "3 connections kept" in self.control.run("upgrade").stdout
        assert self.program.is_run_by(self.daemon)
        outcomes = self.control.status()["upgrades"]
        assert outcomes == {"succeeded": 1, "failed": 1, "last_error": None}
        self.assert_works()


@pytest.fixture
def program(folder):
    return Program(folder)


@pytest.fixture
def start(farm, spliced, addresses, peers, folder, authority, program):
    return lambda user=None: Service(farm, spliced, addresses, peers, folder, authority, program,
                                     user)


@pytest.mark.parametrize("is_there, reason", [(False, "No such file"), (True, "Permission denied")])
def test_a_program_that_cannot_be_run(start, program, is_there, reason):
    service = start()
    program.path.unlink()
    if is_there:
        program.path.touch()
    service.assert_survives(f"cannot run {program.path}: {reason}")


READS_STATE = "echo ready; cat >/dev/null"


@pytest.mark.parametrize("script, reason", [
    ("kill -SEGV $$", "killed by signal 11"),
    ("echo no such library >&2; exit 127", "status 127: no such library"),
    (f"{READS_STATE}; kill -SEGV $$", "killed by signal 11"),
    (f"{READS_STATE}; sleep 100", "did not accept the state within 5s"),
    (f'exec {build.BUILD}/spliced "$@" 3<"$0.state"', "format"),
    (f'{READS_STATE}; chmod -x "$0"; echo accepted', "Permission denied"),
], ids=["crash", "exit", "crash-on-state", "hang-on-state", "rejects-state", "exec-fails"])
def test_a_program_that_misbehaves(start, program, script, reason):
    service = start()
    program.path.with_suffix(".state").write_text("spliced-state format=99 workers=2\nend\n")
    program.install_script(script)
    service.assert_survives(reason)


@pytest.mark.parametrize("instead, reason", [
    ("workers 2; nonsense", "rejects the conf"), ("workers 3", "a change of workers"),
    ("workers 2; user nobody", "a change of user"),
    ("workers 2; sandbox off", "a change of sandbox"),
], ids=["mistake", "workers", "user", "sandbox"])
def test_a_conf_that_the_dry_run_rejects(start, instead, reason):
    service = start()
    service.daemon.conf_path.write_text(service.conf.replace("workers 2", instead))
    service.assert_survives(reason)


@pytest.mark.parametrize("user", [None, pytest.param("nobody", marks=needs_root)])
@pytest.mark.parametrize("is_replaced", [False, True], ids=["same-file", "old-file-gone"])
def test_rollback_when_a_port_is_taken(start, program, peers, addresses, user, is_replaced):
    service, free = start(user), addresses.new()
    if is_replaced:
        program.install()
    service.daemon.conf_path.write_text(service.conf.replace("weight=3", "weight=4") + f"""
        listen free {{ bind {free}; to pool }}
        listen taken {{ bind {peers.listen().address}; to pool }}""")
    service.assert_survives("Address in use")
    assert peers.refused(free)
    assert Path(f"/proc/{service.daemon.pid}/comm").read_text() == "spliced\n"


def test_a_log_that_cannot_be_opened_leaves_the_old_one_in_use(start, folder):
    service = start()
    service.daemon.allow_errors("dangling")
    (folder / "dangling").symlink_to(folder / "missing/access.log")
    service.daemon.conf_path.write_text(service.conf.replace("access.log", "dangling"))
    service.control.upgrade()
    service.daemon.log.wait_for("error: .*dangling")
    service.assert_works()


def test_a_turned_link_is_followed(site, folder):
    link, programs = folder / "current", []
    for name in "old", "new":
        (folder / name).mkdir()
        programs.append(Program(folder / name))
    link.symlink_to("old")
    site.start(program=link / "spliced")
    client = site.connect()
    for program in reversed(programs):
        assert not program.is_run_by(site.daemon)
        link.unlink()
        link.symlink_to(program.path.parent)
        Control(site.daemon).upgrade()
        assert program.is_run_by(site.daemon)
        assert_alive(client)


def test_a_program_without_bpf_leaves_kernel_relays_to_a_finisher(default_relay, program):
    proxy = default_relay("relay kernel", program=program.path, log_level="info")
    kernel.require(proxy.daemon)
    link, control = proxy.link(), Control(proxy.daemon)
    link.exchange()
    kernel.wait_until_mapped(proxy.daemon)
    program.install("spliced-without-bpf")
    moving = background(link.exchange, 8 * MIB)
    control.upgrade()
    moving.result()
    status = control.status()
    assert [each["connections"] for each in status["finishers"]] == [1]
    assert "without libbpf" in status["kernel_relay"]["reason"]
    for sender, receiver in link, reversed(link):
        background(send_and_finish, sender, payload(MIB))
        expect_end(receiver, EOF, payload(MIB))
    wait_until(lambda: not control.status()["finishers"], "the finisher to end")
    assert sum(control.status()["bytes"].values()) == 2 * (64 + 9 * MIB)
    proxy.link().exchange(MIB)


@contextlib.contextmanager
def held_at_conf(site, *, past_dry_run=False):
    """Starts an upgrade whose dry run or new program waits for its conf. Yields the caller."""
    path, fresh = site.daemon.conf_path, site.daemon.conf_path.with_suffix(".fresh")

    @contextlib.contextmanager
    def feed(make_next):
        with path.open("w") as fifo:
            make_next(fresh)
            fresh.rename(path)
            yield
            with contextlib.suppress(BrokenPipeError):
                os.write(fifo.fileno(), site.conf().encode())

    path.unlink()
    os.mkfifo(path)
    caller = background(Control(site.daemon).ask, {"command": "upgrade"})
    if past_dry_run:
        with feed(os.mkfifo):
            pass
    with feed(lambda file: file.write_text(site.conf())):
        yield caller


def test_an_upgrade_waits_for_a_reload(site, folder):
    site.start()
    client = site.connect()
    site.daemon.conf_path.write_text(site.conf(f"access-log {folder}/log"))
    with site.reload_held_at(folder / "log") as reloader:
        upgrade = background(Control(site.daemon).upgrade)
        site.daemon.log.wait_for("upgrading to")
        with pytest.raises(TimeoutError):
            upgrade.result(0.3)
        assert_alive(client)
    assert site.answer(reloader)["reloaded"] and upgrade.result()["connections"] == 1
    assert site.total("reloads_total", result="success") == 1
    assert_alive(client)
    site.daemon.baseline[-1] = "the access log"


def test_no_upgrade_during_a_drain(site):
    site.start(errors=[FAILED])
    client = site.connect()
    site.daemon.signal(signal.SIGTERM)
    site.daemon.log.wait_for("draining 1 conn")
    assert "shutting down" in Control(site.daemon).run("upgrade", status=1).stderr
    assert_alive(client)
    client.close()
    site.daemon.wait()


def test_two_callers_share_one_upgrade(site, peers):
    site.start()
    client, control = site.connect(), Control(site.daemon)
    with held_at_conf(site) as first:
        second = peers.connect(f"unix:{site.control}")
        second.sendall(b'{"command":"upgrade"}\n')
        site.visit()
    assert first.result()["upgraded"] and site.answer(second)["upgraded"]
    assert control.status()["upgrades"]["succeeded"] == 1
    assert_alive(client)
    assert_idle(site.daemon.pid)


@pytest.mark.parametrize("past_dry_run", [False, True], ids=["dry-run", "pause"])
def test_a_hup_during_an_upgrade_reloads(site, past_dry_run):
    site.start()
    client = site.connect()
    with held_at_conf(site, past_dry_run=past_dry_run) as caller:
        site.daemon.signal(signal.SIGHUP)
    assert caller.result()["upgraded"]
    site.wait_for("reloads_total", 1, result="success")
    assert_alive(client)


@pytest.mark.parametrize("past_dry_run", [False, True], ids=["dry-run", "pause"])
def test_a_term_during_an_upgrade_drains(site, past_dry_run):
    site.start(errors=[] if past_dry_run else [FAILED])
    client = site.connect()
    with held_at_conf(site, past_dry_run=past_dry_run) as caller:
        site.daemon.signal(signal.SIGTERM)
        if not past_dry_run:
            assert "shutting down" in caller.result()["error"]
    assert ("upgraded" in caller.result()) == past_dry_run
    site.daemon.log.wait_for("draining 1 conn")
    assert_alive(client)
    client.close()
    site.daemon.wait()


@needs_root
def test_a_user_keeps_just_its_capability(spliced, namespace, program, folder):
    def conf(*ports):
        return f"user nobody; control {folder}/control\n" + "".join(
            f"listen on{port} {{ bind 127.0.0.1:{port}; to {echo} }}\n" for port in ports)

    def assert_confined():
        for task in os.listdir(f"/proc/{daemon.pid}/task"):
            assert [int(status_field(int(task), f"Cap{name}"), 16) for name in
                    ("Prm", "Eff", "Bnd", "Inh", "Amb")] == [NET_BIND_SERVICE] * 3 + [0, 0]
        assert set(status_field(daemon.pid, "Uid").split()) == {str(pwd.getpwnam("nobody").pw_uid)}

    shutil.chown(folder, "nobody")
    peers, control = namespace.peers, Control(folder / "control")
    echo = peers.echo_server().address
    daemon = spliced.start(conf(80), prefix=namespace.prefix, program=program.path, errors=[FAILED])
    client = peers.connect("127.0.0.1:80")
    peers.listen("127.0.0.1:82")
    daemon.conf_path.write_text(conf(80, 82))
    assert "could not start" in control.run("upgrade", status=1).stderr
    assert_confined()
    program.install_script(f'{READS_STATE}; rm "$0"; echo accepted')
    assert "cannot run" in control.run("upgrade", status=1).stderr
    assert_confined()
    program.install()
    daemon.conf_path.write_text(conf(81))
    control.upgrade()
    assert_confined()
    assert_alive(client, peers.connect("127.0.0.1:81"))
