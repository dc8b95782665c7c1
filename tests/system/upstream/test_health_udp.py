"""`check dns` and `check script transport=udp`, against dnsmasq and small servers."""

import contextlib
import errno
import queue
import socket
import threading
import time

import pytest

from harness.addresses import has_ipv6, parse, port_of
from harness.build import tool
from harness.control import Control
from harness.faults import Fault, Faults
from harness.wait import TIME_SCALE, wait_until

ONCE = "interval=1h timeout=20s"
IMPATIENT = "interval=100ms timeout=30ms"
OFTEN = "interval=5ms timeout=20s rise=1"
SCRIPT = "check script transport=udp"
PING = '{ send "ping"; expect "pong" fail="busy" }'
LOCAL_HEADER = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"
SERVFAIL = 2


class Server:
    """Sends the datagrams that `respond` returns for each one that it gets."""

    def __init__(self, bound, address, respond):
        self.socket, self.address, self.respond = bound, address, respond
        self.received, self.senders = [], []
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with contextlib.suppress(OSError):
            while (request := self.socket.recvfrom(65536))[1]:
                self.received.append(request[0])
                self.senders.append(request[1])
                for datagram in self.respond(request[0]):
                    self.socket.sendto(datagram, request[1])

    def wait_for_more(self, count):
        goal = len(self.received) + count
        wait_until(lambda: len(self.received) >= goal, f"{count} more datagrams")

    def close(self):
        # This fails on an unconnected socket, but still wakes the thread.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


@pytest.fixture
def serve(addresses):
    with contextlib.ExitStack() as stack:
        def start(respond, kind="ipv4", new_socket=socket.socket):
            address = addresses.new(kind)
            family, target = parse(address)
            bound = new_socket(family, socket.SOCK_DGRAM)
            bound.bind(target)
            return stack.enter_context(contextlib.closing(Server(bound, address, respond)))
        yield start


class Checked:
    """A daemon with an upstream for each keyword, whose value has the lines of its block."""

    def __init__(self, spliced, addresses):
        self._spliced, self._addresses = spliced, addresses

    def start(self, options=None, **upstreams):
        conf = "".join(f"listen {name} {{ bind {self._addresses.new()}; to {name} }}\n"
                       f"upstream {name} {{ {lines} }}\n" for name, lines in upstreams.items())
        self.daemon = self._spliced.start(f"workers 1\n{conf}", **options or {})

    def verdicts(self):
        upstreams = Control(self.daemon).ask({"command": "status"})["upstreams"]
        return {each["name"]: "{state}: {reason}".format(**each["servers"][0])
                for each in upstreams}

    def wait_for(self, **expected):
        wait_until(lambda: expected.items() <= self.verdicts().items(),
                   lambda: f"{expected}, not {self.verdicts()}")

    def expect(self, **cases):
        """Each case is a server's address, the upstream's other lines, and the verdict."""
        self.start(**{name: f"server {case[0]}; {case[1]}" for name, case in cases.items()})
        wait_until(lambda: "unchecked" not in str(self.verdicts()), "the first checks")
        assert self.verdicts() == {name: case[2] for name, case in cases.items()}


@pytest.fixture
def checked(serve, spliced, addresses):
    """The servers outlive the daemon, or a check would be left waiting for an answer."""
    return Checked(spliced, addresses)


def answer(query, rcode=0):
    return query[:2] + bytes([0x81, 0x80 | rcode]) + query[4:]


def strays(query, rcode):
    """Each would be an answer, but for its id, its name, its type, its length or its flags."""
    right = answer(query, rcode)
    return [bytes([right[0] ^ 1]) + right[1:], right.replace(b"test", b"text"),
            right[:-3] + b"\x1c" + right[-2:], right[:-1], b"", query]


