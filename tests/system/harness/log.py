"""A process's log, collected as it is written."""

import re
import threading
from typing import IO

from .wait import MAX_WAIT


class Log:
    """Patterns are regular expressions, searched for in each line."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.lines: list[str] = []
        self._ended = False
        self._changed = threading.Condition()
        threading.Thread(target=self._collect, args=(stream,), daemon=True).start()

    def _collect(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                with self._changed:
                    self.lines.append(line.decode(errors="backslashreplace").removesuffix("\n"))
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def tail(self, count: int = 60) -> str:
        return "\n".join(self.lines[-count:])

    def find(self, pattern: str) -> list[re.Match[str]]:
        return [match for line in self.lines[:] if (match := re.search(pattern, line))]

    def wait_for(self, pattern: str, count: int = 1, timeout: float = MAX_WAIT) -> re.Match[str]:
        """Return the count-th match since the start. Fails at once if the log ends without it."""
        search, searched = re.compile(pattern).search, 0
        matches: list[re.Match[str]] = []

        def is_over() -> bool:
            nonlocal searched
            matches.extend(filter(None, map(search, self.lines[searched:])))
            searched = len(self.lines)
            return self._ended or len(matches) >= count

        with self._changed:
            self._changed.wait_for(is_over, timeout)
        assert len(matches) >= count, (
            f"{len(matches)} of {count} lines match {pattern!r} in this log:\n{self.tail()}")
        return matches[count - 1]

    def wait_for_end(self) -> None:
        with self._changed:
            assert self._changed.wait_for(lambda: self._ended, MAX_WAIT), "the log is still open"
