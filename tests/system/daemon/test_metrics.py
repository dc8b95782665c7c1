"""The metrics are exact, well formed and documented."""

import os
import re
import resource
import signal
import socket
import time

import pytest

from harness import metrics
from harness.addresses import parse
from harness.build import SOURCE
from harness.control import Control
from harness.streams import KIB, MIB, background, payload, reset, transfer
from harness.wait import wait_until


@pytest.mark.parametrize("path", ["splice", "copy"])
def test_counts_are_exact_while_connections_are_open(site, peers, path):
    listener = peers.listen()
    site.start(site.conf(inside=f"relay {path}", to=listener.address))
    for _ in range(3):
        client, server = peers.connect(site.address), listener.accept()
        transfer(client, server, payload(MIB + 1))
        transfer(server, client, payload(7))
    for direction, size in ("client", MIB + 1), ("server", 7):
        site.wait_for("bytes_total", 3 * size, direction=direction, path=path)
        site.wait_for("server_bytes_total", 3 * size, direction=direction)
    for name in ("connections", "server_connections", "connections_accepted_total",
                 "server_connects_total", "connect_duration_seconds_count"):
        assert site.total(name) == 3
    assert site.total("relay_system_calls_total", call="send" if path == "copy" else path) >= 6
    reset(client)
    site.wait_for("connections_closed_total", 1, reason="client-reset")
    site.wait_for("connections", 2)
    assert site.total("bytes_total") == site.total("server_bytes_total") == 3 * (MIB + 8)


def test_limits_show_only_where_set_and_follow_a_reload(site, peers):
    site.start(site.conf(
        f"max-connections 40\nupstream u {{ server {site.server} max-connections=3; "
        "queue-timeout 1500ms }", f"bind udp:{site.address}\nmax-connections 9", to="u"))
    server = peers.adopt(socket.socket(type=socket.SOCK_DGRAM))
    server.bind(parse(site.server)[1])
    peers.adopt(socket.socket(type=socket.SOCK_DGRAM)).sendto(b"x", parse(site.address)[1])
    site.connect()
    for name, expected in {
            "sessions": 1, "listener_sessions": 1, "connections": 2, "connections_limit": 40,
            "sessions_limit": 20, "listener_connections_limit": 9, "listener_sessions_limit": 5,
            "server_connections_limit": 3, "upstream_queue_timeout_seconds": 1.5}.items():
        site.wait_for(name, expected)
    assert (metrics.total(site.metrics, "process_max_fds")
            == resource.prlimit(site.daemon.pid, resource.RLIMIT_NOFILE)[0])
    site.reload(site.conf(f"upstream u {{ server {site.server} }}", to="u"))
    for name in ("listener_connections_limit", "listener_sessions_limit", "server_checks_total",
                 "server_connections_limit", "server_check_duration_seconds", "server_other_role"):
        assert metrics.samples(site.metrics, f"spliced_{name}") == []
    Control(site.control).run("kill", "--all")


def test_each_servers_checks_are_counted_and_timed_through_an_upgrade(site, peers):
    def measured():
        return {(name, labels["server"], labels.get("result")): number
                for name in ("checks_total", "check_duration_seconds",
                             "state_since_timestamp_seconds")
                for labels, number in metrics.samples(site.metrics, f"spliced_server_{name}")}

    started = int(time.time())
    site.start(site.conf(f"""upstream u {{
        server {site.server} name=good
        server {peers.silent_address()} name=silent
        check tcp interval=1h timeout=100ms
        }}""", to="u"))
    site.wait_for("server_checks_total", 1, server="silent", result="failure")
    site.wait_for("server_checks_total", 1, server="good", result="success")
    assert site.total("server_checks_total") == 2
    assert 0.09 < site.total("server_check_duration_seconds", server="silent") < 10
    assert site.total("server_check_duration_seconds", server="good") > 0
    # A disabled server is not checked, so nothing but the upgrade could change its numbers.
    control = Control(site.control)
    for name in "good", "silent":
        control.run("server", "disable", f"u/{name}")
    before = measured()
    assert started <= before["state_since_timestamp_seconds", "good", None] <= time.time()
    control.upgrade()
    assert measured() == before


def test_a_removed_upstream_shows_its_connections_but_no_state(site):
    site.start(site.conf(f"upstream old {{ server {site.server} }}", to="old"))
    site.connect()
    site.reload(site.conf(f"upstream new {{ server {site.server} }}", to="new"))
    assert site.total("server_connections", upstream="old") == 1
    for name in "spliced_server_state", "spliced_upstream_active_servers":
        assert {labels["upstream"] for labels, _ in metrics.samples(site.metrics, name)} == {"new"}


