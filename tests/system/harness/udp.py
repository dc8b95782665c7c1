"""UDP clients and servers that a test scripts, and a daemon between them."""

import collections
import contextlib
import json
import select
import socket
import struct
import threading
from pathlib import Path
from typing import Any, Iterator, Sequence

from . import metrics
from .addresses import Addresses, parse
from .control import Control
from .daemon import Launcher
from .namespace import Namespace
from .preread import v2
from .wait import MAX_WAIT, wait_until

UDP_SEGMENT, UDP_GRO, SO_RCVBUFFORCE = 103, 104, 33


def header(source: str, destination: str = "", ports: tuple[int, int] = (4321, 443),
           tlvs: bytes = b"") -> bytes:
    """A PROXY v2 header for a datagram."""
    stream = v2(source, destination, ports, tlvs)
    return stream[:13] + bytes([stream[13] + 1]) + stream[14:]


class Peer(socket.socket):
    """A UDP socket. `sender` is where its last datagram came from."""

    sender: Any = None

    @property
    def address(self) -> str:
        host, port = self.getsockname()[:2]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def take(self) -> bytes:
        data, self.sender = self.recvfrom(1 << 16)
        return data

    def answer(self, data: bytes) -> None:
        self.sendto(data, self.sender)

    def has_data(self) -> bool:
        return bool(select.select([self], [], [], 0)[0])

    def take_all(self) -> list[bytes]:
        return [self.take() for _ in iter(self.has_data, False)]

    def send_run(self, data: bytes, segment: int, *to: Any) -> None:
        """Sends `data` in one call, for the kernel to cut into datagrams (GSO)."""
        self.sendmsg([data], [(socket.IPPROTO_UDP, UDP_SEGMENT, struct.pack("H", segment))], 0, *to)


def first_with_data(peers: Sequence[Peer]) -> Peer:
    ready = select.select(peers, [], [], MAX_WAIT)[0]
    assert ready, "no datagram came"
    return ready[0]


def exchange(client: Peer, *servers: Peer) -> tuple[Peer, Any]:
    """A datagram goes each way. Returns the server that got it, and the source that it saw."""
    client.send(b"ping")
    server = first_with_data(servers)
    assert server.take() == b"ping"
    server.answer(b"pong")
    assert client.take() == b"pong"
    return server, server.sender


