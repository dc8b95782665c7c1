"""Capabilities and namespaces, for tests that change what a daemon may do."""

import subprocess

import pytest

from . import build

NET_BIND_SERVICE = 1 << 10


def unshare(*options):
    command = [build.tool("unshare"), *options]
    if subprocess.run([*command, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"needs the right to run unshare {options[0]}")
    return command
