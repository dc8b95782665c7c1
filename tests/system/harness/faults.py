"""Makes chosen calls fail in the build of spliced that tests/faults links."""

import contextlib
import ctypes
import errno
import itertools
import mmap
import os
import subprocess
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

from . import build

SHORT = 0
FOREVER = 2**62

# A sweep normally samples when there are many calls. This variable makes it try them all.
EVERY_CALL = bool(os.environ.get("SPLICED_EVERY_FAULT"))


class Fault(NamedTuple):
    kind: str
    error: int = errno.ENOMEM
    times: int = 1  # how many calls in a row fail

    def __str__(self) -> str:
        return f"{self.kind}:{errno.errorcode.get(self.error, 'short')}{'...' * (self.times > 1)}"

    @property
    def is_harmless(self) -> bool:
        return self.error in (SHORT, errno.EINTR)


def each_way(*kinds: str) -> list[Fault]:
    """The faults of calls that move bytes."""
    return [Fault(kind, error) for kind in kinds for error in (errno.ENOMEM, errno.EINTR, SHORT)]


class FaultPlan(ctypes.Structure):
    """As in tests/faults/trigger.c."""

    _fields_ = [
        *((name, ctypes.c_int64)
          for name in ("is_armed", "first", "last", "error", "last_program")),
        ("kind", ctypes.c_char * 16),
        *((name, ctypes.c_int64) for name in ("programs", "calls", "stalls", "caller")),
    ]


class Faults:
    """Start the daemon with `options`. Each failed call is passed to record()."""

    def __init__(self, folder: Path, record: Callable[[str, object], object]) -> None:
        path = folder / "faults"
        path.write_bytes(bytes(ctypes.sizeof(FaultPlan)))
        with path.open("r+b") as file:
            self.plan = FaultPlan.from_buffer(mmap.mmap(file.fileno(), 0))
        self._program = build.program("tests/faults/spliced")
        self._record = record
        self.options: dict[str, Any] = {"program": self._program,
                                        "env": {"SPLICED_FAULTS": str(path)}}

    @property
    def has_fired(self) -> bool:
        return bool(self.plan.calls >= self.plan.first)

    def disarm(self) -> None:
        self.plan.is_armed = False

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Calls made during the block are not counted."""
        self.disarm()
        yield
        self.plan.is_armed = True

    @contextlib.contextmanager
    def armed(self, fault: Fault, call: int = 1, from_start: bool = False) -> Iterator[None]:
        """The fault applies to running daemons. With from_start, it applies to later ones too."""
        plan = self.plan
        plan.kind, plan.error = fault.kind.encode(), fault.error
        plan.first, plan.last = call, min(call + fault.times - 1, FOREVER)
        plan.last_program = FOREVER if from_start else plan.programs
        plan.calls = plan.caller = 0
        plan.is_armed = True
        try:
            yield
        except Exception as error:
            raise AssertionError(f"with {fault} at call {call}, {self._location()}") from error
        finally:
            self.disarm()
        if self.has_fired:
            self._record(str(fault), hex(plan.caller))

    def _location(self) -> str:
        if not self.has_fired:
            return "which was not reached"
        return subprocess.getoutput(f"addr2line -fips -e '{self._program}' {self.plan.caller:x}")

    def sweep(self, fault: Fault, attempt: Callable[[], object], *, sample: int | None = None,
              from_start: bool = False) -> int:
        """Fail the first call of an attempt, then the second, and so on. Returns how many failed.

        The attempt may disarm() before it checks the outcome. With a sample, an attempt without a
        fault first counts the calls, and about so many of them fail.
        """
        stride = 1
        if sample:
            with self.armed(fault, FOREVER, from_start):
                attempt()
            stride += 0 if EVERY_CALL else self.plan.calls // sample
        for done in itertools.count():
            with self.armed(fault, 1 + done * stride, from_start):
                attempt()
            if not self.has_fired:
                break
        return done
