"""Measures the pause of a live upgrade with many open connections. It reports a client's longest
round trip with and without an upgrade, and the pause that the daemon reports. Every byte is
verified, and each idle connection must carry bytes both ways after each upgrade."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

import machine
import measurement
from catalog import Workload, spliced
from measurement import TIMEOUT, BenchError, Figures, Measurement, Setup, add_options, read_line

TARGET_MS, HEAVY_TARGET_MS = 100, 250
MANY = 10_000
WITH, WITHOUT, OWN = "longest gap, upgrade", "longest gap, no upgrade", "daemon's pause_seconds"


def loopback(number: int) -> str:
    return f"127.1.{number // 250}.{number % 250 + 1}"


def unused_listener(number: int, inside: str = "") -> str:
    return f"listen l{number} {{\nbind {loopback(number)}:9009\nto 127.0.0.1:9\n{inside}\n}}\n"


def certificates(folder: Path) -> str:
    for number in range(2000):
        (folder / f"{number}.pem").write_text(measurement.certificate_and_key())
    return "".join(unused_listener(listener, "\n".join(
        f'tls cert="{folder}/{listener * 100 + line}.pem"' for line in range(100)))
        for listener in range(20))


def lists(folder: Path) -> str:
    numbers = range(500_000)
    (folder / "networks").write_text(
        "".join(f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}\n" for n in numbers))
    (folder / "names").write_text("".join(f"n{n}.test 127.0.0.1:9\n" for n in numbers))
    inside = f'deny "file:{folder}/networks"\nroute sni-map="{folder}/names"'
    return "".join(unused_listener(number, inside) for number in range(20))


def servers(_: Path) -> str:
    lines = "".join(f"server {loopback(number)}:9\n" for number in range(MANY))
    return f"upstream many {{\n{lines}}}\n"


# What each adds to the conf. No traffic goes to any of it.
CONFS: dict[str, Callable[[Path], str]] = {
    "plain": lambda _: "", "certificates": certificates, "lists": lists, "servers": servers,
    "listeners": lambda _: "".join(map(unused_listener, range(MANY)))}


def read_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench upgrade", description=__doc__)
    parser.add_argument("--connections", type=int, default=5000, help="how many are open (5000)")
    parser.add_argument("--busy", type=int, default=16, help="how many of them ping-pong (16)")
    parser.add_argument("--relay", choices=["auto", "splice", "copy", "kernel"], default="auto",
                        help="the listeners' relay mode (auto)")
    parser.add_argument("--workers", type=int, choices=[1, 2], default=1, help="worker threads (1)")
    parser.add_argument("--conf", choices=list(CONFS), default="plain",
                        help="adds 2,000 certificates, two lists of 500,000 lines for 20 "
                             "listeners, or 10,000 servers or listeners (plain)")
    add_options(parser, rounds=20, seconds=1)
    options = parser.parse_args(arguments)
    if min(options.rounds, options.seconds) <= 0 or not 0 < options.busy <= options.connections:
        parser.error("every number must be above 0, and --busy at most --connections")
    return options


class UpgradeMeasurement(Measurement):
    """One daemon for all rounds. This process holds both ends of the idle connections."""

    port: int
    idle: list[tuple[socket.socket, socket.socket]]

    def set_up(self, options: argparse.Namespace) -> None:
        host, idle_count = self.setup.network.near, options.connections - options.busy
        listener = self.cleanup.enter_context(socket.create_server((host, 0)))
        listener.settimeout(TIMEOUT)
        server_port = int(read_line(self.start_load("server", self.workload, False)))
        idle_port = measurement.free_port(host)
        plain = spliced("upgrade", f"relay {options.relay}", workers=options.workers)
        self.port = self.start_proxy(replace(plain, conf=f"""
