"""A daemon with an upstream called pool, whose servers send their names and fail on demand."""

import socket
import threading
from typing import Any

from . import metrics
from .addresses import Addresses, port_of
from .control import Control
from .daemon import Launcher
from .peers import Peers, echo
from .streams import read_exactly, transfer
from .wait import MAX_WAIT, wait_until

CHECK = "check http / interval=30ms timeout=20s rise=1"


class Member:
    """Sends its one-letter name, then echoes. Another port answers checks with `status`."""

    def __init__(self, name: str, peers: Peers, address: str) -> None:
        self.name, self.address, self._peers = name, address, peers
        self.sources: list[Any] = []
        self.status = 200
        self.checks = 0
        self.answering = threading.Event()
        self.answering.set()
        self.check_port = port_of(peers.serve(self._answer_check).address)
        self.revive()

    def _serve(self, peer: socket.socket) -> None:
        self.sources.append(peer.getpeername())
        peer.sendall(self.name.encode())
        echo(peer)

    def _answer_check(self, peer: socket.socket) -> None:
        peer.recv(4096)
        self.checks += 1
        self.answering.wait(MAX_WAIT)
        peer.sendall(f"HTTP/1.1 {self.status} X\r\n\r\n".encode())

    def revive(self) -> None:
        self._server = self._peers.serve(self._serve, self.address)

    def refuse(self) -> None:
        self._server.close()

    def wait_for_checks(self, count: int) -> None:
        goal = self.checks + count
        wait_until(lambda: self.checks >= goal, f"{count} more checks of {self.name}")


class Farm:
    """Takes a conf as lines of the upstream. A line like "a weight=2" declares the member a."""

    def __init__(self, launcher: Launcher, addresses: Addresses, peers: Peers) -> None:
        self._launcher, self._addresses, self._peers = launcher, addresses, peers
        self._members: dict[str, Member] = {}
        self.address, self.metrics = addresses.new(), addresses.new()

    def __getitem__(self, name: str) -> Member:
        if name not in self._members:
            self._members[name] = Member(name, self._peers, self._addresses.new())
        return self._members[name]

    def conf(self, *lines: str, fallback: str = "", workers: int = 2) -> str:
        is_checked = any(line.startswith("check http / ") for line in lines)

        def expand(line: str) -> str:
            name, _, options = line.partition(" ")
            if len(name) > 1:
                return line
            port = f"check-port={self[name].check_port}" if is_checked else ""
            return f"server {self[name].address} name={name} {port} {options}"

        spare = f"upstream spare {{ server {self[fallback].address} }}" if fallback else ""
        return "\n".join([f"workers {workers}; log-level debug; metrics {self.metrics}", spare,
                          f"listen main {{ bind {self.address}; to pool",
                          "fallback spare }" if fallback else "}",
                          "upstream pool {", *map(expand, lines), "}"])

    def start(self, *lines: str, **options: Any) -> None:
        self.daemon = self._launcher.start(self.conf(*lines, **options))
        self.log = self.daemon.log
        self.control = Control(self.daemon)

    def reload(self, *lines: str, **options: Any) -> None:
        """Without lines, the conf stays as it is."""
        if lines:
            self.daemon.conf_path.write_text(self.conf(*lines, **options))
        answer = self.control.ask({"command": "reload"})
        assert answer.get("reloaded"), answer

    def admin(self, action: str, name: str, *more: object, status: int = 0) -> str:
        done = self.control.run("server", action, f"pool/{name}", *more, status=status)
        return done.stdout + done.stderr

    def upstream(self) -> Any:
        upstreams = self.control.ask({"command": "status"})["upstreams"]
        return next(upstream for upstream in upstreams if upstream["name"] == "pool")

    def each(self, field: str) -> dict[str, Any]:
        return {server["name"]: server[field] for server in self.upstream()["servers"]}

    def wait_for(self, field: str = "state", **expected: object) -> None:
        wait_until(lambda: expected.items() <= self.each(field).items(),
                   lambda: f"{field} {expected}, not {self.each(field)}")

    def set_health(self, name: str, state: str) -> None:
        """Make a member pass or fail its checks, and wait until the daemon knows."""
        self[name].status = 200 if state == "up" else 503
        self.wait_for("health", **{name: state})

    def total(self, name: str, **labels: str) -> float:
        return metrics.total(self.metrics, f"spliced_{name}", **labels)

    def enqueue(self) -> socket.socket:
        """A client that has to wait for a server."""
        before = self.upstream()["queued"]
        client = self._peers.connect(self.address)
        wait_until(lambda: self.upstream()["queued"] > before, "the client to be queued")
        return client

    def hold(self, expected: str) -> socket.socket:
        """An open connection, which must have reached this member."""
        client = self._peers.connect(self.address)
        assert name_of(client) == expected
        return client

    def visit(self, count: int = 1, source: str | None = None) -> str:
        """Connects `count` clients one after another. Returns the names of the members reached."""
        names = ""
        for _ in range(count):
            with self._peers.connect(self.address, source=source) as client:
                names += name_of(client)
        return names


def name_of(client: socket.socket) -> str:
    return read_exactly(client, 1).decode()


def assert_alive(*clients: socket.socket) -> None:
    for client in clients:
        transfer(client, client, b"ping")
