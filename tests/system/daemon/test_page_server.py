"""The status page's port, as an HTTP client sees it."""

import base64
import contextlib
import ctypes
import http.client
import json
import os
import signal
import socket

import pytest

from harness import metrics
from harness.addresses import parse, port_of
from harness.build import SOURCE
from harness.control import Control
from harness.streams import read_to_end, transfer
from harness.wait import MAX_WAIT, wait_until

PASSWORD = "correct: horse"
SERIES = ("connections", "accepted", "client_bytes", "server_bytes", "errors")
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207


def fetch(address, path="/", *, method="GET", host="localhost", password=None):
    """The response, with its bytes in `body`."""
    headers = {"Host": host}
    if password is not None:
        headers["Authorization"] = "Basic " + base64.b64encode(f"any:{password}".encode()).decode()
    family, target = parse(address)
    client = http.client.HTTPConnection("localhost")
    with socket.socket(family) as client.sock:
        client.sock.settimeout(MAX_WAIT)
        client.sock.connect(target)
        client.request(method, path, headers=headers)
        with client.getresponse() as response:
            response.body = response.read()
    return response


def data(address, **options):
    return json.loads(fetch(address, "/status.json", **options).body)


def test_without_a_password_only_local_names_may_read(site, addresses):
    page = addresses.new()
    site.start(site.conf(f"status-page {page}"))
    for path, name, kind in [("/", "index.html", "html"), ("/page.css", "page.css", "css"),
                             ("/page.js", "page.js", "javascript")]:
        response = fetch(page, path)
        assert response.body == (SOURCE / "src/daemon/page/assets" / name).read_bytes()
        assert response.headers["Content-Type"] == f"text/{kind}; charset=utf-8"
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    assert fetch(page, "/status.json", method="HEAD").status == 200
    for path in "/metrics", "/../spliced.conf", "/page.js/":
        assert fetch(page, path).status == 404, path
    for method in "POST", "PUT", "DELETE":
        assert fetch(page, "/status.json", method=method).status == 405
    assert metrics.get(site.metrics, "/status.json")[0] == 404

    for host in page, "LocalHost:1", "127.1.2.3", "[::1]", "[::1]:80":
        assert fetch(page, host=host).status == 200, host
    for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test", "192.0.2.1",
                 "localhost:1@example.test", "[::2]", "[::1", "[::1]x", "x" * 100):
        for path in "/", "/status.json":
            assert fetch(page, path, host=host).status == 403, host


def test_a_password_guards_every_path_and_follows_reloads(site, addresses, peers, folder):
    page, secret = addresses.new("unix"), folder / "secret"
    secret.write_text(PASSWORD + "\n")
    conf = site.conf(f"status-page {page} password=${{file:{secret}}}")
    site.start(conf)
    for path in "/", "/page.js", "/status.json", "/missing":
        response = fetch(page, path)
        assert response.status == 401 and response.headers["WWW-Authenticate"].startswith("Basic")
    for wrong in "", PASSWORD[:-1], PASSWORD + "x", PASSWORD * 2, PASSWORD.upper():
        assert fetch(page, password=wrong).status == 401, wrong
    response = fetch(page, "/status.json", host="example.test", password=PASSWORD)
    assert response.status == 200 and b"horse" not in response.body

    secret.write_text("another")
    site.reload(conf)
    assert [fetch(page, password=each).status for each in (PASSWORD, "another")] == [401, 200]

    early = peers.connect(page)
    early.sendall(b"GET /status.json HTTP/1.0\r\n")
    assert fetch(page).status == 401
    site.reload(site.conf())
    early.sendall(b"\r\n")
    assert read_to_end(early)[0].startswith(b"HTTP/1.1 404")
    assert not (folder / page.removeprefix("unix:")).exists()
    assert "horse" not in str(site.daemon.log)


def test_secrets_are_hidden_in_names_but_not_in_states(site, addresses, folder):
    page, secret = addresses.new(), folder / "secret"
    secret.write_text("running")
    site.start(site.conf(f"status-page {page} password=${{file:{secret}}}", name="running"))
    status = data(page, password="running")["status"]
    assert (status["listeners"][0]["name"], status["state"]) == ("[hidden]", "running")


