"""Installing with meson, from the build under test and from a clone."""

import json
import shutil

import pytest

from harness.build import BUILD, SOURCE, sanitized
from harness.services import run
from harness.streams import MIB, payload, transfer


def test_install_gives_a_working_program_and_its_manual(folder, spliced, addresses, peers):
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder / "root")
    installed = {path.name: path for path in (folder / "root").rglob("*") if path.is_file()}
    assert "load" not in installed
    links = [str(path) for path in (folder / "root").rglob("*")
             if path.match("wireshark/extcap/spliced-extcap")]
    assert sorted("/libexec/" in path for path in links) == [False, True], "old and new Wireshark"
    pages = [source.stem for source in (SOURCE / "docs").rglob("*.[58].md")]
    assert "spliced.8" in pages
    for page in pages:
        assert installed[page].parent.name == "man" + page[-1]
        assert ".SH NAME" in installed[page].read_text()

    address = addresses.new()
    spliced.start(args=["--listen", address, "--to", peers.echo_server().address],
                  program=installed["spliced"])
    client = peers.connect(address)
    client.sendall(b"x")
    assert client.recv(1) == b"x"


@pytest.mark.timeout(400)
def test_a_clone_installs_and_relays(folder, spliced, addresses, peers, monkeypatch):
    if sanitized():
        pytest.skip("this makes its own build, so the plain run covers it")
    if not (SOURCE / ".git").exists():
        pytest.skip("the source is not a git checkout")
    # The checkout may belong to another user.
    (folder / "gitconfig").write_text("[safe]\ndirectory = *\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
    monkeypatch.chdir(folder)
    clone, prefix = folder / "clone", folder / "prefix"
    run("git", "clone", SOURCE.as_uri(), clone)
    run("meson", "setup", clone / "build", clone, f"--prefix={prefix}", "--buildtype=plain",
        "-Dtests=disabled")
    run("meson", "install", "-C", clone / "build", timeout=300)

    conf = prefix / "etc/spliced/spliced.conf"
    assert conf.read_text() == (clone / "conf/spliced.conf").read_text()
    unit = (prefix / "lib/systemd/system/spliced.service").read_text().splitlines()
    assert f'ExecStart="{prefix}/sbin/spliced" -c "{conf}"' in unit
    assert f'ExecReload="{prefix}/bin/splicectl" reload' in unit

    address, server, control = addresses.new(), peers.listen(), folder / "installed.sock"
    edited = f"control {control}\nlisten a {{ bind {address}; to {server.address} }}\n"
    conf.write_text(edited)
    run("meson", "install", "-C", clone / "build")
    assert conf.read_text() == edited
    shutil.rmtree(clone)

    spliced.start(args=["-c", str(conf)], program=prefix / "sbin/spliced")
    client = peers.connect(address)
    transfer(client, server.accept(), payload(MIB))
    status = json.loads(run(prefix / "bin/splicectl", "-s", control, "--json", "status"))
    assert status["connections"] == 1
