"""Which server gets a client: the methods, backups, limits, retries and source addresses."""

import collections
import re

import pytest

from harness.addresses import try_lock
from harness.farm import CHECK, Farm, assert_alive, name_of
from harness.streams import RESET, background, expect_end, reset, transfer
from harness.wait import wait_until

CLIENTS = [f"127.0.7.{number}" for number in range(1, 61)]


def hashed(farm):
    return {client: farm.visit(source=client) for client in CLIENTS}


def moved(before, after):
    return {client for client in before if before[client] != after[client]}


def test_round_robin_follows_weights_smoothly(farm):
    farm.start("a weight=5", "b", "c weight=2", "d weight=0", workers=4)
    names = farm.visit(48)
    assert collections.Counter(names) == {"a": 30, "b": 6, "c": 12}
    assert not re.search("aaaa|bb|cc", names)


def test_reloads_do_not_restart_the_round(farm):
    farm.start("a", "b", "c")
    names = ""
    for _ in range(9):
        names += farm.visit()
        farm.reload()
    assert names == "abc" * 3


def test_least_connections_is_exact_across_workers(farm, peers):
    farm.start("a", "b weight=2", "c", "balance least-connections", workers=4)
    held = collections.defaultdict(list)
    for client in [peers.connect(farm.address) for _ in range(40)]:
        held[name_of(client)].append(client)
    assert farm.each("connections") == {"a": 10, "b": 20, "c": 10}
    for client in held["c"][:6]:
        client.close()
    farm.wait_for("connections", c=4)
    farm.reload()
    for _ in range(6):
        farm.hold("c")


def test_random_uses_all_and_shuns_the_busy(farm):
    farm.start("a", "balance random")
    for _ in range(30):
        farm.hold("a")
    farm.reload("a", "b", "c", "d", "balance random")
    counts = collections.Counter(farm.visit(300))
    # Two draws both pick server a once in 16 times. A single draw would pick it once in 4.
    assert counts["a"] < 48 and min(counts[name] for name in "bcd") > 45


def test_first_fills_servers_in_order(farm):
    farm.start("a max-connections=2", "b max-connections=1", "c", "balance first")
    clients = [farm.hold(name) for name in "aabcc"]
    clients[0].close()
    farm.wait_for("connections", a=1)
    farm.hold("a")


def test_single_never_fails_back(farm):
    farm.start("a", "b", "c", "balance single", CHECK)
    assert farm.visit(3) == "aaa"
    farm.wait_for(b="up")
    farm.set_health("a", "down")
    assert farm.visit(3) == "bbb"
    farm.set_health("a", "up")
    assert farm.visit(3) == "bbb"
    for lines in (["a", "b", "c", CHECK], ["d", "c", "a", "b", CHECK],
                  ["a", "b", CHECK + " method=HEAD"]):
        farm.reload(*lines, "balance single")
        assert farm.visit(3) == "bbb"
    assert farm.each("active") == {"a": False, "b": True}


@pytest.mark.parametrize("balance", ["single", "first"])
def test_a_slow_connect_does_not_reach_a_server_that_went_down_meanwhile(farm, peers, balance):
    old = peers.listen(backlog=0)
    peers.connect(old.address)
    farm.start(f"server {old.address} name=a check-port={farm['a'].check_port}", "b", CHECK,
               f"balance {balance}", "connect-timeout 1m")
    farm.wait_for(a="up", b="up")
    client = peers.connect(farm.address)
    farm.wait_for("connections", a=1)
    farm.set_health("a", "down")
    old.accept()
    assert name_of(client) == "b"


def test_single_neither_retries_on_another_nor_overflows(farm, peers):
    farm.start("a max-connections=1", "b", "c backup", "balance single", CHECK)
    farm.wait_for(a="up", b="up", c="up")
    holder, waiter = farm.hold("a"), farm.enqueue()
    farm["a"].refuse()
    holder.close()
    expect_end(waiter, RESET)
    assert farm["b"].sources == farm["c"].sources == []


