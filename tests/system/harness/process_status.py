"""The fields of /proc/PID/status."""

import re
from pathlib import Path


def status_field(pid: int, name: str) -> str:
    match = re.search(rf"^{name}:\t(.*)", Path(f"/proc/{pid}/status").read_text(), re.M)
    assert match, f"the status of process {pid} has no {name}"
    return match[1]
