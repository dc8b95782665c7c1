"""The postgres, mysql, redis and ldap checks, against real servers where they are installed."""

import base64
import hashlib
import os
import signal
import socket
import struct
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness import build, mariadb, postgres
from harness.addresses import port_of
from harness.services import run
from harness.streams import read_exactly, read_to_end
from harness.wait import MAX_WAIT, wait_until

ONCE = "interval=1d timeout=20s"
OFTEN = "interval=20ms timeout=20s rise=1"
NONSTOP = "interval=1ms timeout=20s"
PASSWORD = "sesame-4711"
# Each check makes PostgreSQL fork, so the default is low.
POSTGRES_CHECKS = int(os.environ.get("SPLICED_POSTGRES_CHECKS", "100"))


def start(farm, address, *lines):
    farm.start(f"server {address} name=s", *lines)


def verdict(farm):
    server = farm.upstream()["servers"][0]
    return f"{'other role' if server['other_role'] else server['state']}: {server['reason']}"


def wait_for(farm, state, reason):
    wait_until(lambda: (found := verdict(farm)).startswith(state) and reason in found,
               lambda: f"{state} with {reason!r}, not {verdict(farm)!r}")


def expect_verdicts(farm, address, cases):
    """Runs each check once, in an upstream of its own. A case is (lines, state, reason)."""
    conf = "".join(f"upstream u{index} {{ server {address}; {lines} {ONCE} }}\n"
                   for index, (lines, _, _) in enumerate(cases))
    farm.start("a")
    farm.daemon.conf_path.write_text(farm.conf("a") + "\n" + conf)
    farm.reload()

    def servers():
        return {each["name"]: each["servers"][0]
                for each in farm.control.ask({"command": "status"})["upstreams"]}

    wait_until(lambda: all(each["state"] != "unchecked" for each in servers().values()),
               "the first checks")
    found = servers()
    for index, (lines, state, reason) in enumerate(cases):
        server = found[f"u{index}"]
        assert server["state"] == state and reason in server["reason"], (lines, server["reason"])
    assert PASSWORD not in f"{found}{farm.log}"
    farm.daemon.stop()


def run_checks(farm, address, count, *checks):
    """Leaves the daemon running, since its exit would cut a check short."""
    start(farm, address, *(f"check {check} {NONSTOP}" for check in checks))
    wait_until(lambda: farm.total("server_checks_total") >= count, f"{count} checks",
               timeout=5 * MAX_WAIT)
    assert farm.total("server_checks_total", result="failure") == 0, verdict(farm)


def test_postgres(farm, services, addresses, authority, folder):
    address, identity = addresses.new(), authority.issue("127.0.0.1")
    (folder / "password").write_text(PASSWORD + "\n")
    secret = f"password=${{file:{folder}/password}}"
    tls = f"ca={authority.path}"
    with postgres.postgres(services, address, "-c", "log_checkpoints=off") as server:
        data = Path(postgres.query(address, "show data_directory"))
        postgres.query(address, f"""
            set password_encryption = 'scram-sha-256'; create user scram password '{PASSWORD}';
            create user plain password '{PASSWORD}'; create user secure password '{PASSWORD}';
            set password_encryption = 'md5'; create user old password '{PASSWORD}'""")
        postgres.turn_on_tls(address, identity, """
            host all scram all scram-sha-256
            host all plain all password
            host all old all md5
            hostssl all secure all scram-sha-256
            host all postgres all trust
        """)
        expect_verdicts(farm, address, [
            ("check postgres user=postgres", "up", "logged in"),
            ("check postgres user=scram", "up", "it accepts connections"),
            ("check postgres user=scram role=primary", "down", "add password="),
            *[(f"check postgres user={user} {secret} role=primary", "up", "it is a primary")
              for user in ("scram", "plain", "old")],
            (f"check postgres user=scram password={PASSWORD}x", "down", "authentication failed"),
            ("check postgres user=postgres database=gone", "down", '"gone" does not exist'),
            (f"check postgres user=secure {secret}", "down", "no pg_hba.conf entry"),
            (f"check postgres user=secure {secret} {tls}", "up", "logged in"),
            (f"starttls postgres; tls {tls}; check postgres user=secure {secret}", "up", "logged"),
        ])

        logged = str(server.log)
        run_checks(farm, address, POSTGRES_CHECKS, f"postgres user=scram {secret} role=primary",
                   "postgres user=scram", f"postgres user=secure {tls}")
        assert str(server.log) == logged
        farm.daemon.stop()

        start(farm, address, f"check postgres user=scram {secret} role=primary {OFTEN}")
        wait_for(farm, "up", "it is a primary")
        # A smart shutdown lasts as long as this session.
        with socket.create_connection(("127.0.0.1", port_of(address)), MAX_WAIT) as session:
            startup = struct.pack("!I", 0x30000) + b"user\0postgres\0\0"
            session.sendall(struct.pack("!I", len(startup) + 4) + startup)
            assert session.recv(1) == b"R"
            server.process.terminate()
            wait_for(farm, "down", "the database system is shutting down")
        server.process.wait(MAX_WAIT)

        (data / "standby.signal").touch()
        for hot_standby in "off", "on":
            standby = services.start([*server.process.args, "-c", f"hot_standby={hot_standby}"])
            try:
                if hot_standby == "off":
                    wait_for(farm, "down", "the database system is not accepting connections")
                    continue
                wait_for(farm, "other role", "it is a replica")
                postgres.query(address, "select pg_promote(false)")
                wait_for(farm, "up", "it is a primary")
            finally:
                standby.process.send_signal(signal.SIGQUIT)
                standby.process.wait(MAX_WAIT)


