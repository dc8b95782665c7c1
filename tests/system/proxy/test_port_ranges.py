"""A bind takes a range of ports, and a `:*` server gets the port that the client dialled."""

import ftplib
import json
import socket

import pytest

from harness import conf as conf_tool
from harness.build import tool
from harness.capture import tshark
from harness.control import Control
from harness.streams import payload, read_exactly, transfer
from harness.tls import TlsPeer, client_context
from harness.wait import wait_until

FRONT, ONE, TWO = "127.0.0.1", "127.0.0.2", "127.0.0.3"


def listener(binds, to=f"{ONE}:*", inside="", top=""):
    lines = "".join(f"bind {bind}\n" for bind in binds.split())
    return f"workers 3\n{top}\nlisten a {{\n{lines}to {to}\n{inside}\n}}\n"


def pool(lines):
    return f"upstream pool {{\n{lines}\n}}"


def listening(namespace, host=FRONT):
    """The address and inode of each listen socket."""
    rows = [line.split() for line in namespace.run("ss", "-Hltne", "src", host).splitlines()]
    return sorted((row[3], word) for row in rows for word in row if word.startswith("ino:"))


def link(namespace, port, server, host=FRONT):
    client, accepted = namespace.peers.connect(f"{host}:{port}"), server.accept()
    transfer(client, accepted, b"ping")
    return client, accepted


@pytest.fixture
def start(spliced, namespace):
    return lambda conf, **options: spliced.start(conf, prefix=namespace.prefix, **options)


def reload(daemon, conf):
    daemon.conf_path.write_text(conf)
    Control(daemon).reload()
    daemon.set_baseline()


@pytest.mark.parametrize("text, message", [
    (listener("*:20-10"), "range is reversed"),
    (listener("*:0-10"), "LOW-HIGH"),
    (listener("*:10-65536"), "LOW-HIGH"),
    (listener("*:10-"), "LOW-HIGH"),
    (listener("*:*"), "only a server's port can be *"),
    (listener("*:10", "b:10-20"), "only a bind takes a port range"),
    (listener("*:10", "b:*5"), "*+N or *-N"),
    (listener("*:10-20 [::1]:20-30", "b:*"), "overlaps"),
    (listener("*:10-20 127.0.0.1:15", "b:*"), "overlaps"),
    (listener("a:10-20 A:15", "b:*"), "overlaps"),
    (listener("*:10-20", "b:*", top="metrics 127.0.0.1:15"), "metrics address overlaps"),
    (listener("*:10-20", "127.0.0.1:15"), "points at itself"),
    (listener("*:10-20", "127.0.0.1:*"), "points at itself"),
    (listener("a:10-20", "a:*+10"), "points at itself"),
    (listener("*:10-20", "[::1]:*+20", top="listen b { bind *:40; to [::1]:*-25 }"),
     "through other listeners"),
    (listener("*:10-20", "b:*-10"), "out of the range 1-65535"),
    (listener("*:10-20", "b:1", "fallback b:*+65516"), "out of the range 1-65535"),
    (listener("unix:@a", "b:*"), "a unix socket has no port"),
    (listener("systemd:a", "b:*"), "systemd socket's port"),
    (listener("*:10", "pool", top=pool("server b:*; check tcp")), "add port= to the check"),
], ids=lambda value: "conf" if "\n" in value else value)
def test_a_mistake_is_named(conf, text, message):
    assert message in conf.error(text)


def test_ranges_and_shifts_are_printed_back(conf):
    words = ["*:10-20", "[::1]:21-22", "a:30-40", "127.0.0.1:*+31", "[2001:db8::1]:*-9", "b:*"]
    printed = conf.printed(listener(" ".join(words[:3]), words[3], f"fallback {words[4]}",
                                    pool("server b:* check-port=1; check tcp")))
    assert set(words) <= set(printed.split())
    assert conf.printed(printed) == printed


def test_a_range_among_the_local_ports_gets_a_warning_unless_it_is_reserved(namespace):
    def warnings(kind=""):
        done = conf_tool.run("-t", "--listen", f"{kind}{FRONT}:32000-33000", "--to", f"{ONE}:*",
                             prefix=namespace.prefix)
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "overlaps net.ipv4.ip_local_port_range" in warnings()
    assert "an outgoing UDP socket may hold a port" in warnings("udp:")
    namespace.run("sysctl", "net.ipv4.ip_local_reserved_ports=80,32000-33000")
    assert warnings() == ""


def test_the_real_port_is_dialled_listed_logged_and_captured(start, namespace, folder):
    namespace.replace_file("/etc/hosts", f"{ONE} back.test\n")
    log, capture = folder / "access.log", folder / "all.pcapng"
    daemon = start(listener("*:2000-2009", "back.test:*+1000",
                            f"mirror file {capture}\nmirror shadow {TWO}:*-500",
                            f"access-log {log} format=json"))
    server, shadow = (namespace.peers.listen(at) for at in (f"{ONE}:3009", f"{TWO}:1509"))
    ends = link(namespace, 2009, server)
    copy = shadow.accept()
    assert read_exactly(copy, 4) == b"ping"
    assert [each["server_address"] for each in Control(daemon).connections()] == [server.address]
    assert len(Control(daemon).connections("--server", server.address)) == 1
    assert Control(daemon).connections("--server", f"{ONE}:3008") == []
    for end in (*ends, copy):
        end.close()
    wait_until(lambda: log.read_text().endswith("\n"), "the line")
    assert json.loads(log.read_text())["server_address"] == server.address
    daemon.stop()
    assert ["3009"] in tshark(capture, "tcp.dstport")


