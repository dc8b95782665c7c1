"""Real PostgreSQL clients through spliced, judged by the server's pg_stat_statements."""

import collections
import datetime
import json
import re
import uuid

import pytest

from harness import postgres
from harness.addresses import port_of
from harness.services import run
from harness.traffic import running

psycopg = pytest.importorskip("psycopg")

SCRIPT = """\\set n random(-9, 9)
insert into counted values (:n);
select n from counted where n < :n limit 3;
"""


def use_pgbench(address, folder):
    plain, pipeline = folder / "plain", folder / "pipeline"
    plain.write_text(SCRIPT)
    pipeline.write_text(f"\\startpipeline\n{SCRIPT}\\endpipeline\n")
    for mode, script in [("simple", plain), ("extended", plain), ("prepared", plain),
                         ("extended", pipeline), ("prepared", pipeline)]:
        run(*postgres.pgbench(address, "-nc2", "-t20", f"-M{mode}", f"-f{script}"))


def use_psycopg(address):
    settings = f"host=127.0.0.1 port={port_of(address)} dbname=postgres gssencmode=disable"
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(settings, user="nobody")
    with psycopg.connect(settings, user="postgres", autocommit=True) as session:
        for n in range(8):  # the driver prepares it on the way
            session.execute("delete from counted where n = %s", [n])
        session.execute("select %b, %b, %b, %b, %b, %b", [
            -70000, 1.5, True, "it's", uuid.UUID(int=1), datetime.datetime(1999, 1, 2, 3, 4, 5, 6)])
        with session.cursor().copy("copy counted from stdin") as copy:
            copy.write("1\n" * 5000)
        with session.cursor().copy("copy counted to stdout") as copy:
            assert len(list(copy)) >= 5000
        session.execute("listen news; notify news; drop table if exists absent")
        with pytest.raises(psycopg.Error), session.pipeline():
            session.execute("select 1 / %s", [0])
            session.execute("select 'skipped'")
        with pytest.raises(psycopg.Error):
            session.execute("alter role postgres password 'hunter2' 'hunter2'")
        session.execute("select 'last'")


def test_requests_agree_with_the_servers_own_counts(spliced, services, addresses, folder):
    server, address = addresses.new(), addresses.new()
    with postgres.postgres(services, server, "-cshared_preload_libraries=pg_stat_statements"):
        postgres.query(server, "create extension pg_stat_statements; create table counted (n int);"
                               "select pg_stat_statements_reset()")
        daemon = spliced.start(f"listen db {{\n bind {address}\n to {server}\n}}\n")
        with running(daemon, "requests", "--json") as (out, errors):
            use_pgbench(address, folder)
            use_psycopg(address)
            out.wait_for("'last'")
        truth = json.loads(postgres.query(
            server, "select json_agg(s) from pg_stat_statements s where query ~ 'counted'"))
    requests = [json.loads(line) for line in out.lines]
    assert errors.find("0 unanswered, 0 unpaired") and not out.find("hunter2")

    def tally(entries):
        totals = collections.Counter()
        for shape, calls, rows in entries:
            shape = re.sub(r"\$\d+|;", "", shape)
            totals.update({(shape, "calls"): calls, (shape, "rows"): rows})
        return totals

    counted = tally((each["shape"], 1, each["rows"]) for each in requests
                    if "counted" in each["shape"])
    assert counted == tally((each["query"], each["calls"], each["rows"]) for each in truth)
    assert counted["insert into counted values ()", "calls"] == 200
    assert [each["code"] for each in requests if each["code"]] == ["28000", "22012", "42601"]
    assert ("$1 = -70000, $2 = 1.5, $3 = true, $4 = 'it''s', "
            "$5 = '00000000-0000-0000-0000-000000000001', $6 = '1999-01-02 03:04:05.000006'"
            in [each["parameters"] for each in requests])
