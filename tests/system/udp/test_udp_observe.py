"""UDP shows in the metrics, splicectl and the access log, beside TCP."""

import json
import re
import shlex
import subprocess

import pytest

from harness import build, metrics
from harness.build import SOURCE
from harness.control import Control
from harness.streams import transfer, wait_for_reset
from harness.udp_site import UdpSite, address_of
from harness.wait import wait_until


@pytest.fixture
def udp(spliced, addresses, peers):
    return UdpSite(spliced, addresses, peers)


@pytest.fixture
def both(udp, peers):
    """Starts a listener for both transports, and returns the two ends of a TCP connection."""
    def start(top=""):
        server = peers.listen(address_of(udp.server))
        udp.start(udp.conf(f"bind {udp.address}", top))
        ends = peers.connect(udp.address), server.accept()
        transfer(*ends, b"stream")
        return ends
    return start


def table(text, title):
    part = next(part for part in text.split("\n\n") if part.split()[:1] == [title])
    titles, *rows = map(str.split, part.splitlines())
    return [dict(zip(titles, row, strict=True)) for row in rows]


def datagram_counts(udp):
    return (udp.counts("spliced_datagrams_total", "direction"),
            udp.counts("spliced_datagrams_dropped_total", "reason"))


def wait_for_counts(udp, sent, dropped):
    wait_until(lambda: datagram_counts(udp) == (sent, dropped),
               lambda: f"{sent} and {dropped}, not {datagram_counts(udp)}")


def test_datagrams_and_drops_are_in_the_metrics_and_the_status(udp):
    udp.start(udp.conf("deny 127.0.0.9"))
    assert metrics.total(udp.metrics, "spliced_datagrams_total") == 0
    assert "UDP drops" not in udp.control.run("status").stdout
    # Many clients, so that both workers count.
    for _ in range(8):
        client = udp.client()
        udp.exchange(client)
        udp.send(client, b"")
    for _ in range(3):
        udp.client("127.0.0.9").send(b"denied")
    wait_for_counts(udp, {"client": 16, "server": 8}, {"denied": 3})
    metrics.assert_promtool_accepts(udp.metrics)

    [listener] = udp.control.status()["listeners"]
    assert listener["bind"] == [f"udp:{udp.address}"]
    assert [listener[f"{side}_{unit}"] for unit in ("datagrams", "bytes")
            for side in ("client", "server")] == [16, 8, 40, 24]
    assert listener["dropped_datagrams"] == {
        labels["reason"]: number
        for labels, number in metrics.samples(udp.metrics, "spliced_datagrams_dropped_total")}
    text = udp.control.run("status").stdout
    assert "\nUDP drops    main: denied 3\n" in text
    assert table(text, "UDP-LISTENER") == [
        {"UDP-LISTENER": "main", "DATAGRAMS-IN": "16", "DATAGRAMS-OUT": "8", "DROPPED": "3"}]


def test_the_counts_outlast_an_upgrade_and_the_udp_bind(udp):
    """A one-way listener has counts although it has accepted no connection."""
    udp.start(udp.conf("datagrams one-way"))
    udp.server.sendto(b"answer", udp.send(udp.client(), b"message"))
    expected = {"client": 1}, {"unexpected-answer": 1}
    wait_for_counts(udp, *expected)
    udp.control.upgrade()
    assert datagram_counts(udp) == expected
    udp.reload(udp.conf(bind=udp.address))
    assert datagram_counts(udp) == expected


def test_a_session_is_listed_beside_a_connection(udp, both):
    both()
    client = udp.client()
    source = udp.exchange(client)
    udp.send(client, b"67")
    stream, session = udp.control.connections()
    assert stream["transport"] == "tcp"
    assert session.items() >= {
        "transport": "udp", "state": "open", "client_address": address_of(client),
        "listener_address": udp.address, "source_address": "%s:%d" % source,
        "server_address": address_of(udp.server)}.items()
    assert [(session[way]["datagrams"], session[way]["bytes"])
            for way in ("from_client", "from_server")] == [(2, 7), (1, 3)]
    shown = [row["CLIENT"] for row in table(udp.control.run("connections").stdout, "ID")]
    assert shown == [stream["client_address"], f"udp:{address_of(client)}"]
    for options, chosen in [(["--transport", "udp"], [session]), (["--transport", "tcp"], [stream]),
                            (["--transport", "unix"], []), (["--client", shown[1]], [session]),
                            (["--client", "udp:127.0.0.0/8"], [session]),
                            (["--source-port", source[1], "--transport", "udp"], [session])]:
        assert [row["id"] for row in udp.control.connections(*options)] == [
            row["id"] for row in chosen], options


