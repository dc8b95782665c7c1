"""The system tests follow their own rules of layout."""

import ast
from collections import Counter

import pytest

from harness.build import SOURCE

ROOT = SOURCE / "tests/system"


def imported_test_files(source):
    """Also finds an import inside a function or an `if`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            names += [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
    return [name for name in names if any(part.startswith("test_") for part in name.split("."))]


@pytest.mark.parametrize("source", [
    "import test_a", "from test_a import *", "from relay import test_a", "from . import test_a",
    "if True:\n    from relay.test_a import helper"])
def test_each_form_of_import_is_found(source):
    assert imported_test_files(source)


def test_no_file_imports_a_test_file():
    found = {str(path.relative_to(ROOT)): names for path in ROOT.rglob("*.py")
             if (names := imported_test_files(path.read_text()))}
    assert not found, "move what test files share to harness/"


def test_each_test_file_is_one_folder_deep_and_has_a_unique_name():
    """scripts/test.sh and tests/vm/main.py look only there, and pytest needs unique names."""
    files = list(ROOT.rglob("test_*.py"))
    assert [path for path in files if path.parents[1] != ROOT] == []
    assert [name for name, count in Counter(path.name for path in files).items() if count > 1] == []
