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


def _thread_times(pid: int) -> dict[str, tuple[int, int, str]]:
    """For each thread: nanoseconds running, nanoseconds waiting for a CPU, and times it slept."""
    found = {}
    for task in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            running, waiting, _ = Path(f"/proc/{task}/schedstat").read_text().split()
            sleeps = status_field(int(task), "voluntary_ctxt_switches")
            found[task] = int(running), int(waiting), sleeps
    return found


def _demand(pid: int, period: float) -> float:
    """The share of a CPU that the process wants.

    Waiting for a CPU counts, so that a spin shows on a busy machine too. It does not count for a
    thread that also slept, because there each of a few timers can wait long.
    """
    before, cpu_before = _thread_times(pid), cpu_seconds(pid)
    time.sleep(period)
    nanoseconds = 0
    for task, (running, waiting, sleeps) in _thread_times(pid).items():
        ran, waited, slept = before.get(task, (0, 0, ""))
        nanoseconds += running - ran + (waiting - waited if sleeps == slept else 0)
    return (nanoseconds / 1e9 or cpu_seconds(pid) - cpu_before) / period


def epoll_watches(pid: int) -> set[str]:
    """The inodes of the files in the process's epoll sets."""
    sets = [Path(f"/proc/{pid}/fdinfo/{number}").read_text()
            for number, name in descriptors(pid).items() if "eventpoll" in name]
    return set(re.findall(r" ino:(\w+)", "".join(sets)))


def assert_idle(pid: int, period: float = 0.2) -> None:
    """Fails if the process spins. It gets a few periods to finish real work, more if sanitized."""
    for _ in range(50 if sanitized() else 10):
        share = _demand(pid, period)
        if share < 0.1:
            return
    raise AssertionError(f"process {pid} spins: it wants {share:.0%} of a CPU")
