"""Each call of a start, a reload, a request or a check fails in turn. No connection suffers."""

import contextlib
import errno
import itertools
import json
import re
import signal
import subprocess

import pytest

from harness import metrics
from harness.build import sanitized, tool
from harness.control import Control
from harness.daemon import ERROR, READY
from harness.dns import TYPE_A, TYPE_AAAA
from harness.faults import FOREVER, Fault, each_way
from harness.process import assert_idle
from harness.streams import KIB, payload, read_to_end, transfer
from harness.tls import over_tls, server_context
from harness.wait import wait_steady, wait_until

MEMORY = Fault("memory")
JANSSON = Fault("jansson")
EPOLL = Fault("epoll", errno.ENOSPC)
DESCRIPTORS = [Fault(kind, errno.EMFILE) for kind in ("socket", "open", "pipe")]


def rich_conf(site, bind="unix:extra.sock"):
    """The listener main, and one more that uses most kinds of state."""
    return site.conf(workers=1, top=f"""
        access-log extra.log
        pid-file extra.pid
        listen extra {{
            bind {bind}
            to extra
            deny 10.0.0.0/8
            max-connections 10 per-client=5
            route sni=*.example.test to={site.server}
            mirror file extra.pcapng buffer=1m max-size=1m
            mirror pipe extra.fifo buffer=1m
            fallback file:spliced.conf
            mirror shadow unix:shadow.sock
        }}
        upstream extra {{
            balance hash
            server {site.server} name=one
            server unix:other.sock
            check tcp interval=1m
        }}""")


class Scene:
    """A running daemon, with a connection that must stay whole."""

    def __init__(self, site, peers, faults):
        self.site, self.peers, self.faults = site, peers, faults

    def start(self, conf, **options):
        self.site.start(conf, **self.faults.options, **options)
        self.daemon = self.site.daemon
        self.bystander = self.site.connect()
        # The main loop has begun to run once it answers.
        wait_until(lambda: "unchecked" not in [
            server["health"] for upstream in self.ask(command="status")["upstreams"]
            for server in upstream["servers"] if upstream["name"] == "extra"], "the first checks")

    def exchange(self, address, request):
        """What comes back, which is nothing if the daemon has hung up."""
        with contextlib.suppress(ConnectionError), self.peers.connect(address) as caller:
            caller.sendall(request)
            return read_to_end(caller)[0]
        return b""

    def ask(self, **request):
        line = self.exchange(f"unix:{self.site.control}", json.dumps(request).encode() + b"\n")
        return json.loads(line) if line.endswith(b"\n") else {"error": "no answer"}

    def sweep(self, fault, attempt, **options):
        def attempt_and_check():
            attempt()
            self.faults.disarm()
            transfer(self.bystander, self.bystander, payload(KIB))

        assert self.faults.sweep(fault, attempt_and_check, **options), f"{fault} was not reached"

    def may_fail(self, fault):
        return self.faults.has_fired and not fault.is_harmless


@pytest.fixture
def scene(site, peers, faults):
    made = Scene(site, peers, faults)
    yield made
    assert_idle(made.daemon.pid, period=0.1)


@pytest.mark.parametrize("fault", [MEMORY, Fault("libev"), *DESCRIPTORS], ids=str)
def test_a_start_fails_with_a_reason_or_serves(spliced, site, faults, fault):
    def attempt():
        daemon = spliced.spawn(rich_conf(site), errors=[ERROR], **faults.options)
        wait_until(lambda: daemon.log.find(READY) or not daemon.running(), "the start to end")
        faults.disarm()
        if daemon.running():
            site.visit()
        else:
            assert faults.has_fired and daemon.process.returncode in (1, 78)
            daemon.wait(daemon.process.returncode)
            assert re.search("memory|open files|temporarily", str(daemon.log)), daemon.log.tail()
        daemon.check()

    assert faults.sweep(fault, attempt, from_start=True, sample=30 if sanitized() else None)


