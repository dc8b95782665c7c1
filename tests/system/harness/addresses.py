"""Parses addresses as the conf writes them, and reserves free ones for a test."""

import itertools
import random
import socket
from pathlib import Path

import pytest

KINDS = ("ipv4", "ipv6", "unix", "abstract")


def parse(address: str) -> tuple[socket.AddressFamily, str | tuple[str, int]]:
    """The family and the socket module's form of an address."""
    if address.startswith("unix:"):
        path = address.removeprefix("unix:")
        return socket.AF_UNIX, "\0" + path[1:] if path.startswith("@") else path
    host = address.rpartition(":")[0]
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    return family, (host.strip("[]"), port_of(address))


def port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


def has_ipv6() -> bool:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def try_lock(name: str) -> socket.socket | None:
    """Takes a lock shared by all processes and users. Closing the returned socket releases it."""
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0spliced-tests-lock-{name}")
    except OSError:
        lock.close()
        return None
    return lock


def _unused(port: int) -> bool:
    ipv6 = has_ipv6()
    try:
        socket.create_server(("", port), family=socket.AF_INET6 if ipv6 else socket.AF_INET,
                             dualstack_ipv6=ipv6).close()
    except OSError:
        return False
    return True


class Addresses:
    """Hands out addresses that stay reserved, though unbound, until close()."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: list[socket.socket] = []
        self._numbers = itertools.count()

    def port(self) -> int:
        # The kernel could give an ephemeral port to any connect() before the test binds it.
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
        choices = max(range(10000, low), range(high + 1, 65536), key=len)
        assert choices, "net.ipv4.ip_local_port_range leaves no port above 10000 to the tests"
        for _ in range(1000):
            port = random.SystemRandom().choice(choices)
            if lock := try_lock(f"port-{port}"):
                self._locks.append(lock)
                if _unused(port):
                    return port
        raise AssertionError(f"no free port in {choices}")

    def new(self, kind: str = "ipv4") -> str:
        """A free local address of one of the KINDS."""
        if kind == "unix":
            return f"unix:{self._folder}/{next(self._numbers)}.sock"
        if kind == "abstract":
            return f"unix:@{self._folder.name}-{next(self._numbers)}"
        if kind == "ipv6" and not has_ipv6():
            pytest.skip("the loopback interface has no IPv6 address")
        host = {"ipv4": "127.0.0.1", "ipv6": "[::1]"}[kind]
        return f"{host}:{self.port()}"

    def close(self) -> None:
        while self._locks:
            self._locks.pop().close()
