"""What each kind of check asks, and how it judges the answer."""

import re
import socket
import time
from pathlib import Path

import pytest

from harness import process
from harness.addresses import port_of
from harness.streams import EOF, KIB, RESET, payload, read_exactly, read_to_end, reset
from harness.wait import wait_until

ONCE = "interval=1d timeout=20s"
OFTEN = "interval=20ms timeout=20s"
ROLE = 'send "ROLE\\r\\n"; expect "master" fail="slave"'


def verdict(farm, address, *lines):
    farm.start(f"server {address} name=s", *lines)
    wait_until(lambda: farm.each("state")["s"] != "unchecked", "the first check")
    return "{state}: {reason}".format(**farm.upstream()["servers"][0])


def answering(peers, *pieces, then="close"):
    """A server that reads a request, and sends each piece on its own."""
    def handle(peer):
        peer.recv(4096)
        for piece in pieces:
            peer.sendall(piece)
            time.sleep(0.002)
        while then == "flood":
            peer.sendall(b"x" * 16 * KIB)
        if then == "stay":
            read_to_end(peer)
        elif then == "reset":
            reset(peer)
    return peers.serve(handle).address


def bytewise(data):
    return [bytes([byte]) for byte in data]


@pytest.mark.parametrize("kind", ["ipv4", "ipv6", "unix"])
def test_tcp(farm, peers, addresses, kind):
    address = addresses.new(kind)
    assert verdict(farm, address, f"check tcp {OFTEN}").startswith("down: check tcp: ")
    server = peers.echo_server(address)
    farm.wait_for(s="up")
    server.close()
    farm.wait_for(s="down")


def test_a_connect_that_hangs_times_out(farm, peers):
    assert verdict(farm, peers.silent_address(), "check tcp interval=50ms") == (
        "down: check tcp: timed out after 50ms, waiting for the connection")


def test_ports_and_source(farm, peers, addresses):
    shared, own = peers.listen(), peers.listen()
    farm.start(f"server {addresses.new()}",
               f"server {addresses.new()} check-port={port_of(own.address)}",
               f"check http / port={port_of(shared.address)} {ONCE}", "source 127.0.8.9")
    for server in shared, own:
        assert server.accept().getpeername()[0] == "127.0.8.9"


@pytest.mark.parametrize("options, head", [
    ("", "GET /a?b HTTP/1.1|Host: ADDRESS|Connection: close"),
    ('method=OPTIONS host=db header="A: 1" header="B: 2"',
     "OPTIONS /a?b HTTP/1.1|Host: db|Connection: close|A: 1|B: 2")])
def test_the_http_request(farm, peers, options, head):
    server = peers.listen()
    farm.start(f"server {server.address}", f"check http /a?b {options} {ONCE}")
    expected = f"{head}||".replace("|", "\r\n").replace("ADDRESS", server.address)
    assert server.accept().recv(4096).decode() == expected