def sweep_reloads(scene, fault, changed, **options):
    site = scene.site
    plain = site.conf("access-log plain.log", workers=1)
    scene.start(plain, errors=["reload failed"])

    def state():
        status = scene.ask(command="status")
        return status["reloads"]["succeeded"], [each["name"] for each in status["listeners"]]

    def attempt():
        scene.daemon.conf_path.write_text(changed)
        answer = scene.ask(command="reload")
        scene.faults.disarm()
        successes, listeners = state()
        if successes > attempt.successes:
            assert sorted(listeners) == ["extra", "main"]
            assert answer.get("reloaded") or answer["error"] == "no answer"
            scene.peers.connect(scene.extra).close()
            site.reload(plain)
            attempt.successes = successes + 1
        else:
            assert scene.may_fail(fault) and "error" in answer and listeners == ["main"]
        wait_until(lambda: state()[1] == ["main"], "the listener to go")
        assert scene.peers.refused(scene.extra)
        site.visit()

    attempt.successes = 0
    scene.sweep(fault, attempt, **options)


@pytest.mark.parametrize("fault", [MEMORY, MEMORY._replace(times=FOREVER), *DESCRIPTORS], ids=str)
def test_a_reload_succeeds_or_changes_nothing(scene, site, addresses, fault):
    scene.extra = addresses.new()
    sweep_reloads(scene, fault, rich_conf(site, bind=scene.extra))


@pytest.mark.parametrize("fault", [MEMORY, Fault("openssl")], ids=str)
def test_a_reload_that_loads_keys(scene, site, addresses, authority, fault):
    """The first reload initializes OpenSSL, which never retries a failed initialization."""
    scene.extra = addresses.new()
    top = (f"listen extra {{\nbind {scene.extra}\nto secure\ntls {authority.issue()}\n}}\n"
           f"upstream secure {{\nserver {site.server}\ntls ca={authority.path} name=a.test\n}}")
    sweep_reloads(scene, fault, site.conf(top, workers=1), sample=100)


def test_sockets_that_epoll_refuses_are_tried_again(scene, site, addresses, faults):
    scene.start(site.conf(workers=1))

    def attempt():
        site.address, site.metrics = addresses.new(), addresses.new()
        scene.daemon.conf_path.write_text(site.conf(workers=1))
        answer = scene.ask(command="reload")
        if "error" not in answer:
            scene.exchange(site.metrics, b"GET /healthz HTTP/1.0\r\n\r\n")
            faults.disarm()
            site.visit()
            assert metrics.get(site.metrics, "/healthz")[0] == 200

    scene.sweep(EPOLL, attempt)


def test_an_idle_http_thread_learns_at_once_that_epoll_has_no_room(scene, site, addresses, faults):
    """It has had no client, so no timer wakes it. A signal needs no place in epoll."""
    scene.start(site.conf(workers=1))
    site.metrics = addresses.new()
    scene.daemon.conf_path.write_text(site.conf(workers=1))
    with faults.armed(EPOLL._replace(times=2)):
        scene.daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: faults.plan.calls > 2, "the third try")
    assert metrics.get(site.metrics, "/healthz")[0] == 200


def test_every_thread_can_be_woken_after_epoll_had_no_room_at_the_start(site, faults):
    def attempt():
        site.start(site.conf(workers=1), **faults.options)
        wait_until(lambda: faults.has_fired or faults.plan.calls >= entries, "the loops to start")
        faults.disarm()
        # These pass messages between the main thread and each of the others.
        site.reload(site.conf(workers=1))
        assert metrics.get(site.metrics)[0] == 200
        site.visit()
        site.daemon.check()

    # Three loops, three listening sockets, and the epoll descriptor of libmicrohttpd.
    entries = 7
    assert faults.sweep(EPOLL, attempt, from_start=True) >= entries


SERVING = [MEMORY, EPOLL, Fault("accept", errno.EMFILE), Fault("accept", errno.EINTR),
           *each_way("recv", "send")]


def shape(value):
    """A reply without its numbers and verdicts, which change."""
    if isinstance(value, dict):
        return {key: None if key == "waits_for" else shape(each) for key, each in value.items()}
    if isinstance(value, list):
        return [shape(each) for each in value]
    return 0 if isinstance(value, (int, float)) else value


