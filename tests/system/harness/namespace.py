"""A private network and mount namespace, with only a loopback interface.

A process inside holds it open and makes sockets on request. A socket stays in the namespace
where it was made, so the test uses these like any other.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from .addresses import Addresses
from .build import tool
from .peers import Peers
from .services import run
from .wait import MAX_WAIT

HOLDER = """
import socket
channel = socket.socket(fileno=0)
channel.send(b"+")
while request := channel.recv(2):
    with socket.socket(*request) as made:
        socket.send_fds(channel, [b"+"], [made.fileno()])
    channel.send(b"-")
"""


class Namespace:
    """Start programs in the namespace with `prefix`, and make sockets in it with `peers`."""

    def __init__(self, folder: Path, addresses: Addresses) -> None:
        self._folder = folder
        self._mounted: set[str] = set()
        root = os.geteuid() == 0
        unshare = [tool("unshare"), "--net", "--mount", *([] if root else ["--map-root-user"])]
        nsenter = [tool("nsenter"), "--net", "--mount",
                   *([] if root else ["--user", "--preserve-credentials"])]
        probe = subprocess.run([*unshare, tool("ip"), "link", "set", "lo", "up"],
                               capture_output=True, text=True)
        if probe.returncode != 0:
            pytest.skip(f"cannot make a network namespace: {probe.stderr.strip()}")

        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.settimeout(MAX_WAIT)
        with theirs:
            self._holder = subprocess.Popen([*unshare, sys.executable, "-ISc", HOLDER],
                                            stdin=theirs.fileno())
        assert self._channel.recv(1), "the namespace's process has exited"
        self.pid = self._holder.pid
        self.prefix = [*nsenter, f"--target={self.pid}"]
        self.peers = Peers(addresses, self.new_socket)
        self.run("ip", "link", "set", "lo", "up")

    def new_socket(self, family: int, kind: int = socket.SOCK_STREAM) -> socket.socket:
        self._channel.send(bytes([family, kind]))
        descriptor = socket.recv_fds(self._channel, 1, 1)[1][0]
        os.set_inheritable(descriptor, False)
        # Until the holder has closed its copy, closing ours would have no effect.
        self._channel.recv(1)
        return socket.socket(fileno=descriptor)

    def run(self, program: str, *args: str | Path) -> str:
        return run(*self.prefix, tool(program), *args)

    def replace_file(self, path: str, text: str) -> None:
        """Give a file such as /etc/hosts other contents, seen only in the namespace."""
        private = self._folder / path.replace("/", "_")
        private.write_text(text)
        if path not in self._mounted:
            self.run("mount", "--no-mtab", "--bind", private, path)
            self._mounted.add(path)

    def cut_off(self, peer: socket.socket) -> None:
        """Drop all packets to and from one TCP socket, as if its machine had lost power."""
        near, far = peer.getsockname()[1], peer.getpeername()[1]
        self.run("nft", f"""table inet cut {{ chain input {{
            type filter hook input priority 0
            tcp sport {near} tcp dport {far} drop
            tcp sport {far} tcp dport {near} drop
        }}; }}""")

    def close(self) -> None:
        self.peers.close()
        self._channel.close()
        self._holder.wait(MAX_WAIT)
