"""Servers that enter service gradually or on demand: slow-start, backups and disabled."""

from harness.farm import CHECK, assert_alive, name_of
from harness.streams import RESET, expect_end
from harness.wait import wait_until


def restart(farm, name):
    farm.set_health(name, "down")
    farm.set_health(name, "up")


def test_slow_start_lasts_through_reloads_and_upgrades(farm):
    lines = "a", "b", "balance least-connections", CHECK
    farm.start(*lines, "slow-start 1d")
    farm.wait_for(a="up", b="up")
    assert farm.each("slow_start_percent") == {"a": None, "b": None}
    restart(farm, "b")
    for step in (lambda: None), farm.reload, farm.control.upgrade:
        step()
        assert farm.each("slow_start_percent") == {"a": None, "b": 0}
        farm.hold("a")
        assert farm.visit(3) == "aaa"
    assert "Slow start   pool/b: 0% of its share\n" in farm.control.run("status").stdout
    farm.reload(*lines)
    assert farm.visit() == "b"


def test_a_slow_start_goes_on_from_where_it_was(farm):
    def percent():
        return farm.each("slow_start_percent")["b"]

    def change_checks():
        farm.reload("a", "b", "slow-start 1m", CHECK, CHECK.replace("/ ", "/more "))

    farm.start("a", "b", "slow-start 1m", CHECK)
    farm.wait_for(a="up", b="up")
    restart(farm, "b")
    for step in change_checks, farm.control.upgrade:
        before = percent()
        wait_until(lambda before=before: percent() > before, "the share to grow")
        step()
        assert percent() > before
    before = percent()
    wait_until(lambda: percent() > before, "the share to grow after the upgrade")


def test_an_added_server_reaches_its_share_unprompted(farm):
    farm.start("a", "slow-start 300ms")
    farm.reload("a", "b", "slow-start 300ms")
    seen = []
    wait_until(lambda: seen.append(farm.each("slow_start_percent")["b"]) or seen[-1] is None,
               "the end of the slow start")
    assert seen[:-1] == sorted(seen[:-1])
    assert sorted(farm.visit(4)) == list("aabb")


def test_slow_start_needs_a_warm_server_with_room(farm):
    farm.start("a max-connections=1", "b", "c", "slow-start 1d", CHECK)
    farm.wait_for(a="up", b="up", c="up")
    farm.set_health("c", "down")
    restart(farm, "b")
    farm.hold("a")
    assert farm.visit() == "b"
    farm.set_health("a", "down")
    farm.set_health("c", "up")
    assert set(farm.each("slow_start_percent").values()) == {None}
    assert sorted(farm.visit(4)) == list("bbcc")


def test_all_backups_share_until_a_regular_server_returns(farm):
    farm["a"].status = 503
    farm.start("a", "b backup", "c backup", "backups all", "on-up close-backups", CHECK)
    farm.wait_for(a="down", b="up", c="up")
    clients = [farm.hold("b"), farm.hold("c")]
    farm.set_health("a", "up")
    for client in clients:
        expect_end(client, RESET)


def test_backups_take_the_overflow_and_then_clients_queue(farm):
    farm.start("a max-connections=1", "b backup max-connections=1", "c backup max-connections=1",
               "backups all when=full", "on-up close-backups", "queue-timeout 1m")
    clients = [farm.hold(name) for name in "abc"]
    waiting = farm.enqueue()
    clients.pop().close()
    assert name_of(waiting) == "c"
    assert_alive(*clients)


def test_retries_spread_over_all_backups(farm):
    farm.start("a", "b backup", "c backup", "backups all", CHECK)
    farm.wait_for(a="up", b="up", c="up")
    farm["a"].refuse()
    assert farm.visit(4) == "bcbc"


def test_disabled_acts_when_it_is_added_or_removed(farm):
    farm.start("a disabled", "b", "balance first", CHECK)
    assert farm.visit() == "b" and farm["a"].checks == 0
    farm.admin("enable", "a", "--wait")
    for step in farm.reload, farm.control.upgrade:
        step()
        assert farm.visit() == "a"
    for line, state in [("a", "up"), ("a disabled", "disabled"), ("a", "up")]:
        farm.reload(line, "b", CHECK)
        farm.wait_for(a=state)
