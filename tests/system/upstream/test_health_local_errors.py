"""A local error in running a check leaves the server's health alone, and delays no other
upstream."""

import re
import shutil
import time

import pytest

from harness import build
from harness.addresses import port_of
from harness.control import Control
from harness.farm import CHECK, assert_alive
from harness.relay import listener_conf
from harness.wait import wait_until

OFTEN = "interval=20ms timeout=20s fall=1"
WARNING = "warn: upstream pool: cannot run a health check"
SOURCE = "192.0.2.1"


@pytest.mark.parametrize("trouble, cause", [
    ("ports", "no local port is free"), ("source", f"does not have the source address {SOURCE}"),
    ("rule", "a rule on this machine forbids")], ids=lambda word: word.split()[-1])
def test_a_check_that_cannot_connect_from_here(spliced, namespace, addresses, trouble, cause):
    namespace.run("ip", "address", "add", SOURCE, "dev", "lo")
    front, server = addresses.new("unix"), namespace.peers.listen()
    checked = namespace.peers.echo_server()
    port = port_of(checked.address)
    daemon = spliced.start(f"""{listener_conf(front, "pool")}
        upstream pool {{ server {server.address}; check tcp port={port} {OFTEN}; on-down close
                         source {SOURCE} }}""", prefix=namespace.prefix)
    client, peer = namespace.peers.connect(front), server.accept()

    def state():
        return "{state}: {reason}".format(**Control(daemon).status()["upstreams"][0]["servers"][0])

    if trouble == "ports":
        only = namespace.peers.listen().listener.getsockname()[1]
        namespace.run("sysctl", "-qw", f"net.ipv4.ip_local_port_range={only} {only}")
    elif trouble == "source":
        namespace.run("ip", "address", "del", f"{SOURCE}/32", "dev", "lo")
    else:
        namespace.run("ip", "rule", "add", "pref", "1", "lookup", "local")
        namespace.run("ip", "rule", "del", "pref", "0")
        namespace.run("ip", "rule", "add", "pref", "0", "dport", str(port), "prohibit")
    daemon.log.wait_for(f"{WARNING}.*{cause}")
    assert re.match(f"up: check tcp gave no verdict: .*{cause}", state())
    if trouble == "source":
        namespace.run("ip", "address", "add", SOURCE, "dev", "lo")
        wait_until(lambda: state() == "up: check tcp: connected", "a verdict")
    client.sendall(b"x")
    assert peer.recv(1) == b"x"
    assert len(daemon.log.find("warn: ")) == 1


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.chmod(0o644)],
                         ids=["vanished", "not-executable"])
def test_a_program_that_cannot_be_run(farm, folder, spoil):
    path = folder / "check"
    shutil.copy("/bin/true", path)
    farm.start("a", f"check exec {path} {OFTEN}", "on-down close")
    client = farm.hold("a")
    spoil(path)
    farm.log.wait_for(f"{WARNING}.*cannot run {path}")
    assert_alive(client, farm.hold("a"))


def test_clients_do_not_wait_for_a_server_that_cannot_be_checked(spliced, namespace, addresses):
    front, good = addresses.new("unix"), namespace.peers.named_server("good", addresses.new("unix"))
    spliced.start(f"""{listener_conf(front, "pool")}
        upstream pool {{ server {addresses.new()}; server {good.address}; source {SOURCE}
                         balance first; queue-timeout 1h; check tcp {OFTEN} }}""",
                  prefix=namespace.prefix)
    assert namespace.peers.outcome(front)[0] == b"good"


def test_our_pause_does_not_time_a_check_out(farm, peers):
    server = peers.listen()
    farm.start(f"server {server.address} name=s",
               'check script interval=1d timeout=1s { expect "1"; send "2"; expect "3" }')
    peer = server.accept()
    with farm.daemon.paused():
        peer.sendall(b"1")
        time.sleep(1.2)
    assert peer.recv(1) == b"2"
    peer.sendall(b"3")
    farm.wait_for(s="up")


@pytest.mark.parametrize("hanging, quick", [
    ("check tcp", CHECK), ("check exec /bin/sleep 3600", f"check exec /bin/true {OFTEN}")],
    ids=["sockets", "programs"])
def test_hanging_checks_delay_no_other_upstream(farm, spliced, peers, hanging, quick):
    silent = peers.silent_address()
    servers = "".join(f"server {silent} name=s{number}\n" for number in range(100))
    hung = "".join(f"upstream hung{number} {{ {servers} {hanging} interval=100ms timeout=1h }}\n"
                   for number in range(3))
    daemon = spliced.start(hung + farm.conf("a", quick), descriptor_limit=256)
    daemon.log.wait_for("warn: upstream hung.: checks are late")
    goal = farm.total("checks_total", result="success") + 5
    wait_until(lambda: farm.total("checks_total", result="success") >= goal, "more checks")
    daemon.stop()


@pytest.mark.parametrize("soft, expected", [(300, 300), (4096, 1024)])
def test_a_program_starts_as_from_a_shell(farm, spliced, folder, soft, expected):
    path, report = folder / "check", folder / "report"
    path.write_text(f"""#!/bin/sh
        echo $(ulimit -Sn) $(ulimit -Hn) $(env | grep -c LIMIT) >{report}.new
        mv {report}.new {report}""")
    path.chmod(0o755)
    # It passes if no signal is blocked or ignored.
    signals = r'check exec /bin/grep -qzP "SigBlk:\\s0+\\nSigIgn:\\s0+\\n" /proc/self/status'
    daemon = spliced.start(farm.conf("a", f"check exec {path} {OFTEN}", f"{signals} {OFTEN}"),
                           prefix=[build.tool("prlimit"), f"--nofile={soft}:4096"])
    for _ in range(2):
        wait_until(report.exists, "a check")
        assert report.read_text() == f"{expected} 4096 0\n"
        Control(daemon).run("server", "enable", "pool/a", "--wait", "--timeout", "1m")
        Control(daemon).upgrade()
        report.unlink()
