"""The `log` directive, and both logs against a real rsyslog."""

import json
import re
import signal
import socket

import pytest

from harness import process
from harness.build import tool
from harness.conf import LISTENER
from harness.control import Control
from harness.site import Site
from harness.streams import EOF, expect_end, transfer
from harness.wait import wait_until
from harness.zone import A_IS_ONE, A_IS_TWO, ONE, TWO

RSYSLOG = r"""
global(processInternalMessages="on")
module(load="imuxsock" SysSock.Use="off")
input(type="imuxsock" Socket="/dev/log")
module(load="imudp")
input(type="imudp" address="127.0.0.1" port="514")
template(name="line" type="string"
         string="%inputname% %pri-text% %app-name% %procid% %msg:::sp-if-no-1st-sp%%msg%\n")
action(type="omfile" file="/proc/self/fd/1" template="line")
"""


class Scene:
    """A daemon and rsyslog, in a namespace that has a /dev and a port 514 of its own."""

    def __init__(self, namespace, folder, services, launcher, addresses):
        self.namespace, self._services, self._launcher = namespace, services, launcher
        dev = folder / "dev"
        dev.mkdir()
        for name in "null", "urandom":
            (dev / name).touch()
            namespace.run("mount", "--no-mtab", "--bind", f"/dev/{name}", dev / name)
        namespace.run("mount", "--no-mtab", "--rbind", dev, "/dev")
        self._socket = dev / "log"
        self._conf = folder / "rsyslog.conf"
        self._conf.write_text(RSYSLOG)
        self.site = Site(launcher, addresses, namespace.peers)

    def start_rsyslog(self):
        self._socket.unlink(missing_ok=True)
        self.rsyslog = self._services.start(
            [*self.namespace.prefix, tool("rsyslogd"), "-n", "-iNONE", "-f", str(self._conf)])
        self.log = self.rsyslog.log
        self.log.wait_for(r"rsyslogd.* start$")
        wait_until(self._socket.exists, "rsyslog to listen")

    def spawn(self, top):
        self.daemon = self._launcher.spawn(self.site.conf(top), prefix=self.namespace.prefix)
        self.control = Control(self.daemon)
        self.site.daemon, self.site.control = self.daemon, self.control.path
        wait_until(self.control.path.exists, "the control socket")

    def dropped(self):
        return self.control.ask({"command": "status"})["dropped_log_lines"]


@pytest.fixture
def scene(namespace, folder, services, spliced, addresses):
    return Scene(namespace, folder, services, spliced, addresses)


@pytest.mark.parametrize("target, source", [("local", "imuxsock"), ("127.0.0.1", "imudp")])
def test_both_logs_reach_rsyslog_through_its_restart_and_an_upgrade(scene, target, source):
    scene.start_rsyslog()
    scene.spawn(f"log syslog:{target} format=json\n"
                f"access-log syslog:{target} facility=local3 skip-empty")
    site, pid = scene.site, scene.daemon.pid
    access = rf"^{source} local3.info spliced-access {pid} +time=.* client_bytes=4 .*reason=done$"

    def event(name, severity="info"):
        pattern = rf'^{source} daemon.{severity} spliced {pid} +(\{{.*"event": ?"{name}".*)'
        return json.loads(scene.log.wait_for(pattern)[1])

    assert event("ready")["message"].startswith("ready: spliced")
    site.visit()
    scene.log.wait_for(access)
    conf = scene.daemon.conf_path.read_text()
    assert "error" in site.try_reload("wrokers 2\n" + conf)
    assert "wrokers" in event("reload", "err")["reason"]
    assert scene.dropped() == {"error": 0, "access": 0}

    scene.rsyslog.kill()
    for _ in range(3):
        site.visit()
    site.reload(conf)
    wait_until(lambda: scene.dropped()["access"] == 3 and scene.dropped()["error"] > 0,
               lambda: f"drops to be counted, not {scene.dropped()}")

    scene.start_rsyslog()
    site.visit()
    scene.log.wait_for(access)
    client = site.connect()
    scene.control.upgrade()
    upgrade = event("upgrade")
    assert (upgrade["result"], upgrade["connections"]) == ("success", 1)
    client.close()
    scene.log.wait_for(access, 2)
    assert scene.dropped()["access"] == 3
    assert scene.daemon.log.lines == []

    site.reload(site.conf())
    scene.daemon.log.wait_for(r"^\S+ info: reloaded")


def test_a_stalled_rsyslog_stalls_nothing_and_every_line_is_accounted_for(scene):
    scene.start_rsyslog()
    scene.spawn("log syslog:local\naccess-log syslog:unix:/dev/log")
    scene.log.wait_for(r"^imuxsock daemon.info spliced \d+ +ready: spliced")
    client = scene.site.connect()
    scene.rsyslog.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: process.stopped(scene.rsyslog.process.pid), "rsyslog to stop")
    # In a new network namespace, a unix socket queues only about ten messages.
    for _ in range(40):
        scene.site.visit()
    scene.site.reload(scene.daemon.conf_path.read_text())
    scene.control.upgrade()
    transfer(client, client, b"still here")
    dropped = scene.dropped()["access"]
    assert 0 < dropped < 40

    scene.rsyslog.process.send_signal(signal.SIGCONT)
    client.close()
    scene.log.wait_for("client_bytes=14 ")
    assert len(scene.log.find("spliced-access.* client_bytes=4 ")) == 40 - dropped


