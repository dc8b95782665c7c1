"""./run bench udp and its load generator: they check each datagram, and count and judge loss."""

import json
import os
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.build import BUILD, SOURCE, built, tool
from harness.services import attempt, run
from harness.strace import Trace

# A warm-up of one burst of 4, and then a measured one.
TWO_BURSTS = ["one-way", "--window=4", "--burst=4", "--request=200"]


def bound():
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind(("127.0.0.1", 0))
    made.settimeout(20)
    return made


def through(relay, *options):
    """Runs the load through `relay`, which gets the proxy's socket and the server's address."""
    with bound() as proxy, bound() as server, ThreadPoolExecutor() as threads:
        relaying = threads.submit(relay, proxy, server.getsockname())
        done = subprocess.run(
            [built("bench/load"), *options, f"--port={proxy.getsockname()[1]}", "--seconds=0",
             f"--listener={server.fileno()}", "--loss-timeout=20"], pass_fds=[server.fileno()],
            input="", capture_output=True, text=True, timeout=60)
        return done, relaying.result()


def second_burst(fault):
    def relay(proxy, server):
        for change in (list, fault):
            for datagram in change([proxy.recv(65536) for _ in range(4)]):
                proxy.sendto(datagram, server)

    return relay


@pytest.mark.parametrize("offload", [0, 1])
def test_load_counts_a_missing_datagram_as_lost(offload):
    done, _ = through(second_burst(lambda burst: burst[1:]), *TWO_BURSTS, f"--offload={offload}")
    assert done.returncode == 0, done.stderr
    counted = json.loads(done.stdout.splitlines()[-1])
    assert (counted["datagrams_sent"], counted["exchanges"], counted["bytes"]) == (4, 3, 600)


@pytest.mark.parametrize("fault, complaint", [
    (lambda burst: [burst[0][:-1]], "200 bytes arrived with 199"),
    (lambda burst: [burst[0] + burst[1]], "200 bytes arrived with 400"),
    (lambda burst: [burst[0][:-1] + bytes([burst[0][-1] ^ 1])], "corrupted"),
    (lambda burst: [burst[0], burst[0]], "datagram 4 arrived after 4"),
    (lambda burst: [burst[1], burst[0]], "datagram 4 arrived after 5"),
], ids=["cut", "merged", "flipped", "doubled", "reordered"])
def test_load_detects_a_damaged_datagram(fault, complaint):
    done, _ = through(second_burst(fault), *TWO_BURSTS)
    assert done.returncode == 1
    assert complaint in done.stderr


@pytest.mark.parametrize("new_ports", [0, 1])
def test_load_changes_its_port_only_when_asked(new_ports):
    def relay(proxy, server):
        clients = set()
        with bound() as upstream:
            for _ in range(2 * 3):
                query, client = proxy.recvfrom(65536)
                clients.add(client)
                upstream.sendto(query, server)
                proxy.sendto(upstream.recv(65536), client)
        return clients

    done, clients = through(relay, "queries", "--connections=3", f"--reconnect={new_ports}")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["exchanges"] == 2 * 3
    assert (len(clients) > 3) == bool(new_ports)


def bench(build, *options):
    return attempt(sys.executable, SOURCE / "bench/main.py", "udp", "--build", build, "--rounds=1",
                   "--seconds=0.005", "--no-calls", *options,
                   env={**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin"})


@pytest.mark.usefixtures("namespace")
@pytest.mark.parametrize("workload, network, contenders", [
    ("dns", "loopback", ["nginx-tuned", "spliced", "spliced-request"]),
    ("dns-new-port", "loopback", ["nginx-requests-multi", "spliced"]),
    ("flood", "loopback", ["nginx-multi", "spliced", "spliced-coalesce"]),
    ("bulk-gso", "veth", ["nginx-multi", "spliced"])])
def test_bench_measures_spliced_beside_nginx(folder, workload, network, contenders):
    if network == "veth" and os.geteuid() != 0:
        pytest.skip("veth needs root")
    tool("nginx")
    built("bench/load")
    done = bench(BUILD, "--workload", workload, "--network", network,
                 "--only", ",".join(contenders), "--json", folder / "json")
    assert done.returncode == 0, done.stderr
    result, = json.loads((folder / "json").read_text())["results"]
    assert [row["contender"] for row in result["rows"]] == contenders, done.stdout
    assert result["verdicts"][0]["against"] == contenders[0]
    assert all(0 <= row["figures"]["loss"]["median"] < 1 for row in result["rows"])


@pytest.mark.usefixtures("namespace")
def test_bench_waits_for_a_proxy_that_is_slow_to_bind(folder):
    slowly = [*Trace(folder).prefix, "-D", "-etrace=bind", "-einject=bind:delay_exit=100ms"]
    (folder / "bench").symlink_to(built("bench/load").parent)
    (folder / "spliced").write_text(
        f'#!/bin/sh\nASAN_OPTIONS=detect_leaks=0 exec {shlex.join(map(str, slowly))} '
        f'{BUILD}/spliced "$@"\n')
    (folder / "spliced").chmod(0o755)
    done = bench(folder, "--workload=flood", "--network=loopback", "--only=spliced")
    assert done.returncode == 0, done.stderr
    result, = json.loads((folder / "bench-udp.json").read_text())["results"]
    assert [row["contender"] for row in result["rows"]] == ["spliced"]


def test_a_row_passes_only_with_no_more_loss_than_nginx():
    table = run(sys.executable, "-B", "-c", f"""
import sys
sys.path.insert(0, "{SOURCE}/bench")
import catalog, report, summary
rows = [("nginx", 100, [0, 0, 0.003]), ("spliced", 70, [0.003, 0, 0]),
        ("spliced-coalesce", 30, [0, 0.006, 0])]
result = summary.Result(catalog.flood(1000), [
    summary.make_row(name, [dict(proxy_cpu_ns=cost, loss=loss) for loss in losses], None)
    for name, cost, losses in rows])
summary.judge(result)
print(report.markdown(summary.Run(dict(), [result])))""")
    assert "| 0.70x (0.70-0.70) | 0.1% | 0.1% | ≤ 0.8x | - | pass |" in table
    assert "| 0.30x (0.30-0.30) | 0.2% | 0.1% | ≤ 0.8x | 0.4x | miss |" in table
    assert "the aim of 0.4x is not met" in table
