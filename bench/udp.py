"""One measurement of a UDP workload. Its figures are for each datagram that was delivered."""

import itertools
import json
import select
import signal
import socket
import subprocess
import time

import machine
from catalog import Contender
from measurement import TIMEOUT, BenchError, Figures, Measurement, read_line

METHOD = ("every contender gets the same schedule or window; the load polls, and checks the "
          "length, bytes and order of each datagram; latency is one datagram's delay; loss is the "
          "mean of the rounds")
PROBE_INTERVAL = 0.01


class UdpMeasurement(Measurement):
    server: socket.socket
    probe: socket.socket

    def choose_port(self) -> int:
        # It stays open, so that no client of the load gets its port, and with that its session.
        self.probe = self.cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.probe.bind((self.setup.network.near, 0))
        with socket.socket(type=socket.SOCK_DGRAM) as holder:
            holder.bind((self.setup.network.near, 0))
            return int(holder.getsockname()[1])

    def receive_probe(self, seconds: float) -> bytes | None:
        return self.server.recv(16) if select.select([self.server], [], [], seconds)[0] else None

    def wait_for_proxy(self, process: "subprocess.Popen[str]", port: int) -> None:
        """A bound port is not enough: spliced first tries it with a socket that it closes."""
        # Given this and then SIGTERM, spliced exits without waiting for its sessions to end.
        self.cleanup.callback(process.send_signal, signal.SIGINT)
        deadline = time.monotonic() + TIMEOUT
        for number in itertools.count():
            sent = b"%d" % number
            self.probe.sendto(sent, (self.setup.network.near, port))
            if received := self.receive_probe(PROBE_INTERVAL):
                break
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError("the proxy did not relay a first datagram")
        # The load would take a late probe for a damaged datagram.
        while received != sent:
            if not (received := self.receive_probe(TIMEOUT)):
                raise BenchError("the proxy lost a datagram after it had relayed one")

    def measure(self, contender: Contender) -> Figures:
        workload, network, seconds = self.workload, self.setup.network, self.setup.seconds
        with network.side(far=True):
            self.server = self.cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.server.bind((network.far, 0))
        port = self.start_proxy(contender, self.server.getsockname()[1])
        load = self.start_load(
            "queries" if workload.response else "one-way", workload, True, (self.server.fileno(),),
            host=network.near, port=port, listener=self.server.fileno(),
            connections=workload.connections, seconds=seconds, warm_up=min(seconds / 5, 0.2),
            timeout=TIMEOUT, interval=workload.interval, window=workload.window,
            burst=workload.burst, offload=int(workload.offload), reconnect=int(workload.reconnect))
        read_line(load)
        assert self.proxy
        proxy = machine.process_tree(self.proxy)
        with self.under_perf(contender, proxy) as calls:
            before = machine.cpu_ns(proxy)
            print(file=load.stdin, flush=True)
            result = json.loads(read_line(load))
            used = machine.cpu_ns(proxy) - before

        delivered, elapsed = result["exchanges"], result["elapsed_ns"]
        figures = {"proxy_cpu_ns": used / delivered, "proxy_busy": used / elapsed,
                   "loss": 1 - delivered / result["datagrams_sent"],
                   "rate": delivered * 1e9 / elapsed, "memory_bytes": machine.memory_bytes(proxy),
                   "p50_ns": result["p50_ns"], "p99_ns": result["p99_ns"]}
        if calls:
            figures["system_calls"] = calls[0] / delivered
        return figures
