"""A real MariaDB on a temporary folder. USER has all rights, and the database `test` is empty."""

import contextlib
import getpass
import importlib
import tempfile
from pathlib import Path
from typing import Any, Iterator

import pytest

from .addresses import port_of
from .build import tool
from .services import Service, Services
from .wait import MAX_WAIT, wait_until

USER, PASSWORD = "tester", "sesame-4711"

# Without InnoDB and the help tables, it starts in a fraction of a second.
_OPTIONS = ["--skip-innodb", "--default-storage-engine=MyISAM", "--skip-name-resolve",
            "--debug-no-sync", "--key-buffer-size=1M", "--aria-pagecache-buffer-size=1M"]
_SYSTEM_TABLES = "m*_system_tables.sql"


def connect(address: str, **options: Any) -> Any:
    """A connection of PyMySQL."""
    defaults = dict(user=USER, password=PASSWORD, database="test", autocommit=True,
                    read_timeout=MAX_WAIT)
    return importlib.import_module("pymysql").connect(host="127.0.0.1", port=port_of(address),
                                                      **defaults | options)


def query(address: str, *statements: str) -> list[tuple[Any, ...]]:
    """Run SQL, and return the rows of the last statement."""
    with connect(address) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall())


def client(address: str, *options: str) -> list[str]:
    return [tool("mariadb"), "--no-defaults", "--skip-ssl", "-h127.0.0.1", f"-P{port_of(address)}",
            f"-u{USER}", f"-p{PASSWORD}", *options, "test"]


def _setup_script() -> str:
    scripts = [path for folder in ("mysql", "mariadb")
               for path in Path("/usr/share", folder).glob(_SYSTEM_TABLES)]
    if not scripts:
        pytest.skip("MariaDB's server is not installed")
    return f"""
        SET sql_log_bin = 0;
        CREATE DATABASE mysql;
        CREATE DATABASE test;
        USE mysql;
        {scripts[0].read_text()}
        FLUSH PRIVILEGES;
        CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';
        GRANT ALL ON *.* TO {USER} WITH GRANT OPTION;
    """


@contextlib.contextmanager
def mariadb(services: Services, address: str, *options: str) -> Iterator[Service]:
    """Give it --log-bin if it is to have a replica."""
    pytest.importorskip("pymysql")
    with tempfile.TemporaryDirectory(prefix="spliced-mariadb-") as folder:
        Path(folder, "setup.sql").write_text(_setup_script())
        server = services.start(
            ["mariadbd", "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={folder}",
             f"--tmpdir={folder}", f"--socket={folder}/socket", "--bind-address=127.0.0.1",
             f"--port={port_of(address)}", f"--server-id={port_of(address)}",
             "--skip-grant-tables", f"--init-file={folder}/setup.sql", *_OPTIONS, *options],
            address)
        try:
            server.log.wait_for("ready for connections")
            yield server
        finally:
            server.kill()


@contextlib.contextmanager
def replica(services: Services, address: str, primary: str) -> Iterator[Service]:
    """A read-only server that follows `primary`. USER may write to it all the same."""
    with mariadb(services, address, "--read-only") as server:
        query(address, f"CHANGE MASTER TO master_host = '127.0.0.1', master_ssl = 0, "
              f"master_port = {port_of(primary)}, master_user = '{USER}', "
              f"master_password = '{PASSWORD}', master_use_gtid = no", "START SLAVE")
        wait_until(lambda: query(address, "SHOW STATUS LIKE 'Slave_running'")[0][1] == "ON",
                   "the replica to connect")
        yield server
