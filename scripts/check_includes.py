"""Checks that the C files named as arguments include only what their layer may use.

A public header is "spliced/LAYER/...", in include/. Its own layer and those above may use it.
A private header is "LAYER/...", in src/. Only that layer's sources and its tests may use it.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Top first. Layers that share a rank may not include each other.
RANKS = [{"daemon"}, {"upgrade"}, {"proxy"}, {"relay", "upstream", "mirror"}, {"conf", "tls"},
         {"wire"}, {"base"}]
ALLOWED = {layer: {layer}.union(*RANKS[rank + 1:])
           for rank, layers in enumerate(RANKS) for layer in layers}
ALLOWED["decode"] = {"decode", "wire", "base"}
ALLOWED["ctl"] = {"ctl", "decode", "wire", "base"}


def may_use_private(path: Path, owner: str) -> bool:
    # Fuzz targets reach into whichever layers they test.
    return path.as_posix().startswith((f"src/{owner}/", f"tests/unit/{owner}/", "tests/fuzz/"))


def problem(path: Path, layer: str | None, header: str) -> str | None:
    parts = header.split("/")
    if parts[0] in ALLOWED and not may_use_private(path, parts[0]):
        return f"{header} is private to src/{parts[0]}"
    if layer and ".." in parts:
        return "name the header as spliced/LAYER/FILE or LAYER/FILE, without .."
    if layer and parts[0] == "spliced" and len(parts) > 2 and parts[1] not in ALLOWED[layer]:
        return f"{layer} may not include {parts[1]}, only {', '.join(sorted(ALLOWED[layer]))}"
    return None


def problems(path: Path) -> Iterator[str]:
    match = re.match(r"(?:src|include/spliced)/([^/]+)", path.as_posix())
    layer = match[1] if match else None
    if layer and layer not in ALLOWED:
        yield f"{path}: not in a known layer; give {layer} a rank in scripts/check_includes.py"
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        include = re.match(r'\s*#\s*include\s*["<]([^">]+)', line)
        if include and (found := problem(path, layer, include[1])):
            yield f"{path}:{number}: {found}"


def main() -> int:
    found = [each for name in sys.argv[1:] for each in problems(Path(name))]
    for each in found:
        print(each)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
