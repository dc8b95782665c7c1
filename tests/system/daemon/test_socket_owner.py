"""Who owns listening sockets and their files: `bind`'s options, and what `user` must not break."""

import grp
import os
import pwd
import re
import shutil
import stat
import subprocess

import pytest
from harness import build
from harness.addresses import port_of
from harness.control import Control
from harness.strace import Trace

NOBODY = pwd.getpwnam("nobody")
UMASK = ["sh", "-c", 'umask 027; exec "$@"', "sh"]

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def access(path):
    status = path.lstat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


@pytest.fixture
def path(folder):
    """In a folder like /tmp, where only a file's owner can remove it."""
    (folder / "run").mkdir()
    (folder / "run").chmod(0o1777)
    return folder / "run/front.sock"


def start_for_nobody(site, folder, conf):
    """From a copy of the program that an upgrade can reach."""
    site.start(conf, program=shutil.copy(build.program(), folder), prefix=UMASK)


@pytest.mark.parametrize("line, words", [
    ("127.0.0.1:1 mode=660", "a port has no file"),
    ("unix:@a owner=root", "an abstract socket has no file"),
    ("systemd:a group=0", "SocketGroup="),
    *((f"unix:/a mode={mode}", "octal digits") for mode in ("rw", "668", "1777", "6", "-660")),
    ("unix:/a owner=no-such-user", "no user of that name"),
    ("unix:/a owner=4294967295", "no user of that name"),
    ("unix:/a group=no-such-group", "no group of that name"),
])
def test_a_bad_option_is_explained(conf, line, words):
    assert words in conf.error(f"listen a {{ bind {line}; to 127.0.0.1:2 }}")


def test_the_options_are_printed(conf):
    printed = conf.printed("listen a { bind unix:/a mode=660 owner=root group=7; to 127.0.0.1:2 }")
    assert "bind unix:/a mode=0660 owner=root group=7\n" in printed
    assert conf.printed(printed) == printed


def test_the_mode_follows_reloads_and_upgrades(site, path):
    def conf(options):
        return site.conf(bind=f"unix:{path} {options}")

    site.start(conf("mode=666"), prefix=UMASK)
    assert access(path)[0] == 0o666
    site.reload(conf("mode=600"))
    assert access(path)[0] == 0o600
    for options, mode in ("mode=600", 0o600), ("mode=606", 0o606), ("", 0o750):
        site.daemon.conf_path.write_text(conf(options))
        Control(site.daemon).upgrade()
        assert access(path)[0] == mode
        site.visit(f"unix:{path}")
    path.chmod(0o770)
    site.reload(conf(""))
    assert access(path)[0] == 0o770, "a change made by hand was undone"


def test_a_failed_reload_leaves_the_mode(site, path, peers):
    site.start(site.conf(bind=f"unix:{path} mode=600"), errors=["cannot bind"])
    taken = f"bind {peers.listen().address}"
    answer = site.try_reload(site.conf(inside=taken, bind=f"unix:{path} mode=666"))
    assert not answer.get("reloaded")
    assert access(path)[0] == 0o600


@as_root
def test_the_file_is_never_more_open_than_asked(site, path, folder):
    calls = folder / "calls"
    site.start(site.conf(bind=f"unix:{path} mode=660 owner=nobody group=1"),
               prefix=[Trace(folder).prefix[0], "-f", f"-o{calls}", "-etrace=/chmod|chown|^listen"])
    assert access(path) == (0o660, NOBODY.pw_uid, 1)
    site.reload(site.conf(bind=f"unix:{path} mode=606 owner=nobody group=2"))
    site.daemon.stop()
    assert re.search(r"(?s)fchmod\(\d+, 000\).*-1, 1\).*, 0660.*listen\("
                     r".*, 0600.*-1, 2\).*, 0606", calls.read_text())


@as_root
def test_files_belong_to_the_user_who_can_then_remove_them(site, path, folder):
    site.metrics = f"unix:{path}.metrics"
    start_for_nobody(site, folder, site.conf("user nobody", bind=f"unix:{path}"))
    assert access(path) == (0o750, NOBODY.pw_uid, NOBODY.pw_gid)
    site.reload(site.conf("user nobody", bind=f"unix:{path} mode=660"))
    Control(site.daemon).upgrade()
    assert access(path) == (0o660, NOBODY.pw_uid, NOBODY.pw_gid)
    site.daemon.stop()
    assert not list(path.parent.iterdir())


@as_root
def test_a_setgid_folder_gives_the_default_group(site, path):
    os.chown(path.parent, 0, 1)
    path.parent.chmod(0o2777)
    site.start(site.conf("user nobody", bind=f"unix:{path}"))
    assert access(path)[1:] == (NOBODY.pw_uid, 1)


@as_root
def test_a_group_given_at_start_stays_the_default(site, path):
    site.start(site.conf("user nobody", bind=f"unix:{path}"),
               prefix=[build.tool("setpriv"), "--regid=1", "--clear-groups"])
    assert access(path)[1:] == (NOBODY.pw_uid, 1)


@pytest.mark.parametrize("option", ["owner=1", "group=1"])
def test_an_id_outside_the_user_namespace_fails_the_reload(site, path, option):
    prefix = [build.tool("unshare"), "--map-root-user"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a user namespace")
    site.start(site.conf(bind=f"unix:{path} mode=606"), prefix=prefix,
               errors=["cannot set the mode, owner or group"])
    answer = site.try_reload(site.conf(bind=f"unix:{path} mode=660 {option}"))
    assert "user namespace" in str(answer)
    assert access(path)[0] == 0o606


@as_root
def test_a_reload_says_what_the_user_cannot_change(site, path, folder):
    def conf(options, at=path):
        return site.conf("user nobody", bind=f"unix:{at} {options}")

    group = grp.getgrgid(1).gr_name
    start_for_nobody(site, folder, conf(f"mode=660 group={group}"))
    site.daemon.allow_errors("cannot set the mode, owner or group")
    site.reload(conf(f"mode=660 group={group}"))
    Control(site.daemon).upgrade()
    for changed, words in [(conf("mode=666 group=2"), "not in that group"),
                           (conf(f"group={group} owner=root"), "only root"),
                           (conf("owner=root", at=f"{path}.new"), "only root")]:
        assert words in str(site.try_reload(changed))
        assert access(path) == (0o660, NOBODY.pw_uid, 1)
        assert list(path.parent.iterdir()) == [path]


@as_root
def test_a_socket_left_in_roots_folder_is_explained(site, path):
    path.parent.chmod(0o755)
    first = site.conf("user nobody", bind=f"unix:{path}")
    site.start(first, errors=["cannot bind"])
    site.reload(site.conf("user nobody"))
    site.daemon.set_baseline()
    assert "a folder that this user cannot write" in str(site.try_reload(first))


@as_root
def test_under_user_a_port_moves_to_the_wildcard_and_back(spliced, namespace, addresses):
    server = namespace.peers.named_server("hello").address
    front, metrics = addresses.new(), addresses.new()

    def conf(host):
        return (f"user nobody\nworkers 2\nmetrics {host}:{port_of(metrics)}\n"
                f"listen a {{ bind {host}:{port_of(front)}; to {server} }}")

    for first, second in ("127.0.0.1", "0.0.0.0"), ("0.0.0.0", "127.0.0.1"):
        daemon = spliced.start(conf(first), prefix=namespace.prefix)
        daemon.conf_path.write_text(conf(second))
        Control(daemon).reload()
        assert namespace.peers.outcome(front)[0] == b"hello"
        daemon.stop()
