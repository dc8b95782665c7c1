"""Draws the manual's chart from the files that the TCP, UDP and short benchmarks saved with
--json."""

import argparse
import json
from pathlib import Path

import chart
import short
import summary


def short_panel(path: Path) -> chart.Panel:
    rates = {name: short.Result([short.Second(**each) for each in saved["seconds"]])
             .sustained_rate() for name, saved in json.loads(path.read_text()).items()}
    return chart.Panel("sustained, on veth", "seconds for 100,000 connections", 1,
                       {name: summary.spread([1e5 / max(rate, 1)]) for name, rate in rates.items()})


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run bench overview", description=__doc__)
    for name in ("tcp", "udp", "short", "svg"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args(arguments)
    tcp, udp = summary.load(options.tcp), summary.load(options.udp)
    panels = [*chart.panels_of(tcp), short_panel(options.short), *chart.panels_of(udp)]
    options.svg.write_text(chart.draw(panels, tcp), encoding="utf-8")
