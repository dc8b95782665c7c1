"""Compares spliced with other proxies. The proxy has one thread on one core, and the load generator
runs on another. Each short round measures every contender once, so that drift in the machine's
speed affects all alike. The exit status is 1 if a measurement fails or a byte arrives wrong. A
missed target is only reported."""

import argparse
import os
import signal
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import chart
import checks
import machine
import measurement
import mirror
import network
import overview
import perf
import report
import short
import summary
import udp
import upgrade
from catalog import (BASELINE, CONTENDERS, FLOOD_RATE, MAX_REGRESSION, SUBJECT, UDP_CONTENDERS,
                     UDP_WORKLOADS, WORKLOADS, Contender, Workload, baseline_contender, flood)
from measurement import BenchError, Figures, LeftOut, Measurement, Setup, add_options

Entry = TypeVar("Entry", Contender, Workload)


def add_choice(parser: argparse.ArgumentParser, flag: str, entries: list[Entry]) -> None:
    names = [entry.name for entry in entries]

    def choose(words: str) -> list[Entry]:
        for word in words.split(","):
            if word not in names:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(names)}")
        return [entry for entry in entries if entry.name in words.split(",")]

    parser.add_argument(flag, type=choose, default=entries, metavar="NAME,...",
                        help=f"any of {', '.join(names)} (all)")


