"""Measures what health checks cost: the daemon's CPU, and the latency of a ping-pong through it,
with many servers that are checked over TCP and with the same servers unchecked."""

import argparse
import ipaddress
import json
import os
import socket
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import machine
from catalog import Contender, Workload, spliced
from measurement import TIMEOUT, BenchError, Figures, Measurement, Setup, add_options, read_line

FIRST_SERVER = ipaddress.IPv4Address("127.1.0.1")
PING_PONG = Workload("ping-pong", "one connection, 64 bytes each way", 1, 64, 64, target=1)

# One wildcard socket accepts for every server address, which is safe only in a private namespace.
ACCEPTOR = """
import socket
listener = socket.create_server(("", 0), backlog=4096)
print(listener.getsockname()[1], flush=True)
while True:
    listener.accept()[0].close()
"""


def read_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench checks", description=__doc__)
    parser.add_argument("--servers", type=int, default=10000, help="how many (10000)")
    parser.add_argument("--interval", type=float, default=2, help="seconds between checks (2)")
    add_options(parser, rounds=3, seconds=4)
    options = parser.parse_args(arguments)
    if not 0 < options.servers <= 1_000_000 or min(options.rounds, options.seconds,
                                                   options.interval) <= 0:
        parser.error("every number must be above 0, and --servers at most 1000000")
    return options


def contender(options: argparse.Namespace, port: int, check: str) -> Contender:
    plain = spliced("checks")
    servers = "".join(f"server {FIRST_SERVER + n}:{port}\n" for n in range(options.servers))
    return Contender(plain.name, plain.command, f"""{plain.conf}
listen many {{ bind unix:$folder/many; to many }}
upstream many {{\n{servers}{check}\n}}
""")


def servers_up(control: Path) -> int:
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(TIMEOUT)
        # The listeners are bound before the control socket is.
        if peer.connect_ex(str(control)) != 0:
            return 0
        peer.sendall(b'{"command":"status"}\n')
        status = json.loads(peer.makefile("rb").readline())
    return sum(server["state"] == "up" for upstream in status["upstreams"]
               if upstream["name"] == "many" for server in upstream["servers"])


def connections_accepted() -> int:
    names, values = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()
                     if line.startswith("Tcp:")]
    return int(values[names.index("PassiveOpens")])


class ChecksMeasurement(Measurement):
    """Once every server is up, measures the proxy with no traffic before the ping-pong starts."""

    options: argparse.Namespace
    main_cpus: set[int]
    idle: Figures

    def start_proxy(self, contender: Contender, server_port: int) -> int:
        port = super().start_proxy(contender, server_port)
        deadline = time.monotonic() + TIMEOUT
        while self.servers_not_up() and time.monotonic() < deadline:
            time.sleep(0.1)
        self.require_all_up()
        assert self.proxy
        # A process's id is also its main thread's, so this leaves the worker where it is.
        os.sched_setaffinity(self.proxy, self.main_cpus)
        time.sleep(self.options.interval)
        cpu, accepted = machine.cpu_ns([self.proxy]), connections_accepted()
        time.sleep(self.setup.seconds)
        self.idle = {
            "CPU, % of a core": (machine.cpu_ns([self.proxy]) - cpu) / self.setup.seconds / 1e7,
            "checks a second": (connections_accepted() - accepted) / self.setup.seconds}
        return port

    def servers_not_up(self) -> int:
        return int(self.options.servers) - servers_up(self.folder / "control")

    def require_all_up(self) -> None:
        if count := self.servers_not_up():
            raise BenchError(f"{count} of {self.options.servers} servers are not up")


def measure(setup: Setup, options: argparse.Namespace, check: str,
            main_cpus: set[int]) -> Figures:
    with tempfile.TemporaryDirectory(prefix="spliced-bench-") as name, ExitStack() as cleanup:
        run = ChecksMeasurement(setup, PING_PONG, Path(name), cleanup)
        run.options, run.main_cpus = options, main_cpus
        port = int(read_line(run.start([sys.executable, "-c", ACCEPTOR], setup.load_cpu)))
        figures = run.measure(contender(options, port, check))
        run.require_all_up()
    return {**run.idle, "p50, us": figures["p50_ns"] / 1e3, "p99, us": figures["p99_ns"] / 1e3}


def main(arguments: list[str]) -> None:
    options = read_options(arguments)
    if not machine.enter_private_network():
        raise BenchError("this needs a network namespace of its own, and none can be made")
    setup = Setup(options.build.resolve(), *machine.choose_cores(), options.seconds)
    check = f"check tcp interval={options.interval:.3f}s timeout=5s"
    others = os.sched_getaffinity(0) - {setup.proxy_cpu}
    apart = others - {setup.load_cpu} or others or {setup.proxy_cpu}
    checks = {"no checks": ("", apart), "check tcp": (check, apart),
              "on one CPU": (check, {setup.proxy_cpu})}
    print(f"{options.servers} servers, checked every {options.interval} s; medians of "
          f"{options.rounds} x {options.seconds} s.\nThe worker has CPU {setup.proxy_cpu}. The "
          f"main thread, which checks, has CPUs {sorted(apart)}, or in the last\ncolumn the "
          f"worker's. The load and the servers share CPU {setup.load_cpu}.\n"
          f"CPU is measured with no traffic. Latency is a round trip on {PING_PONG.about}.\n",
          flush=True)
    rounds = [{name: measure(setup, options, *case) for name, case in checks.items()}
              for _ in range(options.rounds)]
    print(" " * 20 + "".join(f"{name:>12}" for name in checks))
    for figure in rounds[0]["no checks"]:
        print(f"{figure:20}" + "".join(
            f"{statistics.median(each[name][figure] for each in rounds):12.1f}" for name in checks))
