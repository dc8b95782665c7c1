"""Counts system calls and records profiles with perf. strace would stop the proxy at each call, and
change how it batches its work."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EVENT = "raw_syscalls:sys_enter"


def why_unavailable() -> str:
    """Why calls cannot be counted here; empty if they can."""
    if not shutil.which("perf"):
        return "perf is not installed"
    try:
        with counting([os.getpid()]):
            return ""
    except OSError:
        return f"perf cannot count {EVENT}, which usually takes root"


@contextmanager
def attached(arguments: list[str], pids: list[int]) -> Iterator[list[str]]:
    """Runs perf on all threads during the block. Yields a list, which then gets perf's report."""
    lines: list[str] = []
    command = ["perf", *arguments, "--delay=-1", "--control=fd:0,1", "-p", ",".join(map(str, pids))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, text=True) as perf:
        try:
            assert perf.stdout and perf.stderr
            print("enable", file=perf.stdin, flush=True)
            if not perf.stdout.readline():
                raise OSError(f"perf did not start: {perf.stderr.read().strip()}")
            yield lines
        finally:
            perf.send_signal(signal.SIGINT)
        lines += perf.stderr.read().splitlines()


@contextmanager
def counting(pids: list[int]) -> Iterator[list[int]]:
    """Yields a list, to which the count for all threads is added when the block ends. With no pids,
    the list stays empty."""
    count: list[int] = []
    if not pids:
        yield count
        return
    with attached(["stat", "-x,", "-e", EVENT], pids) as lines:
        yield count
    count += [int(line.split(",")[0]) for line in lines if EVENT in line and line[0].isdigit()]
    if not count:
        raise OSError(f"perf counted nothing: {' '.join(lines)}")


@contextmanager
def recording(pids: list[int], path: Path) -> Iterator[None]:
    with attached(["record", "-g", "--no-buildid-cache", "-o", str(path)], pids):
        yield
