"""The systemd units, as the build makes them, judged by systemd's own tools."""

import re
import subprocess

import pytest

from harness.build import BUILD, SOURCE, program, sanitized, tool
from harness.services import run


@pytest.fixture
def unit(folder):
    """The built unit, pointed at the built programs, since systemd checks that they exist."""
    if sanitized():
        pytest.skip("the unit is the same in the plain build")
    text = (BUILD / "conf/spliced.service").read_text()
    text = re.sub(r'="[^"]*/(spliced|splicectl)"', lambda found: f'="{program(found[1])}"', text)
    (folder / "spliced.service").write_text(text)
    return folder / "spliced.service"


def test_systemd_finds_no_fault_in_the_units(unit):
    result = subprocess.run([tool("systemd-analyze"), "verify", "--man=no", unit,
                             SOURCE / "conf/systemd/spliced.socket"],
                            capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    # An unknown setting only warns. So may the machine's own units, which are not our concern.
    assert "spliced" not in result.stderr


def test_exposure_is_low(unit):
    report = run("systemd-analyze", "security", "--offline=true", unit)
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", report)[1]) <= 2.0, report


def test_systemd_waits_out_the_drain(unit):
    conf = run(program(), "-T", "-c", SOURCE / "conf/spliced.conf")
    drain = re.search(r"^drain-timeout (\d+)s$", conf, re.M)[1]
    stop = re.search(r"^TimeoutStopSec=(\d+)s$", unit.read_text(), re.M)[1]
    assert int(stop) > int(drain)
