"""Checks whether `relay kernel` and kernel TLS are in use, which the traffic cannot show."""

import os
import socket
from typing import Any

import pytest

from .control import Control
from .daemon import Daemon
from .wait import wait_until

IN_GUEST = "SPLICED_VM" in os.environ
FALLBACK = r"relay kernel is not available, so its listeners use auto: (.*)"


def status(daemon: Daemon) -> Any:
    return Control(daemon).ask({"command": "status"})


def require(daemon: Daemon) -> None:
    """Skips the test if the daemon has fallen back to `relay auto`. In a guest, it fails."""
    for line in daemon.log.find(FALLBACK):
        (pytest.fail if IN_GUEST or "self-test" in line[1] else pytest.skip)(line[0])


def wait_until_mapped(daemon: Daemon) -> None:
    def is_mapped() -> bool:
        now = status(daemon)
        return now["kernel_relay"]["connections"] > 0 or now["connections"] == 0

    wait_until(is_mapped, "a connection to enter the map")


def bytes_by_path(proxy):
    return status(proxy.daemon)["bytes"]


def chat(link, rounds):
    for _ in range(rounds):
        link.exchange(64)


def assert_kernel_takes_over(proxy, link):
    def took_a_round():
        before = bytes_by_path(proxy)
        chat(link, 5)
        after = bytes_by_path(proxy)
        return after["copy"] == before["copy"] and after["kernel"] > before["kernel"]

    wait_until(took_a_round, "small messages to go by the kernel")


def kernel_has_tls():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            try:
                client.setsockopt(socket.IPPROTO_TCP, 31, b"tls")  # TCP_ULP
            except OSError:
                return False
    return True


def require_tls() -> None:
    """Skips the test if the kernel has no TLS. In a guest, which must have TLS, it fails."""
    if not kernel_has_tls():
        assert "SPLICED_VM" not in os.environ, "the guest's kernel has no TLS"
        pytest.skip("this kernel has no TLS; `./run test vm` boots some that do")
