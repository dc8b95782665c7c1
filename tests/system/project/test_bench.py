"""./run bench and its load generator: they check their bytes and count rightly."""

import json
import os
import re
import socket
import sys
import threading
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from harness.addresses import parse, port_of
from harness.build import BUILD, SOURCE, built, tool
from harness.services import attempt, run

SIZES = ["--request=100", "--response=300000"]


@pytest.fixture(scope="module")
def load():
    return built("bench/load")


def pump(source, target, offset=None, fault=None):
    """Relays a stream.

    `fault` gets the 4096 bytes at the offset. It returns the bytes to send instead, or None to end
    the stream.
    """
    with suppress(OSError):
        passed = 0
        while passed != offset and (data := source.recv(offset - passed if fault else 65536)):
            target.sendall(data)
            passed += len(data)
        if passed == offset and (data := fault(source.recv(4096, socket.MSG_WAITALL))) is not None:
            target.sendall(data)
            pump(source, target)
        target.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def through_fault(load, services, addresses, peers):
    """Runs the load generator through a relay that tampers with the answers at an offset."""
    address = addresses.new()
    server = services.start([str(load), "server", f"--port={port_of(address)}", *SIZES])
    server.log.wait_for(r"^\d+$")

    def start(offset=None, fault=None, timeout=20):
        def relay(client):
            client.settimeout(None)
            with socket.create_connection(parse(address)[1]) as upstream:
                requests = threading.Thread(target=pump, args=(client, upstream))
                requests.start()
                pump(upstream, client, offset, fault)
                requests.join()

        port = port_of(peers.serve(relay).address)
        return attempt(load, "client", f"--port={port}", "--seconds=0", f"--timeout={timeout}",
                       *SIZES)

    return start


def test_load_listens_on_a_port_whose_last_connection_lingers(load, services, addresses):
    port = addresses.port()
    with socket.create_server(("127.0.0.1", port)) as listener:
        with socket.create_connection(("127.0.0.1", port)):
            listener.accept()[0].close()
    services.start([str(load), "server", f"--port={port}", *SIZES]).log.wait_for(f"^{port}$")


def test_load_counts_a_whole_stream(through_fault):
    client = through_fault()
    assert client.returncode == 0, client.stderr
    counted = json.loads(client.stdout.splitlines()[-1])
    assert (counted["exchanges"], counted["bytes"]) == (1, 300100)
    assert 0 < counted["p50_ns"] == counted["p99_ns"] <= counted["elapsed_ns"] * 1.01


# The warm-up takes the first 300,000 bytes, and the measured answer the next.
@pytest.mark.parametrize("fault, complaint", [
    (lambda data: bytes([data[0] ^ 1]) + data[1:], "corrupted at offset 400000"),
    (lambda data: b"", "corrupted at offset 40000"),
    (lambda data: data * 2, "corrupted at offset 40409"),
    (lambda data: None, "cut after 400000 of 600000 bytes"),
], ids=["flipped", "dropped", "repeated", "cut"])
def test_load_detects_a_damaged_stream(through_fault, fault, complaint):
    client = through_fault(400000, fault)
    assert client.returncode == 1
    assert complaint in client.stderr
    assert "exchanges" not in client.stdout


def test_load_fails_on_a_missing_last_byte(through_fault):
    client = through_fault(600000 - 4096, lambda data: data[:-1], timeout=0.3)
    assert client.returncode == 1
    assert "stalled" in client.stderr


@pytest.mark.usefixtures("namespace")  # skips if the benchmark could not make its own namespace
def test_bench_of_checks_sees_them_run_only_when_asked(load):
    bench = attempt(sys.executable, SOURCE / "bench/main.py", "checks", "--build", BUILD,
                    "--rounds=1", "--seconds=0.5", "--servers=20", "--interval=0.2")
    assert bench.returncode == 0, bench.stderr
    without, apart, together = re.search(r"checks a second(.*)", bench.stdout)[1].split()
    assert float(without) == 0 < min(float(apart), float(together))


