"""splicectl digest: its figures, its limits, its live table and its benchmark."""

import json
import os
import pty
import re
import select
import sys
import termios

import pytest

from harness import build
from harness.capture_tools import splicectl
from harness.services import run
from harness.streams import transfer
from harness.traffic import Traffic, command, running
from harness.wait import wait_until


def groups(*args):
    return json.loads(splicectl("digest", "--json", *args).stdout)["groups"]


@pytest.fixture
def capture(folder):
    traffic = Traffic()
    rare, busy = traffic.connect(1), traffic.connect(2)
    for number in range(1, 201):
        traffic.ask(busy if number % 4 == 0 or number > 100 else rare,
                    command(b"GET", b"hidden%d" % number), b"$-1\r\n", number * 100)
    traffic.ask(rare, command(b"INCR", b"hidden"), b"-ERR hidden\r\n", 3_000_000)
    return traffic.save(folder / "capture.pcap")


def test_groups_are_ranked_by_total_time(capture):
    slow, many = groups(capture)
    assert (slow["count"], slow["errors"], slow["total_seconds"], slow["p99_seconds"]) == (
        1, 1, 3, 3)
    assert (many["count"], many["errors"], many["total_seconds"]) == (200, 0, 2.01)
    assert 0.0198 <= many["p99_seconds"] <= 0.02
    assert (many["top_client"][-2:], many["top_client_count"]) == (".2", 125)
    table = splicectl("digest", capture).stdout.decode()
    assert table.splitlines()[1].split()[:7] == [
        "3.00s", "1", "1", "3.00s", "3.00s", slow["top_client"], "INCR"]
    assert "hidden" not in table + json.dumps([slow, many])


def test_p99_leaves_out_the_slowest_hundredth(folder):
    traffic = Traffic()
    connection = traffic.connect()
    for microseconds in [500] * 98 + [5000, 900_000]:
        traffic.ask(connection, command(b"PING"), microseconds=microseconds)
    assert 0.005 <= groups(traffic.save(folder / "capture.pcap"))[0]["p99_seconds"] <= 0.00535


def test_options(capture):
    assert [(each["client"][-2:], each["count"]) for each in groups(capture, "--by=client")] == [
        (".1", 76), (".2", 125)]
    assert [(each["server"][-4:], each["count"]) for each in groups(capture, "--by=server")] == [
        (":999", 201)]
    assert [each["count"] for each in groups(capture, "--match=get", "--slow=19ms")] == [11]
    assert groups(capture, "--match=hidden") == []
    assert b"--by takes" in splicectl("digest", "--by=size", capture, status=2).stderr


def test_too_many_shapes_are_merged_and_a_late_costly_one_still_shows(folder):
    traffic = Traffic()
    connection = traffic.connect()
    for batch in range(105):
        names = ("".join(chr(97 + int(digit)) for digit in f"{batch:03}{i:02}") for i in range(100))
        traffic.ask(connection, "".join(f"GET /{name} HTTP/1.1\r\n\r\n" for name in names).encode(),
                    b"HTTP/1.1 204 No Content\r\n\r\n" * 100)
    traffic.ask(connection, b"GET /late HTTP/1.1\r\n\r\n", b"HTTP/1.1 204 No Content\r\n\r\n", 9000)
    found = groups(traffic.save(folder / "capture.pcap"))
    assert (found[0]["shape"], found[-1]["shape"]) == ("GET /late", "(other)")
    assert len(found) <= 10001 and sum(each["count"] for each in found) == 10501


def test_a_terminal_gets_a_live_table_that_fits(default_relay):
    relay = default_relay()
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (10, 52))
    shown = bytearray()

    def shows_the_request():
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return b" ZRE" in shown

    with open(ours), open(theirs), running(relay.daemon, "digest", stdout=theirs):
        link = relay.link()
        transfer(link.client, link.server, command(b"ZREMRANGEBYSCORE", b"k", b"1", b"2"))
        transfer(link.server, link.client, b":0\r\n")
        wait_until(shows_the_request, "the live table")
    assert max(map(len, re.sub(rb"\x1b\[\d*\w", b"", shown).splitlines())) == 52


def test_the_benchmark_counts_as_tshark_and_redis_do(folder):
    for name in ("tshark", "redis-server", "redis-benchmark"):
        build.tool(name)
    said = run(sys.executable, "-B", build.SOURCE / "bench/digest.py", "--build", build.BUILD,
               "--requests=200", "--protocol=redis", "--json", folder / "figures")
    assert "the target of 20x" in said
    live = json.loads((folder / "figures").read_text())["live"]
    assert live[0]["counts"] == {"set": 200, "get": 200}
