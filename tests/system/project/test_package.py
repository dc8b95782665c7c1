"""The Debian package: built, checked, and installed by dpkg on a throwaway copy of this machine."""

import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import kernel
from harness.build import SOURCE, sanitized, tool
from harness.process import children
from harness.services import run
from harness.streams import MIB, payload, transfer
from harness.tls import TlsPeer, client_context
from harness.wait import MAX_WAIT, wait_until

pytestmark = pytest.mark.timeout(400)

CONF = "/etc/spliced/spliced.conf"
# The addresses that the default conf listens on and connects to.
FRONT, BACK = "127.0.0.1:8080", "127.0.0.1:8000"
SYSTEMD = "/lib/systemd/systemd"

# Runs as PID 1 of new namespaces, and then executes its arguments. All writes go to memory. The
# kernel's settings are read-only, and the machine's units and generators are hidden.
BOOT = """
mount -t tmpfs memory "$PWD"
cd "$PWD"
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
cd root
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
for path in dev run tmp etc/systemd lib/systemd/system lib/systemd/*-generators \\
    usr/local/lib/systemd; do
    [ ! -d $path ] || mount -t tmpfs -o mode=755 empty $path
done
chmod 1777 tmp
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom dev
touch dev/console
ln -s /proc/self/fd dev/fd
mkdir dev/pts
mount -t devpts -o newinstance devpts dev/pts
ln -s pts/ptmx dev/ptmx
mkdir -p etc/systemd/system
for target in sysinit basic sockets multi-user; do
    printf '[Unit]\\nDescription=%s\\n' $target >lib/systemd/system/$target.target
done
# Container images forbid packages to start services, and leave out their documents.
rm -f usr/sbin/policy-rc.d etc/dpkg/dpkg.cfg.d/*
mkdir run/old
pivot_root . run/old
umount -l /run/old
echo booted
exec setpriv --bounding-set=-sys_boot,-sys_module,-sys_rawio,-sys_time,-sys_tty_config "$@"
"""
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "container": "spliced-tests"}


