"""Debian's kernel packages, unpacked under build/ and never installed, and an initramfs for one."""

import fcntl
import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "build/vm"

# The modules that a guest loads, along with their dependencies. Nothing is loaded on demand.
MODULES = ("virtio_pci", "9pnet_virtio", "9p",
           "tls", "aesni_intel", "ghash_generic", "ctr", "gcm", "chacha_generic",
           "poly1305_generic", "chacha20poly1305",
           "veth", "sch_netem", "crc32c_generic", "nf_tables")


class Unavailable(Exception):
    """This machine cannot get a kernel of the series."""


def _run(*command: str | Path, folder: Path | None = None) -> str:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    except FileNotFoundError:
        raise Unavailable(f"{command[0]} is not installed") from None
    if done.returncode != 0:
        raise Unavailable(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip()}")
    return done.stdout


def _private_lists(cache: Path) -> list[str]:
    """Fetch fresh package lists into the cache, and return the options by which apt uses them."""
    (cache / "lists/partial").mkdir(parents=True, exist_ok=True)
    options = [f"-oDir::State::Lists={cache}/lists", f"-oDir::Cache={cache}"]
    _run("apt-get", *options, "update")
    return options


def _fetch(series: str, cache: Path, apt_options: list[str]) -> Path:
    pattern = rf"^linux-image-{re.escape(series)}\.[0-9]+(-[0-9]+|[+]deb[0-9]+)-amd64$"
    found = _run("apt-cache", *apt_options, "search", "--names-only", pattern)
    names = [line.split()[0] for line in found.splitlines() if re.match(pattern, line.split()[0])]
    if not names:
        raise Unavailable(f"apt's sources have no linux-image-{series}.*-amd64, as Debian 12's do")
    name = max(names, key=lambda each: [int(number) for number in re.findall(r"\d+", each)])
    if not (cache / name).exists():
        with tempfile.TemporaryDirectory(dir=cache) as path:
            scratch = Path(path)
            _run("apt-get", *apt_options, "-oAcquire::Retries=3", "download", name, folder=scratch)
            _run("dpkg-deb", "-x", next(scratch.glob("*.deb")), scratch / "tree")
            for older in cache.glob("linux-image-*"):
                shutil.rmtree(older)
            (scratch / "tree").rename(cache / name)
    return cache / name


def fetch(series: str) -> Path:
    """The files of the newest point release that apt knows."""
    cache = CACHE / series
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return _fetch(series, cache, [])
        except Unavailable:
            # The machine's lists may be absent, or name a package that has since been replaced.
            return _fetch(series, cache, _private_lists(cache))


def _modules(tree: Path) -> dict[str, bytes]:
    """MODULES and their dependencies, in an order in which they load."""
    def name_of(path: str) -> str:
        return Path(path).name.partition(".")[0].replace("-", "_")

    folder = next(tree.glob("**/modules.builtin")).parent
    built_in = set(map(name_of, (folder / "modules.builtin").read_text().split()))
    paths = {name_of(path.name): path for path in folder.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in ordered or name in built_in:
            return
        if name not in paths:
            raise Unavailable(f"{tree.name} has no module {name}")
        code = paths[name].read_bytes()
        code = lzma.decompress(code) if paths[name].suffix == ".xz" else code
        for needed in re.findall(r"[\w-]+", re.search(rb"\0depends=([\w,-]*)\0", code)[1].decode()):
            add(name_of(needed))
        ordered[name] = code

    for name in MODULES:
        add(name)
    return ordered


def write_initramfs(tree: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as path, archive.open("wb") as output:
        root = Path(path)
        shutil.copy(shutil.which("busybox"), root)
        shutil.copy(HERE / "init", root)
        for number, (name, code) in enumerate(_modules(tree).items()):
            (root / f"{number:03}-{name}.ko").write_bytes(code)
        subprocess.run(["busybox", "cpio", "-o", "-H", "newc"], cwd=root, stdout=output, check=True,
                       input="\n".join(file.name for file in root.iterdir()).encode())
