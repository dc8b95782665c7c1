"""What a capture holds: every byte, in every format, under every option."""

import codecs
import fcntl
import os
import re
import stat

import pytest

from harness.addresses import port_of
from harness.capture import Capture, lossless, pairs, tshark
from harness.mirror import finish
from harness.postgres import postgres, query
from harness.relay import SIDES, listener_conf
from harness.services import run
from harness.strace import Trace
from harness.streams import KIB, MIB, RESET, assert_same, expect_end, payload, reset, transfer
from harness.wait import wait_until


@pytest.fixture
def path(folder):
    return folder / "capture"


def converse(relay, size):
    """One whole connection, and then the daemon's end. Returns what each side sent."""
    link = relay.link()
    link.exchange(size)
    finish(link)
    relay.daemon.stop()
    return {"client": payload(size, seed=1), "server": payload(size, seed=2)}


@pytest.mark.parametrize("how", ["auto", "splice", "copy"])
def test_every_byte_comes_back(default_relay, path, how):
    relay = default_relay(f"relay {how}\nmirror file {path}")
    links = [relay.link() for _ in range(3)]
    sizes = [1, 30000, 35535, 65495, 65536, 7, MIB + 1, 64]
    for size in sizes:
        for link in links:
            link.exchange(size)
    for link in links:
        finish(link)
    relay.daemon.stop()

    flows = lossless(path)
    assert {flow.source for flow in flows} == {"%s:%d" % link.client.getsockname()
                                               for link in links}
    assert len({flow.opened["id"] for flow in flows}) == 3
    for flow in flows:
        assert flow.server_port == port_of(relay.server.address)
        assert (flow.opened["listener"], flow.opened["server"]) == ("main", relay.server.address)
        assert (flow.closed["reset"], flow.closed["client_bytes"]) == ("none", str(sum(sizes)))
        for seed, side in enumerate(SIDES, 1):
            assert flow.streams[side].finished
            assert_same(flow.streams[side].data, b"".join(payload(size, seed) for size in sizes))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not relay.daemon.log.find("dropped")


@pytest.mark.parametrize("kind", ["ipv6", "unix"])
def test_other_families(default_relay, addresses, path, kind):
    relay = default_relay(f"mirror file {path}", bind=addresses.new(kind), to=addresses.new(kind))
    for _ in range(3):
        link = relay.link()
        link.exchange(70001)
        finish(link)
    relay.daemon.stop()
    assert [flow.streams["server"].data for flow in lossless(path)] == [payload(70001, 2)] * 3


def test_a_reset_shows_with_its_sender_and_reason(default_relay, path, side):
    relay = default_relay(f"mirror file {path}")
    link = relay.link()
    link.exchange()
    culprit, survivor = link.starting_with(side)
    reset(culprit)
    expect_end(survivor, RESET)
    reason = relay.daemon.close_reason()
    relay.daemon.stop()
    (flow,) = Capture(path).flows
    assert (flow.reset_by, flow.closed["reset"], flow.closed["reason"]) == (side, side, reason)


def test_http_is_dissected(spliced, services, addresses, folder, path):
    nginx, bind = services.nginx(), addresses.new()
    (nginx.folder / "large.bin").write_bytes(payload(MIB))
    daemon = spliced.start(listener_conf(bind, nginx.address, listen=f"mirror file {path} port=80"))
    run("curl", "-qsSf", "--noproxy", "*", "-o/dev/null", f"http://{bind}/large.bin")
    daemon.stop()
    rows = tshark(path, "http.request.uri", "http.response.code", "tcp.dstport",
                  options=("-Yhttp", f"--export-objects=http,{folder}/objects"))
    assert rows[0] == ["/large.bin", "", "80"] and rows[1][1] == "200"
    assert_same((folder / "objects/large.bin").read_bytes(), payload(MIB))
    assert "HTTP: GET /large.bin" in run("tcpdump", "-nr", path)
    assert "incorrect" not in run("tcpdump", "-nvvr", path, "tcp[tcpflags] & tcp-push = 0")


def test_postgresql_is_dissected(spliced, services, addresses, path):
    bind, sql = addresses.new(), "select 6 * 7 from generate_series(1, 400)"
    with postgres(services, addresses.new()) as server:
        daemon = spliced.start(listener_conf(bind, server.address,
                                             listen=f"mirror file {path} port=5432"))
        assert query(bind, sql).split() == ["42"] * 400
        daemon.stop()
    rows = tshark(path, "pgsql.query", "pgsql.val.data", "_ws.malformed", options=("-Ypgsql",))
    assert [row[0] for row in rows if row[0]] == [sql]
    assert "|".join(row[1] for row in rows if row[1]).split("|") == [b"42".hex()] * 400
    assert not any(row[2] for row in rows)


def test_one_direction(default_relay, path, side):
    sent = converse(default_relay(f"mirror file {path} direction={side}"), 2 * MIB)
    (flow,) = lossless(path)
    for sender in SIDES:
        assert_same(flow.streams[sender].data, sent[sender] if sender == side else b"")


