"""Servers' states: how they change, what follows, and what a reload keeps."""

import re

import pytest

from harness import metrics
from harness.farm import CHECK, assert_alive, name_of
from harness.streams import RESET, expect_end


def test_failed_connects_sideline_a_server_for_a_while(farm):
    farm["a"].refuse()
    farm.start("a", "b", "balance first")
    assert farm.visit(2) == "bb" and farm.each("state")["a"] == "up"
    farm.visit()
    farm.wait_for(a="down")
    farm["a"].revive()
    farm.reload()
    assert farm.visit(3) == "bbb"
    farm.wait_for(a="up")
    assert farm.visit() == "a"
    assert len(farm.log.find("server a .* is down: three connects")) == 1


def test_a_success_clears_the_failures(farm):
    farm.start("a", "b", "balance first")
    for _ in range(3):
        farm["a"].refuse()
        assert farm.visit(2) == "bb"
        farm["a"].revive()
        assert farm.visit() == "a"


def test_the_last_server_is_never_sidelined(farm, peers):
    farm["a"].refuse()
    farm["b"].refuse()
    farm.start("a", "b", "retries 0")
    for _ in range(12):
        assert peers.outcome(farm.address) == (b"", RESET)
    assert sorted(farm.each("state").values()) == ["down", "up"]


def sideline_a(farm):
    farm["a"].refuse()
    farm.start("a", "b", "balance first")
    farm.visit(3)
    farm.wait_for(a="down")
    farm["a"].revive()


def test_a_sidelined_server_returns_when_no_other_is_left(farm):
    sideline_a(farm)
    farm.admin("drain", "b")
    assert farm.visit() == "a"


def test_a_sidelined_server_must_pass_checks_that_a_reload_adds(farm):
    sideline_a(farm)
    farm["a"].answering.clear()
    farm.reload("a", "b", CHECK)
    assert farm.each("state") == {"a": "down", "b": "up"}


def test_with_checks_failed_connects_sideline_nobody(farm):
    farm["a"].refuse()
    farm.start("a", "b", "balance first", CHECK)
    farm.wait_for(a="up", b="up")
    assert farm.visit(6) == "b" * 6
    assert farm.each("connect_failures")["a"] == 6


def test_clients_wait_for_the_first_check_which_decides_alone(farm):
    farm["a"].answering.clear()
    farm["b"].answering.clear()
    farm["a"].status = 503
    farm.start("a", "b", "check http / interval=1h rise=5 fall=5")
    client = farm.enqueue()
    assert farm.each("state") == {"a": "unchecked", "b": "unchecked"}
    farm["a"].answering.set()
    farm.wait_for(a="down")
    farm["b"].answering.set()
    assert name_of(client) == "b" and not farm["a"].sources


def test_waiting_clients_are_refused_once_all_are_down(farm, peers):
    farm["a"].answering.clear()
    farm["a"].status = 503
    farm.start("a", CHECK, "queue-timeout 1h")
    client = farm.enqueue()
    farm["a"].answering.set()
    expect_end(client, RESET)
    assert peers.outcome(farm.address) == (b"", RESET)
    assert farm.daemon.close_reason(1) == farm.daemon.close_reason(2) == "no-server"
    farm.log.wait_for("warn: upstream pool has no server to use")


def test_a_new_server_gets_nothing_and_holds_nobody_up(farm):
    farm.start("a", CHECK)
    farm.wait_for(a="up")
    farm["b"].answering.clear()
    farm.reload("b", "a", CHECK, "queue-timeout 1h")
    assert farm.visit(4) == "aaaa"


def test_each_change_is_told_once_with_its_reason(farm):
    farm.start("a", "b", CHECK)
    farm.wait_for(a="up", b="up")
    farm.set_health("a", "down")
    farm["a"].wait_for_checks(3)
    farm.reload()
    assert farm.each("reason")["a"] == "check http: status 503"
    assert farm.total("server_state", server="a", state="down") == 1
    assert farm.total("server_state", server="a") == 1
    assert farm.total("upstream_active_servers", upstream="pool") == 1
    assert farm.total("checks_total", result="failure") >= 3
    metrics.assert_promtool_accepts(farm.metrics)
    farm.set_health("a", "up")
    farm["a"].wait_for_checks(3)
    pattern = rf"(\w+): upstream pool: server a \({re.escape(farm['a'].address)}\) is (.*)"
    farm.log.wait_for(pattern, 3)
    assert [match.groups() for match in farm.log.find(pattern)] == [
        ("info", "up: check http: status 200"), ("warn", "down: check http: status 503"),
        ("info", "up: check http: status 200")]
    assert farm.total("server_health_changes_total", server="a") == 3


