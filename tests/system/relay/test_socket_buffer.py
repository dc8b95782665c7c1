"""`socket-buffer` bounds the kernel memory that a stalled connection holds."""

import fcntl
import os
import re
import struct
import termios
from pathlib import Path

import pytest
from harness import build, process
from harness.control import Control
from harness.relay import listener_conf
from harness.services import run
from harness.streams import (
    FLOOD,
    KIB,
    MIB,
    assert_same,
    payload,
    read_exactly,
    send_until_stalled,
    transfer,
)
from harness.wait import wait_until

LIMIT = 128 * KIB
# The kernel checks the limit before it adds a packet, which on loopback has up to 64 KiB.
PACKET = 68 * KIB


def sockets(daemon, *options):
    """The memory of each of the daemon's connected sockets, under the names that ss(8) uses."""
    listing = run(build.tool("ss"), "-HOmnp", *(options or ["-tx", "state", "established"]))
    return [{name: int(size) for name, size in re.findall(r"([a-z]+)(\d+)", memory)}
            for memory in re.findall(rf"pid={daemon.pid},.*skmem:\((.*?)\)", listing)]


def piped(daemon):
    held = {}
    for number, name in process.descriptors(daemon.pid).items():
        if name.startswith("pipe:") and number > 2:
            path = f"/proc/{daemon.pid}/fd/{number}"
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
                held[name] = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]
    return sum(held.values())


def sizes(daemon, *options):
    return [(memory["rb"], memory["tb"]) for memory in sockets(daemon, *options)]


@pytest.mark.parametrize("kind", ["ipv4", "unix"])
def test_a_stalled_connection_holds_little(default_relay, addresses, side, kind):
    proxy = default_relay(top="socket-buffer 128k", bind=addresses.new(kind),
                          to=addresses.new(kind))
    sender, receiver = proxy.link().starting_with(side)
    sent = send_until_stalled(sender, payload(FLOOD))
    assert sizes(proxy.daemon) == [(LIMIT, LIMIT)] * 2
    held = sum(memory["r"] + max(memory["w"], memory["t"]) for memory in sockets(proxy.daemon))
    assert 0 < held <= 2 * (LIMIT + PACKET)
    assert piped(proxy.daemon) <= LIMIT
    assert_same(read_exactly(receiver, sent), payload(FLOOD)[:sent])


@pytest.mark.parametrize("size", ["16k", "128k"])
def test_a_small_buffer_still_streams(relay, size):
    relay(f"socket-buffer {size}").link().exchange(2 * MIB)


def test_a_small_buffer_streams_on_a_socket_from_systemd(site, peers):
    passed = peers.listen()
    fd = passed.listener.fileno()
    script = f'LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=front exec "$@" 3<&{fd}'
    site.start(site.conf("socket-buffer 16k", bind="systemd:front"),
               prefix=["bash", "-c", script, "bash"], pass_fds=[fd])
    client = site.connect(passed.address)
    assert sorted(sizes(site.daemon)) == [(16 * KIB, 16 * KIB), (128 * KIB, 16 * KIB)]
    transfer(client, client, payload(8 * MIB))


def test_a_shadow_has_the_limit_too(default_relay, peers):
    shadow = peers.listen()
    proxy = default_relay(f"socket-buffer 128k; mirror shadow {shadow.address}")
    proxy.link().exchange()
    shadow.accept()
    assert sizes(proxy.daemon) == [(LIMIT, LIMIT)] * 3


@pytest.mark.parametrize("change", [Control.reload, Control.upgrade])
def test_removing_it_gives_autotuning_back(default_relay, change):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (5, 14):
        pytest.skip("SO_BUF_LOCK came with Linux 5.14")
    proxy = default_relay()
    untouched = sizes(proxy.daemon, "-tl")
    for line, expected in ("socket-buffer 32k", [(32 * KIB, 32 * KIB)] * 2), ("", untouched):
        proxy.daemon.conf_path.write_text(
            listener_conf(proxy.address, proxy.server.address, listen=line))
        change(Control(proxy.daemon))
        assert sizes(proxy.daemon, "-tl") == expected
    link = proxy.link()
    wait_until(lambda: link.exchange(4 * MIB) or all(
        now[0] > untouched[0][0] and now[1] > untouched[0][1] for now in sizes(proxy.daemon)),
        "the kernel to grow the buffers")


def test_a_size_past_the_kernels_cap_is_a_warning(default_relay):
    if int(Path("/proc/sys/net/core/rmem_max").read_text()) >= 512 * MIB:
        pytest.skip("net.core.rmem_max allows every size")
    default_relay("socket-buffer 1g").daemon.log.wait_for("cuts socket-buffer down .*rmem_max")
