"""The previous release, built from this repository's history."""

import fcntl
import shutil
from pathlib import Path

import pytest

from .build import SOURCE, tool
from .services import attempt, run

COMMIT = "025ac3a"
PROGRAMS = ("spliced", "splicectl")
BUILD_TIMEOUT = 900


def previous_release() -> Path:
    """The folder that holds its PROGRAMS. The first caller builds them while the others wait."""
    folder = SOURCE / "build" / f"release-{COMMIT}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "bin").is_dir():
            _build(folder / "work").rename(folder / "bin")
            shutil.rmtree(folder / "work")
    return folder / "bin"


def _build(work: Path) -> Path:
    found = attempt(tool("git"), "-C", SOURCE, "cat-file", "-e", f"{COMMIT}^{{commit}}")
    if found.returncode != 0:
        pytest.skip(f"commit {COMMIT} is not in this tree's git history: {found.stderr.strip()}")
    shutil.rmtree(work, ignore_errors=True)  # left by an interrupted build
    source, objects, programs = work / "source", work / "objects", work / "bin"
    source.mkdir(parents=True)
    programs.mkdir()
    run("git", "-C", SOURCE, "archive", "--output", work / "source.tar", COMMIT)
    run("tar", "-xf", work / "source.tar", "-C", source)
    run("meson", "setup", "-Dtests=disabled", "-Dman=disabled", "-Dwerror=false", "-Ddebug=false",
        "-Doptimization=0", objects, source, timeout=BUILD_TIMEOUT)
    run("ninja", "-C", objects, *PROGRAMS, timeout=BUILD_TIMEOUT)
    for name in PROGRAMS:
        shutil.copy(objects / name, programs)
    return programs
