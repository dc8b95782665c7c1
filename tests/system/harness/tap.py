"""splicectl tap, running beside a test."""

import re
import signal
import subprocess
from pathlib import Path
from typing import Any, Mapping

from . import build
from .control import Control
from .daemon import SANITIZER_REPORT, Daemon
from .log import Log
from .wait import MAX_WAIT


class Tap:
    """By default, the tap's standard output is a pipe that only the test reads."""

    def __init__(self, daemon: Daemon, *args: object, stdout: Any = subprocess.PIPE,
                 env: Mapping[str, str] | None = None) -> None:
        self.process = subprocess.Popen(
            [build.program("splicectl"), "tap", *map(str, args)], stdin=subprocess.DEVNULL,
            stdout=stdout, stderr=subprocess.PIPE,
            env=Control(daemon).environment() | dict(env or {}))
        assert self.process.stderr
        self.log = Log(self.process.stderr)
        self.matched = int(self.log.wait_for(r"tapping: (\d+) open")[1])
        self.bytes = self.lost = -1

    def wait(self, reason: str, status: int = 0) -> None:
        """Waits for an exit with this reason and status. Reads the totals from the log."""
        assert self.process.wait(MAX_WAIT) == status, self.log.tail()
        self.log.wait_for_end()
        assert reason in str(self.log) and not self.log.find(SANITIZER_REPORT), self.log.tail()
        if totals := re.search(r"(\d+) bytes? of .* (\d+) bytes? lost", str(self.log)):
            self.bytes, self.lost = map(int, totals.groups())

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)
        self.wait("interrupted")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        if self.process.stdout:
            self.process.stdout.close()


def threads(daemon: Daemon) -> int:
    return len(list(Path(f"/proc/{daemon.pid}/task").iterdir()))
