"""Real servers fail, change roles and are drained under load."""

import contextlib
import time
from datetime import datetime

import pytest

from harness import postgres
from harness.addresses import port_of
from harness.redis_load import Load
from harness.services import run
from harness.wait import MAX_WAIT, wait_until

INTERVAL = 0.5
ROLE_CHECK = f"check redis role=primary interval={INTERVAL}s timeout=20s rise=1"


def redis(service, *words):
    return run("redis-cli", "-p", str(port_of(service.address)), *map(str, words))


@pytest.fixture
def pair(services):
    """A primary and its replica, and the lines of an upstream that lists the replica first."""
    primary = services.redis("--repl-diskless-sync-delay", "0")
    replica = services.redis("--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1",
                             str(port_of(primary.address)))
    wait_until(lambda: "state=online" in redis(primary, "INFO", "replication"), "replication")
    return primary, replica, [f"server {replica.address} name=replica",
                              f"server {primary.address} name=primary", "on-down close"]


def test_no_write_reaches_a_redis_replica(farm, pair):
    primary, replica, lines = pair
    with contextlib.closing(Load(farm.address)) as load:
        farm.start(*lines, ROLE_CHECK)
        started = time.monotonic()
        for number in range(12):
            load.wait_for_writes(10)
            # In turn: the replica leaves, it returns, and the check changes.
            farm.reload(*lines[number % 3 == 0:], ROLE_CHECK + " send-proxy=off" * (number % 2))
        load.wait_for_writes(10)
    assert "READONLY" not in redis(replica, "INFO", "errorstats")
    assert [answer for start, _, answer in load.records if start > started and answer[0] != ":"
            ] == []
    assert int(redis(primary, "GET", "n")) == sum(answer[0] == ":" for *_, answer in load.records)


@pytest.mark.parametrize("is_forced", [False, True], ids=["plain", "forced"])
def test_writes_resume_after_a_redis_failover(farm, pair, is_forced):
    primary, replica, lines = pair
    farm.start(*lines, ROLE_CHECK)
    with contextlib.closing(Load(farm.address)) as load:
        load.wait_for_writes(20)
        wait_until(lambda: redis(replica, "EXISTS", "n") == "1\n", "a write to be replicated")
        # Unless forced, Redis waits for the replica's next report, which comes once a second.
        force = ["TO", "127.0.0.1", port_of(replica.address), "FORCE", "TIMEOUT", 50] * is_forced
        asked = time.monotonic()
        assert redis(primary, "FAILOVER", *force) == "OK\n"
        farm.wait_for(primary="down", replica="up")
        load.wait_for_writes(20)
    # The daemon is responsible only for the time since the change of roles, which Redis logs.
    stamp = replica.log.wait_for(r" (\d+ \w+ \d+ [\d:.]+) . MASTER MODE enabled")[1]
    promoted = datetime.strptime(stamp, "%d %b %Y %H:%M:%S.%f").timestamp()
    promoted += time.monotonic() - time.time()
    resumed = min(end for start, end, answer in load.records
                  if start > promoted + 0.001 and answer[0] == ":")
    print(f"promotion took {promoted - asked:.3f} s, and writes {resumed - promoted:.3f} s more")
    assert resumed - (asked if is_forced else promoted) < INTERVAL + 0.5
    assert int(redis(replica, "GET", "n")) == sum(answer[0] == ":" for *_, answer in load.records)


def test_a_crashed_primary_returns_and_gets_no_write(farm, services):
    old, new = services.redis(), services.redis()
    farm.start(f"server {old.address} name=old", f"server {new.address} name=new", "balance single",
               "check tcp interval=50ms timeout=20s")
    with contextlib.closing(Load(farm.address)) as load:
        load.wait_for_writes(20)
        assert redis(new, "EXISTS", "n") == "0\n"
        old.kill()
        farm.wait_for(old="down")
        old = services.redis(address=old.address)
        farm.wait_for(old="up")
        load.wait_for_writes(20)
        farm.reload()
        load.wait_for_writes(20)
    assert redis(old, "EXISTS", "n") == "0\n"


@pytest.mark.parametrize("lines", [[], ["check tcp interval=100ms timeout=20s"],
                                   ["balance least-connections"]],
                         ids=["passive", "checked", "least-connections"])
def test_no_new_connection_fails_when_one_of_three_is_killed(farm, services, lines):
    servers = {name: services.redis() for name in "abc"}
    farm.start(*(f"server {server.address} name={name}" for name, server in servers.items()),
               *lines)
    with contextlib.closing(Load(farm.address)) as load:
        load.wait_for_writes(100)
        dying = time.monotonic()
        servers["b"].kill()
        dead = time.monotonic()
        farm.wait_for(b="down")
        load.wait_for_writes(200)
    assert farm.each("connected")["b"] > 0
    # Those that the server had accepted die with it.
    assert [answer for start, end, answer in load.records
            if answer[0] != ":" and (start > dead or end < dying)] == []


def test_pgbench_loses_nothing_to_reloads_and_a_drain(farm, services, addresses):
    first, second = addresses.new(), addresses.new()
    lines = [f"server {first} name=a", f"server {second} name=b", "on-down close"]

    def wait_for_traffic(name):
        before = farm.each("connected")[name]
        wait_until(lambda: farm.each("connected")[name] > before + 2, f"clients at {name}")

    def history(address):
        return int(postgres.query(address, "select count(*) from history"))

    with postgres.postgres(services, first), postgres.postgres(services, second) as spare:
        for address in first, second:
            postgres.query(address, "create table history (n int)")
        farm.start(*lines, "check tcp timeout=20s")
        farm.admin("drain", "b")

        def bench(*options):
            command = postgres.pgbench(farm.address, "-nc2", "-R100", "-T5", "-fwork", *options)
            return services.start(command, files={"work": "insert into history values (1);"})

        steady = bench()
        farm.wait_for("connections", a=2)
        wait_until(lambda: history(first), "the steady clients")
        farm.admin("enable", "b")
        churning = bench("--connect")
        for number in range(6):
            farm.reload(*lines, *["check tcp timeout=20s"] * (1 + number % 2))
        wait_for_traffic("b")
        farm.admin("drain", "b", "--wait")
        written = history(second)
        spare.process.terminate()
        wait_for_traffic("a")
        reported = 0
        for client in steady, churning:
            assert client.process.wait(MAX_WAIT) == 0, client.log
            client.log.wait_for("number of failed transactions: 0 ")
            reported += int(client.log.wait_for(r"actually processed: (\d+)")[1])
        assert written > 0 and history(first) + written == reported
