"""Running splicectl, and speaking to the control socket without it."""

import json
import os
import socket
import subprocess
from pathlib import Path
from typing import Any, Mapping, Sequence

from . import build
from .daemon import Daemon
from .wait import MAX_WAIT


class Control:
    """Runs splicectl against a daemon of the harness, or against a socket's path."""

    def __init__(self, target: Daemon | Path) -> None:
        self.path = target if isinstance(target, Path) else target.runtime_folder / "control.sock"

    def environment(self) -> dict[str, str]:
        return {**os.environ, "SPLICED_CONTROL": str(self.path)}

    def run(self, *args: object, status: int = 0, env: Mapping[str, str] | None = None,
            prefix: Sequence[str] = (),
            program: Path | None = None) -> subprocess.CompletedProcess[str]:
        """Run it to its end, which must have this exit status."""
        command = [*prefix, str(program or build.program("splicectl")), *map(str, args)]
        done = subprocess.run(command, env=self.environment() | dict(env or {}), encoding="utf-8",
                              stdin=subprocess.DEVNULL, capture_output=True, timeout=3 * MAX_WAIT)
        assert done.returncode == status, f"exit status {done.returncode}:\n{done.stderr}"
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        return done

    def json(self, *args: object, **options: Any) -> Any:
        return json.loads(self.run("--json", *args, **options).stdout)

    def status(self) -> Any:
        return self.json("status")

    def connections(self, *filters: object) -> Any:
        return self.json("connections", *filters)["connections"]

    def reload(self, status: int = 0) -> str:
        """Returns the warnings, or the reason for the failure."""
        return self.run("reload", status=status).stderr

    def upgrade(self) -> Any:
        answer = self.ask({"command": "upgrade"})
        assert answer.get("upgraded"), answer
        return answer

    def ask(self, request: bytes | Mapping[str, object]) -> Any:
        """Sends one request directly to the socket. Bytes are sent unchanged."""
        line = request if isinstance(request, bytes) else json.dumps(request).encode() + b"\n"
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(MAX_WAIT)
            peer.connect(str(self.path))
            peer.sendall(line)
            with peer.makefile("rb") as stream:
                return json.loads(stream.readline())
