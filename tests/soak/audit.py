"""What must hold at each quiet point, and at the end."""

import asyncio
import collections
import json
import re

from harness import build, process
from harness.streams import KIB
from layout import ROUTES, UPSTREAMS
from world import Fault, settle

CALM = sorted({route.listener for route in ROUTES if not (route.rough or route.far)})
FAR = sorted({route.listener for route in ROUTES if route.far})

# The heap of a daemon that leaks nothing still wanders by this much.
MEMORY_ALLOWANCE = 512 * KIB
# In a stretch with fewer quiet points than this, the heap is still warming up.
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

    def digest(self):
        """Files wait for one more call, since their last lines may be on the way."""
        for path in self._old:
            with path.open() as file:
                for entry in map(json.loads, file):
                    self.lines[entry["listener"]] += 1
                    self.refusals[entry["listener"]] += entry["reason"] == "no-resources"
            path.unlink()
        self._old, self._recent = self._recent, []

    def check(self, tallies):
        """Once the daemon has exited."""
        self.rotate()
        self.digest()
        self.digest()
        for name in CALM:
            if self.lines[name] != tallies[name]["accepted"]:
                raise Fault(f"the access log has {self.lines[name]} lines for the "
                            f"{tallies[name]['accepted']} connections of {name}")
        for name in FAR:
            if self.refusals[name] != tallies[name]["excused"]:
                raise Fault(f"{tallies[name]['excused']} clients of {name} were refused, but the "
                            f"access log has {self.refusals[name]} as no-resources")


class Audit:
    def __init__(self, world):
        self.world = world
        self.at_rest = None
        self.descriptors = []
        self._lasting = None  # the sockets that each count at this quiet point has seen
        self.memory = []
        self._lines_read = 0

    def check_health(self):
        """Only a server that is stopped may go down, whatever befalls the daemon itself."""
        lines = self.world.daemon.log.lines[self._lines_read:]
        self._lines_read += len(lines)
        for line in lines:
            found = re.search(r"upstream (\S+): server .* is down", line)
            if found and not UPSTREAMS[found[1]].rough:
                raise Fault(f"a healthy server was blamed: {line}")

    def _descriptors(self, status):
        """Without the pool's idle pipes, and the FIFO, which is open only while it has a reader.
        Some health check may hold a socket at every moment, but never the same one for long."""
        names = list(process.descriptors(self.world.daemon.pid).values())
        sockets = {name for name in names if name.startswith("socket:")}
        self._lasting = sockets if self._lasting is None else sockets & self._lasting
        kinds = collections.Counter(name.partition(":[")[0] for name in names
                                    if name in self._lasting or name not in sockets)
        kinds["pipe"] -= 2 * status["pipes"]["idle"]
        kinds["socket"] -= 2 * status["connections"]
        kinds[str(self.world.layout.folder / "mirror.fifo")] -= 1
        return +kinds

    async def start(self):
        async def complaint():
            status = await self.world.status()
            return any(server["health"] != "up" for upstream in status["upstreams"]
                       for server in upstream["servers"]) and "a server is not up"

        await settle(complaint)
        counts = []
        for _ in range(20):
            counts.append(self._descriptors(await self.world.status()))
            await asyncio.sleep(0.01)
        self.at_rest = min(counts, key=collections.Counter.total)
        # The servers began to listen after their first checks.
        self._lines_read = len(self.world.daemon.log.lines)

    def _miscount(self, status):
        for listener in status["listeners"]:
            for field in ("accepted", "client_bytes", "server_bytes"):
                counted = self.world.tallies[listener["name"]][field]
                if listener["name"] in CALM and listener[field] != counted:
                    return (f"{field} of {listener['name']} is {listener[field]}, but its clients "
                            f"counted {counted}")

    async def _unrest(self):
        world = self.world
        status = await world.status()
        held = len(world.open_conversations())
        if status["connections"] != held:
            return f"the daemon has {status['connections']} connections, and the clients {held}"
        if left := status["finishers"] or process.children(world.daemon.pid):
            return f"finishers are left: {left}"
        if status["pipes"]["in_use"] or status["taps"]:
            return f"pipes or taps are in use: {status['pipes']}, {status['taps']}"
        if miscount := self._miscount(status):
            return miscount
        now = self._descriptors(status)
        # A worker opens a pipe for shadows when it first needs one.
        allowed = self.at_rest + collections.Counter(pipe=2 * status["workers"])
        # By kind, since those that an upgrade closes for good would hide as many in a total.
        if leaked := now - allowed:
            return f"descriptors have leaked: {dict(leaked)}"
        self.descriptors.append(now.total())

    async def quiet_point(self):
        """Only the lifelong connections are open, and they are silent."""
        self._lasting = None
        await settle(self._unrest)
        self.memory.append(process.anonymous_memory(self.world.daemon.pid))

    def judge_memory(self, count):
        """Over the last quiet points, with no upgrade among them. The first third warms up."""
        samples = self.memory[-count:]
        if build.sanitized():
            return "not judged: the sanitizer holds freed memory, and looks for leaks at the exit"
        shown = " ".join(str(sample // KIB) for sample in samples)
        if count < MEMORY_SAMPLES:
            return f"not judged in so short a run: {shown} KiB"
        third = count // 3
        # Buffers come and go, but a leak raises the floor.
        growth = min(samples[-third:]) - min(samples[third:2 * third])
        text = f"{growth // KIB:+} KiB once warm ({MEMORY_ALLOWANCE // KIB} allowed): {shown} KiB"
        if growth > MEMORY_ALLOWANCE:
            raise Fault(f"memory has leaked: {text}")
        return text

    async def check_captures(self):
        for path in self.world.layout.folder.glob("mirror*pcapng*"):
            await self.world.run_splicectl("flows", path)

    def check_totals(self, status):
        """The daemon has counted what was done to it, and no feature has lain idle."""
        figures = self.world.figures
        for name in ("reload", "upgrade"):
            counted = status[f"{name}s"]
            done = figures[f"injected: {name}"], figures[f"injected: bad {name}"]
            if (counted["succeeded"], counted["failed"]) != done:
                raise Fault(f"after {done} good and bad {name}s, the status has {counted}")
        used = {f"the {path} path": count for path, count in status["bytes"].items()
                if path != "kernel" or status["kernel_relay"]["available"]}
        used |= {mirror["path"]: mirror["bytes"] + mirror["dropped_bytes"]
                 for mirror in status["mirrors"]}
        used |= {f"the shadow of {each['listener']}": each["selected"]
                 for each in status["shadows"] if each["listener"] in CALM}
        used |= {name: self.world.tallies[name]["server_bytes"] for name in CALM + FAR}
        if idle := [name for name, count in used.items() if not count]:
            raise Fault(f"no traffic has reached {', '.join(idle)}")
