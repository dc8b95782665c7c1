"""The demo, and the checks that ./run relies on."""

import json
import os
import sys

import pytest

from harness.build import BUILD, SOURCE
from harness.services import attempt, run


def test_demo_shows_the_mirror_and_leaves_a_capture(folder):
    demo = attempt(SOURCE / "run", "demo", folder, env={**os.environ, "SPLICED_BUILD": str(BUILD)})
    assert demo.returncode == 0, demo.stderr
    assert "GET /hello.txt" in demo.stdout
    assert "Hello from behind spliced." in demo.stdout
    assert [line.split()[-3:] for line in demo.stdout.splitlines()[-3:-1]] == [
        ["ok:200", "GET", "/hello.txt"], ["ok:200", "GET", "/numbers.txt"]]
    assert "404" in demo.stdout.splitlines()[-1]
    run("tshark", "-r", folder / "demo.pcapng", "-q", "--export-objects", f"http,{folder}/seen")
    for page in ("hello.txt", "numbers.txt"):
        assert (folder / "seen" / page).read_bytes() == (folder / "site" / page).read_bytes()


def unit_report(output, result="OK", status=0):
    return json.dumps({"name": "unit", "stdout": output, "result": result, "returncode": status})


def system_report(*bodies):
    return f"<testsuite>{''.join(f'<testcase>{body}</testcase>' for body in bodies)}</testsuite>"


@pytest.mark.parametrize("suite, status, report, last_line", [
    ("unit", 1, unit_report("ok 1\nnot ok 2 # SKIP b\n", "FAIL"), "1 passed, 0 failed, 1 skipped"),
    ("unit", 1, unit_report("ok 1 - a\nnot ok 2 - b\n", "FAIL", 1), "1 passed, 1 failed"),
    ("unit", 1, unit_report("ok 1 - a\n", "ERROR", -11), "1 passed, 1 failed"),
    ("unit", 0, unit_report(""), "0 passed, 1 failed"),
    ("system", 0, system_report("", ""), "2 passed, 0 failed"),
    ("system", 1, system_report("", "<failure/>", "<error/>"), "1 passed, 2 failed"),
    ("system", 2, system_report(""), "1 passed, 1 failed"),
    ("system", 0, system_report("<skipped/>"), "0 passed, 1 failed, 1 skipped"),
    ("system", 0, "", "0 passed, 1 failed"),
    ("run", 0, "output\n3 passed, 0 failed, 2 skipped\n", "3 passed, 0 failed, 2 skipped"),
    ("run", 1, "FAILED unit in build/plain: a\n3 passed, 2 failed\n", "3 passed, 2 failed"),
    ("run", 1, "3 passed, 0 failed\nit crashed\n", "0 passed, 1 failed"),
    ("build", 0, "", "1 passed, 0 failed"),
    ("build", 1, "", "0 passed, 1 failed"),
], ids=["unit-skip", "unit-fail", "unit-crash", "unit-empty", "system-pass", "system-fail",
        "system-interrupted", "system-all-skipped", "system-no-report",
        "run-pass", "run-fail", "run-no-total", "build-pass", "build-fail"])
def test_counting_lets_no_failure_pass(folder, suite, status, report, last_line):
    (folder / "report").write_text(report)
    count = attempt(sys.executable, SOURCE / "scripts/count_tests.py",
                    "--step", suite, "plain", str(status), folder / "report")
    assert count.stdout.splitlines()[-1] == last_line
    assert count.returncode == (0 if ", 0 failed" in last_line else 1)


@pytest.mark.parametrize("file, layer, status", [
    ("src/proxy/a.c", "relay", 0),
    ("src/ctl/a.c", "wire", 0),
    ("src/relay/a.c", "mirror", 1),
    ("src/ctl/a.c", "conf", 1),
    ("src/daemon/a.c", "ctl", 1),
    ("include/spliced/base/a.h", "wire", 1),
])
def test_includes_point_one_way(folder, file, layer, status):
    (folder / file).parent.mkdir(parents=True)
    (folder / file).write_text(f'#include "spliced/{layer}/b.h"\n')
    check = attempt(sys.executable, SOURCE / "scripts/check_includes.py", file, cwd=folder)
    assert check.returncode == status
    assert (f"may not include {layer}" in check.stdout) == bool(status)


@pytest.mark.parametrize("file, status", [
    ("src/proxy/listen/a.c", 0),
    ("tests/unit/proxy/a.c", 0),
    ("src/upgrade/a.c", 1),
    ("include/spliced/proxy/a.h", 1),
    ("bench/a.c", 1),
])
def test_a_private_header_is_for_its_own_layer(folder, file, status):
    (folder / file).parent.mkdir(parents=True)
    (folder / file).write_text('#include "proxy/limits/b.h"\n')
    check = attempt(sys.executable, SOURCE / "scripts/check_includes.py", file, cwd=folder)
    assert check.returncode == status
    assert ("is private to src/proxy" in check.stdout) == bool(status)