def test_a_secret_server_stays_hidden_with_its_real_port(start, namespace, folder):
    (folder / "secret").write_text(f"{ONE}:*")
    daemon = start(listener(f"{FRONT}:2000-2009", f'"${{file:{folder}/secret}}"'))
    namespace.peers.outcome(f"{FRONT}:2003")
    daemon.log.wait_for("cannot connect")
    assert ONE not in str(daemon.log)


def test_a_proxy_header_chooses_only_among_the_bound_ports(start, namespace):
    daemon = start(listener(f"{FRONT}:2000-2009", inside=f"accept-proxy from={FRONT}"))
    for port in (2005, 22):
        namespace.peers.named_server(str(port), f"{ONE}:{port}")
    for port in (2005, 22):
        client = namespace.peers.connect(f"{FRONT}:2000")
        client.sendall(f"PROXY TCP4 192.0.2.1 192.0.2.2 5 {port}\r\n".encode())
        if port == 2005:
            assert read_exactly(client, 4) == b"2005"
    daemon.log.wait_for("is not one of its listener's")


@pytest.mark.parametrize("change", ["reload", "upgrade"])
def test_a_queued_client_stays_among_the_bound_ports(start, namespace, change):
    daemon = start(listener(f"{FRONT}:2000-2009", "pool", f"accept-proxy from={FRONT}",
                            pool(f"server {ONE}:* max-connections=1; queue-timeout 1m")))
    control = Control(daemon)
    server = namespace.peers.listen(f"{ONE}:2005")
    namespace.peers.named_server("22", f"{ONE}:22")
    clients = []
    for port in (2005, 22, 2005):
        clients.append(namespace.peers.connect(f"{FRONT}:2000"))
        clients[-1].sendall(f"PROXY TCP4 192.0.2.1 192.0.2.2 5 {port}\r\n".encode())
        if len(clients) == 1:
            first = server.accept()
        wait_until(lambda: control.status()["upstreams"][0]["queued"] == len(clients) - 1,
                   "the queue")
    getattr(control, change)()
    first.close()
    clients[0].close()
    daemon.log.wait_for("is not one of its listener's")
    transfer(clients[2], server.accept(), b"ping")


def test_a_shadow_starts_for_a_client_that_was_queued_through_a_reload(start, namespace):
    daemon = start(listener(f"{FRONT}:2000", "pool", f"mirror shadow {TWO}:3000",
                            pool(f"server {ONE}:3000 max-connections=1; queue-timeout 1m")))
    control = Control(daemon)
    server, shadow = (namespace.peers.listen(f"{host}:3000") for host in (ONE, TWO))
    ends = link(namespace, 2000, server)
    first_copy = shadow.accept()
    assert read_exactly(first_copy, 4) == b"ping"
    client = namespace.peers.connect(f"{FRONT}:2000")
    wait_until(lambda: control.status()["upstreams"][0]["queued"] == 1, "the queue")
    control.reload()
    for end in (*ends, first_copy):
        end.close()
    transfer(client, server.accept(), b"late")
    assert read_exactly(shadow.accept(), 4) == b"late"


def test_a_name_that_leads_back_into_the_range_is_not_used(start, namespace):
    namespace.replace_file("/etc/hosts", f"{FRONT} back.test\n")
    daemon = start(listener(f"{FRONT}:2000-2009", "back.test:*+9"), errors=["point at itself"])
    daemon.log.wait_for("would point at itself")


def test_a_client_keeps_its_host_on_every_port_and_through_a_port_scan(start, namespace):
    start(listener(f"{FRONT}:2000-2019", "pool",
                   top=pool(f"server {ONE}:*; server {TWO}:*; balance hash; retries 0")))
    for host in (ONE, TWO):
        for port in range(2000, 2004):
            namespace.peers.named_server(host, f"{host}:{port}")

    def hosts():
        return [{namespace.peers.outcome(f"{FRONT}:{port}", f"127.0.1.{client}")[0]
                 for port in range(2000, 2004)} for client in range(1, 13)]

    before = hosts()
    assert set(map(tuple, before)) == {(ONE.encode(),), (TWO.encode(),)}
    for port in range(2010, 2020):
        assert namespace.peers.outcome(f"{FRONT}:{port}", "127.0.1.1")[0] == b""
    assert hosts() == before


