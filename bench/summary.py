"""Turns the measured figures into medians, ratios and verdicts, and saves those as JSON."""

import json
from dataclasses import asdict, dataclass, field, fields
from itertools import accumulate
from math import comb
from pathlib import Path
from statistics import fmean, quantiles
from typing import Any

from catalog import BASELINE, MAX_GROWTH, SUBJECT, Workload, contenders_for
from measurement import BenchError, Figures

FIGURE_LABELS = {"proxy_cpu_ns": "CPU", "p50_ns": "round trip"}


@dataclass
class Spread:
    low: float  # the first quartile
    median: float
    high: float  # the third
    rounds: list[float]

    def bounds(self) -> tuple[float, float] | None:
        """The 95% confidence interval of the median, by the sign test. None for under 6 rounds."""
        count, ordered = len(self.rounds), sorted(self.rounds)
        # The number of rounds below the true median has a binomial distribution.
        tails = accumulate(comb(count, below) for below in range(count))
        outside = sum(40 * tail <= 2 ** count for tail in tails)
        return (ordered[outside - 1], ordered[-outside]) if outside else None


@dataclass
class Row:
    contender: str
    figures: dict[str, Spread]
    ratio: Spread | None = None  # of the workload's figure to the best peer's

    def loss(self) -> float:
        """The mean, because a median would hide losses in fewer than half of the rounds."""
        return fmean(self.figures["loss"].rounds)


@dataclass
class Verdict:
    contender: str
    about: str
    against: str
    ratio: Spread
    target: float
    is_floor: bool
    met: bool
    aim: float | None = None
    losses: tuple[float, float] | None = None  # of datagrams: the contender's, and the other's

    def meets_aim(self) -> bool:
        return self.met and self.aim is not None and self.ratio.median <= self.aim


@dataclass
class Result:
    workload: Workload
    rows: list[Row] = field(default_factory=list)
    best_peer: str | None = None
    verdicts: list[Verdict] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by contender
    failed: dict[str, str] = field(default_factory=dict)


@dataclass
class Run:
    setting: dict[str, str]
    results: list[Result]


def spread(values: list[float]) -> Spread:
    low, middle, high = quantiles(values, method="inclusive") if values[1:] else values * 3
    return Spread(low, middle, high, values)


def make_row(contender: str, rounds: list[Figures], calls: float | None) -> Row:
    figures = {name: spread([each[name] for each in rounds]) for name in rounds[0]
               if all(name in each for each in rounds)}
    if calls is not None:
        figures["system_calls"] = spread([calls])
    return Row(contender, figures)


def ratio(row: Row, other: Row, figure: str) -> Spread | None:
    """Round by round, so that what slowed a whole round cancels out."""
    if figure not in row.figures or figure not in other.figures:
        return None
    return spread([ours / theirs for ours, theirs
                   in zip(row.figures[figure].rounds, other.figures[figure].rounds)])


def ratio_to_baseline(result: Result) -> Spread | None:
    """The current build's CPU time over the baseline's. None unless both were measured."""
    rows = {row.contender: row for row in result.rows}
    if SUBJECT not in rows or BASELINE not in rows:
        return None
    return ratio(rows[SUBJECT], rows[BASELINE], "proxy_cpu_ns")


def judge(result: Result, smaller: Result | None = None) -> None:
    workload, figure = result.workload, result.workload.figure
    rows = {row.contender: row for row in result.rows}
    present = [each for each in contenders_for(workload) if each.name in rows]

    # Pick one peer for all rounds. The minimum of each round would be lower than any real peer.
    def best(names: list[str]) -> Row | None:
        costs = {name: rows[name].figures[figure].median for name in names}
        return rows[min(costs, key=costs.__getitem__)] if costs else None

    def add_verdict(row: Row | None, other: Row | None, target: float | None, name: str = figure,
                    about: str = FIGURE_LABELS[figure], against: str = "{}", is_floor: bool = False,
                    aim: float | None = None) -> None:
        if row and other and target and (found := ratio(row, other, name)):
            met = found.median >= target if is_floor else found.median <= target
            losses = (row.loss(), other.loss()) if workload.datagrams else None
            if losses and losses[0] > losses[1]:
                met = False
            result.verdicts.append(Verdict(row.contender, about, against.format(other.contender),
                                           found, target, is_floor, met, aim, losses))

    subject = rows.get(workload.subject)
    if peer := best([each.name for each in present if each.peer]):
        result.best_peer = peer.contender
        for row in result.rows:
            row.ratio = ratio(row, peer, figure)
    aim_subject = workload.aim_subject or workload.subject
    if aim_subject != workload.subject:
        add_verdict(subject, peer, workload.target)
    add_verdict(rows.get(aim_subject), peer, workload.target, aim=workload.aim)
    if workload.beside:
        add_verdict(subject, peer, 1, "p99_ns", "p99")
    add_verdict(subject, best([each.name for each in present if each.peer and not each.tuned]),
                workload.default_target, against="{}, the best peer with its defaults")
    for each in present:
        if bound := each.bound:
            add_verdict(rows[each.name], subject, bound.ratio, bound.figure, bound.about,
                        is_floor=bound.ratio < 1)
    for row in smaller.rows if smaller else []:
        if row.contender == workload.subject:
            add_verdict(subject, row, MAX_GROWTH, against=f"itself on {workload.baseline}")


def save(run: Run, path: Path) -> None:
    path.write_text(json.dumps(asdict(run), indent=1) + "\n")


def from_json(saved: dict[str, Any]) -> Any:
    for kind in (Spread, Row, Verdict, Workload, Result, Run):
        if saved.keys() == {each.name for each in fields(kind)}:
            return kind(**saved)
    return saved


def load(path: Path) -> Run:
    try:
        run = json.loads(path.read_text(), object_hook=from_json)
    except ValueError as error:
        raise BenchError(f"{path} is not JSON: {error}") from error
    if not isinstance(run, Run) or not all(
            isinstance(each, Result) and isinstance(each.workload, Workload)
            for each in run.results):
        raise BenchError(f"{path} was not saved by this version of the benchmark")
    return run