listen idle {{
    bind {host}:{idle_port}
    to {host}:{listener.getsockname()[1]}
    relay {options.relay}
}}{plain.conf}{CONFS[options.conf](self.folder)}"""), server_port)
        self.idle = []
        for _ in range(idle_count):
            client = socket.create_connection((host, idle_port), TIMEOUT)
            self.cleanup.enter_context(client)
            server = self.cleanup.enter_context(listener.accept()[0])
            server.settimeout(TIMEOUT)
            self.idle.append((client, server))
        self.verify_idle()
        reason = options.relay == "kernel" and self.splicectl("status")["kernel_relay"]["reason"]
        if reason:
            raise BenchError(f"relay kernel is unavailable: {reason}")

    def verify_idle(self) -> None:
        for ends in self.idle:
            for sender, receiver in (ends, ends[::-1]):
                sender.sendall(message := os.urandom(32))
                if receiver.recv(64) != message:
                    raise BenchError("an idle connection was cut or corrupted")

    def splicectl(self, command: str) -> Any:
        done = subprocess.run([self.setup.build / "splicectl", "-s", self.folder / "control",
                               "--json", command], capture_output=True, text=True)
        if done.returncode:
            raise BenchError(f"splicectl {command}: {done.stderr.strip()}")
        return json.loads(done.stdout)

    def ping_pong(self, upgrades: bool) -> Figures:
        client = self.start_client(self.workload, self.port, None)
        read_line(client)
        began, figures = time.monotonic(), {}
        print(file=client.stdin, flush=True)
        if upgrades:
            time.sleep(self.setup.seconds / 4)
            reply = self.splicectl("upgrade")
            if reply["connections"] < len(self.idle) + self.workload.connections:
                raise BenchError(f"the upgrade kept only {reply['connections']} connections")
            figures[OWN] = reply["pause_seconds"] * 1e3
        outlasted = time.monotonic() - began > self.setup.seconds
        result = json.loads(read_line(client))
        measurement.stop(client)
        if upgrades:
            self.verify_idle()
        if upgrades and outlasted:
            # The upgrade outlasted the clients, which may have missed the pause. Repeat with a
            # longer round, and keep the worse result.
            self.setup = replace(self.setup, seconds=2 * self.setup.seconds)
            figures[WITH] = result["max_ns"] / 1e6
            return {name: max(figures[name], again) for name, again in self.ping_pong(True).items()}
        return {**figures, WITH if upgrades else WITHOUT: result["max_ns"] / 1e6}


def measure(setup: Setup, options: argparse.Namespace) -> list[Figures]:
    workload = Workload("upgrade", "64 bytes each way", options.busy, 64, 64, target=1)
    with tempfile.TemporaryDirectory(prefix="spliced-bench-") as name:
        try:
            with ExitStack() as cleanup:
                run = UpgradeMeasurement(setup, workload, Path(name), cleanup)
                run.set_up(options)
                rounds = [run.ping_pong(False) | run.ping_pong(True) for _ in range(options.rounds)]
            return rounds
        except (BenchError, OSError) as error:
            log = (Path(name) / "log").read_text(errors="replace")
            raise BenchError(f"{error}\n{log}") from error


def main(arguments: list[str]) -> None:
    options = read_options(arguments)
    sockets = MANY * options.workers if options.conf == "listeners" else 0
    if machine.raise_descriptor_limit() < (needed := 2 * options.connections + sockets + 1024):
        raise BenchError(f"this needs a limit of {needed} descriptors")
    network = "a private network" if machine.enter_private_network() else "loopback"
    setup = Setup(options.build.resolve(), *machine.choose_cores(), options.seconds)
    print(f"{options.rounds} upgrades with {options.connections} connections open, {options.busy} "
          f"of them in ping-pong; relay {options.relay}, workers {options.workers},\n"
          f"conf {options.conf}, on {network}. "
          f"A gap is the longest round trip in {options.seconds} s.\n", flush=True)
    rounds = measure(setup, options)
    print(f"{'ms':24}{'median':>10}{'worst':>10}")
    for figure in (WITH, WITHOUT, OWN):
        values = [each[figure] for each in rounds]
        print(f"{figure:24}{statistics.median(values):10.1f}{max(values):10.1f}")
    worst = round(max(each[WITH] for each in rounds), 1)
    target = TARGET_MS if options.conf == "plain" else HEAVY_TARGET_MS
    print(f"\n{'pass' if worst < target else 'MISS'}: the clients' worst pause is "
          f"{worst:.1f} ms, and the target under {target} ms")
