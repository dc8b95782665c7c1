"""Real servers, and other programs that run beside a test."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from .addresses import Addresses, parse, port_of
from .build import tool
from .log import Log
from .wait import MAX_WAIT, wait_until


def run(*command: str | Path, timeout: float = 3 * MAX_WAIT) -> str:
    """Run an installed program, which must succeed, and return its output."""
    result = subprocess.run([tool(str(command[0])), *command[1:]], stdin=subprocess.DEVNULL,
                            capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, (
        f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def attempt(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a program that may fail."""
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          timeout=100, **options)


@contextlib.contextmanager
def openssl(*arguments: str | Path) -> Iterator[tuple[Callable[[str], object], Log]]:
    """Runs the openssl program. Yields a function that types a line, and the output."""
    with subprocess.Popen([tool("stdbuf"), "-oL", tool("openssl"), *arguments],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT) as program:
        output = Log(program.stdout)
        try:
            yield lambda line: os.write(program.stdin.fileno(), f"{line}\n".encode()), output
        finally:
            program.kill()
            output.wait_for_end()  # or Popen closes the pipe under its reader


class Service:
    def __init__(self, command: Sequence[str], folder: Path, address: str) -> None:
        self.address = address
        self.folder = folder
        self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL,
                                        stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert self.process.stdout
        self.log = Log(self.process.stdout)

    def accepts(self) -> bool:
        assert self.process.poll() is None, f"{self.process.args!r} has exited:\n{self.log}"
        family, target = parse(self.address)
        with socket.socket(family) as probe:
            return probe.connect_ex(target) == 0

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Services:
    """Starts programs, each in a folder of its own, and kills them at the end of the test."""

    def __init__(self, folder: Path, addresses: Addresses) -> None:
        self._folder = folder
        self._addresses = addresses
        self._services: list[Service] = []

    def start(self, command: Sequence[str], address: str = "",
              files: dict[str, str] | None = None) -> Service:
        """Write the files and start the program, without waiting for it."""
        folder = self._folder / f"service{len(self._services)}"
        folder.mkdir()
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        self._services.append(Service([tool(command[0]), *command[1:]], folder, address))
        return self._services[-1]

    def redis(self, *options: str, address: str | None = None) -> Service:
        address = address or self._addresses.new()
        service = self.start(["redis-server", "--bind", "127.0.0.1", "--port",
                              str(port_of(address)), "--save", "", *options], address)
        wait_until(service.accepts, "Redis to listen")
        return service

    def nginx(self, directives: str = "", *, listen_options: str = "") -> Service:
        """Serves the files in its folder. The directives go into the server block."""
        address = self._addresses.new()
        temporary = "".join(f"{name}_temp_path temporary; "
                            for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        conf = f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{}}
            http {{
                access_log off; {temporary}
                server {{ listen {address} {listen_options}; root .; {directives} }}
            }}
        """
        service = self.start(["nginx", "-p", ".", "-e", "stderr", "-c", "nginx.conf"], address,
                             {"nginx.conf": conf})
        wait_until(service.accepts, "nginx to listen")
        return service

    def close(self) -> None:
        for service in self._services:
            service.kill()