def test_dnsmasq_is_judged_by_its_rcode(checked, services, addresses):
    port = addresses.port()
    hosts = ["127.0.0.1", "::1"] if has_ipv6() else ["127.0.0.1"]
    dnsmasq = services.start([
        tool("dnsmasq"), "-k", "--user=", "--group=", "--pid-file=", "--conf-file=/dev/null",
        "--no-resolv", "--no-hosts", "--bind-interfaces", f"--listen-address={','.join(hosts)}",
        f"--port={port}", "--local=/test/", "--host-record=a.test,127.0.0.11", "--log-queries",
        "--log-facility=-"])
    dnsmasq.log.wait_for("started")
    first = f"127.0.0.1:{port}"
    last = f"[::1]:{port}" if has_ipv6() else first
    up, refused = "up: check dns: answered NOERROR", "down: check dns: answered REFUSED"
    types = "AAAA CAA CNAME DNSKEY HTTPS MX NAPTR NS PTR SOA SRV TXT".split()
    checked.expect(
        found=(first, f"check dns a.test {ONCE}", up),
        absolute=(last, f"check dns A.Test. {ONCE}", up),
        no_records=(last, "; ".join(f"check dns a.test type={each} {ONCE}" for each in types), up),
        any_port=("127.0.0.1:*+1", f"check dns a.test port={port} {ONCE}", up),
        missing=(first, f"check dns b.test {ONCE}", "down: check dns: answered NXDOMAIN"),
        root=(last, f"check dns . type=NS {ONCE}", refused))
    dnsmasq.log.wait_for(r"query\[NS\] \. from")
    for each in ["A", *types]:
        dnsmasq.log.wait_for(rf"query\[{each}\] a.test from")


@pytest.mark.parametrize("kind", ["ipv4", "ipv6"])
def test_only_the_answer_to_the_query_counts(checked, serve, addresses, kind):
    def case(respond, timing, verdict):
        return serve(respond, kind).address, f"check dns a.test {timing}", verdict

    closed = addresses.new(kind)
    checked.expect(
        # More strays than one event reads.
        late=case(lambda query: [*strays(query, SERVFAIL) * 12, answer(query)], ONCE,
                  "up: check dns: answered NOERROR"),
        bare=case(lambda query: [answer(query, 5)[:4] + bytes(8)], ONCE,
                  "down: check dns: answered REFUSED"),
        odd=case(lambda query: [answer(query, 15)], ONCE,
                 "down: check dns: answered with rcode 15"),
        silent=case(lambda query: [], IMPATIENT, "down: check dns: no answer in 30ms"),
        closed=(closed, f"check dns a.test {ONCE}",
                f"down: check dns: UDP port {port_of(closed)} is closed"))


def test_a_server_that_sends_only_strays_is_down(checked, serve):
    server = serve(lambda query: strays(query, 0))
    checked.start(pool=f"server {server.address}; check dns a.test {IMPATIENT}")
    checked.wait_for(pool="down: check dns: no answer in 30ms; what the server sent does not match "
                          "the query")
    assert not checked.daemon.log.find("is up")


def test_an_rcode_is_a_wrong_answer_and_each_query_is_new(checked, serve):
    rcodes = queue.SimpleQueue()
    servers = [serve(lambda query: [answer(query, 0 if rcodes.empty() else rcodes.get())]),
               serve(lambda query: [answer(query)])]
    check = f"check dns a.test {OFTEN} fall=1000"
    checked.start(strict=f"server {servers[0].address}; {check}",
                  lenient=f"server {servers[1].address}; {check} wrong-answer=count")
    up = "up: check dns: answered NOERROR"
    checked.wait_for(strict=up, lenient=up)
    rcodes.put(SERVFAIL)
    servers[1].respond = lambda query: [answer(query, SERVFAIL)]
    checked.daemon.log.wait_for("strict.* is down.*answered SERVFAIL")
    servers[1].wait_for_more(5)
    checked.wait_for(strict=up, lenient=up)
    assert len({query[:2] for query in servers[1].received}) > 3
    assert len(set(servers[1].senders)) > 3


@pytest.mark.parametrize("kind", ["ipv4", "ipv6"])
def test_a_script_judges_whole_datagrams(checked, serve, addresses, kind):
    def case(replies, verdict, steps=PING):
        return serve(lambda _: replies, kind).address, f"{SCRIPT} {ONCE} {steps}", verdict

    up = "up: check script: passed"
    talker = serve(lambda request: [b"got " + request] * request.startswith(b"b"), kind)
    closed = addresses.new(kind)
    checked.expect(
        skips=case([b"", b"hello", b"bu", b"sy", b"a pong!"], up),
        large=case([bytes(65000) + b"pong"], up),
        fails=case([b"pong, but busy with ping"], "down: check script: the answer matched fail= of "
                   'step 2; it said "pong, but busy with [hidden]"'),
        talks=(talker.address,
               rf'{SCRIPT} {ONCE} {{ send a; send "b\x00"; expect "got b\x00"; send bye }}', up),
        closed=(closed, f"{SCRIPT} {ONCE} {PING}",
                f"down: check script: UDP port {port_of(closed)} is closed"))
    wait_until(lambda: talker.received == [b"a", b"b\0", b"bye"], "a datagram for each send")


