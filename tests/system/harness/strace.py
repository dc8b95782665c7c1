"""The system calls by which a daemon moves bytes."""

import itertools
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from .build import tool

READS = ("read", "readv", "recvfrom", "recvmsg")
WRITES = ("write", "writev", "sendto", "sendmsg")


class Call(NamedTuple):
    name: str
    arguments: str
    result: int

    def on_tcp(self) -> bool:
        """Whether its first argument is a TCP socket."""
        return bool(re.match(r"\d+<TCP", self.arguments))

    def splices_out(self) -> bool:
        return self.name == "splice" and not self.on_tcp() and "<TCP" in self.arguments


class Trace:
    """Start the daemon under `prefix`, and stop it before asking for its calls."""

    def __init__(self, folder: Path, *, everything: bool = False) -> None:
        self._folder = folder
        probe = subprocess.run([tool("strace"), "-o/dev/null", "true"], capture_output=True)
        if probe.returncode != 0:
            pytest.skip(f"strace cannot trace here: {probe.stderr!r}")
        traced = "all" if everything else ",".join(
            [*READS, *WRITES, "splice", "tee", "fcntl", "setsockopt", "/^epoll_p?wait"])
        self.prefix = [tool("strace"), "-ff", "-qq", "-yy", "-s0", f"-etrace={traced}",
                       f"-o{folder}/trace"]

    def calls(self) -> list[Call]:
        """The calls that succeeded, thread by thread."""
        return [Call(name, arguments, int(result)) for file in self._folder.glob("trace.*")
                for name, arguments, result
                in re.findall(r"^(\w+)\((.*)\) += (\d+)", file.read_text(), re.M)]

    def iterations(self) -> list[list[Call]]:
        """The calls of each iteration of the event loop."""
        groups = itertools.groupby(self.calls(), lambda call: call.name.startswith("epoll_"))
        return [list(calls) for waiting, calls in groups if not waiting]

    def bytes_spliced(self) -> int:
        return sum(call.result for call in self.calls() if call.splices_out())

    def bytes_copied(self) -> int:
        return sum(call.result for call in self.calls() if call.name in WRITES and call.on_tcp())