@pytest.mark.parametrize("words, error", [
    (":9311", "other machines could read"),
    ("192.0.2.1:9311", "other machines could read"),
    ('127.0.0.1:9311 password=""', "empty"),
    ("127.0.0.1:9310", "overlaps"),
    (":8080 password=hidden-word", "overlaps"),
    (":9311 password=hidden-word", None),
])
def test_the_address_is_checked(spliced, words, error):
    conf = (f"metrics 127.0.0.1:9310\nstatus-page {words}\n"
            "listen main { bind 127.0.0.1:8080; to 127.0.0.1:8000 }")
    daemon = spliced.run(conf, args=["-t"], status=78 if error else 0)
    assert not error or daemon.log.find(error)


def test_the_data_has_traffic_and_failures_but_no_payload_and_survives_an_upgrade(
        site, addresses, peers, folder):
    page, broken = addresses.new(), addresses.new()
    conf = site.conf(f"status-page {page}\nlisten broken {{ bind {broken}; to {addresses.new()} }}")
    site.start(conf, errors=["reload failed"])
    assert data(page)["status"]["pid"] == site.daemon.pid
    client = site.connect()
    transfer(client, client, b"private-payload" * 1000)
    peers.outcome(broken)
    assert "private-word" in str(site.try_reload(conf + "private-word"))

    wait_until(lambda: any(data(page)["history"]["accepted"]), "a sample", 5 + MAX_WAIT)
    before = data(page)
    assert "private" not in json.dumps(before) and str(folder) not in json.dumps(before)
    assert before["status"]["reloads"]["last_error"]
    history = before["history"]
    assert history["step_seconds"] == 5 and history["connections"][-1] == 1
    for key, total in zip(SERIES[1:], [2, 15004, 15004, 1]):
        assert 5 * sum(history[key]) == pytest.approx(total, rel=0.3), key
    assert [(each["client"], each["connections"], each["bytes"]) for each in before["clients"]] == [
        ("127.0.0.1", 1, 2 * 15004)]
    assert [(each["listener"], each["reason"]) for each in before["failures"]] == [
        ("broken", "connect-failed")]

    site.daemon.conf_path.write_text(conf)
    sockets = {name for name in site.daemon.baseline.values() if name.startswith("socket:")}
    Control(site.daemon).upgrade()
    assert sockets <= set(site.daemon.descriptors().values())
    after = data(page)
    assert after["status"]["upgrades"]["succeeded"] == 1
    for key in SERIES:
        assert after["history"][key][:len(history[key])] == history[key]
    site.daemon.signal(signal.SIGTERM)
    wait_until(lambda: data(page)["status"]["state"] == "draining", "the drain to show")
    client.close()
    site.daemon.wait()


def test_a_reload_adds_the_first_http_port_unless_it_is_taken(site, addresses, peers):
    page, taken = addresses.new(), peers.listen().address
    plain = f"workers 1\nlisten main {{ bind {site.address}; to {site.server} }}\n"
    site.start(plain, errors=["reload failed"])
    error = site.try_reload(f"{plain}status-page {taken}")["error"]
    assert "status-page" in error and str(port_of(taken)) in error
    site.reload(f"{plain}status-page {page}")
    assert fetch(page).status == 200
    site.daemon.set_baseline()
    site.reload(plain)
    assert peers.refused(page)


@contextlib.contextmanager
def main_thread_stopped(pid):
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, pid, None, None) != 0:
        pytest.skip("ptrace is not allowed here")
    ptrace(PTRACE_INTERRUPT, pid, None, None)
    os.waitpid(pid, 0)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, pid, None, None)


def test_probes_are_answered_while_the_main_thread_is_stuck(site, addresses, peers):
    def health():
        return metrics.get(site.metrics, "/healthz")

    page = addresses.new()
    site.start(site.conf(f"status-page {page}"))
    assert site.total("workers") == 2
    with main_thread_stopped(site.daemon.pid):
        scraper = peers.connect(site.metrics)
        scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        scraper.shutdown(socket.SHUT_WR)
        assert health() == (200, "ok\n") and fetch(page).status == 200
        wait_until(lambda: health() == (503, "the main loop is stuck\n"), "503", 5 + MAX_WAIT)
    assert b"spliced_workers 2" in read_to_end(scraper)[0]
    wait_until(lambda: health() == (200, "ok\n"), "200")