def test_ten_thousand_ports_take_one_socket_each_and_outlast_an_upgrade(start, namespace):
    daemon = start(listener(f"{FRONT}:10000-19999"), descriptor_limit=11000)
    control, sockets = Control(daemon), listening(namespace)
    assert len(sockets) == len(dict(sockets)) == 10000
    assert len(json.dumps(control.status())) < 5000
    server = namespace.peers.listen(f"{ONE}:19999")
    ends = link(namespace, 19999, server)
    control.upgrade()
    transfer(*ends, b"still here")
    link(namespace, 19999, server)
    assert listening(namespace) == sockets


def test_too_low_a_descriptor_limit_is_named(spliced, namespace):
    daemon = spliced.run(listener(f"{FRONT}:2000-2999"), prefix=namespace.prefix, status=1,
                         descriptor_limit=1024)
    assert "need 1000 sockets, but the descriptor limit is 1024" in str(daemon.log)


def test_a_reload_keeps_the_sockets_of_the_ports_that_stay(start, namespace):
    daemon = start(listener(f"{FRONT}:2005 {FRONT}:2006-2007"))
    servers = {port: namespace.peers.listen(f"{ONE}:{port}") for port in (2005, 2006)}
    kept = {each for each in listening(namespace) if each[0] != f"{FRONT}:2007"}
    for binds, count in (("2000-2009", 10), ("2004-2006", 3), ("2005-2012", 8), ("2005 2006", 2)):
        reload(daemon, listener(" ".join(f"{FRONT}:{ports}" for ports in binds.split())))
        sockets = listening(namespace)
        assert kept <= set(sockets) and len(dict(sockets)) == count
        for port, server in servers.items():
            for end in link(namespace, port, server):
                end.close()
        wait_until(lambda: not Control(daemon).connections(), "the closes")
    Control(daemon).upgrade()
    assert set(listening(namespace)) == kept
    for server in servers.values():
        server.close()
    reload(daemon, listener("0.0.0.0:2000-2009", f"{ONE}:*+1000"))
    link(namespace, 2005, namespace.peers.listen(f"{ONE}:3005"))


def test_an_upgrade_keeps_a_dial_and_a_finisher_on_their_ports(start, namespace, authority):
    peers = namespace.peers
    secure = f"listen b {{ bind {FRONT}:2010-2019; to {ONE}:*+1000; tls {authority.issue()} }}"
    control = Control(start(listener(f"{FRONT}:2000-2009", f"{ONE}:*+1000", top=secure)))
    echo, slow = peers.echo_server(f"{ONE}:3015"), peers.listen(f"{ONE}:3005", backlog=0)
    held = TlsPeer(peers.connect(f"{FRONT}:2015"), client_context())
    held.sendall(b"1")
    assert held.recv(1) == b"1"
    peers.connect(slow.address)  # fills the queue, so that the next SYN is dropped
    client = peers.connect(f"{FRONT}:2005")
    wait_until(lambda: namespace.run("ss", "-Htn", "state", "syn-sent"), "the dial")
    control.upgrade()
    assert len(control.status()["finishers"]) == 1
    slow.accept()
    transfer(client, slow.accept(), b"ping")
    held.sendall(b"2")
    assert held.recv(1) == b"2"
    assert {each["server_address"] for each in control.connections()} == {
        echo.address, slow.address}


def test_an_unprivileged_user_serves_a_range_from_flags(spliced, namespace):
    spliced.start(args=["--listen", "[::1]:2000-2099", "--to", f"{ONE}:*-500"], user="nobody",
                  prefix=namespace.prefix)
    link(namespace, 2099, namespace.peers.listen(f"{ONE}:1599"), "[::1]")


VSFTPD = """listen=YES
listen_address={host}
run_as_launching_user=YES
anonymous_enable=YES
anon_root={root}
pasv_address={front}
pasv_min_port=21000
pasv_max_port=21099
seccomp_sandbox=NO
isolate=NO
isolate_network=NO
"""


def test_passive_ftp_reaches_two_real_servers(start, namespace, services, folder, monkeypatch):
    content = payload(300_000)
    for host in (ONE, TWO):
        (folder / host).mkdir()
        (folder / host / "file").write_bytes(host.encode() + content)
        settings = folder / host / "vsftpd.conf"
        settings.write_text(VSFTPD.format(host=host, root=folder / host, front=FRONT))
        services.start([*namespace.prefix, tool("vsftpd"), str(settings)])
        wait_until(lambda: listening(namespace, host), "vsftpd to listen")
    start(listener(f"{FRONT}:21 {FRONT}:21000-21099", "pool", top=pool(
        f"server {ONE}:*; server {TWO}:*; balance hash; retries 0; check tcp port=21")))
    monkeypatch.setattr(socket, "create_connection", lambda to, timeout, source_address:
                        namespace.peers.connect("%s:%d" % to, source=source_address[0]))
    files = set()
    for client in range(1, 9):
        with ftplib.FTP(FRONT, "anonymous", source_address=(f"127.0.1.{client}", 0)) as session:
            for _ in range(2):
                parts = []
                session.retrbinary("RETR file", parts.append)
                files.add(b"".join(parts))
    assert files == {host.encode() + content for host in (ONE, TWO)}
