"""The control socket: who may use it, where it is, and clients that misbehave."""

import json
import os
import shutil
import socket
import stat

import pytest

from harness import build
from harness.control import Control
from harness.relay import listener_conf
from harness.streams import KIB, read_to_end

LIMIT = 64 * KIB


@pytest.mark.parametrize("request_line, reason", [
    (b"\n", "one line of JSON"),
    (b"\xff\x00\x1b[2J\n", "one line of JSON"),
    (b"[" * 60000 + b"\n", "one line of JSON"),
    (b"[]\n", 'with a "command"'),
    ({"command": "dance"}, 'no command "dance"'),
    ({"command": "kill"}, "needs a filter"),
    ({"command": "kill", "filter": {}, "all": 1}, "needs a filter"),
    ({"command": "kill", "filter": []}, "must be an object"),
    ({"command": "kill", "filter": {"id": 0}}, "a number from 1"),
    ({"command": "kill", "filter": {"source_port": 65536}}, "a port"),
    ({"command": "kill", "filter": {"client": None}}, "an IP"),
    ({"command": "kill", "filter": {"colour": "red"}}, "no such filter"),
], ids=lambda value: str(value)[:24].strip())
def test_a_bad_request_gets_a_reason_and_does_nothing(default_relay, request_line, reason):
    relay = default_relay()
    link = relay.link()
    control = Control(relay.daemon)
    assert reason in control.ask(request_line)["error"]
    link.exchange()
    assert control.status()["connections"] == 1


@pytest.mark.parametrize("sent", [b"", b'{"command":', b"x" * (LIMIT + 1), b"junk\n"],
                         ids=["silent", "stuck", "oversized", "malformed"])
def test_a_hundred_bad_clients_keep_nobody_out(default_relay, peers, sent):
    relay = default_relay()
    control = Control(relay.daemon)
    for _ in range(100):
        peers.connect(f"unix:{control.path}").sendall(sent)
    relay.link().exchange()
    assert control.status()["connections"] == 1
    assert relay.daemon.extra_descriptors() < 30


def test_5000_connections_are_listed_past_a_client_that_does_not_read(
        default_relay, peers, folder):
    relay = default_relay(bind=f"unix:{folder}/in", to=f"unix:{folder}/out", log_level="info")
    control = Control(relay.daemon)
    if control.status()["max_connections"] < 5000:
        pytest.skip("the descriptor limit is too low for 5,000 connections")
    links = [relay.link() for _ in range(5000)]
    slow = peers.connect(f"unix:{control.path}")
    slow.sendall(b'{"command":"connections"}\n')
    assert slow.recv(1, socket.MSG_PEEK) == b"{"
    assert [row["id"] for row in control.connections()] == list(range(1, 5001))
    assert len(json.loads(read_to_end(slow)[0])["connections"]) == 5000
    assert len(control.run("connections").stdout.splitlines()) == 5001
    links[-1].exchange()
    assert control.json("kill", "--all") == {"killed": 5000}


def test_only_the_owner_has_access(default_relay, folder):
    control = Control(default_relay().daemon)
    assert stat.S_IMODE(control.path.stat().st_mode) == 0o600
    if os.geteuid() != 0:
        pytest.skip("only root can run a program as another user")
    nobody = [build.tool("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]
    done = control.run("status", status=1, prefix=nobody,
                       program=shutil.copy(build.program("splicectl"), folder))
    assert f"access to {control.path} is denied" in done.stderr


def test_a_stale_socket_is_replaced_and_a_live_one_never(default_relay, spliced, addresses, folder):
    control = Control(folder / "shared.sock")
    top = f"control {control.path}"
    first = default_relay(top=top).daemon
    conf = listener_conf(addresses.new(), addresses.new(), top=top)
    assert str(control.path) in str(spliced.run(conf, status=1).log)
    by_default = default_relay(env={"SPLICED_CONTROL": str(control.path)}).daemon
    assert by_default.log.find("running without a control socket")
    by_default.stop()
    assert control.status()["pid"] == first.pid

    first.kill()
    assert "stale" in control.run("status", status=1).stderr
    second = spliced.start(conf)
    assert control.status()["pid"] == second.pid
    second.stop()
    assert f"there is no socket at {control.path}" in control.run("status", status=1).stderr


@pytest.mark.parametrize("access", ["rw", "ro"])
def test_both_programs_agree_on_the_default_path(namespace, spliced, addresses, folder, access):
    namespace.run("mount", "--no-mtab", "-t", "tmpfs", "-o", access, "tmpfs", "/run")
    options = {"prefix": namespace.prefix,
               "env": {"SPLICED_CONTROL": "", "XDG_RUNTIME_DIR": str(folder)}}
    control = Control(folder / "spliced/control.sock")
    assert (f"at /run/spliced/control.sock or {control.path}"
            in control.run("status", status=1, **options).stderr)
    daemon = spliced.start(listener_conf(addresses.new(), addresses.new()), **options)
    assert control.json("status", **options)["pid"] == daemon.pid
    assert control.path.exists() == (access == "ro")
