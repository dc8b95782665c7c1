"""Compares splicectl digest with tshark, which extracts the same requests from a capture. Then
checks that a live digest keeps up with redis-benchmark, and counts as Redis does. The exit status
is 1 if counts differ. A missed target is only reported."""

import argparse
import contextlib
import json
import re
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

from grep import block

TARGET_RATIO = 20
TARGET_RATE = 50_000
CONNECTIONS = 16
SYN, ACK = 0x02, 0x10


def message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack(">I", len(body) + 4) + body


def postgres_exchange(number: int) -> tuple[bytes, bytes]:
    query = b"UPDATE accounts SET balance = balance + %d WHERE id = %d\0" % (number % 977, number)
    return message(b"Q", query), message(b"C", b"UPDATE 1\0") + message(b"Z", b"I")


def redis_exchange(number: int) -> tuple[bytes, bytes]:
    return b"*2\r\n$3\r\nGET\r\n$12\r\nuser:%07d\r\n" % number, b"$5\r\nhello\r\n"


def http_exchange(number: int) -> tuple[bytes, bytes]:
    return (b"GET /users/%d HTTP/1.1\r\nHost: example.com\r\nAccept: */*\r\n\r\n" % number,
            b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")


class Protocol(NamedTuple):
    port: int
    exchange: Callable[[int], tuple[bytes, bytes]]
    field: str  # tshark's, for a request's text


PROTOCOLS = {
    "postgres": Protocol(5432, postgres_exchange, "pgsql.query"),
    "redis": Protocol(6379, redis_exchange, "resp.bulk_string.value"),
    "http": Protocol(80, http_exchange, "http.request.uri"),
}


def packets(protocol: Protocol, requests: int) -> Iterator[bytes]:
    sent: Counter[tuple[int, int]] = Counter()

    def packet(source: int, target: int, flags: int, payload: bytes = b"") -> bytes:
        frame = (bytes(12) + b"\x08\x00" +
                 struct.pack(">BxH4xBBxxII", 0x45, 40 + len(payload), 64, 6, *[0x7f000001] * 2) +
                 struct.pack(">HHIIBBH4x", source, target, sent[source, target],
                             sent[target, source], 0x50, flags, 65535) + payload)
        sent[source, target] += len(payload) + bool(flags & SYN)
        return frame

    for client in range(40000, 40000 + CONNECTIONS):
        yield packet(client, protocol.port, SYN)
        yield packet(protocol.port, client, SYN | ACK)
        if protocol.exchange is postgres_exchange:
            yield packet(client, protocol.port, ACK, message(b"", b"\0\3\0\0user\0app\0\0"))
            yield packet(protocol.port, client, ACK, message(b"R", bytes(4)) + message(b"Z", b"I"))
    for number in range(requests):
        request, answer = protocol.exchange(number)
        client = 40000 + number % CONNECTIONS
        yield packet(client, protocol.port, ACK, request)
        yield packet(protocol.port, client, ACK, answer)


def write_capture(path: Path, protocol: Protocol, requests: int) -> None:
    with path.open("wb") as file:
        file.write(block(0x0a0d0d0a, struct.pack("<IHHq", 0x1a2b3c4d, 1, 0, -1)) +
                   block(1, struct.pack("<HxxI", 1, 262144)))
        for number, frame in enumerate(packets(protocol, requests)):
            file.write(block(6, struct.pack("<8xIII", number * 10, len(frame), len(frame)) + frame))


def timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, timeout=300)
    if done.returncode != 0:
        sys.exit(f"bench: {command[0]} failed\n{done.stderr}")
    return time.perf_counter() - start, done.stdout


def compare(options: argparse.Namespace, folder: Path, name: str) -> dict[str, Any]:
    protocol = PROTOCOLS[name]
    path = folder / "capture.pcapng"
    write_capture(path, protocol, options.requests)
    runs = [timed(options.build / "splicectl", "digest", "--json", path) for _ in range(5)]
    ours = statistics.median(seconds for seconds, _ in runs)
    theirs, lines = timed("tshark", "-n", "-r", path, "-T", "fields", "-e", protocol.field,
                          "-Y", f"tcp.dstport == {protocol.port} && {protocol.field}")
    counts = sum(group["count"] for group in json.loads(runs[0][1])["groups"]), lines.count("\n")
    if counts != (options.requests, options.requests):
        sys.exit(f"bench: of {options.requests} {name} requests, digest and tshark found {counts}")
    ratio = theirs / ours
    print(f"{name:9} digest {ours * 1000:7.1f} ms, tshark {theirs * 1000:7.0f} ms: {ratio:.0f}x; "
          f"the target of {TARGET_RATIO}x is {'met' if ratio >= TARGET_RATIO else 'MISSED'}",
          flush=True)
    return {"protocol": name, "digest_seconds": ours, "tshark_seconds": theirs, "ratio": ratio}


