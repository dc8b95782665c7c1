"""Measures every method at every size once in each round, and keeps the medians."""

import json
import os
import random
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from catalog import GIB
from measurement import TIMEOUT, BenchError, Figures
from summary import Spread

KIB = 1024
STREAM = 0  # as a size: no messages, the sender never waits
METHODS = {
    "file": ["read+write", "mmap+write", "sendfile", "splice", "vmsplice", "MSG_ZEROCOPY",
             "io_uring"],
    "socket": ["copy", "splice", "splice+tee"],
}
SIZES = {
    "file": [4 * KIB, 32 * KIB, 256 * KIB, 1024 * KIB],
    "socket": [*(KIB << shift for shift in range(9)), STREAM],
}
# Odd, so that a page or a buffer that is lost or repeated can't match.
PERIOD = 256 * KIB + 3
PERIODS = 256
EXIT_UNAVAILABLE = 3


@dataclass
class Row:
    source: str
    method: str
    size: int
    figures: dict[str, Spread] = field(default_factory=dict)
    unavailable: str | None = None


def write_file(path: Path) -> None:
    block = random.Random(0).randbytes(PERIOD)
    with path.open("wb") as file:
        file.write(block * PERIODS)
        file.flush()
        # Otherwise the kernel would write it back during a measurement.
        os.fsync(file.fileno())


def measure_once(program: Path, file: Path, row: Row, seconds: float,
                 cores: tuple[int, int]) -> Figures:
    """If the method is unavailable, records the reason in the row and returns no figures."""
    command = [program, row.source, row.method, row.size, file, PERIOD, round(seconds * 1e6),
               *cores]
    name = f"{row.method} from a {row.source}, size {row.size}"
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True,
                              timeout=2 * seconds + TIMEOUT)
    except subprocess.TimeoutExpired:
        raise BenchError(f"{name}: the transfer stalled") from None
    cause = done.stderr.strip().removeprefix(f"{program.name}: ")
    if done.returncode == EXIT_UNAVAILABLE:
        row.unavailable = cause
        return {}
    if done.returncode:
        raise BenchError(f"{name}: {cause or f'ended with status {done.returncode}'}")

    counts = json.loads(done.stdout)
    gib = counts["bytes"] / GIB
    figures = {"gib_per_second": gib / counts["ns"] * 1e9,
               "cpu_ms_per_gib": counts["cpu_ns"] / 1e6 / gib,
               "all_cpu_ms_per_gib": counts["all_cpu_ns"] / 1e6 / gib,
               "calls_per_gib": counts["calls"] / gib}
    if counts["reported"]:
        figures["copied_share"] = counts["copied"] / counts["reported"]
    if row.source == "socket" and row.size != STREAM:
        messages = counts["bytes"] / row.size
        figures["cpu_us_per_message"] = counts["cpu_ns"] / 1e3 / messages
        figures["wake_ups_per_message"] = counts["wake_ups"] / messages
    return figures


def measure(program: Path, file: Path, source: str, rounds: int, seconds: float,
            cores: tuple[int, int]) -> list[Row]:
    groups = [[Row(source, method, size) for method in METHODS[source]] for size in SIZES[source]]
    for number in range(rounds):
        for group in groups:
            first = number % len(group)
            for row in group[first:] + group[:first]:
                if row.unavailable:
                    continue
                for name, value in measure_once(program, file, row, seconds, cores).items():
                    values = [*row.figures[name].rounds, value] if name in row.figures else [value]
                    row.figures[name] = Spread(min(values), median(values), max(values), values)
                if row.unavailable:
                    row.figures.clear()
    return [row for group in groups for row in group]
