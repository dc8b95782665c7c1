"""The build under test, and the tools that tests borrow from the system."""

import fcntl
import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("SPLICED_BUILD") or SOURCE / "build/plain").resolve()


def program(name: str = "spliced") -> Path:
    path = BUILD / name
    assert path.is_file(), f"{path} is missing: build it, or set SPLICED_BUILD to the build folder"
    return path


def built(target: str) -> Path:
    """Builds a target that is not built by default. A lock keeps two ninjas out of one folder."""
    with (BUILD / "ninja.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([tool("ninja"), "-C", BUILD, target], stdin=subprocess.DEVNULL, check=True)
    return BUILD / target


@functools.cache
def sanitized() -> bool:
    return bool(re.search(rb"__[at]san_init", program().read_bytes()))


def tool(name: str) -> str:
    """The path of an installed program. The test is skipped without it."""
    # An ordinary user's PATH lacks the folders of nginx, ip and nft.
    path = shutil.which(name, path=os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin")
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path