@pytest.mark.parametrize("lines", [["b", "balance single"], ["b", "balance first"], ["b backup"]],
                         ids=["single", "first", "backup"])
def test_a_quicker_first_check_does_not_win_the_traffic(farm, lines):
    farm["a"].answering.clear()
    farm.start("a", *lines, CHECK)
    farm.wait_for(b="up")
    client = farm.enqueue()
    farm["a"].answering.set()
    assert name_of(client) == "a"


@pytest.mark.parametrize("lines", [["b", "balance single"], ["b backup"]], ids=["single", "backup"])
def test_a_replaced_server_is_waited_for(farm, lines):
    farm.start("a", *lines, CHECK)
    farm.wait_for(a="up", b="up")
    farm["c"].answering.clear()
    farm.reload("c", *lines, CHECK)
    assert not farm["b"].sources
    client = farm.enqueue()
    farm["c"].answering.set()
    assert name_of(client) == "c"


def test_the_wait_for_a_better_server_ends_on_the_second_best(farm):
    farm["a"].answering.clear()
    farm.start("a", "b", "balance single", "queue-timeout 100ms", CHECK)
    farm.wait_for(b="up")
    assert farm.visit() == "b"
    farm["a"].answering.set()
    farm.wait_for(a="up")
    assert farm.visit() == "b"


def test_nodes_agree_on_the_hash_in_any_order(farm, spliced, addresses, peers):
    farm.start("a", "b weight=2", "c", "balance hash")
    other = Farm(spliced, addresses, peers)
    other.start(*(f"server {farm[name].address} weight={weight}"
                  for name, weight in (("c", 1), ("a", 1), ("b", 2))),
                "balance hash client", workers=1)
    first = hashed(farm)
    assert set(first.values()) == set("abc")
    assert first == hashed(farm) == hashed(other)


def test_hash_moves_only_the_clients_of_a_lost_server(farm):
    farm.start("a", "b", "c", "balance hash", CHECK)
    before = hashed(farm)
    own = {client for client, name in before.items() if name == "b"}
    farm["b"].refuse()
    retried = hashed(farm)
    farm.set_health("b", "down")
    assert retried == hashed(farm)
    assert moved(before, retried) == own
    farm["b"].revive()
    farm.set_health("b", "up")
    assert hashed(farm) == before
    farm.reload("c", "a", "balance hash", CHECK)
    assert len(moved(before, hashed(farm)) - own) <= 2


@pytest.fixture
def golden_names():
    """The servers need the same addresses in each run, so runs take turns."""
    with wait_until(lambda: try_lock("golden-hash"), "another run to end"):
        yield


def test_hash_is_the_same_in_every_release(golden_names, farm, peers):
    for name in "abc":
        peers.named_server(name, f"unix:@spliced-tests-golden-{name}")
    farm.start(*(f"server unix:@spliced-tests-golden-{name}" for name in "abc"), "balance hash")
    assert "".join(hashed(farm).values())[:30] == "aabbbbaaacaaaaccbababccbcabcaa"


def test_only_the_first_healthy_backup_gets_traffic(farm):
    farm.start("x backup", "a", "b", "y backup", CHECK)
    farm.wait_for(a="up", b="up", x="up", y="up")
    for name, state, expected in [("a", "down", "b"), ("b", "down", "x"), ("x", "down", "y"),
                                  ("x", "up", "x"), ("a", "up", "a")]:
        farm.set_health(name, state)
        assert farm.visit(4) == expected * 4


@pytest.mark.parametrize("balance", ["round-robin", "least-connections", "random", "first", "hash"])
def test_the_queue_is_fair_across_workers(farm, balance):
    farm.start("a max-connections=1", "b max-connections=1", "c backup", f"balance {balance}",
               "queue-timeout 1m", workers=4)
    farm.admin("drain", "b")
    holder = farm.hold("a")
    farm.admin("enable", "b")
    farm.hold("b")
    waiting = [farm.enqueue() for _ in range(8)]
    assert farm.total("upstream_queued", upstream="pool") == 8
    farm.reload()
    for client in waiting:
        holder.close()
        assert name_of(client) == "a"
        holder = client
    assert not farm["c"].sources


