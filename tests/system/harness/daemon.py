"""Starting spliced, and the checks that every run of it must pass."""

import contextlib
import os
import pwd
import re
import shutil
import signal
import subprocess
from pathlib import Path
from typing import IO, Any, Iterator, Mapping, Sequence

import pytest

from . import build, process
from .log import Log
from .wait import MAX_WAIT, wait_until

READY = r"\binfo: ready\b"
ERROR = r"^\S+ error: "
SANITIZER_REPORT = r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: "


class Daemon:
    """A running spliced. `pid` is the daemon's PID, even behind a prefix that forks."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: Path,
                 stdout: IO[bytes] | int | None = None, pass_fds: Sequence[int] = ()) -> None:
        self.conf_path = folder / "spliced.conf"
        self.runtime_folder = folder
        self.stdout_path = folder / "stdout"
        with self.stdout_path.open("wb") as file:
            self.process = subprocess.Popen(
                command, env=environment, cwd=folder.parent, stdin=subprocess.DEVNULL,
                stdout=file if stdout is None else stdout, stderr=subprocess.PIPE,
                pass_fds=pass_fds)
        assert self.process.stderr
        self.pid = self.process.pid
        self.log = Log(self.process.stderr)
        self.baseline: dict[int, str] | None = None
        self._allowed_errors: list[str] = []
        self._expected_status: int | None = None
        self._checked = False

    def wait_ready(self) -> None:
        self.log.wait_for(READY)
        if Path(f"/proc/{self.pid}/comm").read_text() != "spliced\n":
            self.pid = next(iter(process.children(self.pid)), self.pid)
        self.set_baseline()

    def allow_errors(self, *patterns: str) -> None:
        """Declare error lines that the test causes on purpose."""
        self._allowed_errors += patterns

    def descriptors(self) -> dict[int, str]:
        """The open descriptors except pipes, which the pool keeps for a while."""
        return {number: name for number, name in process.descriptors(self.pid).items()
                if not name.startswith("pipe:")}

    def pipes(self) -> set[str]:
        return {name for name in process.descriptors(self.pid).values() if name.startswith("pipe:")}

    def set_baseline(self) -> None:
        """Takes the descriptors open now as the idle set, for example after a reload adds a
        listener."""
        self.baseline = self.descriptors()

    def extra_descriptors(self) -> int:
        assert self.baseline is not None
        return len(self.descriptors()) - len(self.baseline)

    def wait_for_baseline(self, timeout: float = MAX_WAIT) -> None:
        def leak() -> str:
            extra = self.descriptors().items() - (self.baseline or {}).items()
            return f"leaked descriptors to close: {sorted(extra)[:20]}"

        wait_until(lambda: self.extra_descriptors() <= 0, leak, timeout)

    def close_reason(self, count: int = 1) -> str:
        """The close reason of the count-th connection to end. Needs log-level debug."""
        return self.log.wait_for(r"debug: connection \d+ closed: ([a-z-]+)", count)[1]

    def running(self) -> bool:
        return self.process.poll() is None

    def signal(self, number: int) -> None:
        assert self.running(), f"spliced has exited with {self.process.returncode}"
        os.kill(self.pid, number)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the daemon. When it resumes, it sees everything that the peers did at once."""
        self.signal(signal.SIGSTOP)
        try:
            wait_until(lambda: process.stopped(self.pid), "the daemon to stop")
            yield
        finally:
            self.signal(signal.SIGCONT)

    def wait(self, status: int = 0) -> None:
        """Wait for an exit with this status; a negative one names the signal that killed it."""
        self._expected_status = status
        actual = self.process.wait(MAX_WAIT)
        self.log.wait_for_end()
        assert actual == status, f"exit status {actual}, not {status}:\n{self.log.tail()}"

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        self.wait()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait(-signal.SIGKILL)

    def check(self, timeout: float = MAX_WAIT) -> None:
        """Stop it, and fail on a leak, a bad exit, a sanitizer report or an undeclared error."""
        if self._checked:
            return
        self._checked = True
        try:
            if self._expected_status is None:
                if self.running() and self.baseline is not None:
                    self.wait_for_baseline(timeout)
                self.stop()
        finally:
            self._destroy()
        assert not self.log.find(SANITIZER_REPORT), f"sanitizer report:\n{self.log.tail(200)}"
        errors = [match.string for match in self.log.find(ERROR)
                  if not any(re.search(allowed, match.string) for allowed in self._allowed_errors)]
        assert not errors, f"undeclared errors in the log: {errors}"

    def _destroy(self) -> None:
        if self.running():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()