class Udp:
    """The daemon has the listener `main` and the upstream `pool`, with servers named a, b, c..."""

    def __init__(self, launcher: Launcher, addresses: Addresses, folder: Path) -> None:
        self._launcher, self._addresses = launcher, addresses
        self._peers: list[Peer] = []
        self._access_log = folder / "access.log"
        self.namespace: Namespace | None = None
        self.address = addresses.new()
        self.metrics = addresses.new("unix")
        self.daemon: Any = None

    def peer(self, address: str, host: Namespace | None = None) -> Peer:
        family, target = parse(address)
        host = host or self.namespace
        made = (Peer(fileno=host.new_socket(family, socket.SOCK_DGRAM).detach()) if host
                else Peer(family, socket.SOCK_DGRAM))
        self._peers.append(made)
        made.settimeout(MAX_WAIT)
        for option in (socket.SO_RCVBUF, SO_RCVBUFFORCE):
            with contextlib.suppress(PermissionError):
                made.setsockopt(socket.SOL_SOCKET, option, 4 << 20)
        made.bind(target)
        return made

    def server(self, kind: str = "ipv4") -> Peer:
        """Its port stays reserved, so it stays closed once the server is."""
        return self.peer(self._addresses.new(kind))

    def servers(self, count: int) -> list[Peer]:
        return [self.server() for _ in range(count)]

    def client(self, to: str = "", source: str = "", host: Namespace | None = None) -> Peer:
        family, target = parse(to or self.address)
        made = self.peer(f"{source or ('[::]' if family == socket.AF_INET6 else '0.0.0.0')}:0",
                         host)
        made.connect(target)
        return made

    def conf(self, *servers: Peer | str, listen: str = "", upstream: str = "", top: str = "",
             bind: str = "", workers: int = 1) -> str:
        lines = [f"server {getattr(server, 'address', server)} name={name}"
                 for name, server in zip("abcdefgh", servers)]
        return "\n".join([
            f"workers {workers}; metrics {self.metrics}",
            f"access-log {self._access_log} format=json", top,
            f"listen main {{ bind {bind or 'udp:' + self.address}; to pool", listen, "}",
            "upstream pool {", *lines, upstream, "}"])

    def start(self, *servers: Peer | str, launch: dict[str, Any] | None = None,
              **parts: Any) -> None:
        prefix = self.namespace.prefix if self.namespace else []
        self.daemon = self._launcher.start(self.conf(*servers, **parts),
                                           **{"prefix": prefix} | (launch or {}))
        self.control = Control(self.daemon)

    def reload(self, *servers: Peer | str, **parts: Any) -> None:
        self.daemon.conf_path.write_text(self.conf(*servers, **parts))
        answer = self.control.ask({"command": "reload"})
        assert answer.get("reloaded"), answer

    def status(self) -> Any:
        return self.control.ask({"command": "status"})

    def wait_for_sessions(self, count: int) -> None:
        wait_until(lambda: self.status()["connections"] == count,
                   lambda: f"{count} sessions, not {self.status()['connections']}")

    def wait_for_states(self, **expected: str) -> None:
        def states() -> dict[str, str]:
            return {server["name"]: server["state"] for upstream in self.status()["upstreams"]
                    for server in upstream["servers"]}

        wait_until(lambda: expected.items() <= states().items(),
                   lambda: f"{expected}, not {states()}")

    def drops(self) -> dict[str, int]:
        counts: collections.Counter[str] = collections.Counter()
        for labels, number in metrics.samples(self.metrics, "spliced_datagrams_dropped_total"):
            counts[labels["reason"]] += int(number)
        return dict(+counts)

    def wait_for_drops(self, **expected: int) -> None:
        """These must be all the drops. A reason is written with underscores."""
        wanted = {reason.replace("_", "-"): count for reason, count in expected.items()}
        wait_until(lambda: self.drops() == wanted, lambda: f"drops {wanted}, not {self.drops()}")

    def ended(self, count: int = 1) -> list[Any]:
        """The access log, once it has this many lines."""
        wait_until(lambda: self._access_log.read_text().count("\n") >= count, "the access log")
        return [json.loads(line) for line in self._access_log.read_text().splitlines()]

    def reasons(self, count: int = 1) -> list[str]:
        return [line["reason"] for line in self.ended(count)]

    def close(self) -> None:
        for peer in self._peers:
            peer.close()
        if not self.daemon or not self.daemon.running():
            return
        self.control.ask({"command": "kill", "filter": {"transport": "udp"}})
        # These keep sockets or a timer for later.
        if any(word in self.daemon.conf_path.read_text()
               for word in ("datagrams request", "datagrams one-way", "coalesce")):
            self.daemon.baseline = None


@contextlib.contextmanager
def traffic(clients: Sequence[Peer], server: Peer, answers: bool = True) -> Iterator[list[set]]:
    """Each client sends numbered datagrams until the block ends, and none may be lost or doubled.

    Yields, for each client, the set of sources that the server sees.
    """
    sources: list[set] = [set() for _ in clients]
    stop, failures = threading.Event(), []

    def one_round(number: int) -> None:
        sent = [b"%d %d %d" % (index, number, part)
                for index in range(len(clients)) for part in range(4)]
        for data in sent:
            clients[int(data.split()[0])].send(data)
        arrived = []
        for _ in sent:
            arrived.append(server.take())
            sources[int(arrived[-1].split()[0])].add(server.sender)
            if answers:
                server.answer(arrived[-1])
        assert sorted(arrived) == sorted(sent)
        if answers:
            assert sorted(client.take() for client in clients for _ in range(4)) == sorted(sent)

    def run() -> None:
        try:
            for number in range(1, 1_000_000):
                is_last = stop.is_set()
                one_round(number)
                if is_last:
                    return
        except (AssertionError, OSError) as failure:
            failures.append(failure)

    one_round(0)
    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield sources
    finally:
        stop.set()
        thread.join()
    if failures:
        raise failures[0]
