"""A short run of the soak test."""

import re
import subprocess
import sys

from harness.build import SOURCE


def test_a_short_soak_finds_no_fault():
    soak = subprocess.run([sys.executable, SOURCE / "tests/soak/main.py", "--seconds=6"],
                          stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert soak.returncode == 0, soak.stdout + soak.stderr
    for figure in ("bytes verified by clients", "bytes verified by servers", "injected: upgrade",
                   "datagrams verified by clients", "datagrams verified by servers"):
        assert re.search(rf"^{figure} +[1-9]", soak.stdout, re.MULTILINE), soak.stdout