@pytest.mark.parametrize("words", [
    {"command": "status"},
    {"command": "connections", "filter": {"listener": "main"}},
    {"command": "kill", "filter": {"listener": "extra"}},
    {"command": "server", "action": "drain", "upstream": "extra", "server": "one"},
], ids=lambda words: words["command"])
def test_a_control_reply_is_whole_or_an_error(scene, site, words):
    scene.start(rich_conf(site))
    expected = shape(scene.ask(**words))
    assert "error" not in expected

    def attempt():
        answer = scene.ask(**words)
        assert shape(answer) == expected or ("error" in answer and scene.may_fail(fault))

    for fault in [JANSSON, *SERVING]:
        scene.sweep(fault, attempt)


def test_metrics_are_whole_or_absent(scene, site):
    def scrape():
        head, _, body = scene.exchange(site.metrics, b"GET /metrics HTTP/1.0\r\n\r\n").partition(
            b"\r\n\r\n")
        return re.sub(rb" [-+.e\d]+\n", b"\n", body) if b" 200 " in head else None

    scene.start(rich_conf(site))
    expected = scrape()
    assert expected

    def attempt():
        body = scrape()
        assert body == expected or (body is None and scene.may_fail(fault))

    # libmicrohttpd sends the reply, and no fault reaches into a shared library's calls.
    for fault in SERVING:
        if fault.kind != "send":
            scene.sweep(fault, attempt)


def test_the_status_pages_data_is_whole_or_absent(scene, site, addresses):
    page = addresses.new()
    conf = site.conf(f"status-page {page}", workers=1)

    def read():
        reply = scene.exchange(page, b"GET /status.json HTTP/1.0\r\n\r\n")
        return reply and shape(json.loads(reply.partition(b"\r\n\r\n")[2]))

    def attempt():
        # A reload discards the report that viewers share.
        with scene.faults.suspended():
            site.reload(conf)
        found = read()
        assert found.keys() == expected.keys() if found else scene.may_fail(fault)
        assert not found or found["clients"] == expected["clients"]

    scene.start(conf)
    expected = read()
    for fault in MEMORY, JANSSON:
        scene.sweep(fault, attempt, sample=20)


def test_a_tap_starts_or_is_refused(scene, site, peers, faults):
    scene.start(site.conf(workers=1))

    def attempt():
        with contextlib.suppress(ConnectionError), peers.connect(f"unix:{site.control}") as caller:
            caller.sendall(b'{"command":"tap","filter":{"listener":"main"}}\n')
            caller.recv(KIB)
            transfer(scene.bystander, scene.bystander, b"ping")
        wait_until(lambda: scene.ask(command="status").get("taps") == [], "the tap to end")

    for fault in (MEMORY, EPOLL, Fault("pipe", errno.EMFILE)):
        scene.sweep(fault, attempt)
    scene.sweep(JANSSON, attempt, sample=100)


CHECKS = {
    "http": "check http / {}",
    "tls": "check http / {}",
    "script": 'check script {} {{\nsend "GET / HTTP/1.0\\r\\n\\r\\n"\nexpect "200 OK"\n}}',
}


@pytest.mark.parametrize("kind", CHECKS)
def test_our_own_trouble_takes_no_server_down(scene, site, peers, authority, kind):
    def answer(peer):
        request = b""
        while not request.endswith(b"\r\n\r\n") and (more := peer.recv(KIB)):
            request += more
        peer.sendall(b"HTTP/1.0 200 OK\r\n\r\n")

    identity = authority.issue()
    server = peers.serve(over_tls(server_context(identity), answer) if kind == "tls" else answer)
    tls = f"tls ca={authority.path} name=localhost" if kind == "tls" else ""
    check = CHECKS[kind].format("interval=5ms timeout=1m fall=1")
    scene.start(site.conf(f"upstream checked {{\nserver {server.address}\n{tls}\n{check}\n}}",
                          workers=1))

    for fault in [MEMORY, EPOLL, DESCRIPTORS[0], Fault("connect"), Fault("connect", errno.EINTR),
                  *each_way("recv", "send")]:
        # Checks repeat for ever, so there is no last call. One check makes fewer calls of each
        # kind.
        for call in range(1, 9 if fault == MEMORY else 4):
            with scene.faults.armed(fault, call):
                wait_until(lambda: scene.faults.has_fired, "the fault")
                so_far = server.accepted
                wait_until(lambda: server.accepted > so_far + 1, "more checks")
                assert not scene.daemon.log.find("is down")
    site.reload(site.conf(workers=1))
    transfer(scene.bystander, scene.bystander, b"ping")


