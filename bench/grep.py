"""Compares splicectl grep with ripgrep on a cached capture that has the search string at its end,
and with tshark on a smaller capture. The programs run alternately, and the captures are removed
afterwards. The exit status is 1 if a program does not find the string. A missed target is only
reported."""

import argparse
import json
import os
import random
import shutil
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import machine

MIB = 1 << 20
NEEDLE = "needle-7f3a9c-in-the-haystack"
TARGET = 1.5
CLIENT, SERVER = 40000, 64999


def block(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    length = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + length + body + length


def packet(sequence: int, payload: bytes, flags: int = 0x08) -> bytes:
    frame = (bytes(12) + b"\x08\x00" +
             struct.pack(">BxH4xBBxxII", 0x45, 40 + len(payload), 64, 6, 0x7f000001, 0x7f000001) +
             struct.pack(">HHI4xBBH4x", CLIENT, SERVER, sequence % 2**32, 0x50, flags, 65535) +
             payload)
    return block(6, struct.pack("<12xII", len(frame), len(frame)) + frame)


def write_capture(path: Path, size: int, filling: str, packet_size: int) -> int:
    """One stream, written a MiB at a time as a mirror does. Returns the needle's offset in it."""
    pool = bytes(16 * MIB) if filling == "zeros" else random.Random(1).randbytes(16 * MIB)
    offset = 0
    with path.open("wb", buffering=MIB) as file:
        file.write(block(0x0a0d0d0a, struct.pack("<IHHq", 0x1a2b3c4d, 1, 0, -1)) +
                   block(1, struct.pack("<HxxI", 1, 262144)) + packet(0, b"", flags=0x02))
        while offset < size:
            start = offset % (len(pool) - packet_size)
            file.write(packet(1 + offset, pool[start:start + packet_size]))
            offset += packet_size
        # The newline keeps the line that ripgrep prints short.
        file.write(packet(1 + offset, b"\n" + NEEDLE.encode()))
        file.flush()
        os.fsync(file.fileno())
    return offset + 1


def seconds_of(command: list[str], expected: str) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    seconds = time.perf_counter() - start
    if done.returncode != 0 or expected.encode() not in done.stdout:
        sys.exit(f"bench: {command[0]} did not find the needle\n"
                 + done.stderr.decode(errors="replace"))
    return seconds


def compare(options: argparse.Namespace, path: Path, mebibytes: int, filling: str,
            peer: str) -> dict[str, object]:
    offset = write_capture(path, mebibytes * MIB, filling, options.packet)
    commands = {
        "splicectl": ([str(options.build / "splicectl"), "grep", NEEDLE, str(path)],
                      f":0:client:{offset}:"),
        "rg": (["rg", "--no-config", "-a", "-F", NEEDLE, str(path)], NEEDLE),
        "tshark": (["tshark", "-n", "-r", str(path), "-Y", f'frame contains "{NEEDLE}"'],
                   str(SERVER)),
    }
    times: dict[str, list[float]] = {"splicectl": [], peer: []}
    for _ in range(1 + options.rounds):
        for name, taken in times.items():
            taken.append(seconds_of(*commands[name]))
    print(f"\n{mebibytes} MiB, {filling}")
    for name, taken in times.items():
        del taken[0]  # it warmed the cache
        median = statistics.median(taken)
        print(f"  {name:10}{median * 1000:9.1f} ms ± {(max(taken) - min(taken)) * 500:<7.1f}"
              f"{path.stat().st_size / median / 1e9:7.2f} GB/s")
    ratio = statistics.median(times[peer]) / statistics.median(times["splicectl"])
    verdict = f"; the target of {TARGET}x is {'met' if ratio >= TARGET else 'MISSED'}"
    print(f"  {ratio:.2f}x the speed of {peer}{verdict if peer == 'rg' else ''}", flush=True)
    path.unlink()
    return {"mebibytes": mebibytes, "filling": filling, "seconds": times, "ratio": ratio}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench grep", description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="MiB for ripgrep (4096)")
    parser.add_argument("--small-size", type=int, default=256, help="MiB for tshark (256)")
    parser.add_argument("--packet", type=int, default=65495, help="bytes in a packet (65495)")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each program (7)")
    parser.add_argument("--build", type=Path, default=Path("build/release"),
                        help="the folder with splicectl (build/release)")
    parser.add_argument("--folder", type=Path, help="where the captures go (BUILD)")
    parser.add_argument("--json", type=Path,
                        help="where to save all figures (BUILD/bench-grep.json)")
    options = parser.parse_args()
    if min(options.size, options.small_size, options.rounds) < 1 or not 0 < options.packet <= 65495:
        parser.error("sizes and --rounds must be above 0, and --packet at most 65495")
    options.build = options.build.resolve()
    return options


def main() -> None:
    options = read_options()
    parent = options.folder or options.build
    if shutil.disk_usage(parent).free < 1.1 * MIB * max(options.size, options.small_size):
        sys.exit(f"bench: too little room in {parent}: give --folder or a lower --size")
    versions = [subprocess.run([program, "--version"], capture_output=True, text=True).stdout
                for program in (str(options.build / "splicectl"), "rg", "tshark")]
    setting = {
        "cpu": f"{machine.cpu_model()}, {len(os.sched_getaffinity(0))} CPUs",
        "kernel": os.uname().release,
        "programs": "; ".join(version.split("\n")[0].split(" (Git")[0] for version in versions),
        "packets": f"{options.packet} bytes",
        "figures": f"medians of {options.rounds} runs, ± half the range",
    }
    for name, value in setting.items():
        print(f"{name:12}{value}", flush=True)
    with tempfile.TemporaryDirectory(prefix="bench-grep-", dir=parent) as folder:
        results = [compare(options, Path(folder) / "capture.pcapng", *case) for case in [
            (options.size, "zeros", "rg"), (options.size, "random", "rg"),
            (options.small_size, "random", "tshark")]]
    path = options.json or options.build / "bench-grep.json"
    path.write_text(json.dumps({"setting": setting, "results": results}, indent=2) + "\n")
    print(f"\nEvery figure is in {path}")


if __name__ == "__main__":
    # Raise KeyboardInterrupt on SIGTERM too, so that the captures are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except OSError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
