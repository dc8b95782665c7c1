"""Each input is accepted up to its limit. Past the limit, it is refused quickly and clearly.

spliced runs with caps on memory and CPU time, and a test fails if it meets either.
"""

import re
import resource

import pytest

from harness import metrics
from harness.build import sanitized, tool
from harness.conf import LISTENER, Conf
from harness.control import Control
from harness.preread import hello, tlv, v2
from harness.streams import (EOF, KIB, MIB, RESET, assert_same, background, expect_end,
                             read_exactly, send_and_finish)
from harness.wait import TIME_SCALE

CLIENT = "203.0.113.7"


def caps(memory, seconds):
    """A command prefix that sets the limits. ASan maps terabytes, so under ASan it limits RSS."""
    if sanitized():
        return [tool("prlimit"), f"--cpu={int(5 * seconds * TIME_SCALE)}", tool("env"),
                f"ASAN_OPTIONS=quarantine_size_mb=16:hard_rss_limit_mb={2 * memory // MIB + 64}"]
    return [tool("prlimit"), f"--cpu={int(seconds * TIME_SCALE)}", f"--data={memory}"]


@pytest.fixture
def conf(folder):
    return Conf(folder, caps(256 * MIB, seconds=3))


@pytest.fixture
def capped(default_relay):
    """Only a size limit can end a handshake here, since the timeout is longer than a test waits."""
    return lambda listen="", **options: default_relay(
        f"handshake-timeout 1h\n{listen}", prefix=caps(64 * MIB, seconds=1), **options)


@pytest.mark.parametrize("spelling", ["{word}", "${{WORD}}", "${{file:word}}"])
def test_the_limit_of_a_word(conf, spelling):
    def attempt(check, word):
        conf.write("word", word + "\n")
        text = f"listen {spelling.format(word=word)} {{ bind :1; to b:2 }}"
        return check(text, "--show-secrets", env={"WORD": word})

    assert f"listen {'x' * 65536} {{" in attempt(conf.printed, "x" * 65536)
    assert "64 KiB" in attempt(conf.error, "x" * 65537)


def test_the_limit_of_size_counts_includes(conf):
    text = LISTENER + "include half\ninclude half\n"
    conf.write("half", "#" * (32 * MIB - len(text)))
    assert "listen a" in conf.printed(text + " " * len(text))
    assert "64 MiB" in conf.error(text + " " * (len(text) + 1))


def test_the_limit_of_size_counts_expansions(conf):
    def text(count):
        return "".join(f"upstream u{n} {{ server b:1 name=${{X}} }}\n" for n in range(count))

    env = {"X": "x" * 65000}
    assert "no upstream" in conf.error(text(1030) + "listen a { bind :1; to v }", env=env)
    assert "64 MiB" in conf.error(text(1033), env=env)


def test_an_endless_file_is_refused(conf):
    assert "64 MiB" in conf.error("include /dev/zero")
    assert "64 KiB" in conf.error("pid-file ${file:/dev/zero}")


def test_the_limit_of_include_depth(conf):
    for depth in range(16):
        conf.write(str(depth), f"include {depth + 1}")
    conf.write("16", LISTENER)
    assert "listen a" in conf.printed("include 1")
    assert "16 deep" in conf.error("include 0")


def test_the_limit_of_included_files(conf):
    conf.write("empty", "")
    conf.write("some", "include empty\n" * 999)
    text = LISTENER + "include some\n" * 100
    assert "listen a" in conf.printed(text)
    assert "100000 files" in conf.error(text + "include empty")


def test_the_limit_of_nested_expansions(conf):
    def text(depth):
        return LISTENER + "workers " + "${SPLICED_UNSET:-" * depth + "3" + "}" * depth

    assert "workers 3" in conf.printed(text(8))
    assert "8 deep" in conf.error(text(9))


def test_the_limit_of_words_in_a_directive(conf):
    assert "unexpected" in conf.error("workers" + " 1" * 999_999)
    assert "1000000 words" in conf.error("workers" + " 1" * 1_000_000)


def test_the_limit_of_messages(conf):
    assert "main.conf:1000:1" in conf.errors("x\n" * 1000)[-1]
    errors = conf.errors("x\n" * 1001)
    assert len(errors) == 1001 and "there is more" in errors[-1]


@pytest.mark.parametrize("opening", ["{", "x {", "listen a {", "listen a\n", "upstream u {"])
def test_deep_nesting_cannot_exhaust_the_stack(conf, opening):
    assert conf.errors(opening * 200_000)


def test_a_loop_is_found_at_the_end_of_a_long_chain(conf):
    def chain(last):
        return "".join(
            f"listen l{n} {{ bind :{n}; to 127.0.0.1:{n + 1 if n < 10000 else last} }}\n"
            for n in range(1, 10001)
        )

    assert conf.printed(chain(10001)).count("\nlisten ") == 10000
    assert re.match('main.conf:10000:.*"l1" points at itself', conf.error(chain(1)))


def test_many_servers_on_a_port_that_is_bound_too(conf):
    servers = "".join(f"server [2001:db8:5::{n:x}]:1\n" for n in range(10000))
    printed = conf.printed(f"listen a {{ bind :1; to u }}\nupstream u {{\n{servers}}}")
    assert printed.count(" server ") == 10000


