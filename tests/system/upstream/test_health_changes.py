"""A reload or an upgrade that brings a mistyped check takes no server down and closes nothing."""

import signal

import pytest

from harness.addresses import port_of
from harness.farm import CHECK, assert_alive
from harness.streams import RESET, background, expect_end
from harness.wait import wait_until

CLOSING = ["on-down close", "on-up close-backups"]
WARNING = "warning: upstream pool: this check has changed, and has not passed"
IGNORED = "is ignored until it has passed"


def change(farm, how, *lines):
    """Returns splicectl's warnings."""
    farm.daemon.conf_path.write_text(farm.conf(*lines))
    return farm.control.run(how).stderr


def wait_for_failures(farm, count=8):
    goal = farm.total("checks_total", result="failure") + count
    wait_until(lambda: farm.total("checks_total", result="failure") >= goal, "failed checks")


@pytest.mark.parametrize("how", ["reload", "upgrade"])
@pytest.mark.parametrize("lines, cause", [
    ([f"{CHECK} status=201"], "status 200"),
    ([f"{CHECK} tls=no-verify"], "TLS handshake failed"),
    ([CHECK, 'check script interval=30ms timeout=20s { send "?"; expect "OK" }'], "closed before"),
    ([CHECK, "check exec /bin/false interval=30ms timeout=20s"], "exit status 1"),
], ids=["status", "tls", "added-script", "added-program"])
def test_a_mistyped_check_harms_nobody_and_is_warned_of(farm, how, lines, cause):
    farm.start("a", "x backup", CHECK, *CLOSING)
    client = farm.hold("a")
    farm.wait_for(x="up")
    warning = change(farm, how, "a", "x backup", *lines, *CLOSING)
    assert WARNING in warning and cause in warning
    farm.log.wait_for(f"warn: .*{WARNING}.*{cause}")
    wait_for_failures(farm)
    assert IGNORED in farm.each("reason")["a"]
    assert_alive(client, farm.hold("a"))
    assert change(farm, how, "a", "x backup", CHECK, *CLOSING) == ""
    farm.wait_for("reason", a="check http: status 200")
    assert farm.total("server_health_changes_total") == 2
    farm.set_health("a", "down")
    expect_end(client, RESET)


@pytest.mark.parametrize("how", ["reload", "upgrade"])
def test_a_timeout_that_is_too_short_is_a_change(farm, how):
    farm.start("a", CHECK, *CLOSING)
    client = farm.hold("a")
    farm["a"].answering.clear()
    assert "timed out after 1ms" in change(farm, how, "a", CHECK.replace("20s", "1ms"), *CLOSING)
    wait_for_failures(farm)
    assert_alive(client, farm.hold("a"))


def test_a_first_check_and_the_upstreams_own_settings_are_changes(farm, addresses):
    farm.start("a", *CLOSING)
    client = farm.hold("a")
    check = "check tcp interval=30ms timeout=20s"
    assert "refused" in change(farm, "reload", "a", f"{check} port={port_of(addresses.new())}",
                               *CLOSING)
    assert change(farm, "reload", "a", check, *CLOSING) == ""
    assert "TLS" in change(farm, "reload", "a", check, "tls verify=off", *CLOSING)
    wait_for_failures(farm)
    assert_alive(client)


def test_a_check_stays_unproven_through_further_changes(farm):
    farm.start("a", CHECK, *CLOSING)
    client = farm.hold("a")
    for how, status in ("reload", 201), ("reload", 201), ("upgrade", 201), ("upgrade", 202):
        assert WARNING in change(farm, how, "a", f"{CHECK} status={status}", *CLOSING)
        wait_for_failures(farm, 4)
    farm.daemon.signal(signal.SIGHUP)
    farm.log.wait_for(WARNING, 5)
    assert_alive(client, farm.hold("a"))


