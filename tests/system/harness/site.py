"""A daemon with metrics in front of an echo server. A test can change its conf as it runs."""

import contextlib
import fcntl
import json
import signal
import socket
from pathlib import Path
from typing import Any, Iterator

import pytest

from . import metrics
from .addresses import Addresses
from .control import Control
from .daemon import Launcher
from .peers import Peers
from .streams import EOF, expect_end, read_to_end, transfer
from .wait import wait_until


class Site:
    def __init__(self, launcher: Launcher, addresses: Addresses, peers: Peers) -> None:
        self._launcher = launcher
        self._peers = peers
        self.address = addresses.new()
        self.metrics = addresses.new()
        self.server = peers.echo_server().address

    def conf(self, top: str = "", inside: str = "", *, name: str = "main", bind: str = "",
             to: str = "", workers: int = 2) -> str:
        return (f"workers {workers}\nmetrics {self.metrics}\n{top}\nlisten {name} {{\n"
                f"bind {bind or self.address}\nto {to or self.server}\n{inside}\n}}\n")

    def start(self, conf: str = "", **options: Any) -> None:
        self.daemon = self._launcher.start(conf or self.conf(), **options)
        self.control = self.daemon.runtime_folder / "control.sock"

    def ask_reload(self) -> socket.socket:
        caller = self._peers.connect(f"unix:{self.control}")
        caller.sendall(b'{"command":"reload"}\n')
        return caller

    @contextlib.contextmanager
    def reload_held_at(self, log: Path) -> Iterator[socket.socket]:
        """Starts a reload, whose open(2) of a new log finds the file and then waits on a lease."""
        log.touch()
        with log.open() as lease:
            fcntl.fcntl(lease, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                pytest.skip(f"no file leases here: {error}")
            caller = self.ask_reload()
            wait_until(lambda: fcntl.fcntl(lease, fcntl.F_GETLEASE) == fcntl.F_UNLCK, "the open")
            yield caller

    @staticmethod
    def answer(caller: socket.socket) -> Any:
        with caller:
            return json.loads(read_to_end(caller)[0])

    def try_reload(self, conf: str) -> Any:
        self.daemon.conf_path.write_text(conf)
        return Control(self.control).ask({"command": "reload"})

    def reload(self, conf: str) -> None:
        answer = self.try_reload(conf)
        assert answer.get("reloaded"), answer

    def connect(self, address: str = "") -> socket.socket:
        """A client that has had four bytes echoed."""
        client = self._peers.connect(address or self.address)
        transfer(client, client, b"ping")
        return client

    def visit(self, address: str = "") -> None:
        """A whole connection, with four bytes each way."""
        with self.connect(address) as client:
            client.shutdown(socket.SHUT_WR)
            expect_end(client, EOF)

    def total(self, name: str, **labels: str) -> float:
        return metrics.total(self.metrics, f"spliced_{name}", **labels)

    def wait_for(self, name: str, expected: float, **labels: str) -> None:
        metrics.wait_for_total(self.metrics, f"spliced_{name}", expected, **labels)
