"""What the benchmark needs from Linux: a network of its own, cores, and CPU clocks."""

import ctypes
import fcntl
import os
import re
import resource
import socket
import struct
import time
from contextlib import suppress
from pathlib import Path

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
TCP_CONGESTION = 13
IPV4 = Path("/proc/sys/net/ipv4")


def unshare_network() -> None:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)) != 0:
        raise OSError("unshare failed")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def enter_private_network(tuned: bool = True) -> bool:
    """Moves this process to a new network namespace, and returns whether that was permitted."""
    # A child tries first, because a process cannot leave a namespace whose setup has failed.
    child = os.fork()
    if child == 0:
        try:
            unshare_network()
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1] != 0:
        return False
    unshare_network()
    if tuned:
        tune_network()
    return True


def tune_network() -> None:
    """Changes sysctls, so call it only inside a private namespace. It picks a congestion control
    without pacing, since bbr's pacing about doubles the cost of bulk transfers on loopback."""
    # Choosing a congestion control that is not loaded would load its module into the host's kernel.
    loaded = (IPV4 / "tcp_available_congestion_control").read_text().split()
    settings = [("tcp_congestion_control", name) for name in ("reno", "cubic") if name in loaded]
    # With TIME_WAIT off, a measurement is not slowed by the ports that an earlier one used. A FIN
    # timeout above a minute keeps FIN_WAIT2 sockets out of the TIME_WAIT buckets, so connections
    # still end cleanly.
    settings += [("tcp_max_tw_buckets", "0"), ("tcp_fin_timeout", "120"),
                 ("../core/somaxconn", "16384")]
    for name, value in settings:
        with suppress(OSError):
            (IPV4 / name).write_text(value)


def raise_descriptor_limit() -> int:
    """Returns the new limit. It is capped, because HAProxy sizes its tables by it."""
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return limit


def congestion_control() -> str:
    with socket.socket() as handle:
        name = handle.getsockopt(socket.IPPROTO_TCP, TCP_CONGESTION, 16)
    return name.rstrip(b"\0").decode()


def choose_cores() -> tuple[int, int]:
    """Returns the proxy's and the load's CPU, on different physical cores if there are two."""
    def siblings(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(cpu)

    allowed = sorted(os.sched_getaffinity(0))
    proxy = allowed[-1]
    apart = [cpu for cpu in allowed if siblings(cpu) != siblings(proxy)]
    return proxy, (apart or allowed)[0]


def second_proxy_cpu(proxy: int, load: int) -> int:
    """For a second worker: a free CPU, or else the load's."""
    return max(os.sched_getaffinity(0) - {proxy, load}, default=load)


def cpu_model() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else os.uname().machine


def process_tree(pid: int) -> list[int]:
    """A process and its living descendants."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(path.name)] = int((path / "stat").read_bytes().rsplit(b")")[-1].split()[1])
    members = [pid]
    for member in members:
        members += [child for child, parent in parents.items() if parent == member]
    return members


def cpu_ns(pids: list[int]) -> int:
    """CPU time of these processes, all threads included, from the scheduler's exact count."""
    # The clock that clock_getcpuclockid(3) would name.
    return sum(time.clock_gettime_ns((~pid << 3) | 2) for pid in pids)


def threads(pid: int, prefix: str) -> list[int]:
    """The threads of a process whose names start with the prefix."""
    return [int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()
            if (task / "comm").read_text().startswith(prefix)]


def threads_cpu_ns(ids: list[int]) -> int:
    return sum(int(Path(f"/proc/{each}/schedstat").read_text().split()[0]) for each in ids)


def worker_cpu_ns(pid: int) -> int:
    """CPU time of spliced's worker threads alone; 0 for another program."""
    return threads_cpu_ns(threads(pid, "worker-"))


def busy_ns(cpu: int | None = None) -> int:
    """The CPU time of one core or of the whole machine, in steps of 10 ms. It is computed as
    elapsed time minus idle and stolen time, because the kernel measures those exactly but only
    samples busy time."""
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    lines = {name: ticks for name, *ticks in rows if name.startswith("cpu")}
    ticks, cores = (lines["cpu"], len(lines) - 1) if cpu is None else (lines[f"cpu{cpu}"], 1)
    idle, io_wait, stolen = int(ticks[3]), int(ticks[4]), int(ticks[7])
    unused = (idle + io_wait + stolen) * 10**9 // os.sysconf("SC_CLK_TCK")
    return time.monotonic_ns() * cores - unused


def background_load() -> float:
    """How many cores the rest of the machine keeps busy while we do nothing."""
    busy, start = busy_ns(), time.monotonic_ns()
    time.sleep(0.2)
    return max(busy_ns() - busy, 0) / (time.monotonic_ns() - start)


def memory_bytes(pids: list[int]) -> int:
    """The proportional set size (PSS). It excludes the kernel's pipe and socket buffers."""
    return 1024 * sum(int(line.split()[1]) for pid in pids
                      for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
                      if line.startswith("Pss:"))


def bytes_read(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])
