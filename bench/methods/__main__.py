"""Measures the cost of each way of moving bytes, from a file to a socket and from a socket to a
socket, over TCP on loopback. The receiver verifies every byte. The exit status is 1 if a
measurement fails or a byte arrives wrong. An unavailable method is only reported."""

import argparse
import json
import os
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import machine
from measurement import BenchError, add_options
from methods import findings, measure

ABOUT = {
    "file": """File to socket, by bytes a call. The 64 MiB file is cached, and mapped beforehand.
CPU and system calls are the sender's; "with the ends" adds the receiver's CPU.""",
    "socket": """Socket to socket, by message size. The relay sleeps in epoll until a whole message
is there, and the next is sent when it has arrived; a stream never waits. Teed bytes are discarded
unread. CPU and system calls are the relay's; "with the ends" adds the sender's and receiver's.""",
}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench methods", description=__doc__)
    parser.add_argument("--from", dest="source", choices=list(ABOUT), help="just this one (both)")
    add_options(parser, rounds=5, seconds=0.11)
    parser.add_argument("--json", type=Path, help="where to save all figures (BUILD/methods.json)")
    options = parser.parse_args()
    if options.rounds < 1 or not 0.001 <= options.seconds <= 600:
        parser.error("--rounds must be above 0, and --seconds from 0.001 to 600")
    return options


def main() -> None:
    options = read_options()
    program = options.build.resolve() / "bench/methods/transfer"
    where = "in a private namespace" if machine.enter_private_network() else "the host's"
    cores = machine.choose_cores()
    setting = {
        "machine": f"{machine.cpu_model()}, Linux {os.uname().release}",
        "network": f"loopback, {where}, with {machine.congestion_control()}",
        "pinning": f"the sender or relay on CPU {cores[0]}, the other ends on CPU {cores[1]}",
        "figures": f"medians of {options.rounds} interleaved rounds of {options.seconds} s, "
                   "± half the range",
    }
    print("\n".join(f"{name:10}{value}" for name, value in setting.items()))

    results: dict[str, object] = {"setting": setting}
    with tempfile.TemporaryDirectory(prefix="spliced-bench-") as folder:
        file = Path(folder) / "file"
        measure.write_file(file)
        for source in [options.source] if options.source else ABOUT:
            print(f"\n{ABOUT[source]}", flush=True)
            rows = measure.measure(program, file, source, options.rounds, options.seconds, cores)
            results[source] = list(map(asdict, rows))
            print(findings.table(rows), end="\n\n")
            if source == "file":
                ratios = [findings.PUBLISHED, *findings.copy_to_sendfile(rows)]
                results["copy_to_sendfile"] = list(map(asdict, ratios))
                print(findings.ratio_table(ratios))
            else:
                found = findings.break_even(rows)
                results["break_even"] = asdict(found) if found else None
                print(findings.describe(found))
    path = options.json or options.build / "methods.json"
    path.write_text(json.dumps(results, indent=2) + "\n")
    print(f"\nEvery figure is in {path}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the file is removed
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench methods: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