def test_a_program_that_cannot_be_started_takes_no_server_down(scene, site):
    scene.start(site.conf(f"upstream checked {{\nserver {site.server}\n"
                          f"check exec {tool('true')} interval=5ms timeout=1m fall=1\n}}",
                          workers=1))
    for fault, call in itertools.product([MEMORY, EPOLL, DESCRIPTORS[2]], range(1, 5)):
        with scene.faults.armed(fault, call):
            wait_until(lambda: scene.faults.plan.calls > call + 4, "more checks")
    site.reload(site.conf(workers=1))
    scene.daemon.log.wait_for("reloaded")
    assert not scene.daemon.log.find("is down")


@pytest.mark.parametrize("fault", [MEMORY, Fault("c-ares")], ids=str)
def test_a_name_is_looked_up_again(spliced, namespace, name_server, faults, fault):
    """Each attempt adds a name. A failed look-up waits a second, so all are awaited at the end."""
    is_recent = subprocess.call([tool("pkg-config"), "--atleast-version=1.34", "libcares"]) == 0
    if fault != MEMORY and is_recent:
        pytest.skip("c-ares 1.34 itself can crash after one of its allocations has failed")
    conf = "workers 1\nlisten main {\nbind 127.0.0.1:80\nto 127.0.0.1:81\n}\n"
    daemon = spliced.start(conf, prefix=namespace.prefix, errors=["cannot follow DNS"],
                           **faults.options)
    name_server.ttl = 30

    def unresolved():
        upstreams = Control(daemon).ask({"command": "status"})["upstreams"]
        return [each["name"] for each in upstreams if not each["servers"]]

    def add_name():
        name = f"server{len(name_server.records)}.test"
        name_server.records[name] = ["127.0.0.1"]
        with daemon.conf_path.open("a") as file:
            file.write(f"upstream {name} {{\nserver {name}:81\n}}\n")
        assert Control(daemon).ask({"command": "reload"})["reloaded"]
        return name

    def attempt():
        # Reloads and requests allocate too, and have their own sweeps.
        name_server.answering.clear()
        with faults.suspended() if fault == MEMORY else contextlib.nullcontext():
            name = add_name()
        name_server.answering.set()
        wait_until(lambda: name in name_server.questions or faults.has_fired, "a question")
        wait_steady(lambda: faults.plan.calls, "the answer's calls", period=0.02)
        faults.disarm()
        # Wait unless the look-up itself failed. The next name's answer would hide a missing retry.
        if fault == MEMORY and not daemon.log.find(f"cannot resolve {name}"):
            wait_until(lambda: name not in unresolved(), "another try")

    assert faults.sweep(fault, attempt)
    wait_until(lambda: not unresolved(), lambda: f"answers for {unresolved()}")


def test_a_dns_socket_that_epoll_refuses_is_watched_again(spliced, namespace, name_server, faults):
    name_server.records["db.test"] = ["127.0.0.1"]
    daemon = spliced.start("workers 1\nlisten main {\nbind 127.0.0.1:80\nto db.test:81\n}\n",
                           prefix=namespace.prefix, **faults.options)

    def addresses():
        upstream, = Control(daemon).ask({"command": "status"})["upstreams"]
        return [server["address"] for server in upstream["servers"]]

    wait_until(addresses, "the first answer")
    # An answer that has already arrived is read when libev reports the refusal.
    name_server.delays = {("db.test", kind): 0.1 for kind in (TYPE_A, TYPE_AAAA)}
    with faults.armed(EPOLL):
        wait_until(lambda: faults.has_fired, "the next look-up")
    name_server.records["db.test"] = ["127.0.0.2"]
    wait_until(lambda: "127.0.0.2:81" in addresses(), "the new address")
    assert not daemon.log.find("cannot resolve")
