"""The faults injected into the daemon and its peers. The groups run concurrently, and each group
injects one fault at a time."""

import asyncio
import contextlib
import math
import os
import random
import shutil
import signal
import subprocess
import time

import veth
from harness import build, metrics
from harness.peers import Peers
from harness.streams import RESET
from harness.tap import Tap
from layout import DATAGRAM_ROUTES, DENIED_CLIENT, HOSTS, NAME, ROUTES, SERVICE, SHORT_TIMEOUT
from link import CHUNK
from state import Failure, wait_until_ok

# A kill reaches a finisher a moment after its reply.
KILL_DELAY = 1


class Binary:
    """The path from which the daemon runs, where a package manager would put new files."""

    def __init__(self, folder):
        self.path = folder / "spliced"
        self.restore()

    def replace(self, content):
        fresh = self.path.with_suffix(".new")
        fresh.write_bytes(content)
        fresh.chmod(0o755)
        fresh.rename(self.path)

    def restore(self):
        os.rename(shutil.copy(build.program(), self.path.with_suffix(".new")), self.path)


class Faults:
    def __init__(self, state, servers, binary, access_log, pace):
        """`pace` is the mean time between two faults of a group, in seconds."""
        self.state, self.binary, self.access_log, self.pace = state, binary, access_log, pace
        faulty = [server for server in servers if server.upstream.faulty]
        self.servers = [server for server in faulty if not server.upstream.udp]
        self.udp_servers = [server for server in faulty if server.upstream.udp]
        self.pauses = []
        self._deadline = 0
        self._groups = {
            "daemon": [self.reload, self.bad_reload, self.freeze, self.reopen, self.kill],
            "upgrade": [self.upgrade, self.bad_upgrade, self.upgrade],
            "servers": [self.stop_server, self.drain_server],
            "udp": [self.stop_udp_server, self.withdraw_udp_server],
            "network": [self.change_dns, self.denied_client],
            "mirror": [self.read_mirror],
            "tap": [self.tap],
            "metrics": [self.scrape],
        }
        if state.layout.network.namespaces:
            self._groups["network"].append(self.exhaust_ports)
        self._queues = {group: self._shuffled(group) for group in self._groups}

    def _shuffled(self, group):
        """Yields the faults in shuffled passes, so that even a short run injects all of them."""
        rng = random.Random(f"{self.state.seed} {group}")
        while True:
            for fault in rng.sample(self._groups[group], len(self._groups[group])):
                yield fault, random.Random(rng.random())

    async def inject(self, seconds, upgrades):
        self._deadline = time.monotonic() + seconds

        async def run(group):
            while time.monotonic() < self._deadline:
                fault, rng = next(self._queues[group])
                await asyncio.sleep(self._random_delay(rng))
                await fault(rng)
                self.state.stats[f"injected: {fault.__name__.replace('_', ' ')}"] += 1

        await asyncio.gather(*(run(each) for each in self._groups if upgrades or each != "upgrade"))

    def _random_delay(self, rng):
        return max(min(rng.uniform(0, 2 * self.pace), self._deadline - time.monotonic()), 0)

    def _write_conf(self, rng, extra=""):
        self.state.daemon.conf_path.write_text(self.state.layout.conf(rng) + extra)

    async def reload(self, rng):
        async with self.state.control_lock:
            self.state.note("reload")
            self._write_conf(rng)
            await self.state.run_splicectl("reload")

    async def bad_reload(self, rng):
        layout = self.state.layout
        bad_line = rng.choice([
            "no-such-directive",
            f"listen taken {{ bind {layout.servers['plain-0']}; to solo }}",
            f"listen lost {{ bind unix:{layout.folder}/lost; to plain; "
            f"mirror file {layout.folder}/missing/capture }}"])
        async with self.state.control_lock:
            self.state.note(f"bad reload: {bad_line}")
            self._write_conf(rng, bad_line)
            await self.state.run_splicectl("reload", status=1)
            self._write_conf(rng)

    async def upgrade(self, rng):
        async with self.state.control_lock:
            self.state.note("upgrade")
            self._write_conf(rng)
            await asyncio.to_thread(self.binary.restore)
            reply = await self.state.run_splicectl("upgrade")
            self.state.note(f"upgraded: {reply}")
        self.pauses.append(reply["pause_seconds"])
        self.state.stats["connections at upgrades"] += reply["connections"]

    async def bad_upgrade(self, rng):
        name, content = rng.choice([
            ("empty", b""), ("failing", b"#!/bin/sh\nexit 1\n"), ("idle", b"#!/bin/sh\nexit 0\n"),
            ("cut", build.program().read_bytes()[:20000])])
        async with self.state.control_lock:
            self.state.note(f"upgrade to a binary that is {name}")
            self.binary.replace(content)
            await self.state.run_splicectl("upgrade", status=1)

    async def freeze(self, rng):
        """Stops the daemon with SIGSTOP. Every other stop outlasts the short timeouts, which must
        not expire because of it."""
        is_long = self.state.stats["injected: freeze"] % 2 == 0
        seconds = 1.2 * SHORT_TIMEOUT if is_long else self._random_delay(rng) / 4
        async with self.state.control_lock:
            self.state.note("SIGSTOP")
            self.state.daemon.signal(signal.SIGSTOP)
            try:
                await asyncio.sleep(seconds)
            finally:
                self.state.daemon.signal(signal.SIGCONT)
            self.state.note("SIGCONT")

    async def reopen(self, _):
        async def problem():
            return not self.access_log.path.exists() and "SIGUSR1 has made no new access log"

        async with self.state.control_lock:
            self.state.note("SIGUSR1")
            self.access_log.rotate()
            self.state.daemon.signal(signal.SIGUSR1)
            await wait_until_ok(problem)

    async def kill(self, rng):
        state = self.state
        route = rng.choice([route for route in ROUTES if route.faulty])
        async with state.control_lock:
            state.note(f"kill on {route.listener}")
            targets = [each for each in state.open_sessions()
                       if each.route is route and each.server]
            window = state.begin_fault("a kill", lambda each: each.route is route)
            await state.run_splicectl("kill", "--listener", route.listener)
        window.ended = time.monotonic()
        for each in targets:
            each.killed = each.killed or window.ended + KILL_DELAY

    async def _expect(self, server, field, value):
        async def problem():
            found = next(each[field] for upstream in (await self.state.status())["upstreams"]
                         for each in upstream["servers"] if each["name"] == server.name)
            return found != value and f"the {field} of {server.name} is {found}, not {value}"

        await wait_until_ok(problem)

    @contextlib.contextmanager
    def _refusals(self, server):
        """In this block, a client may be refused only if this server is its only one."""
        window = self.state.begin_fault(
            "a lack of servers",
            lambda each: not each.server and each.route.servers == [server.name])
        yield
        window.ended = time.monotonic()

    async def stop_server(self, rng):
        server = rng.choice(self.servers)
        self.state.note(f"{server.name} stops")
        with self._refusals(server):
            # This covers sessions that had connected, but whose names the server had not yet read.
            window = self.state.begin_fault(
                "a server's stop",
                lambda each: not each.server and server.name in each.route.servers)
            await server.stop()
            window.ended = time.monotonic()
            await self._expect(server, "health", "down")
            await asyncio.sleep(self._random_delay(rng))
            self.state.note(f"{server.name} restarts")
            server.start()
            await self._expect(server, "health", "up")

    async def drain_server(self, rng):
        server = rng.choice(self.servers)
        name = f"{server.upstream.name}/{server.name}"
        self.state.note(f"{server.name} drains")
        with self._refusals(server):
            await self.state.splicectl("server", "drain", name)
            await asyncio.sleep(self._random_delay(rng))
            await self._expect(server, "state", "draining")
            await self.state.splicectl("server", "enable", name)
            self.state.note(f"{server.name} is enabled")

    async def stop_udp_server(self, rng):
        server = rng.choice(self.udp_servers)
        self.state.note(f"{server.name} stops")
        server.stop()
        await asyncio.sleep(self._random_delay(rng))
        self.state.note(f"{server.name} restarts")
        server.start()

    async def withdraw_udp_server(self, rng):
        server, action = rng.choice(self.udp_servers), rng.choice(["drain", "disable"])
        name = f"{server.upstream.name}/{server.name}"
        self.state.note(f"{action} {server.name}")
        await self.state.splicectl("server", action, name)
        await asyncio.sleep(self._random_delay(rng))
        await self.state.splicectl("server", "enable", name)
        self.state.note(f"{server.name} is enabled")

    async def change_dns(self, rng):
        hosts = rng.sample(HOSTS, rng.randint(1, len(HOSTS)))
        layout = self.state.layout
        targets = rng.sample(layout.service_targets, len(hosts))
        self.state.note(f"DNS returns {hosts} and {targets}")
        layout.dns.records[NAME], layout.dns.services[SERVICE] = hosts, targets

    async def denied_client(self, _):
        layout = self.state.layout
        with contextlib.closing(Peers(layout.addresses)) as peers:
            outcome = await asyncio.to_thread(peers.outcome, layout.listeners["faulty-auto"],
                                              DENIED_CLIENT)
        if outcome != (b"", RESET):
            raise Failure(f"a client that is denied got {outcome}")

    async def exhaust_ports(self, rng):
        """Takes every source port. Only far clients keep connecting, and only new connections may
        fail."""
        state = self.state

        async def problem():
            return next((f"{each} has not reached a server" for each in state.open_sessions()
                         if each.route.upstream and not each.route.far and not each.server), None)

        state.has_ports.clear()
        await wait_until_ok(problem)
        async with state.control_lock:
            state.note("no source port is free")
            window = state.begin_fault("a lack of ports",
                                       lambda each: each.route.far and not each.server)
            state.lacked_ports_until = math.inf
            with veth.no_free_port():
                await asyncio.sleep(rng.uniform(0.5, 1.5))
            window.ended = state.lacked_ports_until = time.monotonic()
            state.note("source ports are free again")
        state.has_ports.set()

    async def read_mirror(self, rng):
        """Opens the mirror's FIFO, reads, stalls, reads again and closes it."""
        fifo = os.open(self.state.layout.folder / "mirror.fifo", os.O_RDONLY | os.O_NONBLOCK)
        self.state.note("the mirror's reader opens the FIFO")
        try:
            for reads in (True, False, True):
                deadline = time.monotonic() + self._random_delay(rng)
                while time.monotonic() < deadline:
                    await asyncio.sleep(0.02)
                    with contextlib.suppress(BlockingIOError):
                        count = len(os.read(fifo, 4 * CHUNK)) if reads else 0
                        self.state.stats["bytes read from the FIFO"] += count
        finally:
            os.close(fifo)
        self.state.note("the mirror's reader closes the FIFO")

    async def tap(self, rng):
        state, listener = self.state, rng.choice(ROUTES + DATAGRAM_ROUTES).listener
        async with state.control_lock:
            state.note(f"tap on {listener}")
            tap = await asyncio.to_thread(
                Tap, state.daemon, "--listener", listener, "--buffer", "256k", "--duration",
                f"{self._random_delay(rng) + 0.01:.3f}s", stdout=subprocess.DEVNULL)
        with contextlib.closing(tap):
            await asyncio.to_thread(tap.wait, "")
        if tap.bytes < 0:
            raise Failure(f"a tap has ended with no totals: {tap.log}")
        state.stats["bytes tapped"] += tap.bytes

    async def scrape(self, _):
        async with self.state.control_lock:
            status, body = await asyncio.to_thread(metrics.get, self.state.layout.metrics)
        if status != 200 or "spliced_bytes_total{" not in body:
            raise Failure(f"a scrape got status {status} and {body[:200]!r}")
