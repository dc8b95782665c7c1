"""./run bench short counts rightly, and judges a whole period of TIME_WAIT."""

import json
import os
import sys

import pytest

from harness.addresses import port_of
from harness.build import BUILD, SOURCE, built
from harness.services import attempt, run


@pytest.mark.usefixtures("namespace")
@pytest.mark.skipif(os.geteuid() != 0, reason="veth needs root")
def test_each_connection_leaves_a_port_of_the_proxys_in_time_wait(folder):
    built("bench/load")
    bench = attempt(sys.executable, SOURCE / "bench/main.py", "short", "--build", BUILD,
                    "--seconds=1", "--connections=1", "--only=spliced", "--json", folder / "json")
    assert bench.returncode == 0, bench.stderr
    assert "must outlast TIME_WAIT" in bench.stdout and "pass" not in bench.stdout
    second, = json.loads((folder / "json").read_text())["spliced"]["seconds"]
    assert second["answered"] > 0 == second["failed"]
    assert second["time_wait"] > 0


def test_a_client_that_gets_no_answer_counts_as_failed(namespace):
    port = port_of(namespace.peers.serve(lambda client: None).address)
    counts = json.loads(run(*namespace.prefix, built("bench/load"), "short", f"--port={port}",
                            "--first-source=127.1.0.1", "--seconds=0.3", "--interval=0.3",
                            "--timeout=0.1"))
    assert counts["failed"] > 0 == counts["answered"]


def test_the_burst_when_ports_come_free_counts_once_in_the_sustained_rate():
    script = """from short import Result, Second
print(Result([Second(6000 * (at % 60 == 0), 0, 0, 0) for at in range(75)]).sustained_rate())"""
    assert float(attempt(sys.executable, "-c", script, cwd=SOURCE / "bench").stdout) == 100