def test_the_queue_times_out(farm, peers):
    farm.start("a max-connections=1", "queue-timeout 50ms")
    holder = farm.hold("a")
    assert peers.outcome(farm.address) == (b"", RESET)
    assert farm.daemon.close_reason() == "queue-timeout"
    assert farm.upstream()["queued"] == 0
    assert_alive(holder)


def test_the_queue_keeps_early_bytes_and_forgets_those_who_left(farm):
    farm.start("a max-connections=1", "queue-timeout 1m")
    holder, quitter, killed, patient = farm.hold("a"), *(farm.enqueue() for _ in range(3))
    patient.sendall(b"early")
    reset(quitter)
    farm.control.run("kill", "--client", "%s:%d" % killed.getsockname())
    holder.close()
    assert name_of(patient) + "".join(name_of(patient) for _ in "early") == "aearly"
    assert farm.each("connections") == {"a": 1}


def test_a_reload_that_makes_room_serves_the_queue(farm):
    farm.start("a max-connections=1", "queue-timeout 1m")
    farm.hold("a")
    first, second = farm.enqueue(), farm.enqueue()
    farm.reload("a max-connections=2", "queue-timeout 1m")
    assert name_of(first) == "a" and farm.upstream()["queued"] == 1
    farm.reload("b")
    assert name_of(second) == "b"


@pytest.mark.parametrize("balance", ["round-robin", "least-connections", "random", "first", "hash"])
def test_two_dead_servers_of_three_reset_nobody(farm, balance):
    farm["a"].refuse()
    farm["b"].refuse()
    farm.start("a", "b", "c", f"balance {balance}", workers=4)
    visits = [background(farm.visit, 1, client) for client in CLIENTS[:20]]
    assert [visit.result() for visit in visits] == ["c"] * 20


@pytest.mark.parametrize("retries", [0, 1, 5])
def test_retries_are_counted(farm, peers, retries):
    for name in "abcdefg":
        farm[name].refuse()
    farm.start(*"abcdefg", f"retries {retries}")
    assert peers.outcome(farm.address) == (b"", RESET)
    assert sorted(farm.each("connect_failures").values()) == [0] * (6 - retries) + [1] * (
        retries + 1)


def test_a_retry_follows_a_timeout_and_reaches_a_backup(farm, peers):
    farm.start(f"server {peers.silent_address()}", "b backup", "connect-timeout 200ms")
    assert farm.visit() == "b"


def test_no_retry_follows_relayed_bytes(farm, peers):
    server = peers.listen()
    farm.start(f"server {server.address}", "b", "balance first")
    client, far = peers.connect(farm.address), server.accept()
    transfer(client, far, b"once")
    reset(far)
    expect_end(client, RESET)
    assert not farm["b"].sources


@pytest.mark.parametrize("cause", ["down", "refusing", "full"])
def test_fallback_takes_over(farm, cause):
    farm.start("a max-connections=1", "queue-timeout 100ms", CHECK, fallback="z")
    farm.wait_for(a="up")
    if cause == "down":
        farm.set_health("a", "down")
    elif cause == "refusing":
        farm["a"].refuse()
    else:
        farm.hold("a")
    assert_alive(farm.hold("z"))
    assert farm.control.status()["listeners"][0]["fallbacks"] == 1


def test_a_failing_fallback_resets_the_client(farm, peers):
    farm["a"].refuse()
    farm["z"].refuse()
    farm.start("a", "retries 0", fallback="z")
    assert peers.outcome(farm.address) == (b"", RESET)
    assert farm.daemon.close_reason() == "connect-failed"


def test_each_server_sees_every_source_of_its_family(farm):
    farm.start("a", "b", "source 127.0.8.1 ::1 127.0.8.2")
    farm.visit(8)
    for name in "ab":
        assert sorted(ip for ip, _ in farm[name].sources) == ["127.0.8.1"] * 2 + ["127.0.8.2"] * 2
