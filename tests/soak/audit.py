"""The checks made at the end, and at each quiet point, when all traffic is paused."""

import asyncio
import collections
import json
import re

from datagram_audit import DatagramAudit
from harness import build, process
from harness.streams import KIB
from layout import DATAGRAM_ROUTES, ROUTES, UPSTREAMS
from state import Failure, wait_until_ok

FAULT_FREE = sorted({route.listener for route in ROUTES if not (route.faulty or route.far)})
FAR = sorted({route.listener for route in ROUTES if route.far})

# Even without a leak, the daemon's heap varies by this much.
MEMORY_ALLOWANCE = 512 * KIB
# With fewer quiet points than this, the heap is still warming up.
MEMORY_SAMPLES = 6


class AccessLog:
    """Counts the lines of each listener, and deletes what it has counted."""

    def __init__(self, folder):
        self.path = folder / "access.log"
        self.lines = collections.Counter()
        self.refusals = collections.Counter()
        self._rotations = 0
        self._recent, self._old = [], []

    def rotate(self):
        self._rotations += 1
        self._recent.append(self.path.rename(f"{self.path}.{self._rotations}"))

    def count_rotated(self):
        """Counts the files rotated before the previous call. Newer ones may still get lines."""
        for path in self._old:
            with path.open() as file:
                for entry in map(json.loads, file):
                    self.lines[entry["listener"]] += 1
                    self.refusals[entry["listener"]] += entry["reason"] == "no-resources"
            path.unlink()
        self._old, self._recent = self._recent, []

    def check(self, counts):
        """Call this after the daemon has exited."""
        self.rotate()
        self.count_rotated()
        self.count_rotated()
        for name in FAULT_FREE:
            if self.lines[name] != counts[name]["accepted"]:
                raise Failure(f"the access log has {self.lines[name]} lines for the "
                              f"{counts[name]['accepted']} connections of {name}")
        for name in FAR:
            if self.refusals[name] != counts[name]["explained"]:
                raise Failure(f"{counts[name]['explained']} clients of {name} were refused, but "
                              f"the access log has {self.refusals[name]} as no-resources")


