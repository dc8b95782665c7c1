"""Adds up the cases in meson's and pytest's reports, and prints `N passed, N failed`.

A step that crashed, left no report or ran nothing counts as a failure, even if its cases passed."""

import argparse
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

Case = tuple[str, str]  # passed, failed or skipped; and the case's name


def unit_cases(report: Path) -> Iterator[Case]:
    for line in report.read_text(errors="replace").splitlines():
        program = json.loads(line)
        cases = re.findall(r"^(ok|not ok) \d+(.*)$", program.get("stdout", ""), re.MULTILINE)
        explained = False
        for verdict, rest in cases:
            outcome = "skipped" if "# SKIP" in rest else "passed" if verdict == "ok" else "failed"
            explained |= outcome == "failed"
            yield outcome, program["name"] + rest
        # cmocka 1.1.5 writes a skip as `not ok`, which meson takes for a failure.
        has_skip = any(verdict == "not ok" and "# SKIP" in rest for verdict, rest in cases)
        accepted = ("OK", "SKIP", "FAIL") if has_skip else ("OK", "SKIP")
        # A program can fail after its last `ok`, for example with a leak report.
        healthy = cases and program["result"] in accepted and program["returncode"] == 0
        if not healthy and not explained:
            yield "failed", f"{program['name']}: {program['result']} after {len(cases)} cases"


def system_cases(report: Path) -> Iterator[Case]:
    for case in ElementTree.parse(report).iter("testcase"):
        marks = {child.tag for child in case}
        name = f"{case.get('classname')}::{case.get('name')}"
        if marks & {"failure", "error"}:
            yield "failed", name
        else:
            yield "skipped" if "skipped" in marks else "passed", name


def run_cases(output: Path) -> Iterator[Case]:
    """The cases of a nested `./run test`, parsed from what this script printed there."""
    text = output.read_text(errors="replace")
    if not (total := re.search(r"^(\d+) passed, (\d+) failed(?:, (\d+) skipped)?\n\Z", text,
                               re.MULTILINE)):
        raise ValueError("its last line is not a total")
    passed, failed, skipped = map(int, total.groups("0"))
    names = re.findall(r"^FAILED \w+ in build/.*?: (.*)$", text, re.MULTILINE)
    yield from [("passed", "")] * passed + [("skipped", "")] * skipped
    yield from (("failed", name) for name in (names + ["see above"] * failed)[:failed])


def step_cases(step: str, status: int, report: Path) -> list[Case]:
    if step == "build":
        return [("failed", "the build failed")] if status else [("passed", "it builds")]
    try:
        cases = list({"unit": unit_cases, "system": system_cases, "run": run_cases}[step](report))
    except (OSError, ValueError, ElementTree.ParseError) as error:
        return [("failed", f"no usable report, exit status {status}: {error}")]
    outcomes = {outcome for outcome, _ in cases}
    skip_seen_as_failure = step == "unit" and status == 1 and "skipped" in outcomes
    if "failed" not in outcomes:
        if "passed" not in outcomes:
            cases.append(("failed", "no test ran"))
        elif status != 0 and not skip_seen_as_failure:
            cases.append(("failed", f"exit status {status}"))
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", nargs=4, action="append", required=True,
                        metavar=("build|unit|system|run", "BUILD", "STATUS", "REPORT"))
    total: Counter[str] = Counter()
    for step, build, status, report in parser.parse_args().step:
        for outcome, name in step_cases(step, int(status), Path(report)):
            total[outcome] += 1
            if outcome == "failed":
                print(f"FAILED {step} in build/{build}: {name}")
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