def test_running_out_of_memory_is_an_error(folder):
    if sanitized():
        pytest.skip("ASan needs an unlimited address space")
    conf = Conf(folder, [tool("prlimit"), f"--as={64 * MIB}"])
    assert "out of memory" in conf.error("upstream u {" + "server a:1;" * 500_000)


@pytest.mark.parametrize("kind", ["listeners", "servers", "routes"])
def test_ten_thousand_load_in_a_second(spliced, namespace, kind):
    """The limit is one second of CPU time. It covers start-up, one client and the exit."""
    ports = range(10_001, 20_001)
    server, last = namespace.peers.listen("127.0.0.1:80"), f"127.0.0.1:{ports[-1]}"
    text = {
        "listeners": "".join(f"listen l{n} {{ bind 127.0.0.1:{n}; to u }}\n" for n in ports)
        + f"upstream u {{ server {server.address} }}",
        "servers": f"listen l {{ bind {last}; to u }}\nupstream u {{\n"
        + "".join(f"server 127.0.0.2:{n} backup\n" for n in ports[1:])
        + f"server {server.address} }}",
        "routes": f"listen l {{ bind {last}\n"
        + "".join(f"route sni=n{n}.test to=u\n" for n in ports)
        + f"}}\nupstream u {{ server {server.address} }}"}[kind]
    if kind == "listeners" and resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2 * len(ports):
        pytest.skip("the descriptor limit is too low for so many listeners")
    daemon = spliced.start(f"workers 1\n{text}",
                           prefix=[*namespace.prefix, *caps(128 * MIB, seconds=1)])
    sent = hello(f"n{ports[-1]}.test")
    with namespace.peers.connect(last) as client:
        send_and_finish(client, sent)
        with server.accept() as peer:
            expect_end(peer, EOF, sent)
    daemon.check()


def assert_refused(proxy, sent, reason):
    """The client stays open and sends no more, so the refusal cannot depend on further input."""
    client = proxy.peers.connect(proxy.address)
    client.sendall(sent)
    expect_end(client, RESET)
    assert proxy.daemon.close_reason() == reason


def assert_arrives(proxy, sent, expected):
    background(send_and_finish, proxy.peers.connect(proxy.address), sent)
    expect_end(proxy.server.accept(), EOF, expected)


def test_the_limit_of_a_version_1_header(capped):
    def header(size):
        return b"PROXY UNKNOWN ".ljust(size - 2, b"x") + b"\r\n"

    proxy = capped("accept-proxy from=127.0.0.1")
    assert_refused(proxy, header(108)[:107], "bad-proxy-header")
    proxy.daemon.log.wait_for("bad PROXY header .*107")
    assert_arrives(proxy, header(107) + b"payload", b"payload")


@pytest.mark.parametrize("tlvs", [tlv(0xe1, bytes(65520)), tlv(0xe1, b"") * 21841],
                         ids=["one field", "most fields"])
def test_the_limit_of_a_version_2_header(capped, addresses, tlvs):
    """The length field has 16 bits, so no header can be too long. A TLV can overrun the header."""
    to = addresses.new()
    proxy = capped("accept-proxy from=127.0.0.1", to=to, target="out",
                   top=f"upstream out {{ server {to}; send-proxy v2 }}")
    largest = v2(CLIENT, tlvs=tlvs)
    assert largest[14:16] == b"\xff\xff"
    overrun = v2(CLIENT, tlvs=tlv(0xe1, bytes(65521))[:-1])
    assert_refused(proxy, overrun, "bad-proxy-header")
    assert_arrives(proxy, largest + b"payload", largest + b"payload")


@pytest.mark.parametrize("record", [16 * KIB, 1])
def test_the_limit_of_a_hello(capped, addresses, record):
    to = addresses.new()
    proxy = capped(f"route sni=one.test to={to}", to=to, target=addresses.new())
    # Just enough to state the length, which ends with the message's fourth byte.
    start = 9 if record > 1 else 4 * 6
    assert_refused(proxy, hello("one.test", size=64 * KIB + 1, record=record)[:start],
                   "hello-too-long")
    largest = hello("one.test", size=64 * KIB, record=record)
    client = proxy.peers.connect(proxy.address)
    background(client.sendall, largest)
    with client, proxy.server.accept() as server:
        assert_same(read_exactly(server, len(largest)), largest)
    assert proxy.daemon.close_reason(2) == "done"


def test_the_limit_of_a_control_request(capped):
    def padded(size):
        return b'{"command":"status"}'.ljust(size - 1) + b"\n"

    proxy = capped()
    link, control = proxy.link(), Control(proxy.daemon)
    for size in 64 * KIB + 1, 20 * 64 * KIB:
        assert "at most 65536 bytes" in control.ask(padded(size))["error"]
        link.exchange()
    status = control.ask(padded(64 * KIB))
    assert (status["pid"], status["connections"]) == (proxy.daemon.pid, 1)


def test_the_limit_of_a_metrics_request(capped, addresses):
    def padded(size):
        return b"GET /healthz HTTP/1.1\r\nX: ".ljust(size - 4, b"x") + b"\r\n\r\n"

    address = addresses.new()
    capped(top=f"metrics {address}")
    assert metrics.ask(address, padded(8 * KIB + 1))[0] == 431
    assert metrics.ask(address, padded(8 * KIB)) == (200, "ok\n")
