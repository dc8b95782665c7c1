"""Reads facts about a process from /proc."""

import contextlib
import fcntl
import os
import re
import time
from pathlib import Path

from .build import sanitized


def descriptors(pid: int) -> dict[int, str]:
    """Each open descriptor and what it names, such as socket:[123]."""
    found = {}
    for number in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            found[int(number)] = os.readlink(f"/proc/{pid}/fd/{number}")
    return found


def pipe_sizes(pid: int) -> dict[str, int]:
    """The capacity of each pipe, by its name."""
    sizes = {}
    for number, name in descriptors(pid).items():
        if name.startswith("pipe:"):
            with (contextlib.suppress(OSError),
                  open(os.open(f"/proc/{pid}/fd/{number}", os.O_RDONLY | os.O_NONBLOCK)) as pipe):
                sizes[name] = fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)
    return sizes


def status_field(pid: int, name: str) -> str:
    match = re.search(rf"^{name}:\t(.*)", Path(f"/proc/{pid}/status").read_text(), re.M)
    assert match, f"the status of process {pid} has no {name}"
    return match[1]


def _stat(pid: int | str) -> list[str]:
    """The fields of proc(5)'s stat, from the third on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def children(pid: int) -> list[int]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if int(_stat(entry)[1]) == pid:
                found.append(int(entry))
    return found


def stopped(pid: int) -> bool:
    tasks = os.listdir(f"/proc/{pid}/task")
    try:
        return all(_stat(f"{pid}/task/{task}")[0] == "T" for task in tasks)
    except (FileNotFoundError, ProcessLookupError):
        return False  # a thread has just ended


def cpu_seconds(pid: int) -> float:
    user, system = _stat(pid)[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def anonymous_memory(pid: int) -> int:
    """Resident bytes that no file backs, from the page tables: the counters in status lag."""
    match = re.search(r"^Anonymous: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    assert match
    return int(match[1]) * 1024


def _demand(pid: int) -> float:
    """Seconds spent running or waiting for a CPU, so that a spin shows on a busy machine too."""
    files = list(Path(f"/proc/{pid}/task").glob("*/schedstat"))
    nanoseconds = sum(int(field) for file in files for field in file.read_text().split()[:2])
    return nanoseconds / 1e9 or cpu_seconds(pid)


def assert_idle(pid: int, period: float = 0.2) -> None:
    """Fails if the process spins. It gets a few periods to finish real work, more if sanitized."""
    for _ in range(50 if sanitized() else 10):
        before = _demand(pid)
        time.sleep(period)
        share = (_demand(pid) - before) / period
        if share < 0.1:
            return
    raise AssertionError(f"process {pid} spins: it wants {share:.0%} of a CPU")
