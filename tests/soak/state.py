"""The state that the clients, servers, faults and checks of one run share."""

import asyncio
import collections
import itertools
import json
import math
import re
import subprocess
import time
from dataclasses import dataclass

from harness import build
from harness.control import Control
from harness.daemon import SANITIZER_REPORT
from harness.wait import MAX_WAIT


class Failure(Exception):
    """The daemon has failed a check."""


@dataclass
class FaultWindow:
    """The time span of an injected fault. It explains errors in the sessions that it `covers`."""

    name: str
    covers: object
    began: float
    ended: float = math.inf


class RunState:
    def __init__(self, seed, layout, pattern, daemon):
        self.seed, self.layout, self.pattern, self.daemon = seed, layout, pattern, daemon
        self.began = time.monotonic()
        self.stats = collections.Counter()
        self.events = collections.deque(maxlen=40)
        self.sessions = {}
        self.flows = {}
        self.flow_numbers = itertools.count()
        self.fault_windows = []
        # By listener, under the names of the daemon's own counters.
        self.listener_counts = collections.defaultdict(collections.Counter)
        self.traffic_allowed = asyncio.Event()
        self.has_spare_cpu = asyncio.Event()
        # Cleared while the daemon's namespace has no source port, which its clients would need too.
        self.has_ports = asyncio.Event()
        self.has_ports.set()
        self.lacked_ports_until = -math.inf
        self.is_over = False
        # Held during each control request, so that none overlaps an upgrade or a broken conf.
        self.control_lock = asyncio.Lock()
        self.failure = asyncio.get_running_loop().create_future()
        self.tasks = set()

    def spawn(self, coroutine):
        """Starts a task. If the task raises an exception, the run fails."""
        task = asyncio.ensure_future(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task):
        self.tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.fail(task.exception())

    def fail(self, error):
        if not self.failure.done():
            self.failure.set_result(error)

    def note(self, text):
        self.events.append(f"{time.monotonic() - self.began:9.3f} s  {text}")

    def begin_fault(self, name, covers):
        self.fault_windows.append(FaultWindow(name, covers, time.monotonic()))
        return self.fault_windows[-1]

    def open_sessions(self):
        return [each for each in self.sessions.values() if not each.ended]

    def prune_history(self):
        """Keeps sessions that ended recently, because a server or shadow may still get them."""
        cutoff = time.monotonic() - MAX_WAIT
        self.sessions = {name: each for name, each in self.sessions.items()
                         if not each.ended or each.ended > cutoff}
        self.fault_windows = [each for each in self.fault_windows if each.ended > cutoff]

    async def run_splicectl(self, *words, status=0):
        """The caller holds control_lock, if it needs to."""
        done = await asyncio.to_thread(
            subprocess.run, [build.program("splicectl"), "--json", *map(str, words)],
            env=Control(self.daemon).environment(), stdin=subprocess.DEVNULL, capture_output=True,
            text=True, timeout=3 * MAX_WAIT)
        if done.returncode != status or re.search(SANITIZER_REPORT, done.stderr):
            raise Failure(f"splicectl {words} exited with {done.returncode} for {status}: "
                          f"{done.stdout[:1000]}{done.stderr}")
        return json.loads(done.stdout) if status == 0 else None

    async def splicectl(self, *words):
        async with self.control_lock:
            return await self.run_splicectl(*words)

    async def status(self):
        async with self.control_lock:
            return await asyncio.to_thread(Control(self.daemon).ask, {"command": "status"})


async def wait_until_ok(problem):
    """Polls the coroutine function until it returns no problem. Fails after a timeout."""
    deadline, pause = time.monotonic() + MAX_WAIT, 0.02
    while text := await problem():
        if time.monotonic() > deadline:
            raise Failure(f"{text}, even after {MAX_WAIT:.0f} s")
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, 0.3)
