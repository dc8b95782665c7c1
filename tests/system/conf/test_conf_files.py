"""The files that a conf is read from, includes and names."""

import os
import re

import pytest

from harness.conf import BAD_CONF, LISTENER, run


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_utf16_is_named(conf, encoding, mark):
    assert "UTF-16" in conf.error((mark + LISTENER).encode(encoding))


def test_a_file_that_cannot_be_read_is_named(folder):
    for path, reason in [(folder / "none", "No such file"), (folder, "Is a directory")]:
        done = run("-t", "-c", path)
        assert done.returncode == BAD_CONF
        assert f"{path}: cannot read the conf: {reason}" in done.stderr


def test_a_piped_conf_starts_from_the_current_folder(folder):
    done = run("-T", "-c", "/dev/stdin", input=LISTENER + "pid-file p", cwd=folder)
    assert f"pid-file {folder.resolve()}/p\n" in done.stdout


def test_includes_are_sorted_and_start_from_their_own_folder(conf):
    for name in ["b", "a", "C"]:
        conf.write(f"[x]/servers/{name}.conf", f"server unix:{name}")
    (conf.folder / "[x]/servers/folder.conf").mkdir()
    conf.write("[x]/up", "upstream u { include servers/*.conf; include none/*.conf }")
    printed = conf.printed("listen a { bind :1; to u }; include ?x?/up")
    assert re.findall(r"server unix:(\S*)", printed) == [
        f"{conf.folder}/[x]/servers/{name}" for name in "Cab"
    ]


def test_bad_includes(conf):
    conf.write("loop", "include main.conf")
    conf.write("open", "upstream u { server b:1")
    os.mkfifo(conf.folder / "fifo")
    for name, place, words in [
        ("none", "main.conf:2:1", "No such file"),
        ("loop", "loop:1:1", "cycle"),
        ("open", "open:1:1", "no closing }"),
        ("fifo", "main.conf:2:1", "FIFO"),
        (".", "main.conf:2:1", "folder"),
    ]:
        assert re.match(f"{place}: .*{words}", conf.error(f"{LISTENER}include {name}"))


@pytest.mark.parametrize("directive, good, bad, place", [
    ("deny file:list", "10.0.0.0/8 ::1 # two", "10.0.0.256", "list:3:1"),
    ("route sni-map=list", "*.Example.com. b:1 # one", "a.example nowhere", "list:3:11"),
])
def test_a_list_may_come_from_windows_and_has_its_own_locations(conf, directive, good, bad, place):
    text = LISTENER.replace("}", f"; {directive} }}")
    conf.write("list", f"\ufeff{good}\r\n\r\n")
    assert directive.replace("list", f"{conf.folder}/list") in conf.printed(text)
    conf.write("list", f"\ufeff{good}\r\n\r\n{bad}")
    assert conf.error(text).startswith(f"{place}: ")


def test_a_missing_folder_is_an_error(conf):
    errors = conf.errors("pid-file no/p; listen a { bind :1; to b:2; mirror pipe no/m }")
    assert ["folder does not exist" in error for error in errors] == [True, True]


def test_mirrors_that_reach_one_file_by_two_paths_share_it(conf):
    (conf.folder / "link").symlink_to(".")
    printed = conf.printed("listen a { bind :1; to b:2; mirror file m; mirror file link/m }")
    assert re.findall(r"mirror file (\S+)", printed) == [f"{conf.folder}/m"] * 2


def test_the_mirror_flag_takes_a_fifo_for_a_pipe(folder):
    os.mkfifo(folder / "fifo")
    for name, kind in [("fifo", "pipe"), ("new", "file")]:
        done = run("-T", "--listen", ":1", "--to", "b:2", "--mirror", name, cwd=folder)
        assert f"mirror {kind} {folder.resolve()}/{name} format=pcapng" in done.stdout
