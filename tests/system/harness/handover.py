"""Plays the old program that wrote a state in fixtures/, in a namespace with its addresses."""

import os
import shutil
import socket
import time
from pathlib import Path
from typing import Any

from . import build, state
from .addresses import parse
from .control import Control
from .daemon import Launcher
from .namespace import Namespace
from .streams import payload
from .tls import Authority

FIXTURE = build.SOURCE / "tests/system/fixtures/upgrade-state-1"
ACTIVATED = "127.0.0.1:8007"
UDP_FIXTURE = FIXTURE.with_name("upgrade-state-2")
UDP_SERVER = "127.0.0.1:81"


class Handover:
    """Rebuilds all that the state names. A test may change the records before it starts.

    far  the other ends of the state's sockets, by a connection's id and the field, or by kind
    """

    def __init__(self, launcher: Launcher, namespace: Namespace, folder: Path,
                 finisher_pid: int = 0, fixture: Path = FIXTURE) -> None:
        self._launcher, self._namespace, self._folder = launcher, namespace, folder
        self._passed: list[int] = []
        self.peers = namespace.peers
        self.far: dict[Any, socket.socket] = {}
        self.control = Control(folder / "control.sock")
        self.conf = self._fill_in(fixture.with_suffix(".conf").read_text())
        identity = Authority(folder).issue()
        shutil.copy(identity.cert, folder / "cert.pem")
        shutil.copy(identity.key, folder / "key.pem")
        (folder / "secret").write_text("hush")

        self.records = state.parse(fixture.read_bytes())
        shift = time.monotonic_ns() - int(self.fields("daemon")["paused_at"])
        for kind, fields in self.records:
            for key, value in fields.items():
                is_time = key.endswith(("_at", "deadline", "rests_until"))
                fields[key] = str(int(value) + shift) if is_time else self._fill_in(value)
            if kind == "finisher" or "finisher" in fields:
                fields["pid" if kind == "finisher" else "finisher"] = str(finisher_pid)
        self._rebuild()

    def fields(self, kind: str, **having: object) -> dict[str, str]:
        return next(fields for own, fields in self.records if own == kind
                    and all(fields.get(key) == str(value) for key, value in having.items()))

    def pass_on(self, held: socket.socket | int) -> str:
        """Takes a descriptor that the daemon will inherit, and returns its number."""
        self._passed.append(held if isinstance(held, int) else held.detach())
        os.set_blocking(self._passed[-1], False)
        return str(self._passed[-1])

    def _fill_in(self, text: str) -> str:
        text = text.replace("@FOLDER@", str(self._folder))
        return text.replace("@PROGRAM@", str(build.program()))

    def _listen(self, address: str, owner: dict[str, str]) -> str:
        family, target = parse(address)
        listener = self._namespace.new_socket(family)
        if family != socket.AF_UNIX:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        listener.bind(target)
        listener.listen()
        if isinstance(target, str):
            owner["inode"] = str(os.stat(target).st_ino)
        return self.pass_on(listener)

    def _bind_udp(self, address: str, peer: str = "") -> str:
        family, target = parse(address)
        bound = self._namespace.new_socket(family, socket.SOCK_DGRAM)
        bound.bind(target)
        if peer:
            bound.connect(parse(peer)[1])
        return self.pass_on(bound)

    def _pair(self, name: Any, is_tcp: bool, kind: int = socket.SOCK_STREAM) -> str:
        if is_tcp:
            server = self.peers.listen()
            near, far = self.peers.connect(server.address), server.accept()
            server.close()
        else:
            near, far = socket.socketpair(type=kind)
        self.far[name] = self.peers.adopt(far)
        return self.pass_on(near)

    def _rebuild(self) -> None:
        port: dict[str, str] = {}
        for kind, fields in self.records:
            if kind in ("port", "udp_port"):
                port = fields
            elif kind == "spent":
                fields["fd"] = self.pass_on(os.eventfd(0))
            elif kind == "udp_socket":
                fields["fd"] = self._bind_udp(port["address"])
            elif kind == "session" and "fd" in fields:
                fields["fd"] = self._bind_udp(f"127.0.0.1:{7000 + int(fields['id'])}", UDP_SERVER)
            elif kind == "port_socket":
                fields["fd"] = self._listen(port["address"], port)
            elif kind.endswith("_socket"):
                fields["fd"] = self._listen(fields.get("address", ACTIVATED), fields)
            elif kind in ("caller", "finisher"):
                fields["fd"] = self._pair(
                    kind, False, socket.SOCK_STREAM if kind == "caller" else socket.SOCK_SEQPACKET)
            elif kind in ("access_log", "sink"):
                path = Path(fields.get("path", self._folder / "access.log"))
                path.write_text("\n" * int(fields.get("size", 0)))
                descriptor = os.open(path, os.O_RDWR)
                os.lseek(descriptor, 0, os.SEEK_END)
                fields["fd"] = self.pass_on(descriptor)
            elif kind == "connection":
                self._rebuild_connection(fields)

    def _rebuild_connection(self, fields: dict[str, str]) -> None:
        for side in ("client", "server", "dial"):
            if f"{side}.fd" in fields:
                fields[f"{side}.fd"] = self._pair((int(fields["id"]), side),
                                                  side == "dial" or f"{side}.tcp" in fields)
            if f"{side}.ended" in fields:
                self.far[int(fields["id"]), side].shutdown(socket.SHUT_WR)
            if f"{side}.piped" in fields:
                reader, writer = os.pipe()
                os.write(writer, payload(int(fields[f"{side}.piped"])))
                fields[f"{side}.pipe_read_fd"] = self.pass_on(reader)
                fields[f"{side}.pipe_write_fd"] = self.pass_on(writer)
        if "file.fd" in fields:
            path, modified = Path(fields["file.path"]), int(fields["file.modified"])
            path.write_bytes(payload(int(fields["file.size"])))
            os.utime(path, ns=(modified, modified))
            fields["file.fd"] = self.pass_on(os.open(path, os.O_RDONLY))

    def start(self) -> None:
        descriptor = os.memfd_create("state")
        os.write(descriptor, state.write(self.records))
        self.daemon = self._launcher.spawn(
            self.conf, env={"SPLICED_UPGRADE": f"{self.pass_on(descriptor)},-1,-1"},
            prefix=self._namespace.prefix, pass_fds=self._passed)
        self.close()
        self.daemon.log.wait_for("info: upgraded: ")

    def dry_run(self, text: bytes, status: int = 0) -> tuple[str, str]:
        """Returns the standard output and standard error of a dry run on this state."""
        path = self._folder / "state"
        path.write_bytes(text)
        prefix = [*self._namespace.prefix, "sh", "-c", 'exec "$@" 3<"$0"', str(path)]
        dry_run = self._launcher.run(self.conf, args=["--upgrade-trial"], prefix=prefix,
                                     status=status)
        return dry_run.stdout_path.read_text(), str(dry_run.log)

    def close(self) -> None:
        while self._passed:
            os.close(self._passed.pop())