@pytest.mark.parametrize("options, pieces, then, expected", [
    ("", [b"HTTP/1.0 204 No\r\n\r\n"], "close", "up: .*status 204"),
    ("", [b"HTTP/1.1 301 Moved\r\n\r\n"], "close", "down: .*status 301"),
    ("status=200-299,429", [b"HTTP/1.1 429\r\n\r\n"], "close", "up"),
    ("status=429", [b"HTTP/1.1 200 OK\r\n\r\n"], "close", "down"),
    ("", bytewise(b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"), "close", "up"),
    ("", [b"HTTP/1.1 200 OK\r\n\r\n"], "stay", "up"),
    ("", [b"HTTP/1.1 200 OK\r\n\r\n"], "flood", "up"),
    ("", [b"HTTP/1.1 200 OK\r\n\r\n"], "reset", "up"),
    ("", [b"HTTP/1.1 100 Go\r\n"], "flood", "down: .*64 KiB came without"),
    ("", [b"HTTP/1.1 2"], "close", "down: .*closed before an HTTP status"),
    ("", [b"\x1b[2J\n"], "stay", r'down: .*not HTTP: "\\x1b\[2J\\n"')])
def test_http_answers(farm, peers, options, pieces, then, expected):
    address = answering(peers, *pieces, then=then)
    assert re.match(expected, verdict(farm, address, f"check http / {options} {ONCE}"))


def test_http_against_nginx(farm, services):
    nginx = services.nginx("location = /ready { return 200; }")
    assert verdict(farm, nginx.address, f"check http /ready method=HEAD {ONCE}").startswith("up")
    farm.reload(f"server {nginx.address} name=s", f"check http /absent {ONCE}")
    assert farm.each("reason")["s"].endswith(": status 404")


@pytest.mark.parametrize("steps, pieces, then, expected", [
    (ROLE, bytewise(b"role:master"), "stay", "up"),
    (ROLE, [b"master"], "reset", "up"),
    (ROLE, bytewise(b"role:slave of master"), "stay", "down: .*fail= of step 2"),
    (ROLE, [b"master of slave"], "stay", "up"),
    (ROLE, [b"mast"], "close", "down: .*closed before .* step 2"),
    (ROLE, [], "flood", "down: .*64 KiB came without"),
    ('send "?"; expect "\\x00A"; expect "B"', [b"\0AB"], "stay", "up"),
    ('send "?"; expect "A"; expect "B"', [b"BA"], "close", "down: .*step 3")])
def test_script_answers(farm, peers, steps, pieces, then, expected):
    address = answering(peers, *pieces, then=then)
    assert re.match(expected, verdict(farm, address, f"check script {ONCE} {{ {steps} }}"))


@pytest.mark.parametrize("steps, answer, then, quote", [
    ('send "?"; expect "ok"', b"\xff\x1b[2JHost is blocked\n", "close",
     r'"\xff\x1b[2JHost is blocked\n"'),
    ('send "?"; expect "ok"', b"Host is blocked", "reset", '"Host is blocked"'),
    ('send "?"; expect "ok" fail="-"', b"-" + b"x" * 999, "stay", f'"-{"x" * 139}..."'),
    ('send "?"; expect "+"; expect "ok" fail="no"', b"+\r\nno", "stay", '"no"'),
    (ROLE, b"x" * 999 + b"\nstate:slave", "stay", '"state:slave"'),
    ('send "AUTH hunter2 pw\\r\\n"; expect "ok"', b"bad 'auth': 'hunter2' 'hunte' 'pw' pwd",
     "close", "\"bad '[hidden]': '[hidden]' '[hidden]' '[hidden]' pwd\"")],
    ids=["escaped", "reset", "long", "after-a-match", "far-on", "echo"])
def test_a_failed_script_quotes_the_answer(farm, peers, steps, answer, then, quote):
    address = answering(peers, answer, then=then)
    assert verdict(farm, address, f"check script {ONCE} {{ {steps} }}").endswith(f" said {quote}")


@pytest.mark.parametrize("option, ending", [("", RESET), ("close=fin", EOF)])
def test_how_a_tcp_check_closes(farm, peers, option, ending):
    server = peers.listen()
    assert verdict(farm, server.address, f"check tcp {option} {ONCE}").startswith("up")
    assert read_to_end(server.accept()) == (b"", ending)


def test_a_script_takes_turns_with_a_server_that_speaks_first(farm, peers):
    server = peers.listen(window=4 * KIB)
    word = payload(30 * KIB).hex()
    farm.start(f"server {server.address} name=s",
               f'check script {ONCE} {{ expect "220"; {f"send {word};" * 100} expect "250" }}')
    peer = server.accept()
    with pytest.raises(BlockingIOError), peer.dup() as twin:
        twin.setblocking(False)
        twin.recv(1, socket.MSG_PEEK)
    peer.sendall(b"220 hello\r\n")
    assert read_exactly(peer, 100 * len(word)) == 100 * word.encode()
    peer.sendall(b"250 ok\r\n")
    farm.wait_for(s="up")


def test_a_new_password_is_a_new_question_and_is_never_shown(farm, peers):
    line = f"server {peers.echo_server().address} name=s"
    farm.start(line, f'check script {ONCE} {{ send "good"; expect "good" fail="2" }}')
    farm.wait_for(s="up")
    farm.reload(line, f'check script {ONCE} {{ send "hunter2"; expect "good" fail="2" }}')
    assert farm.each("reason")["s"].endswith('fail= of step 2; it said "[hidden]"')
    assert "hunter" not in f"{farm.log}{farm.upstream()}"


@pytest.mark.parametrize("option, results, expected", [
    ("", "+--+---+-++!+!++", "uuuuuudddduddddu"), ("wrong-answer=count", "+!!+!-!++", "uuuuuuddu")])
def test_rise_and_fall_count_results_in_a_row(farm, peers, option, results, expected):
    server = peers.listen()
    farm.start(f"server {server.address} name=s", f"check http / {OFTEN} rise=2 fall=3 {option}")
    replies = {"+": b"HTTP/1.1 200 OK\r\n\r\n", "!": b"HTTP/1.1 500 No\r\n\r\n", "-": b""}
    states = ""
    peer = server.accept()
    for result in results:
        with peer:
            peer.recv(4096)
            peer.sendall(replies[result])
        peer = server.accept()
        states += farm.each("state")["s"][0]
    assert states == expected


def test_all_of_several_checks_must_pass(farm, peers):
    second = peers.listen()
    farm.start(f"server {second.address} name=s", f"check tcp {OFTEN}",
               f"check http /b port={farm['b'].check_port} {OFTEN}",
               f"check http /c port={farm['c'].check_port} {OFTEN}")
    farm.wait_for(s="up")
    farm["b"].status = farm["c"].status = 500
    farm.wait_for(s="down")
    farm["c"].wait_for_checks(2)
    farm["b"].status = 200
    farm["b"].wait_for_checks(4)
    assert farm.each("state") == {"s": "down"}
    farm["c"].status = 200
    farm.wait_for(s="up")


def test_checks_are_spread_over_the_interval(farm, peers):
    times = []
    server = peers.serve(lambda peer: times.append(time.monotonic()))
    farm.start(*(f"server {server.address} name=s{number}" for number in range(100)),
               "check tcp interval=2s")

    def spreads():
        """How far apart the checks of each round are, except the first.

        If this process falls behind, a round seems bunched up.
        """
        seen = sorted(times)
        return [seen[start + 75] - seen[start + 25] for start in range(100, len(seen) - 99, 100)]

    wait_until(lambda: max(spreads(), default=0) > 0.4, lambda: f"a wider round than {spreads()}")


@pytest.mark.parametrize("script, expected", [
    ("exit 0", "up: check exec: exit status 0"),
    ("echo replica >&2; echo more; exit 3", "down: check exec: exit status 3: replica"),
    ("printf '\\\\033x'; exit 1", r"down: check exec: exit status 1: \x1bx"),
    ("head -c 1000000 /dev/zero", "up: check exec: exit status 0"),
    ("cat", "up: check exec: exit status 0"),
    ("kill -TERM \\$\\$", "down: check exec: killed by signal 15")])
def test_exec_verdicts(farm, addresses, script, expected):
    assert verdict(farm, addresses.new(), f'check exec /bin/sh -c "{script}" {ONCE}') == expected


@pytest.fixture
def program(folder):
    def write(text):
        path = folder / "check"
        path.write_text(f"#!/bin/sh\ncd {folder}\n{text}\n")
        path.chmod(0o755)
        return path
    return write


def test_exec_gets_the_server_and_plain_arguments_and_no_socket(farm, program, folder):
    path = program('echo "$SPLICED_SERVER_ADDRESS $SPLICED_SERVER_PORT $# $1"\n'
                   "ls -l /proc/$$/fd > descriptors")
    assert verdict(farm, farm["a"].address, f'check exec {path} "a;  *" "" port=81 {ONCE}') == (
        "up: check exec: exit status 0: 127.0.0.1 81 2 a;  *")
    assert not re.search("socket:|anon_inode:", (folder / "descriptors").read_text())


def test_a_failing_exit_is_a_wrong_answer(farm, program, folder):
    path = program("test ! -e broken")
    assert verdict(farm, farm["a"].address, f"check exec {path} {OFTEN} fall=1000")[:2] == "up"
    (folder / "broken").touch()
    farm.wait_for(s="down")
    assert farm.total("checks_total", result="failure") < 1000


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("ending", ["timeout", "reload", "stop"])
def test_a_hanging_program_is_killed_with_its_children(farm, program, folder, ending):
    path = program("sleep 60 &\necho $! > new; mv new pid\nwait")
    farm.start("a", f"check exec {path} interval=1d timeout={1 if ending == 'timeout' else 60}s")
    wait_until((folder / "pid").exists, "the program")
    if ending == "timeout":
        farm.wait_for("reason", a="check exec: still running after 1s")
    elif ending == "reload":
        farm.reload("a")
    else:
        farm.daemon.stop()
    wait_until(lambda: not is_running(int((folder / "pid").read_text())), "its child to end")
    wait_until(lambda: not process.children(farm.daemon.pid), "the program to be reaped")


def test_more_checks_than_descriptors_all_run(farm, spliced, peers):
    lines = [f"server {farm['a'].address} name=s{number}" for number in range(300)]
    daemon = spliced.start(farm.conf(*lines, f'check script {ONCE} {{ expect "a" }}'),
                           descriptor_limit=128)
    daemon.log.wait_for("is up: check script", 300)
    assert farm.visit() == "a"
