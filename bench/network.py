"""The path between the proxy, on the near side, and the clients and server, on the far side."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import machine

OWN_NAMESPACE = "/proc/self/ns/net"


def enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, machine.CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


@dataclass(frozen=True)
class Network:
    near: str = "127.0.0.1"
    far: str = "127.0.0.1"
    namespaces: tuple[int, int] | None = None  # near and far

    @contextmanager
    def side(self, far: bool) -> Iterator[None]:
        """Sockets and processes created in this block belong to that side's namespace."""
        with ExitStack() as back:
            if far and self.namespaces:
                enter(self.namespaces[1])
                back.callback(enter, self.namespaces[0])
            yield


def ip(words: str) -> None:
    done = subprocess.run(["ip", *words.split()], capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"ip {words}: {done.stderr.strip()}")


def steer(network: Network, near_cpu: int, far_cpu: int) -> None:
    """Turns on RPS, so that each side's core receives that side's packets, as on two hosts.
    Without it, the sender's core does the receiver's work too."""
    for name, cpu in (("near", near_cpu), ("far", far_cpu)):
        mask = f"{1 << cpu % 32:x}" + ",00000000" * (cpu // 32)
        # sysfs shows the devices of the namespace that mounted it.
        script = ("mount -t sysfs sysfs /sys && "
                  f"echo {mask} | tee /sys/class/net/{name}/queues/rx-*/rps_cpus")
        with network.side(name == "far"):
            done = subprocess.run(["unshare", "--mount", "sh", "-c", script], capture_output=True,
                                  text=True)
        if done.returncode:
            raise OSError(f"cannot turn on RPS: {done.stderr.strip()}")


@contextmanager
def veth(tuned: bool = True) -> Iterator[Network]:
    """Joins this process's namespace, which must be a private one, to a new one."""
    with open(OWN_NAMESPACE) as near:
        machine.unshare_network()
        if tuned:
            machine.tune_network()
        with open(OWN_NAMESPACE) as far:
            enter(near.fileno())
            network = Network("192.0.2.1", "192.0.2.2", (near.fileno(), far.fileno()))
            ip("link add near mtu 1500 type veth peer name far mtu 1500 "
               f"netns /proc/{os.getpid()}/fd/{far.fileno()}")
            for name, address in (("near", network.near), ("far", network.far)):
                with network.side(name == "far"):
                    ip(f"address add {address}/24 dev {name}")
                    ip(f"link set {name} up")
            yield network