def test_promtool_accepts_hostile_names(site, folder):
    site.start(site.conf(f'upstream "u\\"p" {{ server {site.server} name="s\\\\" }}',
                         f'mirror file "{folder}/a\\"b"', name=r'"é\"} 1 \\n{"', to=r'"u\"p"'))
    site.connect()
    assert site.total("connections", listener='é"} 1 \\n{') == 1
    assert site.total("server_connections", upstream='u"p', server="s\\") == 1
    metrics.assert_promtool_accepts(site.metrics)


def test_a_lost_fast_path_shows_with_its_reason(pipe_quota, site, peers, addresses):
    listener = peers.listen(addresses.new("abstract"))
    site.start(site.conf(inside="relay splice", to=listener.address),
               user="nobody" if os.geteuid() == 0 else None)
    assert site.total("copy_fallbacks_total") == 0
    limit = int(site.total("pipes_limit"))
    if limit > 400:
        pytest.skip(f"this user may hold {limit} pipes, too many to use up")
    data = payload(MIB)
    client, server = peers.connect(site.address), listener.accept()
    for _ in range(limit + 8):
        background(peers.connect(site.address).sendall, data)
    wait_until(lambda: site.total("copy_fallback_bytes_total"), "a fallback")
    assert sum(site.total("copy_fallbacks_total", reason=word) for word in ("budget", "quota"))
    assert site.total("pipes", state="in-use") <= limit
    wait_until(lambda: site.total("bytes_total", path="copy"), "copied bytes")

    control = Control(site.control)
    status = control.run("status").stdout
    assert re.search(r"Fast path +LOST AT TIMES.*\n +(budget|quota): [1-9]\d* B, as ", status)

    def top_during_traffic():
        top = background(control.run, "top", "--count", 1, "--interval", "200ms")
        while not top.done():
            transfer(client, server, data)
        return top.result().stdout

    wait_until(lambda: re.search("Fast path +BEING LOST", top_during_traffic()), "top to show it")


def test_mirror_loss_shows_alike_in_status_and_top(site, folder):
    fifo = folder / "capture"
    os.mkfifo(fifo)
    with open(fifo, "r+b", buffering=0):
        site.start(site.conf(inside=f"mirror pipe {fifo} buffer=1m"))
        site.daemon.log.wait_for("a reader has joined")
        control = Control(site.control)
        assert "Mirror loss" not in control.run("status").stdout
        with site.connect() as client:
            transfer(client, client, payload(8 * MIB))
        for command in ["status"], ["top", "--count", 1, "--interval", "200ms"]:
            before = site.total("mirror_dropped_bytes_total")
            shown = re.search(r"Mirror loss +(\d+) B did not reach (.*)",
                              control.run(*command).stdout)
            assert shown and shown[2] == str(fifo)
            assert 0 < before <= int(shown[1]) <= site.total("mirror_dropped_bytes_total")


def test_healthz_fails_while_draining(site):
    site.start()
    client = site.connect()
    assert metrics.get(site.metrics, "/healthz") == (200, "ok\n")
    site.daemon.signal(signal.SIGTERM)
    site.wait_for("draining", 1)
    assert metrics.get(site.metrics, "/healthz")[0] == 503
    client.close()
    site.daemon.wait()


def test_odd_requests_get_their_status_beside_a_stuck_client(site, peers):
    site.start()
    peers.connect(site.metrics).sendall(b"GET /met")
    for request, status in [
            (b"GET /metrics?a=b HTTP/1.0\n\n", 200), (b"GET /metricsx HTTP/1.1\r\n\r\n", 404),
            (b"GET? /metrics HTTP/1.1\r\n\r\n", 405),
            (b"POST /metrics HTTP/1.1\r\n\r\n", 405), (b"\r\nGET /healthz HTTP/1.0\r\n\r\n", 200),
            (b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 40 * KIB + b"\r\n\r\n", 431)]:
        assert metrics.ask(site.metrics, request)[0] == status, request[:40]
    assert metrics.ask(site.metrics, b"\xff\n\n")[0] in metrics.NOT_HTTP
    assert metrics.ask(site.metrics, b"HEAD /metrics HTTP/1.1\r\n\r\n") == (200, "")


def test_the_manual_lists_exactly_the_metrics_and_reasons(site):
    def listed(heading):
        section = manual.split(f"# {heading}\n")[1].split("\n#")[0]
        return set(re.findall(r"^\| `([\w-]+)` \|", section, re.M))

    def reasons(name):
        return {labels["reason"] for labels, _ in metrics.samples(site.metrics, name)}

    manual = (SOURCE / "docs/operations.md").read_text()
    site.start()
    names = set(re.findall(r"^# TYPE (\w+)", metrics.get(site.metrics)[1], re.M))
    assert listed("Metrics") == names
    assert set(re.findall(r"\bspliced_\w+", manual)) <= names
    assert listed("Close reasons") == reasons("spliced_connections_closed_total")
    assert listed("When the fast path is lost") == reasons("spliced_copy_fallbacks_total")