def add_baseline(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    program = options.baseline.resolve() / "spliced"
    names = [each.name for each in options.only]
    if options.saved:
        parser.error("--baseline cannot go with --from")
    if not shutil.which(program):
        parser.error(f"--baseline needs a build folder, but there is no program {program}")
    if SUBJECT not in names:
        parser.error(f"--baseline needs {SUBJECT} among the contenders of --only")
    # Right after the subject, so that the machine drifts least between the two.
    at = names.index(SUBJECT) + 1
    baseline = baseline_contender(options.only[at - 1], program.parent)
    options.only = [*options.only[:at], baseline, *options.only[at:]]


def json_name(is_udp: bool) -> str:
    return "bench-udp.json" if is_udp else "bench.json"


def read_options(arguments: list[str], is_udp: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench udp" if is_udp else "./run bench",
                                     description=__doc__)
    add_choice(parser, "--only", UDP_CONTENDERS if is_udp else CONTENDERS)
    add_choice(parser, "--workload", UDP_WORKLOADS if is_udp else WORKLOADS)
    add_options(parser, rounds=7, seconds=0.15 if is_udp else 0.2)
    if is_udp:
        parser.add_argument("--flood-rate", type=int, default=FLOOD_RATE, metavar="N",
                            help=f"the flood's messages a second ({FLOOD_RATE})")
    parser.add_argument("--baseline", type=Path, metavar="FOLDER",
                        help="also measure the spliced in this build folder, and report where the "
                             f"current build uses over {MAX_REGRESSION:.0%}% more CPU; the verdict "
                             "needs at least 6 rounds")
    parser.add_argument("--short", action="store_true", help="3 rounds of 0.1 s")
    parser.add_argument("--no-calls", action="store_true",
                        help="skip the extra round that counts system calls with perf")
    parser.add_argument("--perf", type=Path, metavar="FOLDER",
                        help="in an extra round, record each proxy's profile with perf, as "
                             "FOLDER/WORKLOAD.CONTENDER.data")
    parser.add_argument("--network", choices=("loopback", "veth", "rps"), default="loopback",
                        help="veth, which needs root, joins two namespaces at MTU 1500; rps is "
                             "veth on which each side's core receives its own packets, and makes "
                             "0.5 the default of --seconds (loopback)")
    parser.add_argument("--tuned-sysctls", action="store_true",
                        help="use a congestion control without pacing, turn TIME_WAIT off and "
                             "lengthen the listen backlog")
    parser.add_argument("--chart", type=Path, help="where to write the SVG chart (beside the JSON)")
    parser.add_argument("--markdown", type=Path, help="where to write the tables as Markdown")
    parser.add_argument("--from", type=Path, dest="saved", metavar="JSON",
                        help="make the tables and the chart from a saved run, without measuring")
    parser.add_argument("--json", type=Path,
                        help=f"where to save all figures (BUILD/{json_name(is_udp)})")
    parser.add_argument("--host-network", action="store_true",
                        help="use the host's loopback and congestion control")
    if parser.parse_args(arguments).short:
        parser.set_defaults(rounds=3, seconds=0.1)
    if parser.parse_args(arguments).network == "rps":
        parser.set_defaults(seconds=0.5)  # a core's time comes in steps of 10 ms
    options = parser.parse_args(arguments)
    if options.network == "rps" and (is_udp or options.seconds < 0.1):
        parser.error("--network rps is only for TCP, and needs --seconds of at least 0.1")
    if options.host_network and (options.network != "loopback" or options.tuned_sysctls):
        parser.error("--host-network cannot go with --network or --tuned-sysctls")
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    if is_udp:
        if not 1 <= options.flood_rate <= 10_000_000:
            parser.error("--flood-rate must be from 1 to 10000000")
        options.workload = [flood(options.flood_rate) if each.name == "flood" else each
                            for each in options.workload]
    if options.perf and not shutil.which("perf"):
        parser.error("--perf needs perf, which is not installed")
    if options.baseline:
        add_baseline(parser, options)
    return options


def versions(contenders: list[Contender], build: Path) -> list[str]:
    found = []
    for program in sorted({each.command[0] for each in contenders if each.command}):
        ours = program == "$spliced"
        command = [str(build / "spliced"), "--version"] if ours else [program, "-v"]
        if program == "env":
            command = ["go", "version"]
        if not shutil.which(command[0]):
            continue
        output = subprocess.run(command, capture_output=True, text=True)
        found.append((output.stdout or output.stderr).split("\n")[0].split(" - ")[0])
    return found


def compare(setup: Setup, workloads: list[Workload], options: argparse.Namespace,
            counts_calls: bool) -> list[summary.Result]:
    """Measures each contender on each workload in every round. If one fails, the others go on."""
    results = {each.name: summary.Result(each) for each in workloads}
    samples: dict[tuple[Workload, Contender], list[Figures]] = {
        (workload, contender): [] for workload in workloads for contender in options.only
        if contender.name in (*workload.contenders, BASELINE)}

    def attempt(setup: Setup, workload: Workload, contender: Contender) -> Figures:
        try:
            kind = udp.UdpMeasurement if workload.datagrams else Measurement
            return measurement.run(setup, workload, contender, kind)
        except LeftOut as reason:
            results[workload.name].left_out[contender.name] = str(reason)
        except BenchError as error:
            print(f"bench: {error}", file=sys.stderr)
            results[workload.name].failed[contender.name] = str(error)
        del samples[workload, contender]
        return {}

    for number in range(options.rounds):
        # Reverse the order in every other round, so that a steady drift favours no contender.
        for pair, rounds in list(samples.items())[::-1 if number % 2 else 1]:
            rounds.append(attempt(setup, *pair))
    for workload, contender in list(samples) if options.perf else []:
        if contender.command:
            attempt(replace(setup, profiles=options.perf), workload, contender)
    counting = replace(setup, counts_calls=True, seconds=setup.seconds / 2)
    for (workload, contender), rounds in list(samples.items()):
        calls = attempt(counting, workload, contender) if counts_calls and contender.command else {}
        if (workload, contender) in samples:
            results[workload.name].rows.append(
                summary.make_row(contender.name, rounds, calls.get("system_calls")))
    for result in results.values():
        summary.judge(result, results.get(result.workload.baseline))
    return [each for each in results.values() if each.rows or each.left_out or each.failed]


def measure(options: argparse.Namespace, path: Path, cleanup: ExitStack) -> summary.Run:
    machine.raise_descriptor_limit()
    no_calls = "not asked for" if options.no_calls else perf.why_unavailable()
    private = not options.host_network and machine.enter_private_network(options.tuned_sysctls)
    setup = Setup(options.build.resolve(), *machine.choose_cores(), options.seconds)
    path_taken = "loopback, " + ("in a private namespace" if private else "the host's")
    if options.network != "loopback":
        if not private or os.geteuid() != 0:
            raise BenchError(f"--network {options.network} needs root, and the right to make "
                             "namespaces")
        setup = replace(setup, network=cleanup.enter_context(network.veth(options.tuned_sysctls)))
        path_taken = "veth at MTU 1500 with its default offloads, between two private namespaces"
    if options.network == "rps":
        network.steer(setup.network, setup.proxy_cpu, setup.load_cpu)
        setup = replace(setup, counts_core=True)
        path_taken = path_taken.replace("veth", "veth with RPS")
        path_taken += "; the proxy's CPU is that of its whole core"
    background = machine.background_load()
    setting = {
        "cpu": f"{machine.cpu_model()}, {os.cpu_count()} CPUs",
        "other_load": f"{background:.1f} cores at the start" + (
            ", so the machine's CPU and the latencies mean little" if background > 0.3 else ""),
        "kernel": os.uname().release,
        "programs": "; ".join(versions(options.only, setup.build)),
        "network": path_taken,
        "sysctls": "tuned" if private and options.tuned_sysctls else "unchanged",
        "congestion_control": machine.congestion_control(),
        "pinning": f"proxy on CPU {setup.proxy_cpu}, load on CPU {setup.load_cpu}; a second worker "
                   f"adds CPU {machine.second_proxy_cpu(setup.proxy_cpu, setup.load_cpu)}",
        "user": "root" if os.geteuid() == 0 else "unprivileged, so the kernel's pipe quota applies",
        "figures": f"medians of {options.rounds} x {options.seconds} s, ± half the span of the "
                   "middle half; ratios are medians of each round's ratio (with their middle half)",
        "memory": "the proxy's proportional resident set, without the kernel's pipes and sockets",
        "system_calls": f"not counted: {no_calls}" if no_calls else "counted in an extra round",
    }
    if options.workload[0].datagrams:
        del setting["congestion_control"]
        setting["datagrams"] = udp.METHOD
    if options.perf:
        options.perf.mkdir(parents=True, exist_ok=True)
        setting["profiles"] = str(options.perf)
    if options.baseline:
        setting[BASELINE] = str(options.baseline.resolve())
    for name, value in setting.items():
        print(f"{name.replace('_', ' '):20}{value}", flush=True)

    run = summary.Run(setting, [])
    groups: dict[str, list[Workload]] = {}
    for workload in options.workload:
        groups.setdefault(workload.baseline or workload.name, []).append(workload)
    for group in groups.values():
        for result in compare(setup, group, options, not no_calls):
            run.results.append(result)
            print("\n" + report.table(result), flush=True)
        summary.save(run, path)
    return run


def main(arguments: list[str], is_udp: bool = False) -> None:
    options = read_options(arguments, is_udp)
    path = options.saved or options.json or options.build / json_name(is_udp)
    if options.saved:
        run = summary.load(path)
        print("\n\n".join(map(report.table, run.results)))
    else:
        with ExitStack() as cleanup:
            run = measure(options, path, cleanup)
    if is_udp and any(result.verdicts for result in run.results):
        print("\n" + report.verdict_table(run))
    if BASELINE in run.setting:
        print("\n" + report.baseline_table(run))
    chart_path = options.chart or path.with_suffix(".svg")
    chart_path.write_text(chart.draw(chart.panels_of(run), run), encoding="utf-8")
    if options.markdown:
        options.markdown.write_text(report.markdown(run), encoding="utf-8")
    print(f"\nEvery figure is in {path}, and the chart in {chart_path}")
    if failures := sum(len(result.failed) for result in run.results):
        raise BenchError(f"{failures} of the measurements failed")


if __name__ == "__main__":
    # Raise KeyboardInterrupt on SIGTERM too, so that the child processes are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if sys.argv[1:2] == ["checks"]:
            checks.main(sys.argv[2:])
        elif sys.argv[1:2] == ["mirror"]:
            mirror.main(sys.argv[2:])
        elif sys.argv[1:2] == ["overview"]:
            overview.main(sys.argv[2:])
        elif sys.argv[1:2] == ["short"]:
            short.main(sys.argv[2:])
        elif sys.argv[1:2] == ["udp"]:
            main(sys.argv[2:], is_udp=True)
        elif sys.argv[1:2] == ["upgrade"]:
            upgrade.main(sys.argv[2:])
        else:
            main(sys.argv[1:])
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
