"""What befalls the daemon and its peers. Each lane injects its faults one after another."""

import asyncio
import contextlib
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
from layout import HOSTS, NAME, ROUTES, SERVICE, SHORT_TIMEOUT, STRANGER
from link import CHUNK
from world import Fault, settle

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
    def __init__(self, world, servers, binary, access_log, pace):
        """The pace is the mean of the seconds between two faults of a lane."""
        self.world, self.binary, self.access_log, self.pace = world, binary, access_log, pace
        self.servers = [server for server in servers if server.upstream.rough]
        self.pauses = []
        self._deadline = 0
        self._lanes = {
            "daemon": [self.reload, self.bad_reload, self.freeze, self.reopen, self.kill],
            "upgrade": [self.upgrade, self.bad_upgrade, self.upgrade],
            "servers": [self.stop_server, self.drain_server],
            "network": [self.change_dns, self.intrude],
            "mirror": [self.read_mirror],
            "tap": [self.tap],
            "metrics": [self.scrape],
        }
        if world.layout.network.namespaces:
            self._lanes["network"].append(self.exhaust_ports)
        self._turns = {lane: self._deal(lane) for lane in self._lanes}

    def _deal(self, lane):
        """Every fault has its turn before any has another, so that a short run meets them all."""
        chance = random.Random(f"{self.world.seed} {lane}")
        while True:
            for fault in chance.sample(self._lanes[lane], len(self._lanes[lane])):
                yield fault, random.Random(chance.random())

    async def inject(self, seconds, upgrades):
        self._deadline = time.monotonic() + seconds

        async def run(lane):
            while time.monotonic() < self._deadline:
                fault, chance = next(self._turns[lane])
                await asyncio.sleep(self._while(chance))
                await fault(chance)
                self.world.figures[f"injected: {fault.__name__.replace('_', ' ')}"] += 1

        await asyncio.gather(*(run(lane) for lane in self._lanes if upgrades or lane != "upgrade"))

    def _while(self, chance):
        return max(min(chance.uniform(0, 2 * self.pace), self._deadline - time.monotonic()), 0)

    def _write_conf(self, chance, extra=""):
        self.world.daemon.conf_path.write_text(self.world.layout.conf(chance) + extra)

    async def reload(self, chance):
        async with self.world.control_lock:
            self.world.note("reload")
            self._write_conf(chance)
            await self.world.run_splicectl("reload")

    async def bad_reload(self, chance):
        layout = self.world.layout
        mistake = chance.choice([
            "no-such-directive",
            f"listen taken {{ bind {layout.servers['plain-0']}; to lonely }}",
            f"listen lost {{ bind unix:{layout.folder}/lost; to plain; "
            f"mirror file {layout.folder}/missing/capture }}"])
        async with self.world.control_lock:
            self.world.note(f"bad reload: {mistake}")
            self._write_conf(chance, mistake)
            await self.world.run_splicectl("reload", status=1)
            self._write_conf(chance)

    async def upgrade(self, chance):
        async with self.world.control_lock:
            self.world.note("upgrade")
            self._write_conf(chance)
            await asyncio.to_thread(self.binary.restore)
            reply = await self.world.run_splicectl("upgrade")
            self.world.note(f"upgraded: {reply}")
        self.pauses.append(reply["pause_seconds"])
        self.world.figures["connections at upgrades"] += reply["connections"]

    async def bad_upgrade(self, chance):
        name, content = chance.choice([
            ("empty", b""), ("failing", b"#!/bin/sh\nexit 1\n"), ("idle", b"#!/bin/sh\nexit 0\n"),
            ("cut", build.program().read_bytes()[:20000])])
        async with self.world.control_lock:
            self.world.note(f"upgrade to a binary that is {name}")
            self.binary.replace(content)
            await self.world.run_splicectl("upgrade", status=1)

    async def freeze(self, chance):
        """Every other time for longer than the short timeouts, which must not count it."""
        is_long = self.world.figures["injected: freeze"] % 2 == 0
        seconds = 1.2 * SHORT_TIMEOUT if is_long else self._while(chance) / 4
        async with self.world.control_lock:
            self.world.note("SIGSTOP")
            self.world.daemon.signal(signal.SIGSTOP)
            try:
                await asyncio.sleep(seconds)
            finally:
                self.world.daemon.signal(signal.SIGCONT)
            self.world.note("SIGCONT")

    async def reopen(self, _):
        async def complaint():
            return not self.access_log.path.exists() and "SIGUSR1 has made no new access log"

        async with self.world.control_lock:
            self.world.note("SIGUSR1")
            self.access_log.rotate()
            self.world.daemon.signal(signal.SIGUSR1)
            await settle(complaint)

    async def kill(self, chance):
        world = self.world
        route = chance.choice([route for route in ROUTES if route.rough])
        async with world.control_lock:
            world.note(f"kill on {route.listener}")
            doomed = [each for each in world.open_conversations()
                      if each.route is route and each.server]
            excuse = world.excuse("a kill", lambda each: each.route is route)
            await world.run_splicectl("kill", "--listener", route.listener)
        excuse.ended = time.monotonic()
        for each in doomed:
            each.killed = each.killed or excuse.ended + KILL_DELAY

    async def _expect(self, server, field, value):
        async def complaint():
            found = next(each[field] for upstream in (await self.world.status())["upstreams"]
                         for each in upstream["servers"] if each["name"] == server.name)
            return found != value and f"the {field} of {server.name} is {found}, not {value}"

        await settle(complaint)

    @contextlib.contextmanager
    def _refusals(self, server):
        """Only a client with nowhere else to go may be refused."""
        excuse = self.world.excuse(
            "a lack of servers",
            lambda each: not each.server and each.route.servers == [server.name])
        yield
        excuse.ended = time.monotonic()

    async def stop_server(self, chance):
        server = chance.choice(self.servers)
        self.world.note(f"{server.name} stops")
        with self._refusals(server):
            # These were connected, but the server had not yet learnt their names.
            excuse = self.world.excuse(
                "a server's stop",
                lambda each: not each.server and server.name in each.route.servers)
            await server.stop()
            excuse.ended = time.monotonic()
            await self._expect(server, "health", "down")
            await asyncio.sleep(self._while(chance))
            self.world.note(f"{server.name} returns")
            server.start()
            await self._expect(server, "health", "up")

    async def drain_server(self, chance):
        server = chance.choice(self.servers)
        name = f"{server.upstream.name}/{server.name}"
        self.world.note(f"{server.name} drains")
        with self._refusals(server):
            await self.world.splicectl("server", "drain", name)
            await asyncio.sleep(self._while(chance))
            await self._expect(server, "state", "draining")
            await self.world.splicectl("server", "enable", name)
            self.world.note(f"{server.name} is enabled")

    async def change_dns(self, chance):
        hosts = chance.sample(HOSTS, chance.randint(1, len(HOSTS)))
        layout = self.world.layout
        targets = chance.sample(layout.service_targets, len(hosts))
        self.world.note(f"DNS gives {hosts} and {targets}")
        layout.dns.records[NAME], layout.dns.services[SERVICE] = hosts, targets

    async def intrude(self, _):
        layout = self.world.layout
        with contextlib.closing(Peers(layout.addresses)) as peers:
            outcome = await asyncio.to_thread(peers.outcome, layout.listeners["rough-auto"],
                                              STRANGER)
        if outcome != (b"", RESET):
            raise Fault(f"a client that is denied got {outcome}")

    async def exhaust_ports(self, chance):
        """Only far clients keep coming, and only those that are not yet connected may suffer."""
        world = self.world

        async def complaint():
            return next((f"{each} has not reached a server" for each in world.open_conversations()
                         if each.route.upstream and not each.route.far and not each.server), None)

        world.has_ports.clear()
        await settle(complaint)
        async with world.control_lock:
            world.note("no source port is free")
            excuse = world.excuse("a lack of ports",
                                  lambda each: each.route.far and not each.server)
            with veth.no_free_port():
                await asyncio.sleep(chance.uniform(0.5, 1.5))
            excuse.ended = time.monotonic()
            world.note("source ports are free again")
        world.has_ports.set()

    async def read_mirror(self, chance):
        """A reader comes, reads, stalls, reads again and leaves."""
        fifo = os.open(self.world.layout.folder / "mirror.fifo", os.O_RDONLY | os.O_NONBLOCK)
        self.world.note("the mirror's reader comes")
        try:
            for reads in (True, False, True):
                deadline = time.monotonic() + self._while(chance)
                while time.monotonic() < deadline:
                    await asyncio.sleep(0.02)
                    with contextlib.suppress(BlockingIOError):
                        count = len(os.read(fifo, 4 * CHUNK)) if reads else 0
                        self.world.figures["bytes read from the FIFO"] += count
        finally:
            os.close(fifo)
        self.world.note("the mirror's reader leaves")

    async def tap(self, chance):
        world, listener = self.world, chance.choice(ROUTES).listener
        async with world.control_lock:
            world.note(f"tap on {listener}")
            tap = await asyncio.to_thread(
                Tap, world.daemon, "--listener", listener, "--buffer", "256k", "--duration",
                f"{self._while(chance) + 0.01:.3f}s", stdout=subprocess.DEVNULL)
        with contextlib.closing(tap):
            await asyncio.to_thread(tap.wait, "")
        if tap.bytes < 0:
            raise Fault(f"a tap has ended with no totals: {tap.log}")
        world.figures["bytes tapped"] += tap.bytes

    async def scrape(self, _):
        async with self.world.control_lock:
            status, body = await asyncio.to_thread(metrics.get, self.world.layout.metrics)
        if status != 200 or "spliced_bytes_total{" not in body:
            raise Fault(f"a scrape got status {status} and {body[:200]!r}")