def test_a_pass_on_one_server_lets_it_judge_the_others(farm):
    farm.start("a", "b", "balance first", CHECK, *CLOSING)
    client = farm.hold("a")
    farm.wait_for(b="up")
    assert WARNING in change(farm, "reload", "a", "b", f"{CHECK} status=201", *CLOSING)
    farm["b"].status = 201
    expect_end(client, RESET)
    assert farm.each("state") == {"a": "down", "b": "up"}
    farm.log.wait_for("the changed check http has passed on server b")


def test_a_server_that_came_with_the_change_and_passes_late_proves_it(farm):
    farm.start("a", CHECK, *CLOSING)
    client = farm.hold("a")
    farm.reload("a", "b", f"{CHECK} status=201", *CLOSING)
    farm.wait_for(a="up", b="down")
    farm["b"].status = 201
    farm.wait_for(a="down", b="up")
    expect_end(client, RESET)


def test_a_server_that_already_had_the_check_port_proves_it(farm):
    rest = ["b", "balance first", "check tcp interval=30ms timeout=20s", *CLOSING]
    farm.start(f"a check-port={farm['a'].check_port}", *rest)
    client = farm.hold("a")
    farm.wait_for(b="up")
    farm["a"].refuse()
    farm.reload("a", *rest)
    farm.wait_for(a="down", b="up")
    expect_end(client, RESET)


def test_a_good_change_warns_of_nothing(farm):
    farm.start("a", "b", CHECK)
    farm.wait_for(a="up", b="up")
    farm["b"].status = 201
    assert change(farm, "reload", "a", "b", f"{CHECK} status=201") == ""
    farm.wait_for(a="down", b="up")


def test_another_servers_pass_does_not_prove_a_check_port(farm, addresses):
    farm.start("a", "b", "balance first", CHECK, *CLOSING)
    client = farm.hold("a")
    line = f"server {farm['a'].address} name=a check-port={port_of(addresses.new())}"
    for check in CHECK, f"{CHECK} status=200":
        warning = change(farm, "reload", line, "b", check, *CLOSING)
        assert "on the check-port= of server a" in warning
        wait_for_failures(farm)
    assert_alive(client)


def test_checks_that_did_not_change_still_count(farm):
    farm.start("a", CHECK, *CLOSING)
    client = farm.hold("a")
    farm.reload("a", f"{CHECK} status=201", CHECK, *CLOSING)
    farm.set_health("a", "down")
    expect_end(client, RESET)
    farm.set_health("a", "up")


def test_it_brings_up_no_server_that_was_down_or_is_new(farm):
    farm["b"].status = 503
    farm.start("a", "b", CHECK)
    farm.wait_for(a="up", b="down")
    farm.reload("a", "b", "c", f"{CHECK} status=201")
    farm.wait_for(a="up", b="down", c="down")


@pytest.mark.parametrize("upgrades", [False, True])
def test_meanwhile_failed_connects_sideline_a_server_and_close_nothing(farm, upgrades):
    rules = ["balance first", "on-down close"]
    farm.start("a", "b", CHECK, *rules)
    client = farm.hold("a")
    farm.wait_for(b="up")
    farm.reload("a", "b", f"{CHECK} status=201", *rules)
    farm["a"].refuse()
    assert farm.visit(3) == "bbb"
    farm.wait_for(a="down")
    if upgrades:
        farm.control.upgrade()
    assert_alive(client)
    farm["b"].status = 201
    expect_end(client, RESET)


def test_an_upgrade_answers_a_reload_that_still_waits_for_its_checks(farm):
    farm.start("a", CHECK)
    farm.wait_for(a="up")
    farm["a"].answering.clear()
    reload = background(change, farm, "reload", "a", f"{CHECK} status=201")
    farm.log.wait_for("reloaded")
    upgrade = background(farm.control.upgrade)
    assert "no answer yet" in reload.result()
    farm["a"].answering.set()
    upgrade.result()
