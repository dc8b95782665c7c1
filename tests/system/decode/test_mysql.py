"""The MySQL decoder, judged by MariaDB's general log."""

import json
import subprocess

import pytest

from harness import mariadb
from harness.addresses import port_of
from harness.capture_tools import splicectl
from harness.relay import listener_conf
from harness.services import attempt, run
from harness.wait import wait_until

# MariaDB's own connector, with binary prepared statements.
PERL = """
    my $db = DBI->connect("DBI:MariaDB:test;host=127.0.0.1;port=$ARGV[0];mariadb_server_prepare=1",
                          $ARGV[1], $ARGV[2], {RaiseError => 1});
    my $select = $db->prepare("select a from t where a <= ? and b <> ?");
    for my $limit (1, 2) {
        $select->bind_param(1, $limit, DBI::SQL_INTEGER);
        $select->bind_param(2, "it's");
        $select->execute;
        $select->fetchall_arrayref;
    }
"""


def use_drivers(address, folder):
    (folder / "rows").write_text("".join(f"{number}\tx\n" for number in range(1, 5001)))
    run(*mariadb.client(address, "--local-infile", "-e", f"""
        create table t (a int, b text); load data local infile '{folder}/rows' into table t;
        select * from t; create user other identified by '{mariadb.PASSWORD}'"""))
    several_statements = 1 << 16
    with mariadb.connect(address, client_flag=several_statements) as connection:
        connection.query("select 1; select a from t limit 2")
        connection.ping()
        with pytest.raises(connection.ProgrammingError):
            connection.query("select * from missing")
    run("perl", "-MDBI", "-e", PERL, str(port_of(address)), mariadb.USER, mariadb.PASSWORD)
    assert attempt(*mariadb.client(address, "-pwrong")).returncode == 1


def test_requests_agree_with_the_general_log(spliced, services, addresses, folder):
    if subprocess.run(["perl", "-MDBD::MariaDB", "-e1"], capture_output=True).returncode:
        pytest.skip("Perl's DBD::MariaDB is not installed")
    bind, path = addresses.new(), folder / "capture.pcapng"
    with mariadb.mariadb(services, addresses.new(), "--log-output=table") as server:
        daemon = spliced.start(listener_conf(bind, server.address, listen=f"mirror file {path}"))
        mariadb.query(server.address, "set global general_log = 1")
        use_drivers(bind, folder)
        daemon.stop()
        logged = mariadb.query(server.address, """
            select command_type, argument from mysql.general_log
            where command_type in ('Query', 'Prepare', 'Execute')
            and thread_id <> connection_id()""")
    output = splicectl("requests", "--json", path).stdout.decode()
    assert mariadb.PASSWORD not in output
    found = list(map(json.loads, output.splitlines()))
    assert {each["outcome"] for each in found} == {"ok", "error", "no-answer"}

    # The log has passwords, and values in place of placeholders, so compare only the starts.
    assert sorted(each["request"][:20] for each in found
                  if not each["request"].startswith(("COM_", "(log in)"))) == sorted(
        (("PREPARE " if kind == "Prepare" else "") + text)[:20] for kind, text in logged)

    def facts(start, *keys):
        return [[each[key] for key in keys] for each in found if each["request"].startswith(start)]

    assert facts("load data", "rows") == facts("select * from t", "rows") == [[5000]]
    assert facts("select 1;", "rows") == [[3]]
    assert facts("select a from t where", "parameters", "rows") == [
        ["$1 = 1, $2 = 'it''s'", 1], ["$1 = 2, $2 = 'it''s'", 2]]
    assert "Table 'test.missing' doesn't exist (SQLSTATE 42S02)" in facts(
        "select * from missing", "error")[0][0]
    assert "Access denied" in facts("(log in)", "error")[0][0]


def test_a_replica_switches_to_replication(spliced, services, addresses, folder):
    bind, path = addresses.new(), folder / "capture.pcapng"
    with mariadb.mariadb(services, addresses.new(), "--log-bin") as primary:
        daemon = spliced.start(listener_conf(bind, primary.address, listen=f"mirror file {path}"))
        with mariadb.replica(services, addresses.new(), bind) as replica:
            mariadb.query(primary.address, "create table t (a int)")
            wait_until(lambda: mariadb.query(replica.address, "show tables"), "the table")
    daemon.stop()
    done = splicectl("requests", path)
    assert done.stdout.split()[-1] == b"COM_BINLOG_DUMP" and b"switched" in done.stderr