def test_kill_spares_the_other_transport(udp, both):
    ends = both()
    client = udp.client()
    first_source = udp.exchange(client)
    assert udp.control.json("kill", "--transport", "udp") == {"killed": 1}
    transfer(*ends, b"spared")
    second_source = udp.exchange(client)
    assert second_source != first_source
    assert udp.control.json("kill", "--transport", "tcp") == {"killed": 1}
    wait_for_reset(ends[0])
    assert udp.exchange(client) == second_source


def test_top_shows_sessions_and_the_rates_of_datagrams(udp):
    udp.start(udp.conf("deny 127.0.0.9"))
    client, denied = udp.client(), udp.client("127.0.0.9")
    udp.exchange(client)
    command = [build.program("splicectl"), "top", "--interval", "50ms", "--count", "4"]
    with subprocess.Popen(command, env=udp.control.environment(), stdout=subprocess.PIPE,
                          text=True) as top:
        def has_ended():
            udp.exchange(client)
            denied.send(b"denied")
            return top.poll() is not None
        wait_until(has_ended, "top to end")
        text = top.stdout.read()
    assert re.search(r"^UDP drops +main: denied [\d.]+/s$", text, re.M), text
    assert re.search(r"^UDP-LISTENER +DATAGRAMS-IN/S +DATAGRAMS-OUT/S +DROPPED/S\n"
                     r"main( +[1-9][\d.]+){3}$", text, re.M), text
    assert re.search(rf"^ *1 +main +udp:{address_of(client)} ", text, re.M), text
    udp.control.run("kill", "--all")
    [total] = udp.control.ask({"command": "clients", "filter": {
        "transport": "udp", "client": client.getsockname()[0]}})["clients"]
    assert (total["connections"], total["accepted"]) == (0, 1) and total["client_bytes"] > 0


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_access_log_tells_the_transport(udp, both, folder, form):
    log = folder / "access.log"
    both(f"access-log {log} format={form}")
    client = udp.client()
    source = udp.exchange(client)
    udp.send(client, b"67")
    udp.control.run("kill", "--transport", "udp")
    udp.daemon.stop()
    session, stream = [
        {key: str(value) for key, value in json.loads(line).items()} if form == "json"
        else dict(word.split("=", 1) for word in shlex.split(line))
        for line in log.read_text().splitlines()]
    assert session.items() >= {
        "transport": "udp", "client_address": address_of(client), "reason": "killed",
        "source_address": "%s:%d" % source, "client_datagrams": "2", "server_datagrams": "1",
        "client_bytes": "7", "server_bytes": "3"}.items()
    assert list(stream.items())[28:] == [("reason", "shutdown"),
                                         *[("transport", "tcp")] * (form == "json")]
    manual = (SOURCE / "docs/operations.md").read_text()
    assert [key for key in session if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("transport, seen", [("udp", b"12345123"), ("tcp", b"more")])
def test_a_tap_takes_one_transport(udp, both, tap, folder, transport, seen):
    ends = both()
    running = tap(udp.daemon, "--transport", transport, "--format", "raw", "-w", folder / "raw")
    udp.exchange(udp.client())
    transfer(*ends, b"more")
    running.stop()
    assert (folder / "raw").read_bytes() == seen


def test_a_listener_without_udp_shows_no_datagrams(site):
    site.start()
    site.connect()
    control = Control(site.daemon)
    assert not re.search("^spliced_datagrams", metrics.get(site.metrics)[1], re.M)
    assert "datagrams" not in control.run("--json", "status").stdout
    assert "UDP" not in control.run("status").stdout
    assert control.json("kill", "--transport", "udp") == {"killed": 0}
    [row] = control.connections("--transport", "tcp")
    assert row["transport"] == "tcp" and "datagrams" not in row["from_client"]
    refusal = control.ask({"command": "kill", "filter": {"transport": "quic"}})
    assert refusal == {"error": 'transport "quic" is not tcp, udp or unix'}


def test_the_manual_gives_a_cause_and_a_remedy_for_each_drop_reason():
    section = (SOURCE / "docs/operations.md").read_text().split("# Drop reasons\n")[1]
    listed = re.findall(r"^\| `([\w-]+)` \| [^|]+ \| [^|]+ \|$", section.split("\n#")[0], re.M)
    header = (SOURCE / "include/spliced/relay/datagram/counts.h").read_text()
    assert listed and listed == re.findall(r'X\(\w+, "([\w-]+)"\)', header)
