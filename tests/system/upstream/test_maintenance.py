"""The manual's maintenance procedure and the example confs' checks, run as they are written."""

import contextlib
import re
import shlex

import pytest

from harness.addresses import port_of
from harness.build import SOURCE
from harness.farm import assert_alive
from harness.redis_load import Load
from harness.streams import background
from harness.wait import wait_until


def procedure(page):
    text = (SOURCE / "docs" / page).read_text()
    lines = re.search(r"splicectl server drain web/app1 .*? enable web/app1 [^\n]*", text, re.S)
    return [shlex.split(line) for line in lines[0].splitlines() if line.strip()]


def test_both_pages_give_one_procedure():
    assert procedure("upstreams.md") == procedure("splicectl.8.md")


def test_a_rolling_restart_fails_no_request(farm, services):
    servers = {name: services.redis() for name in ("app1", "app2")}
    # With no retries, a client that is sent to a server too early fails.
    farm.start(*(f"server {server.address} name={name}" for name, server in servers.items()),
               "check tcp interval=500ms timeout=20s", "retries 0", "on-down close")

    def restart(name):
        """Like a service manager's restart, this returns before the server listens."""
        servers[name].kill()

        def start_late():
            wait_until(lambda: farm.each("state")[name] != "draining", "the order to enable")
            load.wait_for_writes(20)
            servers[name] = services.redis(address=servers[name].address)
        return background(start_late)

    with contextlib.closing(Load(farm.address)) as load:
        for name in servers:
            load.wait_for_writes(20)
            for program, *words in procedure("upstreams.md"):
                if program == "splicectl":
                    words = [word.replace("web/app1", f"pool/{name}") for word in words]
                    assert farm.control.run(*words).stderr == ""
                else:
                    start = restart(name)
            start.result()
        load.wait_for_writes(20)
    assert [answer for *_, answer in load.records if answer[0] != ":"] == []


def test_draining_the_last_server_is_warned_of(farm):
    farm.start("a", "b")
    assert "warning" not in farm.admin("drain", "a", "--wait")
    assert "warning: this upstream has no server left" in farm.admin("drain", "b", "--wait")


@pytest.mark.parametrize("example, index", [("galera", 0), ("patroni", 0), ("patroni", 1),
                                            ("kube-apiserver", 0)])
def test_one_bad_status_costs_an_example_nothing(farm, peers, example, index):
    text = (SOURCE / f"conf/examples/{example}.conf").read_text()
    block = re.findall(r"^upstream \S+ {(.*?)^}", text, re.M | re.S)[index]
    rules = re.sub(r"^ *server .*| (port|tls|ca|name|interval|timeout)=\S+", "", block, flags=re.M)
    checks = peers.listen()
    farm.start(f"server {farm['a'].address} check-port={port_of(checks.address)}",
               re.sub(r"(check http \S+)", r"\1 interval=10ms timeout=20s", rules))
    for status in 200, 503, 200:
        with checks.accept() as peer:
            peer.recv(4096)
            peer.sendall(f"HTTP/1.1 {status} X\r\n\r\n".encode())
        if status == 200 and not farm["a"].sources:
            client = farm.hold("a")
    assert_alive(client)
    assert farm.total("server_health_changes_total") == 1
