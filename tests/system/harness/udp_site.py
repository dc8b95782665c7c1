"""A daemon with metrics in front of one UDP server, for tests of what observes datagrams."""

import socket
from typing import Any

from . import metrics
from .addresses import Addresses, parse
from .control import Control
from .daemon import Launcher
from .peers import Peers


def address_of(peer: socket.socket) -> str:
    return "%s:%d" % peer.getsockname()


class UdpSite:
    def __init__(self, launcher: Launcher, addresses: Addresses, peers: Peers) -> None:
        self._launcher, self._addresses, self._peers = launcher, addresses, peers
        self.address, self.metrics = addresses.new(), addresses.new()
        self.server = self.listen()

    def _bound(self, target: Any) -> socket.socket:
        peer = self._peers.adopt(socket.socket(type=socket.SOCK_DGRAM))
        peer.bind(target)
        return peer

    def listen(self, address: str = "") -> socket.socket:
        """Its port stays reserved after it is closed."""
        return self._bound(parse(address or self._addresses.new())[1])

    def client(self, source: str = "127.0.0.1", to: str = "") -> socket.socket:
        peer = self._bound((source, 0))
        peer.connect(parse(to or self.address)[1])
        return peer

    def conf(self, inside: str = "", top: str = "", *, bind: str = "", workers: int = 2) -> str:
        return (f"workers {workers}\ndrain-timeout 0s\nmetrics {self.metrics}\n{top}\n"
                f"listen main {{\nbind {bind or 'udp:' + self.address}\n"
                f"to {address_of(self.server)}\n{inside}\n}}\n")

    def start(self, conf: str = "", **options: Any) -> None:
        self.daemon = self._launcher.start(conf or self.conf(), **options)
        # Sessions and shared sockets stay open until a timeout.
        self.daemon.baseline = None
        self.control = Control(self.daemon)

    def reload(self, conf: str) -> None:
        self.daemon.conf_path.write_text(conf)
        self.control.reload()

    def send(self, client: socket.socket, data: bytes) -> tuple[str, int]:
        """Sends a datagram all the way to the server, and returns where that got it from."""
        client.send(data)
        received, source = self.server.recvfrom(65536)
        assert received == data
        return tuple(source)

    def exchange(self, client: socket.socket, question: bytes = b"12345",
                 answer: bytes = b"123") -> tuple[str, int]:
        source = self.send(client, question)
        self.server.sendto(answer, source)
        assert client.recv(65536) == answer
        return source

    def counts(self, metric: str, label: str) -> dict[str, float]:
        """The samples that are not 0, by this label."""
        return {labels[label]: number for labels, number in metrics.samples(self.metrics, metric)
                if number}
