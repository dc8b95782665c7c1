"""Measures how many short connections a second each proxy sustains to one server. The traffic
crosses a veth pair, every sysctl has its default, and the proxy is unprivileged. The client closes
first, so each connection leaves one of the proxy's source ports in TIME_WAIT for a minute.
Meanwhile another program in the proxy's namespace tries to connect and to bind. Creating the
namespaces needs root."""

import argparse
import json
import os
import shutil
import socket
import struct
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import machine
import network
from catalog import CONTENDERS, SUBJECT, UNTUNED, Contender, Workload
from measurement import BenchError, LeftOut, Measurement, Setup, read_line

TIME_WAIT_SECONDS = 60
WINDOW_SECONDS = 5
RATE_TARGET = 10  # times the better peer's
JUMP_LIMIT = 1.5  # the worst window's CPU for a connection, against the first's
CLIENTS, FIRST_CLIENT = "198.18.0.0/16", "198.18.0.1"
NOBODY = 65534
UNPRIVILEGED = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
ATTEMPTS = ("connect to that server", "connect elsewhere", "bind a free port")


@dataclass
class Second:
    answered: int
    failed: int
    cpu_ns: int
    time_wait: int  # sockets in the proxy's namespace


@dataclass
class Result:
    seconds: list[Second] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)  # the other program's, by ATTEMPTS

    def sustained_rate(self) -> float:
        """The mean over the last minute. Ports that were used in a burst are freed in a burst, so
        any other span would misjudge a proxy that has run out of ports."""
        last = self.seconds[-TIME_WAIT_SECONDS:]
        return sum(each.answered for each in last) / len(last)

    def failed(self) -> int:
        return sum(each.failed for each in self.seconds)

    def costs(self) -> list[float]:
        """The proxy's CPU for each answered connection, in µs, window by window."""
        windows = [self.seconds[at:at + WINDOW_SECONDS]
                   for at in range(0, len(self.seconds), WINDOW_SECONDS)]
        return [sum(each.cpu_ns for each in window) / 1e3
                / max(sum(each.answered for each in window), 1) for window in windows]


def read_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench short", description=__doc__)
    parser.add_argument("--only", type=lambda words: words.split(","), default=UNTUNED,
                        metavar="NAME,...", help=f"any of {', '.join(UNTUNED)} (all)")
    parser.add_argument("--seconds", type=int, default=75, help="for each contender (75)")
    parser.add_argument("--connections", type=int, default=32, help="how many at a time (32)")
    parser.add_argument("--build", type=Path, default=Path("build/release"),
                        help="the folder with spliced and bench/load (build/release)")
    parser.add_argument("--json", type=Path, help="where to write each second's figures")
    options = parser.parse_args(arguments)
    if unknown := set(options.only) - set(UNTUNED):
        parser.error(f"{unknown.pop()!r} is not one of {', '.join(UNTUNED)}")
    if min(options.seconds, options.connections) < 1:
        parser.error("--seconds and --connections must be above 0")
    return options


def time_wait_count() -> int:
    words = Path("/proc/self/net/sockstat").read_text().split()
    return int(words[words.index("tw") + 1])


def finds_port(target: tuple[str, int] | None) -> bool:
    """Connects to the target, or with none listens on any port."""
    with socket.socket() as handle:
        handle.settimeout(0.5)
        # A reset leaves no TIME_WAIT of its own.
        handle.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        try:
            if target:
                handle.connect(target)
            else:
                handle.bind(("", 0))
                handle.listen()
        except OSError:
            return False
    return True


class ShortMeasurement(Measurement):
    def start_unprivileged(self, contender: Contender, server_port: int) -> int:
        # The unprivileged user may not be able to read the build folder.
        shutil.copy(self.setup.build / "spliced", self.folder)
        os.chown(self.folder, NOBODY, NOBODY)
        command = [word.replace("$spliced", "$folder/spliced") for word in contender.command]
        return self.start_proxy(replace(contender, command=(*UNPRIVILEGED, *command)), server_port)

    def sustain(self, contender: Contender) -> Result:
        path = self.setup.network
        network.ip(f"route add {CLIENTS} via {path.far}")
        with path.side(far=True):
            network.ip(f"route add local {CLIENTS} dev lo")
        server, elsewhere = (
            (path.far, int(read_line(
                self.start_load("server", self.workload, True, host=path.far)))) for _ in range(2))
        port = self.start_unprivileged(contender, server[1])
        assert self.proxy
        client = self.start_load(
            "short", self.workload, True, host=path.near, port=port, first_source=FIRST_CLIENT,
            connections=self.workload.connections, seconds=self.setup.seconds, interval=1)
        result, used = Result(), machine.cpu_ns(machine.process_tree(self.proxy))
        for _ in range(int(self.setup.seconds)):
            counts = json.loads(read_line(client))
            before, used = used, machine.cpu_ns(machine.process_tree(self.proxy))
            result.seconds.append(
                Second(**counts, cpu_ns=used - before, time_wait=time_wait_count()))
            for attempt, target in zip(ATTEMPTS, (server, elsewhere, None)):
                result.refused[attempt] += not finds_port(target)
        return result


