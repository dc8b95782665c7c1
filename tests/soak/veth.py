"""The soak's second namespace, across a link that loses packets, and what the kernel counted."""

import contextlib
import itertools
import re
import socket
import subprocess
from pathlib import Path

import machine
import network

LOSS_PERCENT = 2
PORT_RANGE = machine.IPV4 / "ip_local_port_range"
# Use a new port each time, because the daemon may connect from the last one as soon as it is free.
UNUSED_PORTS = itertools.cycle(range(61001, 65536))

# Two kinds of packet are never dropped, because losing them breaks a connection with any proxy. A
# reset is never retransmitted. And a server with SYN cookies that misses both the handshake's ACK
# and the first bytes answers the next segment with a reset.
RULES = """table ip soak {{ chain loss {{
    type filter hook prerouting priority 0
    iifname lo accept
    tcp flags & rst == rst accept
    {spare_bare_acks}
    numgen random mod 100 < {percent} counter drop
}}; }}"""
BARE_ACKS = "tcp flags == ack ip length <= 52 accept"


def nft(text):
    return subprocess.run(["nft", text], stdout=subprocess.PIPE, text=True, check=True).stdout


@contextlib.contextmanager
def lossy():
    """This process must have a namespace of its own. The far servers always send SYN cookies."""
    with network.veth(tuned=False) as path:
        nft(RULES.format(percent=LOSS_PERCENT, spare_bare_acks=""))
        with path.side(far=True):
            nft(RULES.format(percent=LOSS_PERCENT, spare_bare_acks=BARE_ACKS))
            (machine.IPV4 / "tcp_syncookies").write_text("2")
        yield path


def packets_lost(path):
    total = 0
    for far in (False, True):
        with path.side(far):
            total += int(re.search(r"counter packets (\d+)", nft("list table ip soak"))[1])
    return total


def cookies_accepted(path):
    with path.side(far=True):
        names, values = map(str.split, Path("/proc/self/net/netstat").read_text().splitlines()[:2])
    return int(values[names.index("SyncookiesRecv")])


@contextlib.contextmanager
def no_free_port():
    """Narrows this namespace's range of source ports to one, and takes it, for TCP and UDP."""
    usual, port = PORT_RANGE.read_text(), next(UNUSED_PORTS)
    with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        for holder in (tcp, udp):
            holder.bind(("", port))
        PORT_RANGE.write_text(f"{port} {port}")
        try:
            yield
        finally:
            PORT_RANGE.write_text(usual)
