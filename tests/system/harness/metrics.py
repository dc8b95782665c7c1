"""Reading a daemon's metrics as Prometheus would."""

import re
import socket
import subprocess

from . import build
from .addresses import parse
from .streams import read_to_end
from .wait import MAX_WAIT, wait_until

# Depending on its version, libmicrohttpd answers what is not HTTP with 400, or hangs up.
NOT_HTTP = (400, 0)


def ask(address: str, request: bytes) -> tuple[int, str]:
    """The status and body of the answer. The status is 0 if there is none."""
    family, target = parse(address)
    with socket.socket(family) as peer:
        peer.settimeout(MAX_WAIT)
        peer.connect(target)
        peer.sendall(request)
        head, _, body = read_to_end(peer)[0].partition(b"\r\n\r\n")
    return int(head.split()[1]) if head else 0, body.decode()


def get(address: str, path: str = "/metrics") -> tuple[int, str]:
    return ask(address, f"GET {path} HTTP/1.1\r\nHost: spliced\r\n\r\n".encode())


def samples(address: str, name: str) -> list[tuple[dict[str, str], float]]:
    return [({key: re.sub(r"\\(.)", r"\1", text)
              for key, text in re.findall(r'(\w+)="((?:\\.|[^"\\])*)"', labels)}, float(number))
            for labels, number in re.findall(rf"^{name}(\{{.*\}})? (\S+)$", get(address)[1], re.M)]


def total(address: str, name: str, **labels: str) -> float:
    """The sum of the samples with these labels, of which there must be one or more."""
    found = [number for own, number in samples(address, name) if labels.items() <= own.items()]
    assert found, f"no sample of {name} has {labels}"
    return sum(found)


def wait_for_total(address: str, name: str, expected: float, **labels: str) -> None:
    wait_until(lambda: total(address, name, **labels) == expected,
               lambda: f"{name} {labels} to be {expected}, not {total(address, name, **labels)}")


def assert_promtool_accepts(address: str) -> None:
    result = subprocess.run([build.tool("promtool"), "check", "metrics"], input=get(address)[1],
                            capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