def test_bench_of_upgrades_sees_the_pause_from_both_sides(load):
    bench = attempt(sys.executable, SOURCE / "bench/main.py", "upgrade", "--build", BUILD,
                    "--rounds=1", "--seconds=0.4", "--connections=20", "--busy=2")
    assert bench.returncode == 0, bench.stderr
    seen, own = (float(re.search(rf"^{row} +\S+ +(\S+)$", bench.stdout, re.MULTILINE)[1])
                 for row in ("longest gap, upgrade", "daemon's pause_seconds"))
    assert min(seen, own) > 0
    assert f"{'pass' if seen < 100 else 'MISS'}: the clients' worst pause is {seen}" in bench.stdout


@pytest.mark.usefixtures("namespace")
def test_bench_of_the_mirror_sees_what_each_capture_got(load):
    if os.geteuid() != 0:
        pytest.skip("veth needs root")
    tool("tcpdump")
    said = run(sys.executable, SOURCE / "bench/main.py", "mirror", "--build", BUILD, "--rounds=1",
               "--seconds=0.1", "--rates=80")
    shares = dict(re.findall(r"^(tcpdump|spliced) +\d+ +(\d+)%", said, re.MULTILINE))
    assert int(shares["tcpdump"]) > 0 < int(shares["spliced"])


def test_load_on_a_schedule_does_fixed_work(load, services, addresses):
    port = f"--port={addresses.port()}"
    services.start([str(load), "server", port, "--second-response=999"]).log.wait_for(r"^\d+$")
    client = attempt(load, "client", port, "--second=1", "--response=999", "--connections=3",
                     "--interval=0.01", "--seconds=0.055")
    assert client.returncode == 0, client.stderr
    counted = json.loads(client.stdout.splitlines()[-1])
    assert (counted["exchanges"], counted["bytes"]) == (15, 15 * (64 + 999))
    assert counted["elapsed_ns"] > 46e6  # the last of 15 turns, a third of an interval apart


@pytest.fixture
def bench(load, folder):
    """Runs one very short round, and returns the process and the saved results by workload."""
    def start(*options, build=BUILD):
        done = attempt(sys.executable, SOURCE / "bench/main.py", "--build", build, "--rounds=1",
                       "--seconds=0.01", "--json", folder / "json", *options,
                       env={**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin"})
        assert (folder / "json").exists(), done.stderr
        results = json.loads((folder / "json").read_text())["results"]
        return done, {result["workload"]["name"]: result for result in results}

    return start


@pytest.mark.parametrize("workload, verdicts", [
    ("bulk-1", 4), ("ping-pong", 3), ("connect", 1), ("server-closes", 1), ("mixed", 2),
    ("tls-bulk", 1), ("tls-handshakes", 1)])
def test_bench_reports_every_contender(bench, workload, verdicts):
    for peer in ("haproxy", "nginx"):
        tool(peer)
    done, results = bench("--workload", workload, "--no-calls")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"^(pass|MISS): spliced", done.stdout, re.MULTILINE)) == verdicts
    result = results[workload]
    assert result["left_out"].keys() <= {"go", "spliced-kernel"}
    assert ({row["contender"] for row in result["rows"]} | result["left_out"].keys()
            == set(result["workload"]["contenders"]))
    ratios = {row["contender"]: row["ratio"]["median"] for row in result["rows"] if row["ratio"]}
    peers = [ratio for name, ratio in ratios.items() if not name.startswith("spliced")]
    assert min(peers) == ratios[result["best_peer"]] == 1
    assert result["verdicts"][0]["met"] == (ratios["spliced"] <= result["workload"]["target"])


@pytest.mark.usefixtures("namespace")
@pytest.mark.parametrize("network", ["loopback", "veth", "rps"])
def test_bench_times_paced_streams_and_counts_calls(bench, network):
    if network != "loopback" and os.geteuid() != 0:
        pytest.skip("veth needs root")
    done, results = bench("--workload=paced,round-trip", "--only=direct,spliced",
                          "--network", network, *["--seconds=0.1"] * (network == "rps"))
    assert done.returncode == 0, done.stderr
    assert [row["contender"] for row in results["paced"]["rows"]] == ["direct", "spliced"]
    for row in results["paced"]["rows"]:
        assert 0 < row["figures"]["p50_ns"]["median"] <= row["figures"]["max_ns"]["median"] * 1.01
    if "not counted" not in done.stdout:
        # A read and a write each way, at the least.
        assert results["round-trip"]["rows"][1]["figures"]["system_calls"]["median"] >= 3


