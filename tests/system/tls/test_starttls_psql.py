"""starttls postgres, between psql and two real servers."""

import contextlib
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.addresses import Addresses, port_of
from harness.postgres import postgres, psql, query, turn_on_tls
from harness.relay import listener_conf
from harness.services import Services, attempt
from harness.tls import Authority
from harness.wait import MAX_WAIT, wait_until

NAMES = "a.test", "b.test"
MODES = "disable", "allow", "prefer", "require", "verify-ca", "verify-full"
WHERE = "select inet_server_port(), ssl from pg_stat_ssl where pid = pg_backend_pid()"
SCRAM = "user=app password=secret"


@pytest.fixture(scope="module")
def cluster():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spliced-")))
        addresses = stack.enter_context(contextlib.closing(Addresses(folder)))
        services = stack.enter_context(contextlib.closing(Services(folder, addresses)))
        authority = Authority(folder)
        identity = authority.issue(*NAMES, "127.0.0.1")
        servers = [addresses.new() for _ in NAMES]
        for address in servers:
            stack.enter_context(postgres(services, address))
            query(address, "set password_encryption = 'scram-sha-256'; "
                           "create user app password 'secret'")
            turn_on_tls(address, identity, "host all app all scram-sha-256\nhost all all all trust")
        yield SimpleNamespace(servers=servers, authority=authority, identity=identity)


class Database:
    """spliced in front of the cluster: by name, or else by round robin."""

    def __init__(self, spliced, address, cluster):
        self._spliced, self._address, self._cluster = spliced, address, cluster
        self.ports = [port_of(each) for each in cluster.servers]

    def start(self, tls="", encrypts=False):
        first, second = self._cluster.servers
        own = f"starttls postgres; tls ca={self._cluster.authority.path}" if encrypts else ""
        self.daemon = self._spliced.start(listener_conf(
            self._address, "both", listen=f"starttls postgres\n{tls}\nroute sni=b.test to=second",
            top=f"upstream both {{ server {first}; server {second}; {own} }}\n"
                f"upstream second {{ server {second}; {own} }}"))

    def command(self, settings, sql):
        return psql(f"host=a.test hostaddr=127.0.0.1 port={port_of(self._address)} "
                    f"sslrootcert={self._cluster.authority.path} {settings}", sql)

    def ask(self, settings, sql=WHERE):
        done = attempt(*self.command(settings, sql))
        return (done.stdout + done.stderr).strip()


@pytest.fixture
def database(spliced, addresses, cluster):
    return Database(spliced, addresses.new(), cluster)


def assert_cancels(database, cluster, settings):
    """Round robin alone would send the request to the other server."""
    sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
    with subprocess.Popen(database.command(settings, f"select pg_sleep({MAX_WAIT})"),
                          stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as client:
        wait_until(lambda: any(query(each, sleeping) == "1" for each in cluster.servers),
                   "the query to run")
        client.send_signal(signal.SIGINT)
        assert "canceling statement due to user request" in client.communicate()[1]


def test_passthrough(database, cluster):
    database.start()
    answers = [database.ask(f"sslmode={mode} host=b.test") for mode in MODES]
    first, second = database.ports
    assert sorted(answers[:2]) == sorted([f"{first}|f", f"{second}|f"])
    assert answers[2:] == [f"{second}|t"] * 4
    assert database.ask(f"{SCRAM} channel_binding=require").endswith("|t")
    assert_cancels(database, cluster, "sslmode=require")


def test_termination(database, cluster, tap, folder):
    database.start(f"tls {cluster.identity}")
    with (folder / "tapped").open("wb") as file:
        running = tap(database.daemon, "--format", "raw", "--direction", "client", stdout=file)
    answers = [database.ask(f"sslmode={mode} host=b.test") for mode in MODES]
    assert "FATAL:  spliced: this port requires TLS" in answers[0]
    assert answers[1:] == [f"{database.ports[1]}|f"] * 5
    wait_until(lambda: (folder / "tapped").read_bytes().count(WHERE.encode()) == 5, "the queries")
    running.stop()
    assert (folder / "tapped").read_bytes()[4:13] == b"\0\3\0\0user\0"
    assert database.ask(SCRAM).endswith("|f")
    assert_cancels(database, cluster, "sslmode=require")


def test_scram_is_bound_to_the_servers_certificate(database, cluster):
    database.start(f"tls {cluster.authority.issue(*NAMES)}", encrypts=True)
    assert "SCRAM channel binding check failed" in database.ask(SCRAM)
    assert database.ask(f"{SCRAM} channel_binding=disable").endswith("|t")
    database.daemon.stop()
    database.start(f"tls {cluster.identity}", encrypts=True)
    assert database.ask(f"{SCRAM} channel_binding=require").endswith("|t")
    assert_cancels(database, cluster, "sslmode=verify-full")


def test_only_the_servers_leg_is_encrypted(database):
    database.start(encrypts=True)
    for mode in MODES[:3]:
        assert database.ask(f"sslmode={mode}").endswith("|t")
    assert "server does not support SSL" in database.ask("sslmode=require")
    assert "over a non-SSL connection" in database.ask(f"{SCRAM} channel_binding=disable")
