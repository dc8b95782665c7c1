"""Writes results as tables, for a terminal and in Markdown."""

from catalog import BASELINE, MAX_REGRESSION, SUBJECT
from summary import Result, Run, Spread, Verdict, ratio_to_baseline


def cell(spread: Spread | None, unit: float, decimals: int) -> str:
    if not spread:
        return "-"
    width = (spread.high - spread.low) / 2 / abs(spread.median or 1)
    return f"{spread.median / unit:.{decimals}f}" + (
        f" {f'±{width:.0%}':>4}" if spread.rounds[1:] else "")


def ratio_cell(ratio: Spread | None) -> str:
    if not ratio:
        return "-"
    return f"{ratio.median:.2f}x" + (
        f" ({ratio.low:.2f}-{ratio.high:.2f})" if ratio.rounds[1:] else "")


def loss_cell(share: float) -> str:
    """Two significant digits, so that one lost datagram does not show as none."""
    return f"{float(f'{share * 100:.2g}'):g}%"


def cells(result: Result) -> list[list[str]]:
    """Two lines of headings, then one for each contender."""
    workload = result.workload
    cost = ("ms/GiB", 1e6, 0) if workload.bulk else ("µs each", 1e3, 2)
    columns = [
        ("proxy_cpu_ns", "proxy CPU", *cost),
        ("machine_cpu_ns", "machine CPU", *cost),
        ("system_calls", "calls", *(("per GiB", 1, 0) if workload.bulk else ("each", 1, 2))),
        ("memory_bytes", "memory", "MiB", 1 << 20, 1),
        ("rate", "rate", *(("GiB/s", 1, 2) if workload.bulk else ("1000/s", 1e3, 1))),
        ("p50_ns", "p50", "µs", 1e3, 1 if workload.connections == 1 else 0),
        ("p99_ns", "p99", "µs", 1e3, 0),
        *([] if workload.request else [("max_ns", "max", "µs", 1e3, 0)]),
        ("proxy_busy", "proxy's core", "% busy", 0.01, 0),
        ("load_busy", "load's core", "% busy", 0.01, 0),
    ]
    columns = [each for each in columns if any(each[0] in row.figures for row in result.rows)]
    grid = [["", "against", *(column[1] for column in columns)],
            ["", "best peer", *(column[2] for column in columns)],
            *([row.contender, ratio_cell(row.ratio),
               *(cell(row.figures.get(name), unit, decimals)
                 for name, _, _, unit, decimals in columns)] for row in result.rows)]
    if workload.datagrams:
        for line, text in zip(grid, ["loss", "", *(loss_cell(row.loss()) for row in result.rows)]):
            line.insert(3, text)
    return grid


def sentence(verdict: Verdict) -> str:
    bounds = verdict.ratio.bounds()
    interval = f" (95% bounds {bounds[0]:.3f}-{bounds[1]:.3f})" if bounds else ""
    text = (f"{'pass' if verdict.met else 'MISS'}: {verdict.contender} had "
            f"{verdict.ratio.median:.3f}x{interval} the {verdict.about} of {verdict.against}; the "
            f"target is at {'least' if verdict.is_floor else 'most'} {verdict.target:g}x")
    if not bounds or bounds[0] < verdict.target < bounds[1]:
        text += ", which is within the noise"
    if verdict.aim:
        text += f"; the aim of {verdict.aim:g}x is "
        text += "met" if verdict.meets_aim() else "not met"
    if verdict.losses:
        ours, theirs = verdict.losses
        text += f"; it lost {loss_cell(ours)} against {loss_cell(theirs)}"
        text += ", which is more" if ours > theirs else ""
    return text


def notes(result: Result) -> list[str]:
    found = list(map(sentence, result.verdicts))
    for row in result.rows:
        if mirrored := row.figures.get("mirror_bytes_per_byte"):
            found.append(f"{row.contender}: its reader got {mirrored.median:.2f} bytes of capture "
                         "for each byte relayed (including framing, excluding dropped bytes)")
        if share := row.figures.get("kernel_share"):
            found.append(f"{row.contender}: the kernel relayed {share.median:.0%} of the bytes; "
                         "that work shows in the machine's CPU, not in the proxy's")
        if row.contender == result.workload.subject and not result.workload.request:
            found.append(f"{row.contender}: the longest delay in any round was "
                         f"{max(row.figures['max_ns'].rounds) / 1e6:.1f} ms")
    for word, reasons in (("left out", result.left_out), ("FAILED", result.failed)):
        found += [f"{word}: {name}: {why.splitlines()[0]}" for name, why in reasons.items()]
    return found


def align(grid: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*grid)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
            for name, *rest in grid]


def table(result: Result) -> str:
    lines = align(cells(result))
    return "\n".join([f"{result.workload.name}: {result.workload.about}", *lines, *notes(result)])


def verdict_cells(run: Run) -> list[list[str]]:
    """A line of headings, then one for each verdict."""
    verdicts = [(result.workload.name, each) for result in run.results for each in result.verdicts]
    has_losses = any(each.losses for _, each in verdicts)
    return [["workload", "contender", "figure", "against", "ratio",
             *(["loss", "peer's loss"] if has_losses else []), "must reach", "aim", "verdict"],
            *([name, each.contender, each.about, each.against, ratio_cell(each.ratio),
               *map(loss_cell, each.losses or ()),
               f"{'≥' if each.is_floor else '≤'} {each.target:g}x",
               f"{each.aim:g}x" if each.aim else "-", "pass" if each.met else "miss"]
              for name, each in verdicts)]


def verdict_table(run: Run) -> str:
    return "\n".join(align(verdict_cells(run)))


def baseline_row(result: Result) -> list[str]:
    name, ratio = result.workload.name, ratio_to_baseline(result)
    if not ratio:
        return [name, "-", "-", "not measured"]
    if not (bounds := ratio.bounds()):
        return [name, f"{ratio.median:.3f}x", "-", "too few rounds"]
    low, high = bounds
    limit = 1 + MAX_REGRESSION
    verdict = "YES" if low > limit else "no" if high <= limit else "within noise"
    return [name, f"{ratio.median:.3f}x", f"{low:.3f}-{high:.3f}", verdict]


def baseline_cells(run: Run) -> list[list[str]]:
    return [["workload", "CPU ratio", "95% bounds", f"over {MAX_REGRESSION:.0%} worse"],
            *map(baseline_row, run.results)]


def baseline_table(run: Run) -> str:
    return "\n".join([f"{SUBJECT} against the baseline in {run.setting[BASELINE]}",
                      *align(baseline_cells(run))])


def markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(' '.join(text.split()) for text in line)} |"
                     for line in (headings, rule, *rows))


def markdown(run: Run) -> str:
    """Every verdict in one table, then the setting, each workload, and the baseline if any."""
    headings, *rows = verdict_cells(run)
    setting = (f"- {name.replace('_', ' ')}: {value}" for name, value in run.setting.items())
    parts = [markdown_table(headings, rows), "\n".join(setting)]
    for result in run.results:
        names, units, *rows = cells(result)
        parts += [f"### {result.workload.name}: {result.workload.about}",
                  markdown_table([f"{name} {unit}" for name, unit in zip(names, units)], rows),
                  "\n".join(f"- {note}" for note in notes(result))]
    if BASELINE in run.setting:
        headings, *rows = baseline_cells(run)
        parts += [f"### {SUBJECT} against the baseline", markdown_table(headings, rows)]
    return "\n\n".join(filter(None, parts)) + "\n"