def test_an_upload_never_fills_the_window_of_the_handshake(default_relay, path):
    relay = default_relay(f"mirror file {path}")
    link = relay.link()
    for size in (30000, 35535):
        transfer(link.client, link.server, payload(size))
    finish(link)
    relay.daemon.stop()
    assert len(lossless(path)[0].streams["client"].data) == 65535


@pytest.mark.parametrize("how", ["splice", "copy"])
def test_the_first_bytes(default_relay, path, how):
    sent = converse(default_relay(f"relay {how}\nmirror file {path} first=100001"), MIB)
    (flow,) = lossless(path)
    for side in SIDES:
        assert_same(flow.streams[side].data, sent[side][:100001])
        assert flow.closed[f"{side}_bytes"] == str(MIB)


def test_some_clients_and_a_sample(default_relay, peers, folder):
    relay = default_relay(f"mirror file {folder}/some client=127.0.0.2/31\n"
                          f"mirror file {folder}/sample sample=25%")
    for number in range(200):
        with peers.connect(relay.address, source=f"127.0.0.{1 + number}") as client:
            with relay.server.accept() as server:
                transfer(client, server, b"hello")
    relay.daemon.stop()
    assert sorted(flow.source.split(":")[0] for flow in lossless(folder / "some")) == [
        "127.0.0.2", "127.0.0.3"]
    sample = [flow.streams["client"].data for flow in lossless(folder / "sample")]
    assert 25 <= len(sample) <= 75 and set(sample) == {b"hello"}


def undump(dump, decode):
    """Each side's bytes, from a dump that must be plain ASCII."""
    assert re.fullmatch(rb"[ -~\n]*", dump)
    streams = {side: bytearray() for side in SIDES}
    stream = None
    for line in dump.decode().splitlines()[1:]:
        if line.startswith("  "):
            stream += decode(line[2:])
        elif re.match(r"\d{4}-\d\d-\d\dT[\d:.]+Z (\w+) id=\d+ ", line)[1] == "data":
            stream = streams[pairs(line)["sender"]]
            assert len(stream) == int(pairs(line)["offset"])
    return streams


def unescape(line):
    return codecs.escape_decode(line)[0]


def test_text_hex_and_raw_give_back_every_byte(default_relay, folder):
    relay = default_relay("\n".join(f"mirror file {folder}/{name} format={name}"
                                    for name in ("text", "hex", "raw")))
    sent = converse(relay, 300 * KIB)
    for name, decode in [("text", unescape), ("hex", lambda line: bytes.fromhex(line[10:59]))]:
        streams = undump((folder / name).read_bytes(), decode)
        for side in SIDES:
            assert_same(streams[side], sent[side])
    assert_same((folder / "raw").read_bytes(), sent["client"] + sent["server"])


def test_stdout_shows_text_at_once(spliced, addresses, peers):
    bind = addresses.new()
    daemon = spliced.start(args=["--listen", bind, "--to", peers.echo_server().address,
                                 "--mirror", "-"])
    client = peers.connect(bind)
    transfer(client, client, b"hello\x1b\n")
    wait_until(lambda: daemon.stdout_path.read_bytes().count(b"  hello\\x1b\\n\n") == 2, "the dump")


def test_a_stalled_stdout_stays_blocking_and_lets_the_daemon_exit(spliced, addresses, peers):
    bind, (reader, writer) = addresses.new(), os.pipe()
    with open(reader, "rb"), open(writer, "wb"):
        daemon = spliced.start(args=["--listen", bind, "--to", peers.echo_server().address,
                                     "--mirror", "-"], stdout=writer)
        with peers.connect(bind) as client:
            transfer(client, client, payload(MIB))
        assert not fcntl.fcntl(writer, fcntl.F_GETFL) & os.O_NONBLOCK
        daemon.stop()
    dropped, wrote = daemon.log.wait_for(r"dropped (\d+) bytes in all, and wrote (\d+)").groups()
    assert int(dropped) + int(wrote) == 2 * MIB


def test_raw_bytes_stay_in_the_kernel_and_an_unread_fifo_costs_no_tee(default_relay, folder, path):
    trace = Trace(folder)
    relay = default_relay(f"relay splice\nmirror file {path} format=raw\n"
                          f"mirror pipe {folder}/unread", prefix=trace.prefix)
    link = relay.link()
    link.exchange(1)
    relay.daemon.log.wait_for("unread: dropped .* nobody is reading")
    for count in range(1, 21):
        transfer(link.client, link.server, payload(4 * KIB))
        wait_until(lambda: path.stat().st_size == 2 + count * 4 * KIB, "the writer")
    finish(link)
    relay.daemon.stop()
    calls, total = trace.calls(), path.stat().st_size
    assert total <= sum(call.result for call in calls if call.name == "tee") <= total + 2
    assert total == sum(call.result for call in calls
                        if call.name == "splice" and str(path) in call.arguments)
    assert not [call for call in calls
                if call.name == "read" and "<pipe:" in call.arguments and call.result >= KIB]
