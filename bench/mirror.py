"""Compares `mirror file` with tcpdump, on downloads that spliced relays across veth at fixed rates.
Each captures the clients' side to a file, has a buffer of 16 MiB, and may use either core. The
added CPU is that of the proxy, the load and the capture together, less that of a run without a
capture: the kernel copies packets for tcpdump in the sender's time."""

import argparse
import json
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import machine
import measurement
import network
import report
import summary
from catalog import BASELINE, GIB, MIB, SUBJECT, Contender, Workload, baseline_contender, spliced
from measurement import TIMEOUT, BenchError, Figures, Measurement, Setup, add_options, read_line

CONNECTIONS = 4
WRITER_TARGET = 0.75  # of the baseline's CPU time for each GiB
NO_CAPTURE = spliced("none")
TCPDUMP = spliced("tcpdump")
MIRROR = spliced(SUBJECT, 'mirror file "$folder/capture"')
Rounds = dict[str, list[Figures]]


def workload_at(rate: int) -> Workload:
    return Workload(f"{rate} MiB/s", "", CONNECTIONS, 64, MIB, depth=2, bulk=True,
                    interval=CONNECTIONS / rate)


class CaptureMeasurement(Measurement):
    def start_tcpdump(self, port: int, cpus: set[int]) -> int:
        process = self.start(["tcpdump", "-i", "near", "-B", "16384", "-Z", "root", "-w",
                              str(self.folder / "capture"), f"tcp port {port}"], *cpus)
        deadline = time.monotonic() + TIMEOUT
        while "listening on" not in (self.folder / "log").read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError("tcpdump did not start")
            time.sleep(0.005)
        return process.pid

    def warm_page_cache(self) -> None:
        """A virtual machine returns free memory to its host. Getting it back costs several times as
        much as a capture, so use and free the memory that the capture will need."""
        megabytes = self.setup.seconds * CONNECTIONS / self.workload.interval
        with tempfile.TemporaryFile(dir=self.folder) as scratch:
            for _ in range(round(megabytes * 1.25)):
                scratch.write(bytes(MIB))

    def settled_size(self) -> int:
        """The capture's size, once what was in the buffer has been written."""
        path = self.folder / "capture"
        size = -1
        while path.exists() and size != (size := path.stat().st_size):
            time.sleep(0.05)
        return max(size, 0)

    def measure(self, contender: Contender) -> Figures:
        cpus = {self.setup.proxy_cpu, self.setup.load_cpu}
        server = self.start_load("server", self.workload, True, host=self.setup.network.far)
        port = self.start_proxy(contender, int(read_line(server)))
        assert self.proxy
        tcpdump = [self.start_tcpdump(port, cpus)] if contender is TCPDUMP else []
        client = self.start_client(self.workload, port, None)
        read_line(client)
        writers = machine.threads(self.proxy, "mirror")
        for writer in writers:
            os.sched_setaffinity(writer, cpus)
        processes = [self.proxy, server.pid, client.pid, *tcpdump]

        def counters() -> list[int]:
            return [self.settled_size(), machine.cpu_ns(processes),
                    machine.cpu_ns(tcpdump) + machine.threads_cpu_ns(writers)]

        self.warm_page_cache()
        before = counters()
        print(file=client.stdin, flush=True)
        result = json.loads(read_line(client))
        written, total_ns, writer_ns = (end - start for start, end in zip(before, counters()))
        return {"share": min(written / result["bytes"], 1),
                "rate": result["bytes"] / MIB * 1e9 / result["elapsed_ns"],
                "total_ms": total_ns / 1e6 / (result["bytes"] / GIB),
                "writer_ms": writer_ns / 1e6 / (max(written, 1) / GIB)}


def column(rounds: Rounds, name: str, figure: str) -> list[float]:
    return [each[figure] for each in rounds[name]]


def table(title: str, rounds: Rounds) -> list[str]:
    grid = [[title, "relayed, MiB/s", "captured", "added CPU, ms/GiB relayed",
             "writer's CPU, ms/GiB captured"]]
    for name in [each for each in rounds if each != NO_CAPTURE.name]:
        added = [total - base for total, base in zip(column(rounds, name, "total_ms"),
                                                     column(rounds, NO_CAPTURE.name, "total_ms"))]
        grid.append([name, f"{median(column(rounds, name, 'rate')):.0f}",
                     f"{median(column(rounds, name, 'share')):.0%}", f"{median(added):.0f}",
                     f"{median(column(rounds, name, 'writer_ms')):.0f}"])
    return report.align(grid)


def verdicts(rounds: Rounds) -> list[str]:
    # Whole percents, because the files' sizes include framing.
    ours, theirs = (round(100 * median(column(rounds, name, "share")))
                    for name in (SUBJECT, TCPDUMP.name))
    found = [f"{'pass' if ours >= theirs else 'MISS'}: {SUBJECT} captured {ours}%, and tcpdump "
             f"{theirs}%"]
    if BASELINE in rounds:
        ratio = summary.spread([new / old for new, old in zip(
            column(rounds, SUBJECT, "writer_ms"), column(rounds, BASELINE, "writer_ms"))])
        found.append(f"{'pass' if ratio.median <= WRITER_TARGET else 'MISS'}: the writer had "
                     f"{report.ratio_cell(ratio)} the baseline's CPU; the target is at most "
                     f"{WRITER_TARGET}x")
    return found


def read_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench mirror", description=__doc__)
    add_options(parser, rounds=5, seconds=0.5)
    parser.add_argument("--rates", type=int, nargs="+", default=[100, 250, 500, 1000], metavar="N",
                        help="in MiB/s (100 250 500 1000)")
    parser.add_argument("--baseline", type=Path, metavar="FOLDER",
                        help="also measure the spliced in this build folder")
    options = parser.parse_args(arguments)
    if min(options.rounds, *options.rates) < 1 or not options.seconds > 0:
        parser.error("--rounds, --seconds and --rates must be above 0")
    if not shutil.which("tcpdump"):
        parser.error("tcpdump is not installed")
    return options


def main(arguments: list[str]) -> None:
    options = read_options(arguments)
    if os.geteuid() != 0 or not machine.enter_private_network(tuned=False):
        raise BenchError("this needs root, and the right to make namespaces")
    contenders = [NO_CAPTURE, TCPDUMP, MIRROR]
    if options.baseline:
        contenders.append(baseline_contender(MIRROR, options.baseline.resolve()))
    setup = Setup(options.build.resolve(), *machine.choose_cores(), options.seconds)
    with network.veth(tuned=False) as path:
        for workload in map(workload_at, options.rates):
            rounds: Rounds = {each.name: [] for each in contenders}
            for number in range(options.rounds):
                for each in contenders[::-1 if number % 2 else 1]:
                    rounds[each.name].append(measurement.run(
                        replace(setup, network=path), workload, each, CaptureMeasurement))
            print(*table(workload.name, rounds), *verdicts(rounds), "", sep="\n", flush=True)