@pytest.mark.parametrize("script, outcome, status", [
    ('echo "no such directive" >&2; exit 1', "left_out", 0),
    ('[ "$3" = -t ]', "failed", 1),
], ids=["refused", "crashed"])
def test_bench_goes_on_without_a_contender(bench, load, folder, script, outcome, status):
    (folder / "bench").symlink_to(load.parent)
    (folder / "spliced").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "spliced").chmod(0o755)
    done, results = bench("--workload=ping-pong", "--only=direct,spliced", "--no-calls",
                          build=folder)
    assert done.returncode == status
    assert list(results["ping-pong"][outcome]) == ["spliced"]
    assert [row["contender"] for row in results["ping-pong"]["rows"]] == ["direct"]
    assert not results["ping-pong"]["verdicts"]


def test_bench_compares_cpu_with_a_baseline_build(bench, folder):
    refused = attempt(sys.executable, SOURCE / "bench/main.py", "--baseline", folder)
    assert refused.returncode == 2 and f"no program {folder}/spliced" in refused.stderr

    (folder / "spliced").write_text(
        f'#!/bin/sh\necho >>"{folder}/starts"\nexec "{BUILD}/spliced" "$@"\n')
    (folder / "spliced").chmod(0o755)
    done, results = bench("--workload=ping-pong", "--only=spliced", "--no-calls", "--rounds=6",
                          "--baseline", folder)
    assert done.returncode == 0, done.stderr
    assert [row["contender"] for row in results["ping-pong"]["rows"]] == ["spliced", "baseline"]
    assert (folder / "starts").read_text() == "\n" * 6
    assert re.search(r"^ping-pong +[\d.]+x +[\d.]+-[\d.]+ +\w", done.stdout, re.MULTILINE)

    # Real timings are noise, so the verdicts are checked on a saved run with known costs.
    saved = json.loads((folder / "json").read_text())
    current, baseline = (row["figures"]["proxy_cpu_ns"] for row in saved["results"][0]["rows"])
    baseline["rounds"] = [100] * 6
    for current["rounds"], expected in [
            ([103, 104, 105, 105, 106, 107], "1.050x | 1.030-1.070 | YES"),
            ([101, 104, 105, 105, 106, 107], "1.050x | 1.010-1.070 | within noise"),
            ([90, 99, 100, 100, 101, 101], "1.000x | 0.900-1.010 | no"),
            ([150] * 5, "1.500x | - | too few rounds")]:
        (folder / "json").write_text(json.dumps(saved))
        run(sys.executable, SOURCE / "bench/main.py", "--from", folder / "json",
            "--markdown", folder / "tables")
        assert f"| ping-pong | {expected} |" in (folder / "tables").read_text()


def test_bench_takes_ratios_round_by_round_and_redraws_a_saved_run(folder):
    run(sys.executable, "-B", "-c", f"""
import pathlib, sys
sys.path.insert(0, "{SOURCE}/bench")
import catalog, summary
costs = dict(haproxy=[50, 5, 70], nginx=[10, 20, 40], spliced=[9, 30, 32])
result = summary.Result(next(each for each in catalog.WORKLOADS if each.name == "ping-pong"), [
    summary.make_row(name, [dict(proxy_cpu_ns=cost * 1000) for cost in rounds], None)
    for name, rounds in costs.items()])
summary.judge(result)
summary.save(summary.Run(dict(network="loopback"), [result]), pathlib.Path("{folder}/json"))
""")
    run(sys.executable, SOURCE / "bench/main.py", "--from", folder / "json",
        "--markdown", folder / "tables", "--chart", folder / "chart")
    # The ratio of the medians would be 1.5.
    tables = (folder / "tables").read_text()
    assert "| nginx | 0.90x (0.85-1.20) | ≤ 0.97x | 0.9x | pass |" in tables
    bars = ElementTree.parse(folder / "chart").findall(".//{*}rect")
    widths = [float(bar.get("width")) for bar in bars]
    assert [round(50 * width / widths[0]) for width in widths] == [50, 20, 30]


def test_bench_bounds_a_median_as_the_sign_test_does():
    said = run(sys.executable, "-B", "-c", f"""
import sys
sys.path.insert(0, "{SOURCE}/bench")
import summary
print(*(summary.spread(list(range(count, 0, -1))).bounds() for count in (5, 6, 20, 100)))""")
    assert said.strip() == "None (1, 6) (6, 15) (40, 61)"