def test_mariadb(farm, services, addresses, authority):
    address, identity = addresses.new(), authority.issue("127.0.0.1")
    login, tls = f"user={mariadb.USER} password={PASSWORD}", f"ca={authority.path}"
    with mariadb.mariadb(services, address, f"--ssl-cert={identity.cert}",
                         f"--ssl-key={identity.key}") as server:
        mariadb.query(address, "CREATE USER open",
                      f"CREATE USER secure IDENTIFIED BY '{PASSWORD}' REQUIRE SSL")

        def aborted():
            return mariadb.query(address, "SHOW GLOBAL STATUS LIKE 'Aborted_c%'")

        before = aborted(), str(server.log)
        run_checks(farm, address, 1000, f"mysql {login} role=primary", "mysql user=open",
                   f"mysql user=secure password={PASSWORD} {tls}")
        assert (aborted(), str(server.log)) == before
        farm.daemon.stop()

        expect_verdicts(farm, address, [
            (f"check mysql {login}x", "down", "error 1045: Access denied"),
            (f"check mysql user=secure password={PASSWORD}", "down", "error 1045"),
            (f"check mysql {login} role=replica", "down", "it is a primary"),
            (f"check mysql {login} tls=on", "down", "certificate"),
        ])
        mariadb.query(address, "SET GLOBAL read_only = 1")
        start(farm, address, f"check mysql user=open role=primary {OFTEN}")
        wait_for(farm, "other role", "it is a replica")
        assert farm.total("server_checks_total", result="other-role") > 0
        mariadb.query(address, "SET GLOBAL read_only = 0")
        wait_for(farm, "up", "it is a primary")
        server.process.terminate()
        wait_for(farm, "down", "")


@pytest.mark.parametrize("is_cached", [True, False])
def test_mysql_switches_to_caching_sha2(farm, peers, is_cached):
    """MariaDB lacks this plugin, so the test plays the server, behind a PROXY header."""
    challenge, listener = bytes(range(1, 21)), peers.listen()
    start(farm, listener.address, "send-proxy v2", f"check mysql user=u password={PASSWORD} {ONCE}")

    def sha2(data):
        return hashlib.sha256(data).digest()

    def xor(data, mask):
        return bytes(byte ^ mask[index % len(mask)] for index, byte in enumerate(data))

    with listener.accept() as peer:
        def exchange(sequence, body, answer_sequence=None):
            peer.sendall(struct.pack("<I", len(body) | sequence << 24) + body)
            if answer_sequence is None:
                return b""
            header, = struct.unpack("<I", read_exactly(peer, 4))
            assert header >> 24 == answer_sequence
            return read_exactly(peer, header & 0xffffff)

        assert read_exactly(peer, 16).startswith(b"\r\n\r\n\0\r\nQUIT\n")
        exchange(0, b"\x0a8.0\0" + bytes(4) + b"x" * 8 + b"\0\xff\xf7" + bytes(16) + b"y" * 12
                 + b"\0mysql_native_password\0", 1)
        scramble = exchange(2, b"\xfecaching_sha2_password\0" + challenge + b"\0", 3)
        digest = sha2(PASSWORD.encode())
        assert scramble == xor(digest, sha2(sha2(digest) + challenge))
        if is_cached:
            exchange(4, b"\x01\x03")
        else:
            key = rsa.generate_private_key(65537, 1024)
            pem = key.public_key().public_bytes(serialization.Encoding.PEM,
                                                serialization.PublicFormat.SubjectPublicKeyInfo)
            assert exchange(4, b"\x01\x04", 5) == b"\x02"
            masked = key.decrypt(exchange(6, b"\x01" + pem, 7),
                                 padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None))
            assert xor(masked, challenge) == PASSWORD.encode() + b"\0"
        assert exchange(5 if is_cached else 8, bytes(7), 0) == b"\x01"
    wait_for(farm, "up", "logged in")


