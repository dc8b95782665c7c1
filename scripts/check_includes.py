"""Checks that the C files named as arguments include only their own layer and those below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Top first. Layers that share a rank may not include each other.
RANKS = [{"daemon"}, {"upgrade"}, {"proxy"}, {"relay", "upstream", "mirror"}, {"conf", "tls"},
         {"wire"}, {"base"}]
ALLOWED = {layer: {layer}.union(*RANKS[rank + 1:])
           for rank, layers in enumerate(RANKS) for layer in layers}
ALLOWED["ctl"] = {"ctl", "wire", "base"}


def problems(path: Path) -> Iterator[str]:
    place = re.match(r"(?:src|include/spliced)/([^/]+)", path.as_posix())
    if not place:
        return
    layer = place[1]
    if layer not in ALLOWED:
        yield f"{path}: not in a known layer; give {layer} a rank in scripts/check_includes.py"
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        include = re.match(r'\s*#\s*include\s*["<]([^">]+)', line)
        if not include:
            continue
        parts = include[1].split("/")
        if ".." in parts:
            yield f"{path}:{number}: name the header as spliced/LAYER/FILE, without .."
        elif parts[0] == "spliced" and len(parts) > 2 and parts[1] not in ALLOWED[layer]:
            allowed = ", ".join(sorted(ALLOWED[layer]))
            yield f"{path}:{number}: {layer} may not include {parts[1]}, only {allowed}"


def main() -> int:
    found = [problem for name in sys.argv[1:] for problem in problems(Path(name))]
    for problem in found:
        print(problem)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
