"""Reports the results: tables, the break-even of copy and splice, and copying against sendfile."""

from dataclasses import dataclass

from methods.measure import KIB, SIZES, STREAM, Row
from report import cell

CPU, CALLS = "cpu_ms_per_gib", "calls_per_gib"
COLUMNS = [
    ("gib_per_second", "rate", "GiB/s", 3),
    (CPU, "CPU", "ms/GiB", 0),
    ("cpu_us_per_message", "CPU", "µs/message", 1),
    ("all_cpu_ms_per_gib", "with the ends", "ms/GiB", 0),
    (CALLS, "system calls", "per GiB", 0),
    ("wake_ups_per_message", "wake-ups", "per message", 2),
]


@dataclass
class Ratio:
    about: str
    cpu: float
    calls: float


@dataclass
class BreakEven:
    size: int | None  # None if splice is not cheaper even at the largest size
    rounds: list[int | None]
    splice_to_copy: dict[int, float]


PUBLISHED = Ratio("published: 184 to 54 ms/GiB; 131,093 to 2,972 calls for 2.5 GiB",
                  184 / 54, 131093 / 2972)


def size_name(size: int) -> str:
    return "stream" if size == STREAM else f"{size / KIB:.4g} KiB"


def remark(row: Row) -> str:
    if copied := row.figures.get("copied_share"):
        return (f"COPIED: {copied.median:.0%} of sends, says the kernel" if copied.median
                else "not copied, says the kernel")
    return "this kernel does not say if it copied" if row.method == "io_uring" else ""


def table(rows: list[Row]) -> str:
    columns = [column for column in COLUMNS if any(column[0] in row.figures for row in rows)]
    lines = [" " * 23 + "".join(f"{column[part]:>14}" for column in columns) for part in (1, 2)]
    for row in rows:
        cells = "".join(f"{cell(row.figures.get(name), 1, decimals):>14}"
                        for name, _, _, decimals in columns)
        rest = f"unavailable: {row.unavailable}" if row.unavailable else f"{cells}  {remark(row)}"
        size = size_name(row.size) if row.method == rows[0].method else ""
        lines.append(f"{size:>8}  {row.method:13}{rest}".rstrip())
    return "\n".join(lines)


def by_size(rows: list[Row], method: str) -> dict[int, Row]:
    return {row.size: row for row in rows
            if row.method == method and row.figures and row.size != STREAM}


def copy_to_sendfile(rows: list[Row]) -> list[Ratio]:
    copy, sendfile = by_size(rows, "read+write"), by_size(rows, "sendfile")
    # The published counts come to 40 KiB for a read and its write, and 882 KiB for a sendfile.
    pairs = [(32 * KIB, 1024 * KIB), *((size, size) for size in SIZES["file"])]
    return [Ratio(f"here: {size_name(ours)} copies to {size_name(theirs)} sendfiles"
                  + ("" if ours == theirs else ", the nearest to those counts"),
                  *(copy[ours].figures[name].median / sendfile[theirs].figures[name].median
                    for name in (CPU, CALLS)))
            for ours, theirs in pairs if ours in copy and theirs in sendfile]


def ratio_table(ratios: list[Ratio]) -> str:
    return "\n".join([f"{'Copying against sendfile':72}{'CPU':>7}{'system calls':>14}",
                      *(f"{each.about:72}{each.cpu:6.1f}x{each.calls:13.1f}x" for each in ratios)])


def crossing(ratios: dict[int, float]) -> int | None:
    """The size above which every ratio is below 1, interpolated on a logarithmic scale."""
    above = None
    for size in sorted(ratios, reverse=True):
        if ratios[size] >= 1:
            if above is None:
                return None
            share = (ratios[size] - 1) / (ratios[size] - ratios[above])
            return round(size * float((above / size) ** share))
        above = size
    return above


def break_even(rows: list[Row]) -> BreakEven | None:
    copy, splice = by_size(rows, "copy"), by_size(rows, "splice")
    costs = {size: (splice[size].figures[CPU], copy[size].figures[CPU])
             for size in copy if size in splice}
    if not costs:
        return None
    medians = {size: ours.median / theirs.median for size, (ours, theirs) in costs.items()}
    rounds = [crossing({size: ours.rounds[number] / theirs.rounds[number]
                        for size, (ours, theirs) in costs.items()})
              for number in range(len(costs[min(costs)][0].rounds))]
    return BreakEven(crossing(medians), rounds, medians)


def describe(found: BreakEven | None) -> str:
    if not found:
        return "Break-even: unknown, since splice is unavailable"
    ratios = found.splice_to_copy

    def name(size: int | None) -> str:
        if size is None:
            return f"none up to {size_name(max(ratios))}"
        return f"{size / KIB:.1f} KiB" + (" or less" if size == min(ratios) else "")

    return "\n".join([
        "message           " + "".join(f"{size_name(size):>9}" for size in ratios),
        "splice/copy, CPU  " + "".join(f"{ratio:8.2f}x" for ratio in ratios.values()),
        f"Break-even, above which splice costs the relay less than copying: {name(found.size)}",
        f"Round by round: {', '.join(map(name, found.rounds))}"])
