"""One measurement: starts a new server, proxy and client, and reads the CPU clocks before and after
their traffic."""

import argparse
import functools
import json
import os
import re
import signal
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

import machine
import perf
from catalog import GIB, Contender, Workload
from network import Network

TIMEOUT = 10
Figures = dict[str, float]


class BenchError(Exception):
    pass


class LeftOut(Exception):
    """The contender cannot run here as it is meant to, so its figures would mislead."""


@dataclass(frozen=True)
class Setup:
    build: Path
    proxy_cpu: int
    load_cpu: int
    seconds: float
    network: Network = Network()
    # With RPS, a process is charged only for the packets that arrive while it runs. So the proxy's
    # CPU time is then that of its whole core.
    counts_core: bool = False
    counts_calls: bool = False  # counting slows the proxy, so the other figures are discarded
    profiles: Path | None = None  # a folder for perf's recordings, which slow the proxy too


def add_options(parser: argparse.ArgumentParser, rounds: int, seconds: float) -> None:
    parser.add_argument("--rounds", type=int, default=rounds,
                        help=f"measurements of each contender ({rounds})")
    parser.add_argument("--seconds", type=float, default=seconds,
                        help=f"length of a measurement ({seconds})")
    parser.add_argument("--build", type=Path, default=Path("build/release"),
                        help="the folder with spliced and bench/load (build/release)")


@functools.cache
def nginx_modules() -> str:
    built = subprocess.run(["nginx", "-V"], capture_output=True, text=True, check=True).stderr
    if "--with-stream=dynamic" not in built:
        return ""
    folder = re.search(r"--modules-path=(\S+)", built)
    return f"load_module {folder[1] if folder else '/usr/lib/nginx/modules'}/ngx_stream_module.so;"


@functools.cache
def certificate_and_key() -> str:
    return subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-noenc", "-keyout", "-", "-subj", "/CN=bench.test"],
        capture_output=True, text=True, check=True).stdout


@functools.cache
def build_go_proxy(build: Path) -> None:
    if not shutil.which("go"):
        raise LeftOut("Go is not installed")
    built = subprocess.run(["go", "build", "-o", build / "bench/go-copy",
                            Path(__file__).with_name("copy.go")], capture_output=True, text=True,
                           env={**os.environ, "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"})
    if built.returncode:
        raise LeftOut(f"it does not build: {built.stderr.strip()}")


def free_port(host: str) -> int:
    with socket.create_server((host, 0)) as holder:
        return int(holder.getsockname()[1])


