"""Three hosts in a row, client - proxy - server, each a namespace, and faults on their wires."""

import contextlib
import os
import re
from pathlib import Path
from typing import Callable, Iterator

import pytest

from . import kernel
from .namespace import Namespace
from .relay import SIDES

# For each side, the addresses at the two ends of its wire.
PROXY_IP = {"client": "192.0.2.1", "server": "198.51.100.1"}
HOST_IP = {"client": "192.0.2.2", "server": "198.51.100.2"}


class Network:
    """Both ends of a wire are named after its side, "client" or "server"."""

    def __init__(self, proxy: Namespace, new_host: Callable[[], Namespace], folder: Path) -> None:
        if os.geteuid() != 0:
            pytest.skip("only root can join namespaces with a veth pair")
        self.proxy = proxy
        self.hosts = {side: new_host() for side in SIDES}
        self._script = folder / "commands"
        for side, host in self.hosts.items():
            def end(near: str, far: str) -> list[str]:
                # With offloads, a fault would hit 64 KiB at a time. A short timeout saves waiting.
                return [f"link set {side} gso_max_segs 1 up", f"address add {near} dev {side}",
                        f"route add {far} dev {side} rto_min 20ms"]

            self._batch(proxy, f"link add {side} type veth peer name {side} netns {host.pid}",
                        *end(PROXY_IP[side], HOST_IP[side]))
            self._batch(host, *end(HOST_IP[side], PROXY_IP[side]))

    def _batch(self, host: Namespace, *commands: str) -> None:
        self._script.write_text("\n".join(commands))
        host.run("ip", "-batch", self._script)

    def _ends(self, side: str) -> tuple[Namespace, Namespace]:
        return self.proxy, self.hosts[side]

    def drop(self, side: str, match: str = "") -> None:
        """Drop the packets that nftables matches. It is done on arrival, so no sender is told."""
        for host in self._ends(side):
            host.run("nft", f"""table inet {side} {{ chain input {{
                type filter hook input priority 0
                iifname {side} {match} counter drop
            }}; }}""")

    def dropped(self, side: str) -> list[int]:
        """The packets that drop() has taken in each direction."""
        return [_number(r"packets (\d+)", host.run("nft", f"list table inet {side}"))
                for host in self._ends(side)]

    @contextlib.contextmanager
    def partitioned(self, side: str) -> Iterator[None]:
        self.drop(side)
        yield
        for host in self._ends(side):
            host.run("nft", f"delete table inet {side}")

    def impair(self, side: str, faults: str) -> None:
        """Puts netem on both ends of a wire. Without netem the test skips, or fails in a guest."""
        for host in self._ends(side):
            try:
                host.run("tc", *f"qdisc add dev {side} root netem {faults}".split())
            except AssertionError as error:
                if kernel.IN_GUEST or "qdisc kind is unknown" not in str(error):
                    raise
                pytest.skip("the kernel has no netem")

    def impaired(self, side: str) -> list[int]:
        """The packets that impair() has dropped in each direction."""
        return [_number(r"dropped (\d+)", host.run("tc", "-s", "qdisc", "show", "dev", side))
                for host in self._ends(side)]


def _number(pattern: str, text: str) -> int:
    match = re.search(pattern, text)
    assert match, text
    return int(match[1])