def test_status_shows_why_a_server_is_still_down(farm):
    farm["a"].status = 503
    farm.start("a", CHECK)
    farm.wait_for(a="down")
    farm["a"].status = 404
    farm.wait_for("reason", a="check http: status 404")
    assert farm.total("server_health_changes_total", server="a") == 1


def test_connections_stay_by_default(farm):
    farm.start("a", "b backup", CHECK)
    first = farm.hold("a")
    farm.wait_for(b="up")
    farm.set_health("a", "down")
    second = farm.hold("b")
    farm.set_health("a", "up")
    assert_alive(first, second, farm.hold("a"))


def test_on_down_close_resets_that_servers_connections(farm):
    farm.start("a max-connections=6", "b", "balance first", "on-down close", CHECK, workers=4)
    farm.wait_for(a="up", b="up")
    *victims, bystander = [farm.hold(name) for name in "aaaaaab"]
    farm.set_health("a", "down")
    for count, client in enumerate(victims, 1):
        expect_end(client, RESET)
        assert farm.daemon.close_reason(count) == "server-down"
    farm.set_health("a", "up")
    assert_alive(bystander, farm.hold("a"))


def test_on_up_close_backups_brings_clients_back(farm):
    farm["a"].status = farm["b"].status = farm["x"].status = 503
    farm.start("a", "b", "x backup", "on-up close-backups", CHECK, fallback="z")
    client = farm.hold("z")
    for count, name in enumerate("xa", 1):
        farm.set_health(name, "up")
        expect_end(client, RESET)
        assert farm.daemon.close_reason(count) == "failback"
        client = farm.hold(name)
    farm.set_health("b", "up")
    assert_alive(client)


def test_a_retry_is_not_left_on_a_backup_that_nothing_would_close(farm, peers):
    # The server passes its checks, which go to another port, so it never changes from down to up.
    farm.start(f"server {peers.silent_address()} name=a check-port={farm['a'].check_port}",
               "x backup", "on-up close-backups", "retries 1", "connect-timeout 50ms", CHECK)
    farm.wait_for(a="up", x="up")
    assert peers.outcome(farm.address) == (b"", RESET)
    assert farm.each("connect_failures") == {"a": 2, "x": 0}


def test_those_who_gave_up_on_the_first_check_are_brought_back(farm):
    farm["a"].answering.clear()
    farm.start("a", "on-up close-backups", "queue-timeout 50ms", CHECK, fallback="z")
    client = farm.hold("z")
    farm["a"].answering.set()
    expect_end(client, RESET)


def test_a_server_that_gets_a_weight_again_brings_clients_back(farm):
    farm.start("a weight=0", "x backup", "on-up close-backups")
    client = farm.hold("x")
    farm.admin("weight", "a", 1)
    expect_end(client, RESET)


def test_a_reload_closes_no_connection(farm):
    rules = ["on-down close", "on-up close-backups"]
    farm.start("x backup", *rules)
    clients = [farm.hold("x")]
    for lines, name in [(["a", "x backup"], "a"), (["a", "x backup", CHECK], "a"),
                        (["a", "x backup", CHECK + " method=HEAD"], "a"),
                        (["a backup", "x"], "x"), (["b"], "b")]:
        farm.reload(*lines, *rules)
        clients.append(farm.hold(name))
        assert_alive(*clients)


@pytest.mark.parametrize("check", [CHECK, "check http / interval=40ms timeout=30s rise=3 fall=9",
                                   CHECK + " status=200", CHECK + "\ncheck tcp"])
def test_a_reload_keeps_states(farm, check):
    farm["b"].status = 503
    farm.start("a", "b", CHECK)
    farm.wait_for(a="up", b="down")
    farm["b"].answering.clear()
    farm.reload("b", "a weight=3", check)
    assert farm.each("state") == {"a": "up", "b": "down"}
    assert farm.visit(3) == "aaa"
    assert farm.total("server_health_changes_total") == 2


def test_a_reload_shortens_an_interval_and_removes_checks(farm):
    farm.start("a", "check http / interval=1d")
    farm.wait_for(a="up")
    farm.reload("a", CHECK)
    farm.set_health("a", "down")
    farm.reload("a")
    assert farm.visit() == "a"
