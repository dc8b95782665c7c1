"""The shipped examples name other machines, so they are checked and never run."""

import re
import shutil

import pytest
from harness.build import SOURCE, program
from harness.services import run
from harness.tls import Authority


def check(path):
    """Runs -t, after making the certificates that the conf names."""
    files = path.parent / "tls"
    files.mkdir()
    authority = Authority(files)
    for name in set(re.findall(r"=tls/([\w-]+)\.pem", path.read_text())):
        identity = authority.issue()
        identity.cert.rename(files / f"{name}.pem")
        identity.key.rename(files / f"{name}.key")
    assert run(program(), "-t", "-c", path) == f"{path}: ok\n"


@pytest.mark.parametrize("path", sorted(SOURCE.glob("conf/examples/*.conf")), ids=lambda p: p.stem)
def test_an_example_is_valid_installed_and_in_the_manual(folder, path):
    check(shutil.copytree(path.parent, folder / "examples") / path.name)
    for name in [path.name, *re.findall(r"sni-map=(\S+)", path.read_text())]:
        assert f"'examples/{name}'" in (SOURCE / "conf/meson.build").read_text()
    manual = "".join(page.read_text() for page in SOURCE.glob("docs/*.md"))
    assert f"(../conf/examples/{path.name})" in manual
