"""splicectl requests: its lines, its options, and what it says that it could not decode."""

import json
import re

import pytest

from harness.capture_tools import splicectl
from harness.control import Control
from harness.packets import UDP, ip, udp
from harness.streams import transfer
from harness.traffic import Traffic, command, running

CLIENT_HELLO = b"\x16\x03\x01\x00\x04\x01\0\0\0"


def requests(*args):
    return list(map(json.loads, splicectl("requests", "--json", *args).stdout.splitlines()))


@pytest.fixture
def capture(folder):
    traffic = Traffic()
    one, other = traffic.connect(1), traffic.connect(2)
    traffic.send(other, "client", command(b"BLPOP", b"queue", b"0"))
    traffic.ask(one, command(b"SET", b"k", b"hidden"), microseconds=2500)
    traffic.ask(one, command(b"INCR", b"k"), b"-ERR 'hidden' is no number\r\n")
    return traffic.save(folder / "capture.pcap")


def test_each_request_has_its_facts(capture):
    keys = "id", "request", "outcome", "seconds", "error"
    found = requests(capture)
    assert [[each[key] for key in keys] for each in found] == [
        [0, "SET k hidden", "ok", 0.0025, None],
        [0, "INCR k", "error", 0.0001, "ERR 'hidden' is no number"],
        [1, "BLPOP queue 0", "unanswered", None, None]]
    assert found[2]["waited_seconds"] == 0.0026
    done = splicectl("requests", capture)
    assert done.stdout.decode().splitlines()[0].split() == [
        "1970-01-01T00:00:00.000Z", "0", found[0]["client"], found[0]["server"], "2.50ms", "ok",
        "SET", "k", "hidden"]
    assert b"3 requests in 2 connections: 1 unanswered, 0 unpaired" in done.stderr


def test_options_select_requests(capture):
    first, _, last = requests(capture)
    for options, expected in [
            (["--slow=2500us"], "SET BLPOP"), (["--slow=2501us"], "BLPOP"), (["--errors"], "INCR"),
            (["--match=HIDDEN"], "SET INCR"), (["--id=1"], "BLPOP"),
            (["--client", last["client"]], "BLPOP"),
            (["--client", first["client"].split(":")[0]], "SET INCR"),
            (["--server", first["server"]], "SET INCR BLPOP"), (["--server=other"], ""),
            (["--match=hidden", "--redact"], ""), (["--match=incr", "--redact"], "INCR")]:
        names = [each["request"].split()[0] for each in requests(capture, *options)]
        assert names == expected.split(), options


def test_redact_hides_literals_in_errors_too(capture):
    for form in ([], ["--json"]):
        done = splicectl("requests", "--redact", capture, *form)
        assert b"INCR" in done.stdout and b"hidden" not in done.stdout + done.stderr


def test_bad_options_are_named(capture):
    for args in (["--protocol=ftp"], ["--slow=5"], ["--sni=a.example", capture],
                 ["--duration=1s", capture]):
        said = splicectl("requests", *args, status=2).stderr.decode()
        assert args[0].split("=")[0] in said


def test_a_peers_text_cannot_control_the_terminal(folder):
    traffic = Traffic()
    text = b"\x1b[2J\0\x7f\xff\xc2\x9b\xe2\x80\xae"
    traffic.ask(traffic.connect(), command(b"GET", text + b"\n"), b"-ERR " + text + b"\r\n")
    path = traffic.save(folder / "capture.pcap")
    assert r"\x1b[2J" in requests(path)[0]["error"]
    for form in ([], ["--json"]):
        assert re.fullmatch(b"[ -~]+\n", splicectl("requests", path, *form).stdout)


def test_a_name_in_sql_cannot_control_the_terminal(folder):
    def message(kind, body):
        return kind + (len(body) + 4).to_bytes(4, "big") + body

    traffic = Traffic()
    traffic.ask(traffic.connect(), message(b"Q", b'select "a\x1b[2J\xc2\x9b", b\x8c from t\0'),
                message(b"C", b"SELECT 0\0") + message(b"Z", b"I"))
    path = traffic.save(folder / "capture.pcap")
    for words in (["requests", "--redact"], ["digest"]):
        for form in ([], ["--json"]):
            shown = splicectl(*words, *form, "--protocol=postgres", path).stdout
            assert re.fullmatch(b"[ -~\n]+", shown) and rb"\x1b[2J" in shown, shown


def test_the_summary_says_what_was_not_decoded(folder):
    traffic = Traffic()
    traffic.send(traffic.connect(1), "client", CLIENT_HELLO)
    traffic.send(traffic.connect(2), "client", b"\xfe\xed" * 9)
    traffic.add(ip(UDP, udp(53, b"query")))
    lossy = traffic.connect(3)
    traffic.send(lossy, "client", command(b"GET", b"a"))
    traffic.send(lossy, "server", b"$-1\r\n", is_lost=True)
    traffic.send(lossy, "client")
    said = splicectl("requests", traffic.save(folder / "capture.pcap")).stderr.decode()
    for words in ("1 connection encrypted", "starttls postgres", "1 connection in an unknown",
                  "--protocol", "1 UDP flow left out", "5 bytes lost", "1 unpaired",
                  "--slow, --errors and the totals miss them"):
        assert words in said


def test_without_a_handshake_the_bytes_tell_which_end_is_the_server(folder):
    traffic = Traffic()
    for _ in range(5):
        traffic.ask((1, 40000, 50000), command(b"GET", b"a"), b"$-1\r\n")
    last = requests(traffic.save(folder / "capture.pcap"))[-1]
    assert (last["request"], last["outcome"], last["client"][-6:]) == ("GET a", "ok", ":40000")


def test_live_lines_and_advice_come_at_once_and_open_requests_at_the_end(default_relay):
    relay = default_relay()
    with running(relay.daemon, "requests") as (out, errors):
        link, encrypted = relay.link(), relay.link()
        transfer(link.client, link.server, command(b"GET", b"a"))
        transfer(link.server, link.client, b"$-1\r\n")
        out.wait_for(r"ok +GET a")
        transfer(link.client, link.server, command(b"GET", b"b"))
        transfer(encrypted.client, encrypted.server, CLIENT_HELLO)
        errors.wait_for("1 connection encrypted")
    assert out.find(r"s\+ unanswered +GET b")
    assert errors.find("2 requests in 2 connections: 1 unanswered")


def test_a_tap_of_one_id_ends_after_its_duration_and_promises_no_new_connections(default_relay):
    relay = default_relay()
    relay.link().exchange(1)
    control = Control(relay.daemon)
    done = splicectl("requests", "--id", control.connections()[0]["id"], "--duration=10ms",
                     env=control.environment())
    assert b"1 open connection matches\n" in done.stderr and b"0 requests" in done.stderr
