"""The tap as a capture interface, through a real tshark."""

import os
import shutil
import signal
import subprocess

import pytest

from harness import build
from harness.capture import lossless
from harness.control import Control
from harness.streams import transfer
from harness.wait import MAX_WAIT, wait_until


@pytest.fixture
def tshark(folder, site):
    """Starts a tshark that finds our extcap, and then kills it."""
    # tshark heeds WIRESHARK_EXTCAP_DIR only for an ordinary user.
    user = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
    site.start(user=user.get("user"))
    (folder / "extcap").mkdir()
    (folder / "extcap/spliced-extcap").symlink_to(shutil.copy(build.program("splicectl"), folder))
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder),
                   "WIRESHARK_EXTCAP_DIR": str(folder / "extcap")}
    started = []

    def start(*args, **settings):
        settings["socket"] = site.control
        options = [f"-oextcap.spliced.{name}:{value}" for name, value in settings.items()]
        started.append(subprocess.Popen(
            [build.tool("tshark"), "-n", *options, *map(str, args)], env=environment, text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **user))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.communicate()


def wait_for_taps(site, filters):
    wait_until(lambda: [tap["filter"] for tap in Control(site.daemon).status()["taps"]] == filters,
               f"the taps to be {filters}")


def test_tshark_lists_the_interface(tshark):
    listed, _ = tshark("-D").communicate(timeout=MAX_WAIT)
    assert ". spliced (Connections through spliced)\n" in listed


def test_tshark_captures_with_the_interfaces_settings(tshark, site, folder):
    ignored, chosen = site.connect(), site.connect()
    running = tshark("-ispliced", "-w", folder / "capture", "-P", "-l", id=2, port=6379)
    wait_for_taps(site, ["id=2"])
    transfer(ignored, ignored, b"other")
    transfer(chosen, chosen, b"*1\r\n$4\r\nPING\r\n")
    assert "RESP" in [running.stdout.readline() for _ in range(5)][3]
    running.send_signal(signal.SIGINT)
    _, errors = running.communicate(timeout=MAX_WAIT)
    assert running.returncode == 0 and "splicectl" not in errors, errors
    wait_for_taps(site, [])
    [flow] = lossless(folder / "capture")
    assert (flow.opened["id"], flow.streams["client"].data) == ("2", b"*1\r\n$4\r\nPING\r\n")


@pytest.mark.parametrize("args, settings, reason", [
    ([], {"listener": "typo"}, "not the name of a listener"),
    (["-f", "port 80"], {}, "takes no capture filter"),
])
def test_tshark_shows_a_refusal(tshark, args, settings, reason):
    _, errors = tshark("-ispliced", *args, **settings).communicate(timeout=MAX_WAIT)
    assert reason in errors