@pytest.mark.parametrize("iterations, ending, reason", [
    (2_000_000, None, "over 100000 SCRAM iterations"),
    (1, b"\0\0\0\x0cv=" + base64.b64encode(bytes(32)), "SCRAM signature is wrong"),
    (1, bytes(4), "unexpected message")], ids=["costly", "forged", "unsigned"])
def test_a_bad_scram_server_is_down(farm, peers, iterations, ending, reason):
    listener = peers.listen()
    start(farm, listener.address, f"check postgres user=u password=p {ONCE}")
    with listener.accept() as peer:
        def send(body):
            peer.sendall(b"R" + struct.pack("!I", len(body) + 4) + body)

        peer.recv(4096)
        send(b"\0\0\0\x0aSCRAM-SHA-256\0\0")
        nonce = peer.recv(4096).partition(b",r=")[2]
        send(b"\0\0\0\x0br=%smore,s=c2FsdA==,i=%d" % (nonce, iterations))
        if ending:
            peer.recv(4096)
            send(ending)
        wait_for(farm, "down", reason)


def test_a_replica_has_failed_only_after_fall_failures_in_a_row(farm, peers):
    def check(is_answered):
        nonlocal peer
        with peer:
            while (command := peer.recv(4096)) and is_answered and b"QUIT" not in command:
                peer.sendall(b"+PONG\r\n" if b"PING" in command
                             else b"$%d\r\n%s\r\n" % (len(info), info))
        # The next check shows that this one has been counted.
        peer = listener.accept()
        return farm.each("other_role")["s"]

    info = b"# Replication\r\nrole:slave\r\nmaster_link_status:up\r\n"
    listener = peers.listen()
    start(farm, listener.address, f"check redis role=primary fall=2 {OFTEN}")
    peer = listener.accept()
    assert [check(is_answered) for is_answered in (True, False, True, False, False, True)] == [
        True, True, True, True, False, True]
    peer.close()
    farm.log.wait_for("is down: ", 3)
    assert [match[1] for match in farm.log.find(r"(\w+): upstream .* is down: ")] == [
        "warn", "warn", "info"]


def test_redis(farm, services, addresses):
    primary = services.redis("--requirepass", PASSWORD, "--repl-diskless-sync-delay", "0",
                             "--user", "watch", "on", ">other", "+ping", "+info")
    expect_verdicts(farm, primary.address, [
        ("check redis", "down", "NOAUTH"),
        (f"check redis password={PASSWORD}x", "down", "WRONGPASS"),
        (f"check redis password={PASSWORD}", "up", "it is a primary"),
        ("check redis user=watch password=other role=replica", "down", "it is a primary"),
    ])
    logged = str(primary.log)
    run_checks(farm, primary.address, 1000, f"redis password={PASSWORD}",
               "redis user=watch password=other role=primary")
    assert str(primary.log) == logged
    farm.daemon.stop()

    replica = services.redis("--masterauth", PASSWORD, "--replicaof", "127.0.0.1",
                             str(port_of(primary.address)))
    command = ["redis-cli", "-h", "127.0.0.1", "-p", str(port_of(replica.address))]
    # With two, the result of one must not pass for a change of the other.
    checks = [f"check redis role=primary {OFTEN}"] * 2
    start(farm, replica.address, *checks)
    wait_for(farm, "other role", "it is a replica")
    since = farm.each("state_since")
    farm.control.upgrade()
    assert verdict(farm).startswith("other role")
    farm.reload(f"server {replica.address} name=s", "check tcp", *checks)
    wait_for(farm, "other role", "it is a replica")
    summary = farm.control.run("status").stdout
    assert "No server    pool\n" in summary and "Server down" not in summary
    assert farm.each("state_since") == since
    death = "warn: .* is down: .*no link to its primary"
    before_the_sync = len(farm.log.find(death))
    primary.kill()
    wait_for(farm, "down", "no link to its primary")
    farm.log.wait_for(death, before_the_sync + 1)
    assert farm.each("state_since") != since
    assert "no link to its primary" in farm.admin("enable", "s", "--wait", "--timeout", "1s",
                                                  status=1)
    run(*command, "replicaof", "no", "one")
    wait_for(farm, "up", "it is a primary")

    # Redis answers only after each KiB that it loads, so the values must not compress.
    run(*command, "eval", "for i = 1, 1000 do "
        "redis.call('set', i, redis.sha1hex(i) .. redis.sha1hex(-i)) end", "0")
    run(*command, "save")
    replica.kill()
    loading = services.redis("--dir", str(replica.folder), "--key-load-delay", "10000",
                             "--loading-process-events-interval-bytes", "1024",
                             address=replica.address)
    wait_for(farm, "down", "LOADING")
    loading.kill()


