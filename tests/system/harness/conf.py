"""Checks a conf with `spliced -t` and `-T`, which bind and resolve nothing."""

import os
import subprocess
from pathlib import Path
from typing import Any, Mapping, Sequence

from .build import program

BAD_CONF = 78
LISTENER = "listen a { bind 127.0.0.1:1; to 127.0.0.1:2 }\n"


def run(*arguments: str | Path, env: Mapping[str, str] | None = None, prefix: Sequence[str] = (),
        **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*prefix, program(), *arguments], capture_output=True, encoding="utf-8",
                          env={**os.environ, **(env or {})}, timeout=100, **options)


def with_upstream(lines: str) -> str:
    """A conf whose fourth line, inside an upstream, is the first of these."""
    return f"{LISTENER}upstream u {{\nserver b:1\n{lines}\n}}"


class Conf:
    """Writes main.conf in a folder, and runs spliced on it under the command in `prefix`."""

    def __init__(self, folder: Path, prefix: Sequence[str] = ()) -> None:
        self.folder = folder
        self.path = folder / "main.conf"
        self._prefix = prefix

    def write(self, name: str | Path, text: str | bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def printed(self, text: str | bytes, *flags: str, **options: Any) -> str:
        done = run("-T", "-c", self.write(self.path, text), *flags, prefix=self._prefix, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def errors(self, text: str | bytes, *flags: str, **options: Any) -> list[str]:
        done = run("-t", "-c", self.write(self.path, text), *flags, prefix=self._prefix, **options)
        assert (done.returncode, done.stdout) == (BAD_CONF, ""), done.stderr
        assert "ready" not in done.stderr
        return done.stderr.replace(f"{self.folder}/", "").splitlines()

    def error(self, text: str | bytes, *flags: str, **options: Any) -> str:
        (only,) = self.errors(text, *flags, **options)
        return only
