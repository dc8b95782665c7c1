"""Runs one daemon with all its features at once, under random traffic and injected faults. Every
byte and datagram is verified, and every reset must be explained by a fault. Traffic pauses at
regular quiet points, where counters, descriptors and memory are checked. The middle half of the run
has no upgrade, because an exec would hide a leak. Memory growth is checked in that half, if the run
lasts two minutes or more. The exit status is 1 if any check fails."""

import argparse
import asyncio
import contextlib
import json
import math
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
sys.path += [str(SOURCE / "tests/system"), str(SOURCE / "bench")]

import machine  # noqa: E402
import veth  # noqa: E402
from audit import AccessLog, Audit  # noqa: E402
from clients import client  # noqa: E402
from datagrams import DatagramServer, datagram_client  # noqa: E402
from faults import Binary, Faults  # noqa: E402
from harness import process  # noqa: E402
from harness.addresses import Addresses  # noqa: E402
from harness.control import Control  # noqa: E402
from harness.daemon import Launcher  # noqa: E402
from harness.streams import KIB, MIB  # noqa: E402
from harness.wait import MAX_WAIT  # noqa: E402
from layout import DATAGRAM_ROUTES, ROUTES, UPSTREAMS, USER, Layout  # noqa: E402
from network import Network  # noqa: E402
from servers import Server, Shadow, answer_check, answer_checks_slowly  # noqa: E402
from session import Pattern  # noqa: E402
from state import Failure, RunState, wait_until_ok  # noqa: E402

CPU_SHARE = 0.5
STALL = 2 * MAX_WAIT
EXPECTED_ERRORS = ["reload failed", "upgrade failed"]
# By default glibc keeps a MiB or two of freed memory for each thread, which looks like a leak.
MALLOC_TUNING = {
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_threshold={128 * KIB}:"
                      f"glibc.malloc.trim_threshold={128 * KIB}"}


def read_options():
    parser = argparse.ArgumentParser(prog="./run soak", description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, default=30, help="how long to run (30)")
    length.add_argument("--seconds", type=float)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6),
                        help="decides the traffic and the faults, but not how they interleave")
    options = parser.parse_args()
    if options.seconds is None:
        options.seconds = options.minutes * 60
    if not 4 <= options.seconds <= 12 * 3600:
        parser.error("a run takes from 4 seconds to 12 hours")
    return options


def server_class(upstream):
    if upstream.udp:
        return DatagramServer
    return Shadow if upstream.name == "shadow" else Server


class Soak:
    def __init__(self, state, binary, seconds):
        self.state, self.seconds = state, seconds
        self.servers = [server_class(upstream)(state, upstream, server)
                        for upstream in UPSTREAMS.values() for server in upstream.servers]
        self.access_log = AccessLog(state.layout.folder)
        self.faults = Faults(state, self.servers, binary, self.access_log, min(seconds / 40, 2))
        self.audit = Audit(state)
        self.memory = self.status = None
        self.cpu_at_start = self.cpu_seconds()

    def cpu_seconds(self):
        return time.process_time() + process.cpu_seconds(self.state.daemon.pid)

    async def monitor(self):
        """Holds new clients back while the run is over its share of a CPU, and finds stalls."""
        state, credit = self.state, 0
        then, used = time.monotonic(), self.cpu_seconds()
        while True:
            (state.has_spare_cpu.set if credit >= 0 else state.has_spare_cpu.clear)()
            await asyncio.sleep(0.1)
            if not state.daemon.running():
                raise Failure(f"the daemon has exited with {state.daemon.process.returncode}")
            self.audit.check_health()
            now, total = time.monotonic(), self.cpu_seconds()
            credit = min(max(credit + CPU_SHARE * (now - then) - (total - used), -0.2), 0.2)
            then, used = now, total
            for each in state.open_sessions():
                if each.style == "persistent" and not state.traffic_allowed.is_set():
                    each.moved = now
                elif now - each.moved > STALL:
                    raise Failure(f"no byte has moved for {STALL:.0f} s on {each}")

    async def show_progress(self):
        stats = self.state.stats
        for minute in range(1, math.ceil(self.seconds / 60)):
            await asyncio.sleep(self.state.began + 60 * minute - time.monotonic())
            verified = sum(count for name, count in stats.items() if "verified" in name)
            faults = sum(count for name, count in stats.items() if "injected" in name)
            print(f"{minute:3} min: {stats['connections']} connections, {verified // MIB} MiB "
                  f"verified, {faults} faults, {len(self.faults.pauses)} upgrades, "
                  f"{process.anonymous_memory(self.state.daemon.pid) // KIB} KiB", flush=True)

    async def unfinished_flow(self):
        return next((f"{flow} is still sending, or has had no answer"
                     for flow in self.state.flows.values() if flow.is_sending), None)

    async def quiet_point(self):
        state = self.state
        state.note("quiet point")
        while any(state.is_over or each.style != "persistent" for each in state.open_sessions()):
            await asyncio.sleep(0.02)
        await wait_until_ok(self.unfinished_flow)
        await self.audit.quiet_point()
        self.access_log.count_rotated()
        state.prune_history()

    async def run(self):
        state = self.state
        for server in self.servers:
            server.start()
        await self.audit.start()
        state.spawn(self.monitor())
        state.spawn(self.show_progress())
        for route_number, route in enumerate(ROUTES):
            for client_number in range(len(route.clients)):
                state.spawn(client(state, route_number, client_number))
        for route in DATAGRAM_ROUTES:
            for client_number in range(route.clients):
                state.spawn(datagram_client(state, route, client_number))

        quarter = 1 if self.seconds < 120 else max(3, math.ceil(self.seconds / 240))
        for period in range(4 * quarter):
            end = state.began + self.seconds * (period + 1) / (4 * quarter)
            state.traffic_allowed.set()
            await self.faults.inject(max(end - time.monotonic(), self.seconds / quarter / 8),
                                     upgrades=not quarter <= period < 3 * quarter)
            if period == 4 * quarter - 1:
                state.is_over = True
            else:
                state.traffic_allowed.clear()
            await self.quiet_point()
            if period == 3 * quarter - 1:
                self.memory = self.audit.check_memory(2 * quarter)
        self.status = await state.status()
        self.audit.check_totals(self.status)
        self.cpu_share = ((self.cpu_seconds() - self.cpu_at_start)
                          / (time.monotonic() - state.began))

    def summary(self):
        status, pauses, counts = self.status, self.faults.pauses, self.audit.descriptors
        rows = dict(sorted(self.state.stats.items()))
        rows |= {f"bytes by {path}": count for path, count in status["bytes"].items()}
        rows["kernel relay"] = status["kernel_relay"]["reason"] or "available"
        rows["user and source client"] = "in use" if USER else "left out: they need root"
        if (network := self.state.layout.network).namespaces:
            rows["packets lost across the veth"] = veth.packets_lost(network)
            rows["connections made by SYN cookie"] = veth.cookies_accepted(network)
        else:
            rows["veth and a lack of ports"] = "left out: they need root and namespaces"
        rows["fallbacks"] = sum(listener["fallbacks"] for listener in status["listeners"])
        if pauses:
            rows["upgrade pause"] = (f"median {statistics.median(pauses) * 1000:.1f} ms, "
                                     f"worst {max(pauses) * 1000:.1f} ms")
        rows["descriptors at rest"] = (f"{self.audit.at_start.total()} at first, {min(counts)} to "
                                       f"{max(counts)} at {len(counts)} quiet points")
        rows["memory with no upgrade"] = self.memory
        rows["CPU, peers included"] = f"{self.cpu_share:.2f} of a core"
        return "\n".join(f"{name:42}{value:{',' * isinstance(value, int)}}"
                         for name, value in rows.items())