class Launcher:
    """Starts daemons in a test's folder, and checks them all at its end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._daemons: list[Daemon] = []
        self.after_checks = contextlib.ExitStack()

    def spawn(self, conf: str | bytes | None = None, *, args: Sequence[str | Path] = (),
              user: str | None = None, descriptor_limit: int | None = None,
              env: Mapping[str, str] | None = None, prefix: Sequence[str] = (),
              errors: Sequence[str] = (), program: Path | None = None, **popen: Any) -> Daemon:
        """Start a daemon and return at once.

        conf    the text of its conf file, if it has one
        args    further arguments
        user    whom it runs as, who is given the test's folder; skips unless we are root
        prefix  a command to run it under
        errors  patterns of the error lines that the test expects
        popen   stdout, instead of the file at stdout_path, and pass_fds
        """
        folder = self._folder / f"daemon{len(self._daemons)}"
        folder.mkdir()
        program = program or build.program()
        wrappers = list(prefix)
        if descriptor_limit is not None:
            wrappers += [build.tool("prlimit"), f"--nofile={descriptor_limit}"]
        if user is not None:
            wrappers += _become(user, self._folder, folder)
            # That user may be unable to enter the build folder.
            program = Path(shutil.copy(program, folder))
        if conf is not None:
            path = folder / "spliced.conf"
            path.write_bytes(conf.encode() if isinstance(conf, str) else conf)
            args = ["-c", path, *args]

        environment = {**os.environ, "XDG_RUNTIME_DIR": str(folder),
                       "SPLICED_CONTROL": str(folder / "control.sock"),
                       "TSAN_OPTIONS": f"suppressions={Path(__file__).with_name('tsan.supp')}",
                       "UBSAN_OPTIONS": "print_stacktrace=1"}
        environment.pop("NOTIFY_SOCKET", None)
        if any(Path(word).name == "strace" for word in prefix):
            # LeakSanitizer needs ptrace for itself.
            environment["ASAN_OPTIONS"] = "detect_leaks=0"
        daemon = Daemon([*wrappers, str(program), *map(str, args)], environment | dict(env or {}),
                        folder, **popen)
        daemon.allow_errors(*errors)
        self._daemons.append(daemon)
        return daemon

    def start(self, conf: str | bytes | None = None, **options: Any) -> Daemon:
        """Like spawn(), but wait until it is ready."""
        daemon = self.spawn(conf, **options)
        daemon.wait_ready()
        return daemon

    def run(self, conf: str | bytes | None = None, *, status: int = 0, **options: Any) -> Daemon:
        """Like spawn(), but wait until it exits with this status. If not 0, errors are expected."""
        daemon = self.spawn(conf, **options)
        if status != 0:
            daemon.allow_errors(ERROR)
        daemon.wait(status)
        return daemon

    def close(self) -> None:
        with self.after_checks, contextlib.ExitStack() as stack:
            for daemon in self._daemons:
                # pytest shows what is printed only if the test fails.
                stack.callback(lambda d=daemon: print(f"log of {d.pid}:\n{d.log.tail()}"))
                stack.callback(daemon.check)


def _become(user: str, *folders: Path) -> list[str]:
    if os.geteuid() != 0:
        pytest.skip(f"only root can run a program as {user}")
    entry = pwd.getpwnam(user)
    for folder in folders:
        os.chown(folder, entry.pw_uid, entry.pw_gid)
    return [build.tool("setpriv"), f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}",
            "--clear-groups"]