def stop(process: "subprocess.Popen[str]") -> None:
    process.terminate()
    try:
        process.communicate(timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        for pid in machine.process_tree(process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.communicate()


def read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    line: str = process.stdout.readline()
    if not line:
        raise BenchError(f"the load generator ended with status {process.wait()}")
    return line


def wait_until_listening(process: "subprocess.Popen[str]", host: str, port: int) -> None:
    deadline = time.monotonic() + TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection((host, port)):
            return
        time.sleep(0.005)
    raise BenchError(f"the proxy did not listen on port {port}")


class Measurement:
    def __init__(self, setup: Setup, workload: Workload, folder: Path, cleanup: ExitStack) -> None:
        self.setup, self.workload, self.folder, self.cleanup = setup, workload, folder, cleanup
        self.log = cleanup.enter_context((folder / "log").open("a"))
        self.proxy: int | None = None
        self.mirror_reader: int | None = None

    def start(self, command: list[str], *cpus: int, far: bool = False,
              keep: tuple[int, ...] = ()) -> "subprocess.Popen[str]":
        with self.setup.network.side(far):
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                       stderr=self.log, text=True, errors="replace", pass_fds=keep,
                                       preexec_fn=lambda: os.sched_setaffinity(0, cpus))
        self.cleanup.callback(stop, process)
        return process

    def start_load(self, role: str, workload: Workload, far: bool, keep: tuple[int, ...] = (),
                   **options: float | str) -> "subprocess.Popen[str]":
        options.update(request=workload.request or 1, response=workload.response,
                       server_closes=int(workload.server_closes))
        words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        return self.start([str(self.setup.build / "bench/load"), role, *words], self.setup.load_cpu,
                          far=far, keep=keep)

    def start_client(self, workload: Workload, port: int,
                     listener: int | None) -> "subprocess.Popen[str]":
        seconds = self.setup.seconds * self.workload.stretch
        if beside := self.workload.beside:
            # Whole intervals of both, so that the mix is the same at any length.
            seconds = max(round(seconds / beside.interval), 1) * beside.interval + 1e-6
        role, keep = ("client", ()) if listener is None else ("paced", (listener,))
        return self.start_load(
            role, workload, True, keep, host=self.setup.network.near, port=port,
            listener=listener or 0, connections=workload.connections, depth=workload.depth,
            seconds=seconds, warm_up=seconds / 5, timeout=TIMEOUT, interval=workload.interval,
            tls=int(workload.tls), reconnect=int(workload.reconnect),
            second=int(workload is beside))

    def choose_port(self) -> int:
        return free_port(self.setup.network.near)

    def wait_for_proxy(self, process: "subprocess.Popen[str]", port: int) -> None:
        wait_until_listening(process, self.setup.network.near, port)

    def start_proxy(self, contender: Contender, server_port: int) -> int:
        setup, network = self.setup, self.setup.network
        if contender.name == "go":
            build_go_proxy(setup.build)
        port, conf, fifo = self.choose_port(), self.folder / "conf", self.folder / "mirror"
        values = {
            "listen": f"{network.near}:{port}", "server": f"{network.far}:{server_port}",
            "conf": conf, "folder": self.folder, "fifo": fifo, "build": setup.build,
            "descriptors": 512 + 2 * self.workload.connections,
            "datagrams": self.workload.datagrams, "responses": min(self.workload.response, 1),
            "spliced": (contender.build or setup.build) / "spliced",
            "nginx_modules": nginx_modules() if "$nginx_modules" in contender.conf else "",
        }
        if self.workload.tls:
            (self.folder / "pem").write_text(certificate_and_key())
        tls = contender.tls if self.workload.tls else ""
        values["tls"] = Template(tls).substitute(pem=self.folder / "pem")
        conf.write_text(Template(contender.conf).substitute(values))
        if "$fifo" in contender.conf:
            os.mkfifo(fifo, 0o600)
            drain = ["dd", f"if={fifo}", "of=/dev/null", "bs=1M", "status=none"]
            self.mirror_reader = self.start(drain, self.setup.load_cpu).pid
        command = [Template(word).substitute(values) for word in contender.command]
        cpus = [setup.proxy_cpu, machine.second_proxy_cpu(setup.proxy_cpu, setup.load_cpu)]
        process = self.start(command, *cpus[:contender.workers])
        try:
            self.wait_for_proxy(process, port)
        except BenchError:
            if contender.check:
                check = subprocess.run([*command, contender.check], capture_output=True, text=True)
                if check.returncode:
                    raise LeftOut(f"its conf is refused: {check.stderr.strip()}") from None
            raise
        self.proxy = process.pid
        return port

    def start_tap(self, is_draining: bool) -> None:
        """A stalled tap writes to its standard output, which is never read."""
        control = [f"{self.setup.build}/splicectl", "-s", f"{self.folder}/control", "--json"]

        def wait_for(text: str) -> None:
            deadline = time.monotonic() + TIMEOUT
            while text not in subprocess.run([*control, "status"], capture_output=True,
                                             text=True).stdout:
                if time.monotonic() > deadline:
                    raise BenchError("the tap did not start")

        wait_for('"taps":[]')
        tap = self.start([*control, "tap", "-w", os.devnull if is_draining else "-"],
                         self.setup.load_cpu)
        self.cleanup.callback(tap.kill)
        wait_for('"taps":[{')
        if is_draining:
            self.mirror_reader = tap.pid

    def kernel_share(self) -> float:
        """The share of the bytes that the kernel relayed. Waits until every connection has
        ended."""
        for line in (self.folder / "log").read_text(errors="replace").splitlines():
            if "relay kernel" in line and "use auto" in line:
                raise LeftOut(line[line.index("relay kernel"):])
        query = [f"{self.setup.build}/splicectl", "-s", f"{self.folder}/control", "--json",
                 "status"]
        deadline = time.monotonic() + TIMEOUT
        while (status := json.loads(subprocess.check_output(query)))["connections"]:
            if time.monotonic() > deadline:
                raise BenchError("connections stayed open after the load had ended")
        if not status["bytes"].get("kernel") and not self.workload.bulk:
            raise LeftOut("the kernel relayed none of its bytes")
        return float(status["bytes"].get("kernel", 0) / sum(status["bytes"].values()))

    @contextmanager
    def under_perf(self, contender: Contender, proxy: list[int]) -> Iterator[list[int]]:
        """Runs perf as the setup asks. Yields what perf.counting does."""
        with ExitStack() as stack:
            if self.setup.profiles:
                path = self.setup.profiles / f"{self.workload.name}.{contender.name}.data"
                stack.enter_context(perf.recording(proxy, path))
            yield stack.enter_context(perf.counting(proxy if self.setup.counts_calls else []))

    def measure(self, contender: Contender) -> Figures:
        workload, network = self.workload, self.setup.network
        if self.setup.counts_core and contender.workers > 1:
            raise LeftOut("with RPS, only one core's time is counted")
        # With no proxy, the server takes the proxy's side of the network.
        far = bool(contender.command)
        host = network.far if far else network.near
        servers, listener = [], None
        if workload.request:
            servers.append(self.start_load("server", workload, far, host=host,
                                           second_response=(workload.beside or workload).response))
            port = int(read_line(servers[0]))
        else:
            with network.side(far):
                holder = self.cleanup.enter_context(socket.create_server((host, 0)))
            port, listener = holder.getsockname()[1], holder.fileno()
        if contender.command:
            port = self.start_proxy(contender, port)
        if contender.tap:
            self.start_tap(contender.tap == "draining")
        clients = [self.start_client(each, port, listener)
                   for each in (workload, workload.beside) if each]
        for client in clients:
            read_line(client)
        proxy = machine.process_tree(self.proxy) if self.proxy else []
        load = [process.pid for process in servers + clients]

        def counters() -> list[int]:
            return [machine.busy_ns(self.setup.proxy_cpu) if self.setup.counts_core
                    else machine.cpu_ns(proxy), machine.cpu_ns(load),
                    machine.busy_ns(), machine.worker_cpu_ns(self.proxy) if self.proxy else 0,
                    machine.bytes_read(self.mirror_reader) if self.mirror_reader else 0]

        with self.under_perf(contender, proxy) as calls:
            before = counters()
            for client in clients:
                print(file=client.stdin, flush=True)
            results = [json.loads(read_line(client)) for client in clients]
            proxy_ns, load_ns, machine_ns, worker_ns, mirrored = (
                end - start for start, end in zip(before, counters()))

        moved = sum(result["bytes"] for result in results)
        elapsed = max(result["elapsed_ns"] for result in results)
        work = moved / GIB if workload.bulk else results[0]["exchanges"]
        figures = {"machine_cpu_ns": machine_ns / work, "rate": work * 1e9 / elapsed,
                   "load_busy": load_ns / elapsed}
        if proxy:
            figures.update(proxy_cpu_ns=proxy_ns / work, memory_bytes=machine.memory_bytes(proxy))
        if calls:
            figures["system_calls"] = calls[0] / work
        if worker_ns:
            figures["worker_cpu_ns"] = worker_ns / work
        if workload.depth == 1:
            figures.update({name: results[0][name] for name in ("p50_ns", "p99_ns", "max_ns")})
        if self.mirror_reader:
            figures["mirror_bytes_per_byte"] = mirrored / moved
        if contender.in_kernel:
            for client in clients:
                stop(client)
            figures["kernel_share"] = self.kernel_share()
        return figures


def run(setup: Setup, workload: Workload, contender: Contender,
        kind: type[Measurement] = Measurement) -> Figures:
    """CPU figures are per unit of work, and `rate` is units a second: GiB, exchanges or
    datagrams."""
    with tempfile.TemporaryDirectory(prefix="spliced-bench-") as name:
        folder = Path(name)
        try:
            with ExitStack() as cleanup:
                figures = kind(setup, workload, folder, cleanup).measure(contender)
            return figures
        except (BenchError, OSError, subprocess.CalledProcessError) as error:
            log = (folder / "log").read_text(errors="replace")
            raise BenchError(f"{contender.name} on {workload.name}: {error}\n{log}") from error
