"""What `splicectl reload` says has changed, and `reload --dry-run` says would change."""

import os

import pytest

from harness.control import Control
from harness.farm import CHECK
from harness.wait import wait_until

BEFORE = """
upstream pool { server 127.0.0.1:1; server 127.0.0.1:2; server 127.0.0.1:3; server 127.0.0.1:4 }
upstream old { server 127.0.0.1:1 }
"""
AFTER = """
drain-timeout 7s # a comment
upstream pool {
    server 127.0.0.1:2 weight=5; server 127.0.0.1:4; server 127.0.0.1:3; server 127.0.0.1:5
}
"""


def test_a_dry_run_lists_what_the_reload_then_changes(site, peers, addresses, folder):
    site.start(site.conf(BEFORE))
    control, added, log = Control(site.daemon), addresses.new(), folder / "access.log"
    assert control.run("reload", "--dry-run").stdout == "a reload would change no setting\n"
    site.daemon.conf_path.write_text(site.conf(
        f"{AFTER}access-log {log}\nlisten extra {{ bind {added}; to {site.server} }}"))

    heading, *lines = control.run("reload", "--dry-run").stdout.splitlines()
    assert heading == "a reload would make these changes:"
    changes = control.json("reload", "--dry-run")["changes"]
    assert lines == [f"  {change['text']}" for change in changes]
    assert sorted((change["action"], change["kind"], change["block"] or "",
                   " ".join((change["to"] or change["from"] or "").split()[:2]))
                  for change in changes) == [
        ("added", "listener", "", "listen extra"),
        ("added", "server", "upstream pool", "server 127.0.0.1:5"),
        ("added", "setting", "", f"access-log {log}"),
        ("changed", "server", "upstream pool", "server 127.0.0.1:2"),
        ("changed", "setting", "", "drain-timeout 7s"),
        ("removed", "server", "upstream pool", "server 127.0.0.1:1"),
        ("removed", "upstream", "", "upstream old"),
        ("reordered", "server", "upstream pool", ""),
    ]
    assert peers.refused(added) and not log.exists()
    assert control.status()["reloads"]["succeeded"] == 0
    site.daemon.wait_for_baseline()

    assert control.run("reload").stdout.splitlines() == ["reloaded", *lines]
    site.daemon.set_baseline()
    site.visit(added)
    site.daemon.log.wait_for("info: conf: upstream pool: added server 127.0.0.1:5")


def test_a_dry_run_fails_where_the_reload_would(site, peers, folder):
    (folder / "read-only").touch(0o400)
    site.start(user="nobody" if os.geteuid() == 0 else None)
    control = Control(site.daemon)
    for conf, words in [
        (site.conf("wrokers 2"), "spliced.conf:3:1: "),
        (site.conf(workers=3), "restart"),
        (site.conf(bind=peers.listen().address), "cannot bind"),
        (site.conf(f"access-log {folder}/read-only"), "cannot open the access log"),
    ]:
        site.daemon.conf_path.write_text(conf)
        assert words in control.run("reload", "--dry-run", status=1).stderr
    assert control.status()["reloads"] == {"succeeded": 0, "failed": 0, "last_error": None}
    site.visit()


def test_changed_secrets_are_reported_but_not_shown(site, addresses, folder):
    page = addresses.new()

    def conf(number):
        (folder / "secret").write_text(f"hunter{number}")
        return site.conf(f"""upstream pool {{
            server {site.server} name=${{file:{folder}/secret}}
            check script {{ send "AUTH swordfish{number}"; expect AUTH }}
        }}
        status-page {page} password=sesame{number}""")

    site.start(conf(1))
    site.daemon.conf_path.write_text(conf(2))
    control = Control(site.daemon)
    shown = control.run("--json", "reload", "--dry-run").stdout + control.run("reload").stdout
    assert "changed a value that is not shown in server" in shown
    assert "changed a value that is not shown in check script" in shown
    assert 'send "[hidden]"' in shown and 'password="[hidden]"' in shown
    site.daemon.log.wait_for("reloaded")
    for secret in "hunter", "swordfish", "sesame":
        assert secret not in shown + str(site.daemon.log)


def test_a_conf_that_leaves_an_upstream_no_server_gets_a_warning(farm):
    def warns(*lines, flags=("--dry-run",)):
        farm.daemon.conf_path.write_text(farm.conf(*lines))
        warnings = farm.control.run("reload", *flags).stderr
        return "this conf leaves upstream pool with no server to use" in warnings

    farm["b"].status = 503
    farm.start("a", "b", "c", "d disabled", CHECK)
    farm.wait_for(a="up", b="down", c="up")
    farm.admin("drain", "c")
    assert not warns("a", "b", "c", CHECK)
    assert warns("b", "c", "d disabled", CHECK)
    assert warns("a weight=0", "b", CHECK)
    # Without its check, b is up.
    assert not warns("b")
    assert not warns("b", CHECK.replace("/ ", "/ready "))
    assert not warns("a disabled", "d", CHECK)
    assert not warns("a disabled", "e", CHECK)
    assert "No server" not in farm.control.run("status").stdout
    assert warns("a disabled", "b", "c", CHECK, flags=())
    assert "No server    pool\n" in farm.control.run("status").stdout
    assert not warns("a disabled", "b", CHECK)


@pytest.mark.parametrize("servers, action", [
    ("server localhost:1 name=a disabled", "enable"),
    ("server 127.0.0.1:1 name=a; server 127.0.0.1:1 name=b", "drain")])
def test_an_unchanged_conf_gets_no_warning_of_an_outage(farm, servers, action):
    farm.start(servers)
    wait_until(lambda: farm.each("state"), "the name's addresses")
    farm.admin(action, "a")
    assert any(farm.each("active").values())
    assert farm.control.run("reload").stderr == ""


def test_a_long_list_is_cut(site):
    def conf(count):
        servers = "".join(f"server 127.0.0.1:{port + 1}\n" for port in range(count))
        return site.conf(f"upstream pool {{\n{servers}}}")

    site.start(conf(1))
    site.daemon.conf_path.write_text(conf(131))
    lines = Control(site.daemon).run("reload", "--dry-run").stdout.splitlines()
    assert (len(lines), lines[-1]) == (102, "  and 30 more")
