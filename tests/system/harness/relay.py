"""One listener in front of one scripted server, in each of the ways that bytes can be relayed."""

import socket
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import kernel
from .addresses import Addresses
from .daemon import Daemon, Launcher
from .peers import Peers, Server
from .streams import payload, transfer

SIDES = ("client", "server")


@dataclass(frozen=True)
class Mode:
    relay: str = "auto"
    mirror: bool = False

    def __str__(self) -> str:
        return self.relay + ("+mirror" if self.mirror else "")

    def directives(self) -> str:
        """The lines for a listen block. The capture lands beside the conf file."""
        mirror = "mirror file capture.pcapng max-size=8m keep=1 buffer=1m" if self.mirror else ""
        return mirror if self.relay == "auto" else f"relay {self.relay}\n{mirror}"


# Every test that uses the mode or the relay fixture runs once for each of these.
MODES = [Mode(relay, mirror) for relay in ("auto", "splice", "copy") for mirror in (False, True)]
MODES.append(Mode("kernel"))


class Link(NamedTuple):
    """The two far ends of one relayed connection."""

    client: socket.socket
    server: socket.socket

    def starting_with(self, side: str) -> tuple[socket.socket, socket.socket]:
        """The socket of one of the SIDES, then the other."""
        return (self.client, self.server) if side == "client" else (self.server, self.client)

    def exchange(self, size: int = 64) -> None:
        """Send a message each way, and see it arrive."""
        transfer(self.client, self.server, payload(size, seed=1))
        transfer(self.server, self.client, payload(size, seed=2))

    def close(self) -> None:
        self.client.close()
        self.server.close()


@dataclass
class Relay:
    daemon: Daemon
    address: str
    server: Server
    peers: Peers
    window: int | None = None
    uses_sockmap: bool = field(default=False, kw_only=True)

    def link(self) -> Link:
        link = Link(self.peers.connect(self.address, window=self.window), self.server.accept())
        if self.uses_sockmap and socket.AF_UNIX not in (link.client.family, link.server.family):
            kernel.wait_until_mapped(self.daemon)
        return link

    def both_ways(self) -> list[tuple[socket.socket, socket.socket]]:
        """Two links, as (client, server) and (server, client), so a slow test can try both at
        once."""
        return [self.link().starting_with(side) for side in SIDES]


def listener_conf(bind: str, to: str, *, listen: str = "", top: str = "", workers: int = 2,
                  log_level: str = "debug") -> str:
    """A conf with one listener, named main. The arguments listen and top are further directives."""
    return (f"workers {workers}\nlog-level {log_level}\n{top}\n"
            f"listen main {{\nbind {bind}\nto {to}\n{listen}\n}}\n")


@dataclass
class Relays:
    launcher: Launcher
    addresses: Addresses
    peers: Peers
    mode: Mode = Mode()

    def __call__(self, listen: str = "", *, top: str = "", workers: int = 2,
                 log_level: str = "debug", bind: str | None = None, to: str | None = None,
                 window: int | None = None, peers: Peers | None = None,
                 target: str | None = None, **options: Any) -> Relay:
        """Start a server and a daemon. The window is both peers'; options go to the launcher.

        A target names an upstream, written in top, through which the server is reached.
        """
        peers = peers or self.peers
        server = peers.listen(to, window=window)
        bind = bind or self.addresses.new()
        conf = listener_conf(bind, target or server.address,
                             listen=f"{self.mode.directives()}\n{listen}",
                             top=top, workers=workers, log_level=log_level)
        daemon = self.launcher.start(conf, **options)
        uses_sockmap = self.mode.relay == "kernel"
        if uses_sockmap:
            kernel.require(daemon)
        return Relay(daemon, bind, server, peers, window, uses_sockmap=uses_sockmap)
