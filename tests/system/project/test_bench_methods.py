"""./run bench methods: that it runs, checks its bytes and counts rightly. No speed is judged."""

import json
import os
import random
import subprocess
import sys

import pytest

from harness.build import BUILD, SOURCE, built

PERIOD = 4099


@pytest.fixture(scope="module")
def transfer():
    return built("bench/methods/transfer")


def python(*words):
    done = subprocess.run([sys.executable, "-B", *words], capture_output=True, text=True,
                          timeout=100, env={**os.environ, "PYTHONPATH": str(SOURCE / "bench")})
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.usefixtures("pipe_quota", "transfer")
def test_every_method_is_measured_or_says_why_not(folder):
    printed = python("-m", "methods", "--build", BUILD, "--rounds=1", "--seconds=0.002",
                     "--json", folder / "json")
    results = json.loads((folder / "json").read_text())
    assert (len(results["file"]), len(results["socket"])) == (7 * 4, 3 * 10)
    for row in results["file"] + results["socket"]:
        if row["unavailable"]:
            assert row["method"] in ("MSG_ZEROCOPY", "io_uring")
            assert f"unavailable: {row['unavailable']}" in printed
            continue
        figures = {name: spread["median"] for name, spread in row["figures"].items()}
        assert min(figures.values()) > 0
        if row["method"] == "MSG_ZEROCOPY":  # loopback always copies
            assert figures["copied_share"] == 1
            assert "COPIED: 100%" in printed
        if row["size"] == 1024:  # epoll_wait, in and out; tee and its discarding
            assert figures["wake_ups_per_message"] == 1
            assert figures["calls_per_gib"] / 2**20 == pytest.approx(
                5 if row["method"] == "splice+tee" else 3)
    assert len(results["copy_to_sendfile"]) == 6
    assert len(results["break_even"]["splice_to_copy"]) == 9
    assert "Break-even, above which" in printed


def test_the_receiver_notices_one_wrong_bit(transfer, folder):
    content = bytearray(random.Random(0).randbytes(PERIOD) * 4)
    content[2 * PERIOD + 7] ^= 1
    (folder / "file").write_bytes(content)
    cpu = min(os.sched_getaffinity(0))
    words = [transfer, "file", "sendfile", 65536, folder / "file", PERIOD, 1000, cpu, cpu]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout) == (1, "")
    assert "wrong bytes arrived" in done.stderr


@pytest.mark.parametrize("ratios, expected", [
    ({1000: 1.2, 4000: 0.8}, 2000),
    ({500: 0.9, 1000: 1.2, 4000: 0.8}, 2000),
    ({1000: 0.9, 4000: 0.8}, 1000),
    ({1000: 0.9, 4000: 1.1}, None),
])
def test_break_even_is_the_last_crossing(ratios, expected):
    code = f"from methods.findings import crossing; print(crossing({ratios}))"
    assert python("-c", code) == f"{expected}\n"