def test_a_missing_syslog_socket_is_only_a_warning(scene):
    scene.spawn("log syslog:local")
    scene.daemon.log.wait_for("warn: syslog messages are dropped until /dev/log can be written")
    wait_until(lambda: scene.dropped()["error"] == 1, "the ready line to be dropped")
    scene.site.visit()


def test_the_wrong_kind_of_socket_is_explained(site, folder):
    site.start(errors=["it is a socket"])
    control, path = Control(site.daemon), folder / "stream"
    with socket.socket(socket.AF_UNIX) as stream:
        stream.bind(str(path))
        for target, status, words in [(path, 1, "it is a socket; for syslog, write"),
                                      (f"syslog:unix:{path}", 0, "it is not a datagram socket")]:
            site.daemon.conf_path.write_text(site.conf(f"access-log {target}"))
            assert words in control.run("reload", "--dry-run", status=status).stderr
            reply = site.try_reload(site.conf(f"access-log {target}"))
            assert words in reply["error" if status else "warnings"]
    site.daemon.set_baseline()  # the access log now has a socket


def test_json_events_name_the_addresses_that_dns_adds_and_removes(zone):
    zone.publish(*A_IS_ONE)
    zone.start("server a.test:81 name=a")
    zone.wait_up(ONE)
    zone.reload("server a.test:81 name=a", "log stderr format=json")
    zone.publish(*A_IS_TWO)
    for name, address in ("server_removed", ONE), ("server_added", TWO):
        event = json.loads(zone.daemon.log.wait_for(rf'"event": ?"{name}"').string)
        assert [event[key] for key in ("level", "upstream", "server", "address")] == [
            "info", "u", "a", address]


def test_json_events_have_fields(site, spliced, addresses, folder):
    dead = addresses.new()
    (folder / "name").write_text("hush-hush")
    conf = site.conf("log stderr format=json", to="pool") + (
        f'upstream pool {{ server {dead} name="a\\"b"; check tcp }}\n'
        f"upstream ${{file:{folder}/name}} {{ server {dead}; check tcp }}\n")
    site.daemon = daemon = spliced.spawn(conf)

    def event(name, having=""):
        found = json.loads(daemon.log.wait_for(rf'^(?=.*{having}).*"event": ?"{name}"').string)
        assert re.fullmatch(r"\d{4}-.*Z", found.pop("time")) and found.pop("message")
        assert found.pop("event") == name
        return found

    server = {"upstream": "pool", "server": 'a"b', "address": dead}
    down = event("server_state", "pool")
    assert "refused" in down.pop("reason")
    assert down == {"level": "warn", "state": "down", **server}
    assert event("upstream_out", "pool") == {"level": "warn", "upstream": "pool"}
    assert event("server_state", "hidden")["upstream"] == "[hidden]"

    control = Control(daemon)
    site.control = control.path
    control.run("server", "weight", 'pool/a"b', 7)
    assert event("server_weight") == {"level": "info", "weight": 7, **server}
    site.reload("drain-timeout 7s\n" + conf)
    change = event("conf_change")
    assert (change["action"], change["to"]) == ("changed", "drain-timeout 7s")
    assert event("reload") == {"level": "info", "result": "success", "listeners": 1, "changes": 1}
    daemon.conf_path.write_text("wrokers 2\n" + conf)
    assert "error" in control.ask({"command": "upgrade"})
    failed = event("upgrade")
    assert failed["result"] == "failure" and "wrokers" in failed["reason"]
    daemon.stop()
    assert all(json.loads(line)["level"] for line in daemon.log.lines)
    assert "hush-hush" not in str(daemon.log)


def test_skip_empty_leaves_out_probes_but_not_failures(site, peers, addresses, folder):
    path, broken = folder / "access.log", addresses.new()
    site.start(site.conf(f"access-log {path} format=json skip-empty") +
               f"listen broken {{ bind {broken}; to {addresses.new()} }}\n")
    with peers.connect(site.address) as probe:
        probe.shutdown(socket.SHUT_WR)
        expect_end(probe, EOF)
    site.visit()
    peers.outcome(broken)
    site.daemon.stop()
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert sorted((line["reason"], line["client_bytes"]) for line in lines) == [
        ("connect-failed", 0), ("done", 4)]


@pytest.mark.parametrize("line, words", [
    ("log /dev/log", "write stderr, syslog:local"),
    ("log syslog:logs.example:514", "host names are not looked up"),
    ("access-log syslog:", "write syslog:local"),
    ("log stderr facility=local0", "facility= needs a syslog target"),
])
def test_a_bad_target_is_explained(conf, line, words):
    assert words in conf.errors(LISTENER + line)[0]
