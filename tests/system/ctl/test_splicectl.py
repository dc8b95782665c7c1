"""The commands of splicectl, as a script sees them."""

import json
import re

import pytest

from harness import build
from harness.control import Control
from harness.streams import MIB, transfer, wait_for_reset
from harness.tls import Authority, TlsPeer, client_context
from harness.wait import wait_until


@pytest.fixture
def missing_socket(folder):
    return Control(folder / "mock.sock")


@pytest.fixture
def mock(peers, missing_socket):
    """Starts a daemon that gives these replies, one to each request."""
    def start(*replies):
        lines = [reply if isinstance(reply, bytes) else json.dumps(reply).encode() + b"\n"
                 for reply in replies]
        peers.serve(lambda peer: (peer.recv(4096), peer.sendall(lines.pop(0))),
                    f"unix:{missing_socket.path}")
        return missing_socket
    return start


def table(text, title):
    lines = next(part for part in text.split("\n\n") if part.split()[0] == title).splitlines()
    return [dict(zip(lines[0].split(), line.split(), strict=True)) for line in lines[1:]]


@pytest.mark.parametrize("args, reason", [
    ("", "a command is missing"),
    ("dance", "unknown command 'dance'"),
    ("status --id 1", "unknown option '--id'"),
    ("status -xh", "unknown option '-xh'"),
    ("kill 7", "unexpected argument '7'"),
    ("kill", "needs a filter, or --all"),
    ("kill --all --id 1", "either --all or a filter"),
    ("kill --id 1 --id 2", "given once"),
    ("kill --id", "needs a value"),
    ("kill --id 0", "a number from 1"),
    ("kill --source-port 65536", "1 to 65535"),
    ("kill --idle 5", "with a unit"),
    ("kill --client host:80", "an IP"),
    ("kill --transport sctp", "tcp, udp or unix"),
    ("kill --transport tcp --client udp:127.0.0.1:80", "an IP"),
    ("kill --sni a.*", "a host name"),
    ("top --interval 0s", "10ms or more"),
])
def test_wrong_arguments(missing_socket, args, reason):
    done = missing_socket.run(*args.split(), status=2)
    assert reason in done.stderr and not done.stdout


def test_every_command_has_help_and_every_option_is_in_the_manual(missing_socket):
    manual = (build.SOURCE / "docs/splicectl.8.md").read_text()
    commands = re.findall(r"^  ([a-z]+)  ", missing_socket.run("--help").stdout, re.M)
    assert "status" in commands
    for command in commands:
        text = missing_socket.run(command, "--help").stdout
        assert text.startswith(f"Usage: splicectl {command} ")
        assert not [word for word in [command, *re.findall(r"--[a-z-]+", text)]
                    if not re.search(rf"`{word}[` ]", manual)]


def test_piped_tables_are_exact(default_relay, missing_socket):
    relay = default_relay("relay splice")
    link = relay.link()
    link.exchange(MIB + 1)
    control = Control(relay.daemon)
    wait_until(lambda: control.status()["bytes"]["splice"] == 2 * MIB + 2, "the count")
    text = control.run("status").stdout
    assert f"splice {2 * MIB + 2} B (100.0%)" in text and "Fast path    ok" in text
    assert not re.search("loss|FAILED,|TLS|\x1b", text)
    assert table(text, "LISTENER")[0]["IN"] == str(MIB + 1)
    [row] = table(control.run("connections").stdout, "ID")
    assert [row[key] for key in ("CLIENT", "LOCAL", "SOURCE", "SERVER", "OUT")] == [
        "%s:%d" % link.client.getsockname(), relay.address,
        "%s:%d" % link.server.getpeername(), relay.server.address, str(MIB + 1)]
    after = missing_socket.run("status", "--json", "-s", control.path).stdout
    assert json.loads(after)["pid"] == relay.daemon.pid


@pytest.mark.parametrize("option", ["id", "listener", "upstream", "server", "client", "network",
                                    "source-port"])