def measure(setup: Setup, workload: Workload, contender: Contender) -> Result:
    """In new namespaces, where no earlier contender has left sockets."""
    machine.unshare_network()
    with tempfile.TemporaryDirectory(prefix="spliced-bench-") as name:
        try:
            with network.veth(tuned=False) as path, ExitStack() as cleanup:
                run = ShortMeasurement(replace(setup, network=path), workload, Path(name), cleanup)
                result = run.sustain(contender)
            return result
        except (BenchError, LeftOut, OSError) as error:
            log = Path(name) / "log"
            tail = log.read_text(errors="replace")[-2000:] if log.exists() else ""
            raise BenchError(f"{contender.name}: {error}\n{tail}") from error


def table(results: dict[str, Result]) -> str:
    def column(result: Result) -> dict[str, float]:
        costs = result.costs()
        return {"connections a second, sustained": result.sustained_rate(),
                "failed clients": result.failed(),
                f"proxy CPU for each, first {WINDOW_SECONDS} s, µs": costs[0],
                f"proxy CPU for each, worst {WINDOW_SECONDS} s, µs": max(costs),
                "most sockets in TIME_WAIT": max(each.time_wait for each in result.seconds),
                **{f"another program failed to {name}": result.refused[name] for name in ATTEMPTS}}

    columns = list(map(column, results.values()))
    return "\n".join([" " * 50 + "".join(f"{name:>10}" for name in results), *(
        f"{row:50}" + "".join(f"{each[row]:10.0f}" for each in columns) for row in columns[0])])


def verdicts(results: dict[str, Result]) -> list[tuple[bool, str]]:
    if not (ours := results.get(SUBJECT)):
        return []
    costs = ours.costs()
    jump = max(costs) / costs[0]
    found = [
        (not ours.failed(), f"{ours.failed()} clients failed; the target is none"),
        (jump <= JUMP_LIMIT, f"a connection cost at worst {jump:.2f}x what it did at first; the "
                             f"target is at most {JUMP_LIMIT}x"),
        (not ours.refused.total(), f"another program found no port {ours.refused.total()} times; "
                                   "the target is never")]
    peers = {name: each.sustained_rate() for name, each in results.items() if name != SUBJECT}
    if peers:
        best = max(peers, key=peers.__getitem__)
        ratio = ours.sustained_rate() / max(peers[best], 1)
        found.insert(0, (ratio >= RATE_TARGET, f"{SUBJECT} sustained {ratio:.1f}x the rate of "
                                               f"{best}; the target is at least {RATE_TARGET}x"))
    return found


def caveats(seconds: int) -> list[str]:
    found = []
    if seconds <= TIME_WAIT_SECONDS:
        found.append(f"A run must outlast TIME_WAIT's {TIME_WAIT_SECONDS} s to be judged.")
    low, high = map(int, (machine.IPV4 / "ip_local_port_range").read_text().split())
    # The kernel sizes this by the machine's memory.
    if (buckets := int((machine.IPV4 / "tcp_max_tw_buckets").read_text())) <= high - low:
        found.append(f"With tcp_max_tw_buckets at {buckets}, the ports cannot run out.")
    return found


def main(arguments: list[str]) -> None:
    options = read_options(arguments)
    if os.geteuid() != 0:
        raise BenchError("short needs root, to make namespaces and change the proxy's user")
    machine.raise_descriptor_limit()
    os.umask(0o022)
    setup = Setup(options.build.resolve(), *machine.choose_cores(), options.seconds)
    os.sched_setaffinity(0, {setup.load_cpu})
    workload = Workload("short", "", options.connections, 64, 64)
    print(f"Connect, 64 bytes each way, close; {options.connections} at a time, for "
          f"{options.seconds} s each, on Linux {os.uname().release}.\nAnother program tries for "
          "ports once a second.\n", flush=True)
    results = {each.name: measure(setup, workload, each)
               for each in CONTENDERS if each.name in options.only}
    if options.json:
        options.json.write_text(json.dumps(
            {name: {"seconds": list(map(asdict, each.seconds)), "refused": each.refused}
             for name, each in results.items()}, indent=1) + "\n")
    judged = [f"{'pass' if met else 'MISS'}: {text}" for met, text in verdicts(results)]
    print(table(results), "", *(caveats(options.seconds) or judged), sep="\n")
