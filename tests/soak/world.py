"""What the clients, servers, faults and audits of one run share."""

import asyncio
import collections
import json
import math
import re
import subprocess
import time
from dataclasses import dataclass

from harness import build
from harness.control import Control
from harness.daemon import SANITIZER_REPORT
from harness.wait import PATIENCE


class Fault(Exception):
    """The daemon has done wrong."""


@dataclass
class Excuse:
    """An injected fault, which explains a reset of the conversations that it covers."""

    name: str
    covers: object
    began: float
    ended: float = math.inf


class World:
    def __init__(self, seed, layout, pattern, daemon):
        self.seed, self.layout, self.pattern, self.daemon = seed, layout, pattern, daemon
        self.began = time.monotonic()
        self.figures = collections.Counter()
        self.events = collections.deque(maxlen=40)
        self.conversations = {}
        self.excuses = []
        # By listener, under the names of the daemon's own counters.
        self.tallies = collections.defaultdict(collections.Counter)
        self.traffic_allowed = asyncio.Event()
        self.has_spare_cpu = asyncio.Event()
        # Cleared while the daemon's namespace has no source port, which its clients would need too.
        self.has_ports = asyncio.Event()
        self.has_ports.set()
        self.is_over = False
        # Held for each request, so that none meets an upgrade or a conf that is broken on purpose.
        self.control_lock = asyncio.Lock()
        self.failure = asyncio.get_running_loop().create_future()
        self.tasks = set()

    def spawn(self, coroutine):
        """Its failure ends the run."""
        task = asyncio.ensure_future(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task):
        self.tasks.discard(task)
        if not task.cancelled() and task.exception() and not self.failure.done():
            self.failure.set_result(task.exception())

    def note(self, text):
        self.events.append(f"{time.monotonic() - self.began:9.3f} s  {text}")

    def excuse(self, name, covers):
        self.excuses.append(Excuse(name, covers, time.monotonic()))
        return self.excuses[-1]

    def open_conversations(self):
        return [each for each in self.conversations.values() if not each.ended]

    def forget_the_past(self):
        """A server or shadow may yet hear of a conversation that has just ended."""
        horizon = time.monotonic() - PATIENCE
        self.conversations = {name: each for name, each in self.conversations.items()
                              if not each.ended or each.ended > horizon}
        self.excuses = [each for each in self.excuses if each.ended > horizon]

    async def run_splicectl(self, *words, status=0):
        """The caller holds control_lock, if it needs to."""
        done = await asyncio.to_thread(
            subprocess.run, [build.program("splicectl"), "--json", *map(str, words)],
            env=Control(self.daemon).environment(), stdin=subprocess.DEVNULL, capture_output=True,
            text=True, timeout=3 * PATIENCE)
        if done.returncode != status or re.search(SANITIZER_REPORT, done.stderr):
            raise Fault(f"splicectl {words} exited with {done.returncode} for {status}: "
                        f"{done.stdout[:1000]}{done.stderr}")
        return json.loads(done.stdout) if status == 0 else None

    async def splicectl(self, *words):
        async with self.control_lock:
            return await self.run_splicectl(*words)

    async def status(self):
        async with self.control_lock:
            return await asyncio.to_thread(Control(self.daemon).ask, {"command": "status"})


async def settle(complaint):
    """Waits until the coroutine function has nothing to complain of."""
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while text := await complaint():
        if time.monotonic() > deadline:
            raise Fault(f"{text}, even after {PATIENCE:.0f} s")
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, 0.3)