def test_a_filter_lists_and_resets_only_its_match(default_relay, peers, addresses, option):
    bind, server = addresses.new(), peers.listen()
    relay = default_relay(top=f"listen other {{ bind {bind}; to pool }}\n"
                              f"upstream pool {{ server {server.address} name=one }}")
    spared = relay.link()
    client, far = peers.connect(bind, source="127.0.9.1"), server.accept()
    control = Control(relay.daemon)
    wait_until(lambda: len(control.connections("--server", "one")) == 1, "the connection")
    value = {"id": 2, "listener": "other", "upstream": "pool", "server": server.address,
             "client": "%s:%d" % client.getsockname(), "network": "127.0.9.0/24",
             "source-port": far.getpeername()[1]}[option]
    chosen = ["--client" if option == "network" else f"--{option}", value]
    assert [row["id"] for row in control.connections(*chosen)] == [2]
    assert control.connections(*chosen, "--idle", "1h") == []
    assert control.run("kill", *chosen).stdout == "reset 1 connection\n"
    wait_for_reset(client)
    wait_for_reset(far)
    spared.exchange()


def test_tls_connections_are_shown_and_chosen_by_name(default_relay, peers, folder):
    relay = default_relay(f"tls {Authority(folder).issue()}\nhandshake-timeout 1m")
    control, links = Control(relay.daemon), []
    for name in "example.com", "A.b.example.com":
        links.append((TlsPeer(peers.connect(relay.address), client_context(), name),
                      relay.server.accept()))
        transfer(*links[-1], b"open")
    peers.connect(relay.address)
    wait_until(lambda: len(control.connections()) == 3, "the silent client")
    rows = table(control.run("connections").stdout, "ID")
    assert [(row["STATE"], row["SNI"], row["SERVER-TLS"]) for row in rows] == [
        ("open", "example.com", "-"), ("open", "a.b.example.com", "-"), ("handshaking", "-", "-")]
    encrypter = rows[0]["CLIENT-TLS"]
    assert re.search(rf"\nTLS .*\n +sessions so far: .*{encrypter} 2", control.run("status").stdout)
    assert [row["id"] for row in control.connections("--sni", "Example.com")] == [1]
    assert control.json("kill", "--sni", "*.example.com") == {"killed": 1}
    wait_for_reset(links[1][1])
    transfer(*links[0], b"spared")


@pytest.mark.parametrize("encrypter, words", [("kernel", "the kernel can"), ("openssl", "OpenSSL")])
def test_status_says_who_encrypts(mock, encrypter, words):
    listeners = [{"tls_sessions": {"kernel": 1, "openssl": 3}}] * 2
    text = mock({"tls": encrypter, "listeners": listeners}).run("status").stdout
    assert re.search(rf"TLS +{words}.*\n +sessions so far: kernel 2, openssl 6", text)


def test_idle_and_filters_that_match_nothing(default_relay):
    relay = default_relay()
    relay.link().exchange()
    control = Control(relay.daemon)
    assert "that id" in control.run("kill", "--id", 99, status=1).stderr
    assert "name of a listener" in control.run("kill", "--listener", "mian", status=1).stderr
    assert control.json("kill", "--idle", "1h") == {"killed": 0}
    wait_until(lambda: control.connections("--idle", "50ms"), "it to be idle")


def test_reload_gives_the_reason_and_status_remembers_it(default_relay):
    daemon = default_relay(errors=["reload failed"]).daemon
    control = Control(daemon)
    conf = daemon.conf_path.read_text()
    daemon.conf_path.write_text("wrokers 2\n" + conf)
    assert "spliced.conf:1:1: " in control.reload(status=1)
    assert re.search(r"Last reload +FAILED.*\n.*spliced.conf:1:1", control.run("status").stdout)
    daemon.conf_path.write_text(conf)
    assert control.run("reload").stdout == "reloaded\n"
    assert "Last reload" not in control.run("status").stdout


def test_reload_prints_warnings(mock):
    control = mock({"reloaded": True, "warnings": "one\ntwo\n"})
    assert control.reload() == "splicectl: one\nsplicectl: two\n"


def test_a_daemon_that_does_not_answer(default_relay):
    daemon = default_relay().daemon
    with daemon.paused():
        done = Control(daemon).run("status", "--timeout", "100ms", status=1)
    assert "did not answer within 100ms" in done.stderr


@pytest.mark.parametrize("reply, reason", [
    (b'{"pid":', "hung up"), (b"SSH-2.0\n", "no JSON object"),
    ({"error": "a\x1b[2J\x9b"}, r"a\x1b[2J\xc2\x9b")])