def test_a_redis_that_waits_for_its_replica_to_shut_down_is_down(farm, services):
    primary = services.redis("--repl-diskless-sync-delay", "0", "--shutdown-timeout", "3600")
    port = str(port_of(primary.address))
    command = ["redis-cli", "-h", "127.0.0.1", "-p", port]
    replica = services.redis("--replicaof", "127.0.0.1", port)
    wait_until(lambda: "state=online" in run(*command, "info", "replication"), "the replica")
    start(farm, primary.address, f"check redis role=primary {OFTEN}")
    wait_for(farm, "up", "it is a primary")
    replica.process.send_signal(signal.SIGSTOP)
    run(*command, "set", "unreplicated", "1")
    primary.process.terminate()
    primary.log.wait_for("Waiting for replicas before shutting down")
    wait_for(farm, "down", "it is shutting down")
    run(*command, "shutdown", "abort")
    wait_for(farm, "up", "it is a primary")


def test_ldap(farm, services, addresses):
    def slapd(settings):
        address = addresses.new()
        # The log level 32768 shows only what slapd always logs.
        server = services.start(["slapd", "-d", "32768", "-s", "0", "-f", "slapd.conf", "-h",
                                 f"ldap://{address}"], address, {"slapd.conf": settings})
        server.log.wait_for("slapd starting")
        wait_until(server.accepts, "slapd to listen")
        return server

    server = slapd("")
    logged = str(server.log)
    run_checks(farm, server.address, 1000, "ldap", "ldap")
    assert str(server.log) == logged
    farm.daemon.stop()
    expect_verdicts(farm, slapd("disallow bind_anon\n").address,
                    [("check ldap", "down", "result code 48: anonymous bind disallowed")])


def test_a_server_of_another_protocol_is_named_as_such(farm, peers):
    def answer(peer):
        peer.sendall(b"SSH-2.0-\x1b\r\n")
        read_to_end(peer)

    expect_verdicts(farm, peers.serve(answer).address, [
        (f"check {check}", "down", f'the answer is not {name}: "SSH-2.0-\\x1b')
        for check, name in [("postgres user=u", "PostgreSQL"), ("mysql user=u", "MySQL"),
                            ("redis", "Redis"), ("ldap", "LDAP")]])


@pytest.mark.parametrize("reply", [f"-ERR {PASSWORD} is wrong", PASSWORD[:-1],
                                   f"-ERR unknown command 'AUTH', with args: '{PASSWORD[:-1]}"])
def test_a_password_that_the_server_repeats_is_hidden(farm, peers, reply):
    listener = peers.listen()
    start(farm, listener.address, f"check redis password={PASSWORD} {ONCE}")
    with listener.accept() as peer:
        peer.sendall(f"{reply}\r\n".encode())
        wait_for(farm, "down", "check redis")
    assert "sesame" not in f"{verdict(farm)}{farm.log}"


@pytest.mark.parametrize("line, status, words", [
    (f"redis password={PASSWORD}", 0, ""),
    (f"redis password=open {PASSWORD}", 78, "in double quotes"),
    (f'redis password="{PASSWORD}\\x00"', 78, "NUL byte"),
    (f"redis\n password={PASSWORD}", 78, "password= belongs on the line of its directive"),
    (f"postgres user=u dbname=d password={PASSWORD}", 78, "write database=NAME"),
    (f"ldap password={PASSWORD}", 78, 'not an option of "check ldap"'),
    (f"mysql password={PASSWORD}", 78, '"check mysql" needs user=')])
def test_the_conf_never_shows_a_password(spliced, farm, line, status, words):
    daemon = spliced.run(farm.conf("a", f"check {line}"), args=["-T"], status=status)
    assert words in str(daemon.log)
    assert "sesame" not in f"{daemon.log}{daemon.stdout_path.read_text()}"


def test_a_build_without_openssl_refuses_only_hashed_passwords(spliced, farm):
    options = dict(args=["-t"], program=build.program("spliced-without-tls"))
    spliced.run(farm.conf("a", "check redis password=p", "check mysql user=u"), **options)
    log = spliced.run(farm.conf("a", "check postgres user=u password=p"), status=78, **options).log
    assert log.find(r"spliced\.conf:\d+:\d+: this check's password= needs OpenSSL"), log.tail()
