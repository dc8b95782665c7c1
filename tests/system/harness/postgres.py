"""A real PostgreSQL on a temporary folder. It trusts the user postgres on loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator

import pytest

from .addresses import port_of
from .build import tool
from .services import Service, Services, run
from .tls import Identity
from .wait import MAX_WAIT, wait_until


def _program(name: str) -> str:
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"),
                      key=lambda path: float(path.parts[-3]))
    if not versions:
        pytest.skip("PostgreSQL's server is not installed")
    return str(versions[-1].with_name(name))


def pgbench(address: str, *options: str) -> list[str]:
    return [_program("pgbench"), "-h127.0.0.1", f"-p{port_of(address)}", "-Upostgres", *options,
            "postgres"]


def query(address: str, sql: str) -> str:
    """Run SQL in plain text, and return the bare answer."""
    return run(_program("psql"), "-XAtc", sql, f"host=127.0.0.1 port={port_of(address)} "
               "user=postgres dbname=postgres sslmode=disable gssencmode=disable").strip()


@contextlib.contextmanager
def postgres(services: Services, address: str, *options: str) -> Iterator[Service]:
    with tempfile.TemporaryDirectory(prefix="spliced-postgres-") as data:
        # PostgreSQL refuses to run as root.
        become = []
        if os.geteuid() == 0:
            shutil.chown(data, "nobody")
            become = [tool("setpriv"), "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        run(*become, _program("initdb"), "--no-sync", "--no-locale", "--auth=trust",
            "--username=postgres", data)
        server = services.start([*become, _program("postgres"), "-D", data, "-F", "-k", "",
                                 "-h", "127.0.0.1", "-p", str(port_of(address)), *options],
                                address)
        try:
            probe = [_program("pg_isready"), "-q", "-h127.0.0.1", f"-p{port_of(address)}",
                     "-Upostgres"]
            wait_until(lambda: server.accepts() and subprocess.run(probe).returncode == 0,
                       "PostgreSQL to accept queries")
            yield server
        finally:
            # Unlike SIGKILL, this ends its children and frees its shared memory.
            server.process.send_signal(signal.SIGQUIT)
            server.process.wait(MAX_WAIT)


def turn_on_tls(address: str, identity: Identity, rules: str) -> None:
    """`rules` replace pg_hba.conf, and must still trust the user postgres."""
    data = Path(query(address, "show data_directory"))
    for source, name in (identity.cert, "server.crt"), (identity.key, "server.key"):
        shutil.copy(source, data / name)
        shutil.chown(data / name, data.owner())
        (data / name).chmod(0o600)
    (data / "pg_hba.conf").write_text(rules + "\n")
    with (data / "postgresql.conf").open("a") as file:
        file.write("ssl = on\n")
    query(address, "select pg_reload_conf()")
    wait_until(lambda: query(address, "show ssl") == "on", "the server to offer TLS")


def psql(settings: str, sql: str) -> list[str]:
    """The command that runs SQL under these connection settings, and prints the bare answer."""
    return [_program("psql"), "-XAtwc", sql, f"user=postgres dbname=postgres {settings}"]
