"""Runs the system tests marked `vm` on other kernels, each in a guest under qemu, all at once.

Leaves a folder for each series that was tried, with pytest's `report` and exit `status`.
"""

import argparse
import os
import platform
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kernel

SOURCE = kernel.HERE.parents[1]
SERIES = os.environ.get("SPLICED_VM_SERIES", "6.1 6.12").split()
GUEST_TIMEOUT = float(os.environ.get("SPLICED_VM_TIMEOUT", 900))
SPLITS_TESTS = os.environ.get("SPLICED_VM_DEAL") == "1"
TIME_SCALE = 3
# The ways in which a file gives tests the mark `vm`. See tests/system/harness/modes.py.
MARKS_VM = re.compile(r"mark\.vm|KTLS_MARKS|@modes\(.*\b(vm|ktls)=True")

# Imports are slow under emulation, so pytest loads only the plugins that it needs.
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "vm", "-ppytest_timeout",
          "-pno:cacheprovider"]
ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": "/tmp", "LANG": "C.UTF-8",
               "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def choose(arguments: list[str]) -> list[str]:
    """Returns pytest's arguments. Collecting on the host leaves compiled modules for the guests."""
    if not any(argument.startswith("tests/") for argument in arguments):
        files = sorted(SOURCE.glob("tests/system/*/test_*.py"))
        arguments = arguments + [str(path) for path in files if MARKS_VM.search(path.read_text())]
    done = subprocess.run([*PYTEST, "--collect-only", *arguments], env=ENVIRONMENT, cwd=SOURCE,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        sys.exit(f"cannot choose tests for the guests:\n{done.stdout}")
    return arguments


def write_job(folder: Path, build: Path, arguments: list[str]) -> None:
    environment = ENVIRONMENT | {"SPLICED_BUILD": build, "SPLICED_VM": 1,
                                 "SPLICED_TIME_SCALE": TIME_SCALE}
    command = ["env", *(f"{name}={value}" for name, value in environment.items()), *PYTEST,
               "--junitxml=/run/shared/report", f"--timeout={120 * TIME_SCALE}", "--color=no",
               *arguments]
    (folder / "source").write_text(str(SOURCE))
    (folder / "job").write_text(f"cd {shlex.quote(str(SOURCE))} && {shlex.join(command)}\n")


def share(tag: str, path: Path, options: str = "") -> list[str]:
    escaped = str(path).replace(",", ",,")
    return ["-virtfs",
            f"local,mount_tag={tag},path={escaped},security_model=none,multidevs=remap{options}"]


def boot(tree: Path, folder: Path) -> str | None:
    """Runs a guest until it powers off. Returns an error if the guest itself failed."""
    kernel.write_initramfs(tree, folder / "initramfs")
    # Westmere has AES instructions, and none of the wide vectors that are slow to emulate.
    command = ["qemu-system-x86_64", "-accel", "tcg", "-nic", "none", "-cpu", "Westmere",
               "-m", "1G", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
               "-kernel", next(tree.glob("boot/vmlinuz-*")), "-initrd", folder / "initramfs",
               "-append", "console=ttyS0 loglevel=4 panic=-1 oops=panic mitigations=off "
                          "no_timer_check cryptomgr.notests",
               *share("host", Path("/"), ",readonly=on"), *share("source", SOURCE, ",readonly=on"),
               *share("shared", folder)]
    with (folder / "console").open("wb") as console:
        try:
            status = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=console,
                                    stderr=subprocess.STDOUT, timeout=GUEST_TIMEOUT).returncode
        except subprocess.TimeoutExpired:
            return f"the guest hung: it was stopped after {GUEST_TIMEOUT:g} s"
    if status != 0:
        return f"qemu failed with exit status {status}"
    return None if (folder / "status").exists() else "the guest died before its tests had ended"


def try_series(series: str, build: Path, results: Path, arguments: list[str]) -> str:
    """Runs the tests on one kernel series. Returns the text to print."""
    folder = results / series
    folder.mkdir(parents=True)
    if SPLITS_TESTS:
        arguments = [*arguments, "--share", str(SERIES.index(series)), str(len(SERIES))]
    write_job(folder, build, arguments)
    try:
        if platform.machine() != "x86_64":
            raise kernel.Unavailable("a guest runs this machine's programs, which are not x86-64")
        tree = kernel.fetch(series)
        error = boot(tree, folder)
    except kernel.Unavailable as reason:
        (folder / "unavailable").touch()
        return f"== Linux {series} is NOT TESTED: {reason}"
    console = (folder / "console").read_text(errors="replace")
    if error:
        (folder / "status").write_text("1")
        return f"== {tree.name}: {error}. Its console:\n{console}"
    return f"== {tree.name}\n{console}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for pytest")
    options = parser.parse_args()
    arguments = choose(options.arguments)
    with ThreadPoolExecutor(len(SERIES)) as pool:
        for text in pool.map(lambda series: try_series(series, options.build.resolve(),
                                                       options.results, arguments), SERIES):
            print(text, flush=True)


if __name__ == "__main__":
    main()