@contextlib.contextmanager
def started(*command: object, log: Path, ready: str) -> Iterator["subprocess.Popen[bytes]"]:
    """Runs a program, and waits until its log says `ready`."""
    with log.open("wb") as file, subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
            stderr=file) as process:
        try:
            deadline = time.monotonic() + 10
            while ready not in log.read_text():
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"bench: {command[0]} did not start\n{log.read_text()}")
                time.sleep(0.01)
            yield process
        finally:
            process.kill()


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as one, \
            socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def follow(options: argparse.Namespace, folder: Path, port: int, redis_port: int,
           pipeline: int) -> dict[str, Any]:
    timed("redis-cli", "-p", redis_port, "config", "resetstat")
    with started(options.build / "splicectl", "-s", folder / "control", "digest", "--json",
                 log=folder / "digest.log", ready="tapping") as digest:
        seconds, _ = timed("redis-benchmark", "-p", port, "-q", "-t", "set,get", "-r", 100000,
                           "-n", options.requests * pipeline, "-P", pipeline)
        digest.send_signal(signal.SIGINT)
        groups = json.loads(digest.communicate(timeout=30)[0])["groups"]
    _, stats = timed("redis-cli", "-p", redis_port, "info", "commandstats")
    theirs = {name: int(calls) for name, calls in re.findall(r"_(set|get):calls=(\d+)", stats)}
    ours = {name: sum(group["count"] for group in groups
                      if group["shape"].lower().split()[0] == name) for name in ("set", "get")}
    if ours != theirs:
        sys.exit(f"bench: digest counted {ours}, and Redis {theirs}\n"
                 + (folder / "digest.log").read_text())
    rate = sum(ours.values()) / seconds
    print(f"live, pipeline {pipeline}: {rate:,.0f} requests a second, counted as Redis does",
          flush=True)
    return {"pipeline": pipeline, "rate": rate, "counts": ours}


def check_live(options: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    port, redis_port = free_ports()
    conf = folder / "spliced.conf"
    conf.write_text(f"control {folder}/control\nworkers 1\nlisten redis {{\n"
                    f"bind 127.0.0.1:{port}\nto 127.0.0.1:{redis_port}\n}}\n")
    log = folder / "redis.log"
    with started("redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", "",
                 "--dir", folder, "--logfile", log, log=log, ready="Ready to accept"), \
            started(options.build / "spliced", "-c", conf, log=folder / "log", ready="ready"):
        # A small machine needs pipelining to reach the target's rate at all.
        results = [follow(options, folder, port, redis_port, pipeline) for pipeline in (1, 4)]
    is_met = max(result["rate"] for result in results) >= TARGET_RATE
    print(f"the target of {TARGET_RATE:,} a second is {'met' if is_met else 'MISSED'}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench digest", description=__doc__)
    parser.add_argument("--requests", type=int, default=80_000, help="in each capture (80000)")
    parser.add_argument("--protocol", choices=PROTOCOLS, help="compare only this one's capture")
    parser.add_argument("--build", type=Path, default=Path("build/release"),
                        help="the folder with spliced and splicectl (build/release)")
    parser.add_argument("--json", type=Path,
                        help="where to save all figures (BUILD/bench-digest.json)")
    options = parser.parse_args()
    if not 0 < options.requests <= 10**7:
        parser.error("--requests must be from 1 to 10000000")
    options.build = options.build.resolve()
    names = [options.protocol] if options.protocol else list(PROTOCOLS)
    with tempfile.TemporaryDirectory(prefix="bench-digest-") as folder:
        figures = {"files": [compare(options, Path(folder), name) for name in names],
                   "live": check_live(options, Path(folder))}
    path = options.json or options.build / "bench-digest.json"
    path.write_text(json.dumps(figures, indent=2) + "\n")
    print(f"\nEvery figure is in {path}")


if __name__ == "__main__":
    # Raise KeyboardInterrupt on SIGTERM too, so that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