class Machine:
    """An overlay of the root file system, in the given network namespace and others of its own."""

    def __init__(self, folder, namespace, init, launcher=()):
        (folder / "machine").mkdir()
        self._process = subprocess.Popen(
            [*launcher, *namespace.prefix, f"--wd={folder}/machine", tool("setpriv"),
             "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--cgroup", "--ipc", "--uts",
             "--kill-child", "sh", "-ec", BOOT, "boot", *init],
            env=ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT, text=True, start_new_session=True)
        if (line := self._process.stdout.readline()) != "booted\n":
            self._process.kill()
            pytest.skip(f"cannot make a private copy of this machine: {line.strip()}")
        [self._init] = children(self._process.pid)
        self.prefix = [tool("nsenter"), "--all", f"--target={self._init}"]

    def path(self, path):
        return Path(f"/proc/{self._init}/root{path}")

    def attempt(self, *command):
        return subprocess.run([*self.prefix, *command], env=ENVIRONMENT, text=True, timeout=100,
                              stdin=subprocess.DEVNULL, capture_output=True)

    def run(self, *command):
        result = self.attempt(*command)
        assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
        return result.stdout

    def install(self, package):
        self.path("/tmp/spliced.deb").write_bytes(package.read_bytes())
        return self.run("sh", "-c", "dpkg -i /tmp/spliced.deb 2>&1")

    def status(self):
        return json.loads(self.run("splicectl", "--json", "status"))

    def service(self, name):
        return self.run("systemctl", "show", "--value", "-p", name, "spliced").strip()

    def close(self):
        print(self.path("/dev/console").read_text(errors="replace"))
        os.kill(self._init, signal.SIGKILL)
        self._process.communicate(timeout=MAX_WAIT)


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """Built once for all the workers of a run."""
    if sanitized():
        pytest.skip("this makes its own build, so the plain run covers it")
    tool("dh")
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    with (shared / "deb.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(shared.glob("spliced_*.deb")):
            run(SOURCE / "run", "deb", shared, timeout=300)
    [built] = shared.glob("spliced_*.deb")
    return built


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("installing a package needs root")


@pytest.fixture
def machine(root, package, folder, namespace):
    """A machine without a service manager."""
    with contextlib.closing(Machine(folder, namespace, ["sleep", "400"])) as made:
        yield made


@pytest.fixture
def cgroup(root, folder):
    """A cgroup below our own, for a systemd to take as its root."""
    mounts = re.search(r"^\S+ (\S+) cgroup2 ", Path("/proc/mounts").read_text(), re.M)
    ours = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    if not mounts or not ours:
        pytest.skip("no cgroup2 hierarchy is mounted")
    made = Path(mounts[1] + ours[1], folder.name)
    try:
        made.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    yield made
    wait_until(lambda: "populated 0" in (made / "cgroup.events").read_text(), "an empty cgroup")
    for path, _, _ in os.walk(made, topdown=False):
        os.rmdir(path)


@pytest.fixture
def booted(cgroup, package, folder, namespace):
    """A machine with systemd as PID 1 and the package installed."""
    join = ["sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', cgroup]
    init = ["sh", "-ec", 'mount -t cgroup2 cgroup2 /sys/fs/cgroup; exec "$@"', "init",
            tool(SYSTEMD), "--unit=multi-user.target", "--log-target=console"]
    with contextlib.closing(Machine(folder, namespace, init, join)) as made:
        wait_until(lambda: made.attempt("systemctl", "is-system-running").returncode == 0,
                   "systemd to start")
        # There is no journal.
        drop_in = made.path("/run/systemd/system/spliced.service.d")
        drop_in.mkdir(parents=True)
        (drop_in / "log.conf").write_text("[Service]\nStandardOutput=append:/dev/console\n")
        made.install(package)
        yield made


def connect(peers, address, server):
    """Both ends of a new connection, which has carried a stream."""
    ends = peers.connect(address), server.accept()
    transfer(*ends, payload(4 * MIB))
    return ends


def test_lintian_has_no_complaint(package):
    run("lintian", "--fail-on=error,warning", package, timeout=200)


def test_the_manual_finds_its_pages_and_examples(package, folder):
    run("dpkg-deb", "--extract", package, folder / "unpacked")
    targets = [page.parent / link for page in (folder / "unpacked").rglob("*.md")
               for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert len(targets) > 50
    assert [target for target in targets if not target.exists()] == []


def test_installs_relays_on_loopback_alone_and_purges(machine, package, namespace):
    machine.install(package)
    assert machine.path("/etc/systemd/system/multi-user.target.wants/spliced.service").is_symlink()
    machine.run("install", "-d", "-o", "spliced", "/run/spliced")
    machine.run("start-stop-daemon", "--start", "--background", "--notify-await",
                "--chuid", "spliced", "--exec", "/usr/sbin/spliced")
    connect(namespace.peers, FRONT, server := namespace.peers.listen(BACK))
    assert machine.status()["connections"] == 1
    if machine.path("/usr/bin/tshark").exists():
        assert "spliced (Connections through spliced)" in machine.run("tshark", "-D")
    server.close()
    assert {line.split()[4] for line in namespace.run("ss", "-Hltun").splitlines()} == {FRONT}

    machine.run("dpkg", "--purge", "spliced")
    for path in ("/usr/sbin/spliced", "/etc/spliced", "/etc/logrotate.d/spliced"):
        assert not machine.path(path).exists()


def test_service_keeps_a_connection_through_reload_rotation_and_upgrade(booted, package, namespace):
    peers = namespace.peers
    pid = booted.service("MainPID")
    ends = connect(peers, FRONT, server := peers.listen(BACK))
    assert booted.status()["bytes"]["splice"] > 0
    process = booted.path(f"/proc/{pid}/status").read_text()
    assert f"Uid:\t{booted.run('id', '-u', 'spliced').strip()}\t" in process
    assert f"CapEff:\t{1 << 10:016x}" in process and "Seccomp:\t2" in process

    booted.path("/run/database").mkdir()
    database = peers.listen(f"unix:{booted.path('/run/database/socket')}")
    booted.path("/run/database/socket").chmod(0o777)
    conf = f"""access-log /var/log/spliced/access.log
        listen example {{ bind {FRONT}; to {BACK} }}
        listen low {{
            bind 127.0.0.1:80
            to unix:/run/database/socket
            mirror file /var/log/spliced/low.pcapng
        }}\n"""
    booted.path(CONF).write_text(conf + "nonsense\n")
    assert booted.attempt("systemctl", "reload", "spliced").returncode != 0
    booted.path(CONF).write_text(conf)
    booted.run("systemctl", "reload", "spliced")
    for end in connect(peers, "127.0.0.1:80", database):
        end.close()
    logs = booted.path("/var/log/spliced")
    wait_until(lambda: "low" in (logs / "access.log").read_text(), "a line in the access log")
    wait_until(lambda: (logs / "low.pcapng").stat().st_size > 4 * MIB, "the capture")

    booted.run("logrotate", "--force", "/etc/logrotate.d/spliced")
    wait_until(lambda: "reopened" in booted.path("/dev/console").read_text(), "the log to reopen")
    for end in connect(peers, FRONT, server):
        end.close()
    wait_until(lambda: "example" in (logs / "access.log").read_text(), "a line in the new log")
    assert sorted(os.listdir(logs)) == ["access.log", "access.log.1", "low.pcapng"]

    def runs_installed_program():
        return booted.path(f"/proc/{pid}/exe").samefile(booted.path("/usr/sbin/spliced"))

    booted.path(CONF).write_text(conf + "nonsense\n")
    output = booted.install(package)
    assert "rejects the conf" in output and "systemctl restart spliced" in output
    assert not runs_installed_program()
    booted.path(CONF).write_text(conf.replace(":80\n", ":81\n"))
    assert "1 connection kept" in booted.install(package)
    assert runs_installed_program() and ":81" in booted.path(CONF).read_text()
    assert (booted.service("MainPID"), booted.service("ActiveState")) == (pid, "active")
    transfer(*ends, payload(MIB))
    for end in connect(peers, "127.0.0.1:81", database):
        end.close()

    booted.run("systemctl", "stop", "--no-block", "spliced")
    wait_until(lambda: booted.service("StatusText") == "Draining", "the drain")
    transfer(*ends, payload(MIB))
    for end in ends:
        end.close()
    wait_until(lambda: booted.service("ActiveState") == "inactive", "a clean stop")
    booted.run("dpkg", "--purge", "spliced")
    assert os.listdir(logs) == ["low.pcapng"]


def test_service_leaves_tls_to_a_finisher(booted, package, namespace, authority):
    identity = authority.issue()
    booted.path("/etc/spliced/tls.pem").write_text(
        identity.cert.read_text() + identity.key.read_text())
    booted.path(CONF).write_text(f"""user spliced
        listen a {{ bind {FRONT}; to {BACK}; tls cert=tls.pem key=tls.pem }}\n""")
    booted.run("systemctl", "restart", "spliced")
    server = namespace.peers.listen(BACK)
    ends = TlsPeer(namespace.peers.connect(FRONT), client_context()), server.accept()
    assert "1 connection kept" in booted.install(package)
    assert len(booted.status()["finishers"]) == 1
    transfer(*ends, payload(MIB))


def test_a_daemon_that_knows_no_upgrade_does_not_fail_dpkg(machine, package, peers):
    def refuse(peer):
        peer.recv(4096)
        peer.sendall(b'{"error":"unknown command"}\n')

    machine.install(package)
    machine.path("/run/spliced").mkdir()
    peers.serve(refuse, f"unix:{machine.path('/run/spliced/control.sock')}")
    output = machine.install(package)
    assert "unknown command" in output and "systemctl restart spliced" in output


def test_service_restarts_after_a_crash_but_not_on_a_bad_conf(booted):
    booted.path(CONF).write_text("nonsense\n")
    booted.run("systemctl", "kill", "--signal=KILL", "spliced")
    wait_until(lambda: booted.service("ActiveState") == "failed", "the service to fail")
    assert (booted.service("ExecMainStatus"), booted.service("NRestarts")) == ("78", "1")


def test_example_socket_starts_the_service(booted, namespace):
    booted.run("systemctl", "stop", "spliced")
    booted.path(CONF).write_text(f"user spliced\nlisten a {{ bind systemd:example; to {BACK} }}\n")
    booted.run("cp", "/usr/share/doc/spliced/examples/spliced.socket", "/etc/systemd/system")
    booted.run("systemctl", "enable", "--now", "spliced.socket")
    assert booted.service("ActiveState") == "inactive"
    connect(namespace.peers, FRONT, namespace.peers.listen(BACK))


def test_sandbox_shows_what_spliced_tunes_itself_by_and_keeps_the_rest(booted):
    """spliced logs nothing if it cannot read these, so other programs test the access."""
    booted.path("/run/systemd/system/spliced.service.d/probe.conf").write_text("""[Service]
        ExecStartPre=cat /proc/sys/fs/pipe-max-size /proc/sys/fs/pipe-user-pages-soft
        ExecStartPre=cat /proc/self/cgroup /sys/fs/cgroup/cgroup.controllers
        ExecStartPre=ip address
        ExecStartPre=test ! -w /srv/closed
        ExecStartPre=touch /srv/open/file
        ReadWritePaths=/srv/open\n""")
    booted.run("install", "-d", "-o", "spliced", "/srv/open", "/srv/closed")
    booted.run("systemctl", "daemon-reload")
    booted.run("systemctl", "restart", "spliced")
    assert booted.path("/srv/open/file").exists()


def test_service_adds_its_own_filter_to_those_of_the_unit(booted):
    def filters():
        status = booted.path(f"/proc/{booted.service('MainPID')}/status").read_text()
        return int(status.partition("Seccomp_filters:")[2].split()[0])

    by_default = filters()
    booted.path(CONF).write_text(f"sandbox off\nlisten a {{ bind {FRONT}; to {BACK} }}\n")
    booted.run("systemctl", "restart", "spliced")
    assert filters() == by_default - 1


def test_drop_in_lets_the_service_relay_in_the_kernel(booted, namespace, default_relay):
    kernel.require(default_relay("relay kernel").daemon)
    booted.path(CONF).write_text(
        f"user spliced\nlisten a {{ bind {FRONT}; to {BACK}; relay kernel }}\n")
    booted.run("systemctl", "restart", "spliced")
    assert "CAP_BPF" in booted.status()["kernel_relay"]["reason"]
    booted.run("cp", "/usr/share/doc/spliced/examples/kernel-relay.conf",
               "/run/systemd/system/spliced.service.d")
    booted.run("systemctl", "daemon-reload")
    booted.run("systemctl", "restart", "spliced")
    assert booted.status()["kernel_relay"]["reason"] is None
    server = namespace.peers.listen(BACK)
    transfer(namespace.peers.connect(FRONT), server.accept(), b"ping")
    assert f"CapEff:\t{0:016x}" in booted.path(
        f"/proc/{booted.service('MainPID')}/status").read_text()
    assert booted.status()["kernel_relay"]["connections"] == 1