class Audit:
    def __init__(self, state):
        self.state = state
        self.datagrams = DatagramAudit(state)
        self.at_start = None
        self.descriptors = []
        self._stable = None  # the sockets seen in every sample at this quiet point
        self.memory = []
        self._lines_read = 0

    def check_health(self):
        """Only a stopped server may be marked down, whatever happens to the daemon itself."""
        lines = self.state.daemon.log.lines[self._lines_read:]
        self._lines_read += len(lines)
        for line in lines:
            found = re.search(r"upstream (\S+): server .* is down", line)
            if found and not UPSTREAMS[found[1]].faulty:
                raise Failure(f"a healthy server was marked down: {line}")

    def _descriptors(self, status):
        """Counts open descriptors by kind. Leaves out idle pipes, pooled UDP sockets, and
        the FIFO, which is open only while it has a reader. Health checks hold sockets briefly, so
        only sockets seen in every sample count."""
        descriptors = process.descriptors(self.state.daemon.pid)
        pooled = self.datagrams.pooled_sockets(descriptors, status["workers"])
        names = [name.replace("anon_inode:[timerfd]", "timer") for name in descriptors.values()
                 if name not in pooled]
        sockets = {name for name in names if name.startswith("socket:")}
        self._stable = sockets if self._stable is None else sockets & self._stable
        kinds = collections.Counter(name.partition(":[")[0] for name in names
                                    if name in self._stable or name not in sockets)
        kinds["pipe"] -= 2 * status["pipes"]["idle"]
        kinds["socket"] -= 2 * status["connections"] - self.datagrams.session_count()
        kinds[str(self.state.layout.folder / "mirror.fifo")] -= 1
        return +kinds

    async def start(self):
        async def problem():
            status = await self.state.status()
            return any(server["health"] != "up" for upstream in status["upstreams"]
                       for server in upstream["servers"]) and "a server is not up"

        await wait_until_ok(problem)
        counts = []
        for _ in range(20):
            counts.append(self._descriptors(await self.state.status()))
            await asyncio.sleep(0.01)
        self.at_start = min(counts, key=collections.Counter.total)
        # The servers began to listen after their first checks.
        self._lines_read = len(self.state.daemon.log.lines)

    def _counter_mismatch(self, status):
        for listener in status["listeners"]:
            for field in ("accepted", "client_bytes", "server_bytes"):
                counted = self.state.listener_counts[listener["name"]][field]
                if listener["name"] in FAULT_FREE and listener[field] != counted:
                    return (f"{field} of {listener['name']} is {listener[field]}, but its clients "
                            f"counted {counted}")

    async def _quiet_problem(self):
        state = self.state
        status = await state.status()
        if problem := self.datagrams.problem(status):
            return problem
        open_count = len(state.open_sessions()) + self.datagrams.session_count()
        if status["connections"] != open_count:
            return f"the daemon has {status['connections']} connections, not {open_count}"
        if left := status["finishers"] or process.children(state.daemon.pid):
            return f"finishers are left: {left}"
        if status["pipes"]["in_use"] or status["taps"]:
            return f"pipes or taps are in use: {status['pipes']}, {status['taps']}"
        if mismatch := self._counter_mismatch(status):
            return mismatch
        now = self._descriptors(status)
        # A worker opens a pipe for shadows, and a timer for datagrams, when it first needs one.
        allowed = self.at_start + collections.Counter(pipe=2 * status["workers"],
                                                      timer=status["workers"])
        # Compare by kind. In a total, descriptors that an upgrade closes would hide as many leaks.
        if leaked := now - allowed:
            return f"descriptors have leaked: {dict(leaked)}"
        self.descriptors.append(now.total())

    async def quiet_point(self):
        """Only the persistent connections are open, and they are silent."""
        self._stable = None
        await wait_until_ok(self._quiet_problem)
        self.datagrams.close_flows()
        await asyncio.sleep(0.25)  # a worker frees its datagram buffers within 0.2 s of a read
        self.memory.append(process.anonymous_memory(self.state.daemon.pid))

    def check_memory(self, count):
        """Looks for a leak over the last `count` quiet points, which must span no upgrade. The
        first third of them is warm-up."""
        samples = self.memory[-count:]
        if build.sanitized():
            return "not judged: the sanitizer holds freed memory, and looks for leaks at the exit"
        shown = " ".join(str(sample // KIB) for sample in samples)
        if count < MEMORY_SAMPLES:
            return f"not judged in so short a run: {shown} KiB"
        third = count // 3
        # Buffers come and go, but a leak raises the minimum.
        growth = min(samples[-third:]) - min(samples[third:2 * third])
        text = f"{growth // KIB:+} KiB once warm ({MEMORY_ALLOWANCE // KIB} allowed): {shown} KiB"
        if growth > MEMORY_ALLOWANCE:
            raise Failure(f"memory has leaked: {text}")
        return text

    async def check_captures(self):
        for path in self.state.layout.folder.glob("mirror*pcapng*"):
            await self.state.run_splicectl("flows", path)

    def check_totals(self, status):
        """Checks that the daemon counted each reload and upgrade, and that every feature ran."""
        stats = self.state.stats
        for name in ("reload", "upgrade"):
            counted = status[f"{name}s"]
            done = stats[f"injected: {name}"], stats[f"injected: bad {name}"]
            if (counted["succeeded"], counted["failed"]) != done:
                raise Failure(f"after {done} good and bad {name}s, the status has {counted}")
        used = {f"the {path} path": count for path, count in status["bytes"].items()
                if path != "kernel" or status["kernel_relay"]["available"]}
        used |= {mirror["path"]: mirror["bytes"] + mirror["dropped_bytes"]
                 for mirror in status["mirrors"]}
        used |= {f"the shadow of {each['listener']}": each["selected"]
                 for each in status["shadows"] if each["listener"] in FAULT_FREE}
        used |= {name: self.state.listener_counts[name]["server_bytes"]
                 for name in FAULT_FREE + FAR}
        used |= {each["name"]: each["client_datagrams"] for each in status["listeners"]
                 if each["name"] in [route.listener for route in DATAGRAM_ROUTES]}
        if idle := [name for name, count in used.items() if not count]:
            raise Failure(f"no traffic has reached {', '.join(idle)}")