def save_diagnostics(state, error):
    if not isinstance(error, Failure):
        traceback.print_exception(error)
    for command in ("status", "connections"):
        with contextlib.suppress(OSError, ValueError):
            reply = Control(state.daemon).ask({"command": command})
            (state.layout.folder / f"{command}.json").write_text(json.dumps(reply, indent=1))
    (state.layout.folder / "log").write_text(str(state.daemon.log))
    print("The last events:", *state.events, "The daemon's last lines:", state.daemon.log.tail(20),
          f"FAILED at {time.monotonic() - state.began:.3f} s: {error}", sep="\n", file=sys.stderr)


async def soak(options, folder, addresses, network):
    layout, binary = Layout(folder, addresses, network, options.seed), Binary(folder)
    await asyncio.start_server(answer_check, "127.0.0.1", layout.health_port)
    answer_checks_slowly(layout.slow_health_port)
    daemon = Launcher(folder).spawn(layout.conf(random.Random(options.seed)), program=binary.path,
                                    errors=EXPECTED_ERRORS, env=MALLOC_TUNING,
                                    **layout.activation())
    state = RunState(options.seed, layout, Pattern(options.seed), daemon)
    try:
        daemon.wait_ready()
        run = Soak(state, binary, options.seconds)
        main = state.spawn(run.run())
        await asyncio.wait([main, state.failure], return_when=asyncio.FIRST_COMPLETED)
        if state.failure.done():
            raise state.failure.result()
        main.result()
        # Skip the harness's descriptor check: the audit's is stricter, and allows for the FIFO.
        daemon.baseline = None
        daemon.check()
        run.access_log.check(state.listener_counts)
        await run.audit.check_captures()
        print(run.summary())
        return True
    except Exception as error:
        save_diagnostics(state, error)
        return False
    finally:
        for task in state.tasks:
            task.cancel()
        if daemon.running():
            for pid in reversed(machine.process_tree(daemon.pid)):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            daemon.process.wait()


def main():
    options = read_options()
    is_private = machine.enter_private_network(tuned=False)
    machine.raise_descriptor_limit()
    os.umask(0o022)  # the daemon may be another user
    again = f"./run soak --seconds {options.seconds:g} --seed {options.seed}"
    print(f"{again}, on {'a private network' if is_private else 'loopback'}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="spliced-soak-"))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder)
        network = cleanup.enter_context(veth.lossy()) if is_private and USER else Network()
        with contextlib.closing(Addresses(folder)) as addresses:
            if not asyncio.run(soak(options, folder, addresses, network)):
                cleanup.pop_all()
                sys.exit(f"The conf, logs, status and captures are in {folder}. To repeat: {again}")
    print("The soak found no fault.")


if __name__ == "__main__":
    # Raise KeyboardInterrupt on SIGTERM too, so that the daemon is stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