def test_a_bad_reply(mock, reply, reason):
    assert reason in mock(reply).run("status", status=1).stderr


def test_status_shows_trouble(mock):
    text = mock({"pipes": {"fallbacks": {"quota": 2, "memory": 0}, "fallback_bytes": {"quota": 77}},
                 "listeners": [{"relay": "copy"}, {"relay": "auto"}],
                 "mirrors": [{"path": "/m", "dropped_bytes": 5}],
                 "dropped_log_lines": {"access": 3, "error": 0}}).run("status").stdout
    for line in ["LOST", "quota: 77 B.*fs.pipe-user-pages-soft", "`relay copy` on 1 of 2",
                 "Mirror loss +5 B did not reach /m", "Log loss.*access log 3"]:
        assert re.search(line, text)
    assert "memory" not in text


def test_names_are_escaped_and_aligned_by_their_width(mock):
    names = ["日本語", "e\u0301", "a b\x1b\u202e"]
    text = mock({"mirrors": [{"path": name, "bytes": 1} for name in names]}).run("status").stdout
    assert text.splitlines()[-3:] == [name + "        1        -" for name in [
        "日本語" + " " * 16, "e\u0301" + " " * 21, r"a\x20b\x1b\xe2\x80\xae"]]


def sample(uptime, count, *connections, pid=1, clients=None, omitted=0):
    """The replies that make one sample. A connection is (id, age, bytes). Without the clients'
    bytes by address, the daemon is one that does not count them."""
    row = {"name": "a", "client_bytes": count}
    return [{"pid": pid, "uptime_seconds": uptime, "bytes": {"splice": count}, "listeners": [row],
             "upstreams": [{"name": "u", "servers": [row]}]},
            {"error": 'spliced 0.1 has no command "clients"'} if clients is None else
            {"counts_ended": True, "omitted": omitted,
             "clients": [{"address": ip, "client_bytes": size} for ip, size in clients.items()]},
            {"connections": [{"id": number, "age_seconds": age, "from_client": {"bytes": size},
                              "from_server": {"bytes": 0}} for number, age, size in connections]}]


def test_top_works_out_rates(mock):
    control = mock(*sample(10, 1000, (1, 5, 100), (2, 5, 100)),
                   *sample(12, 1600, (1, 7, 300), (2, 7, 100), (3, 1, 400), (4, 9, 9999)),
                   *sample(20, 50, pid=2), *sample(21, 70, pid=2))
    lines = control.run("top", "--json", "-i", "10ms", "-n", 2).stdout.splitlines()
    first, restarted = map(json.loads, lines)
    assert first["bytes_per_second"] == {"splice": 300}
    assert first["listeners"][0]["client_bytes_per_second"] == 300
    assert first["upstreams"][0]["servers"][0]["client_bytes_per_second"] == 300
    assert [(row["id"], row["from_client"]["bytes_per_second"])
            for row in first["busiest_connections"]] == [(3, 200), (1, 100), (4, None)]
    assert restarted["bytes_per_second"] == {"splice": 20}
    assert first["busiest_clients"] is None


def test_top_works_out_the_rates_of_clients(mock):
    control = mock(*sample(10, 0, clients={"old": 1000, "forgotten": 900, "idle": 5}),
                   *sample(12, 0, clients={"old": 1200, "forgotten": 800, "idle": 5, "new": 600},
                           omitted=1),
                   *sample(13, 0, clients={"old": 1207, "was-omitted": 9999}))
    lines = control.run("top", "--json", "-i", "10ms", "-n", 2).stdout.splitlines()
    assert [[(row["address"], row["client_bytes_per_second"])
             for row in json.loads(line)["busiest_clients"]] for line in lines] == [
        [("new", 300), ("old", 100)], [("old", 7)]]


def test_top_prints_samples_into_a_pipe_and_outlives_a_failure(mock):
    control = mock(*sample(1, 0), b"", *sample(3, 0, clients={}),
                   *sample(4, 12345, clients={"::1": 77}))
    done = control.run("top", "--interval", "10ms", "--count", 2, status=1)
    assert "hung up" in done.stderr and "\x1b" not in done.stdout
    assert table(done.stdout, "LISTENER")[0]["IN/S"] == "12345.0"
    assert table(done.stdout, "CLIENT")[0]["IN/S"] == "77.0"