def test_a_script_that_gets_no_match_times_out(checked, serve):
    def lines(replies, steps=PING):
        return f"server {serve(lambda _: replies).address}; {SCRIPT} {IMPATIENT} {steps}"

    checked.start(silent=lines([]), split=lines([b"po", b"ng\n"]),
                  joined=lines([b"one two"], "{ send a; expect one; expect two }"))
    down = "down: check script: timed out after 30ms, waiting for the expected answer of step"
    checked.wait_for(silent=f"{down} 2", split=rf'{down} 2; it said "ng\n"', joined=f"{down} 3")
    assert not checked.daemon.log.find("is up")


def test_a_check_follows_the_upstreams_source_and_proxy_header(checked, serve, addresses):
    def respond(request):
        return [b"pong"] * request.endswith(b"b")

    script = f"{ONCE} {{ send a; send b; expect pong }}"
    inherits, aside, own, once = (serve(respond) for _ in range(4))
    resolver = serve(lambda request: [answer(request.removeprefix(LOCAL_HEADER))])
    up = "up: check script: passed"
    checked.expect(
        inherits=(inherits.address, f"send-proxy v2; source 127.0.0.9; {SCRIPT} {script}", up),
        aside=(f"{addresses.new()} check-port={port_of(aside.address)}",
               f"send-proxy v2; {SCRIPT} {script}", up),
        own=(own.address, f"{SCRIPT} send-proxy=v2 {script}", up),
        once=(once.address, f"send-proxy v2 once; {SCRIPT} {script}", up),
        dns=(resolver.address, f"send-proxy v2; check dns . {ONCE}",
             "up: check dns: answered NOERROR"))
    assert inherits.received == own.received == [LOCAL_HEADER + b"a", LOCAL_HEADER + b"b"]
    assert once.received == [LOCAL_HEADER + b"a", b"b"]
    assert aside.received == [b"a", b"b"]
    assert resolver.received[0].startswith(LOCAL_HEADER)
    assert inherits.senders[0][0] == "127.0.0.9"


def test_a_lack_of_local_ports_gives_no_verdict(checked, serve, namespace):
    server = serve(lambda query: [answer(query)], new_socket=namespace.new_socket)
    lines = f"server {server.address}; check dns . {OFTEN} fall=1"
    checked.start({"prefix": namespace.prefix}, plain=lines, sourced=f"{lines}; source 127.0.0.9")
    checked.wait_for(**dict.fromkeys(["plain", "sourced"], "up: check dns: answered NOERROR"))
    with namespace.new_socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
        holder.bind(("", 5000))
        namespace.run("sysctl", "-qw", "net.ipv4.ip_local_port_range=5000 5000")
        checked.wait_for(**dict.fromkeys(
            ["plain", "sourced"], "up: check dns gave no verdict: no local port is free"))
    assert not checked.daemon.log.find("is down")


def test_an_answer_that_arrives_in_a_pause_passes(checked, serve):
    server = serve(lambda query: [])
    timeout = round(300 * TIME_SCALE)
    checked.start(pool=f"server {server.address}; check dns . interval=1h timeout={timeout}ms")
    wait_until(lambda: server.senders, "the query")
    with checked.daemon.paused():
        for datagram in [b"stray"] * 100 + [answer(server.received[0])]:
            server.socket.sendto(datagram, server.senders[0])
        time.sleep(timeout / 1000)
    checked.wait_for(pool="up: check dns: answered NOERROR")


def test_our_own_trouble_takes_no_server_down(checked, serve, folder, record_property):
    faults = Faults(folder, record_property)
    server = serve(lambda request: [b"pong" if request.endswith(b"ping") else answer(request)])
    timing = "interval=1ms timeout=1m fall=1"
    checked.start(faults.options, pool=f"""server {server.address}; check dns . {timing}
                                           {SCRIPT} send-proxy=v2 {timing} {PING}""")
    wait_until(lambda: checked.verdicts()["pool"].startswith("up"), "the first checks")
    for fault in [Fault("memory", times=8), Fault("epoll", errno.ENOSPC, 2),
                  Fault("socket", errno.EMFILE, 2), Fault("connect", times=2),
                  *(Fault(call, error, 2) for call in ("send", "recv")
                    for error in (errno.ENOBUFS, errno.EINTR))]:
        for call in range(1, 5 if fault.kind == "memory" else 2):
            with faults.armed(fault, call):
                wait_until(lambda: faults.has_fired, "the fault")
                server.wait_for_more(4)
    assert not checked.daemon.log.find("is down")
