"""Draws panels of bars, as SVG."""

from dataclasses import dataclass
from html import escape

from catalog import SUBJECT, contenders_for
from summary import Result, Row, Run, Spread

COLUMNS, PANEL, LABEL, BAR, LINE, HEADING = 2, 400, 150, 190, 17, 40
# Mid tones on no background, which read on light and dark pages alike.
TEXT, PEER, OURS = "#768390", "#8b949e", "#2f81f7"


@dataclass
class Panel:
    name: str
    about: str
    unit: float
    bars: dict[str, Spread]  # by contender


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def shown(result: Result) -> list[Row]:
    workload = result.workload
    names = {SUBJECT, workload.subject, workload.aim_subject,
             *(each.name for each in contenders_for(workload) if each.peer)}
    return [row for row in result.rows if row.contender in names]


def panel_of(result: Result) -> Panel:
    workload = result.workload
    about, unit = (("median round trip, µs", 1e3) if workload.figure == "p50_ns" else
                   ("proxy CPU, ms per GiB", 1e6) if workload.bulk else ("proxy CPU, µs each", 1e3))
    return Panel(f"UDP {workload.name}" if workload.datagrams else workload.name, about, unit,
                 {row.contender: row.figures[workload.figure] for row in shown(result)})


def panels_of(run: Run) -> list[Panel]:
    """One for each workload that has a target."""
    return [panel_of(each) for each in run.results if each.workload.target and shown(each)]


def draw_panel(panel: Panel) -> list[str]:
    scale = BAR / max(figure.high for figure in panel.bars.values())
    parts = [f'<text y="16"><tspan font-weight="bold">{escape(panel.name)}:</tspan> '
             f"{panel.about}</text>"]
    for number, (contender, figure) in enumerate(panel.bars.items()):
        y = 26 + number * LINE
        colour = OURS if contender.startswith(SUBJECT) else PEER
        style = f' fill="{OURS}" font-weight="bold"' if colour == OURS else ""
        value = figure.median / panel.unit
        parts += [
            text(LABEL - 6, y + 10, contender, f' text-anchor="end"{style}'),
            f'<rect x="{LABEL}" y="{y}" width="{figure.median * scale:.1f}" height="12" '
            f'fill="{colour}" opacity="{1 if colour == OURS else 0.5}"/>',
            f'<path d="M{LABEL + figure.low * scale:.1f} {y + 6}H{LABEL + figure.high * scale:.1f}"'
            f' stroke="{TEXT}" stroke-width="2"/>',
            text(LABEL + figure.high * scale + 5, y + 10, f"{value:.{int(value < 100)}f}", style)]
    return parts


def draw(panels: list[Panel], run: Run) -> str:
    """The caption names the network of `run`."""
    parts, y = [], 0
    for first in range(0, len(panels), COLUMNS):
        across = panels[first:first + COLUMNS]
        for column, panel in enumerate(across):
            parts += [f'<g transform="translate({10 + column * PANEL} {y})">', *draw_panel(panel),
                      "</g>"]
        y += HEADING + LINE * max(len(each.bars) for each in across)
    parts.append(text(10, y + 10, "Shorter is better. Bars are medians, and lines span the middle "
                      f"half of the rounds. Network: {run.setting['network'].split(',')[0]}."))
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{COLUMNS * PANEL}" height="{y + 20}" '
        f'viewBox="0 0 {COLUMNS * PANEL} {y + 20}" role="img" font-family="sans-serif" '
        f'font-size="12" fill="{TEXT}">', "<title>spliced beside other proxies</title>", *parts,
        "</svg>\n"])
