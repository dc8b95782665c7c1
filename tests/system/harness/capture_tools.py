"""Runs the commands of splicectl that read a capture file."""

import json
import re
import subprocess

from . import build
from .wait import MAX_WAIT


def splicectl(*args, status=0, prefix=(), **options):
    done = subprocess.run([*prefix, build.program("splicectl"), *map(str, args)],
                          timeout=3 * MAX_WAIT,
                          **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options})
    assert done.returncode == status, done.stderr
    assert not re.search(b"Sanitizer|runtime error", done.stderr), done.stderr
    return done


def flows(path, **options):
    return json.loads(splicectl("--json", "flows", path, **options).stdout)["flows"]


def extract(path, number, side, **options):
    return splicectl("extract", path, "--flow", number, "--direction", side, **options).stdout


def datagrams(path, flow, side, **options):
    done = splicectl("extract", path, "--flow", flow, "--direction", side, "--datagrams", **options)
    return [bytes.fromhex(line) for line in done.stdout.decode().splitlines()]


def grep(path, needle, **options):
    lines = splicectl("--json", "grep", "--hex", needle.hex(), path, **options).stdout.splitlines()
    return [(each["flow"], each["direction"], each["offset"]) for each in map(json.loads, lines)]
