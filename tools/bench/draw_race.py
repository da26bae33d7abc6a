#!/usr/bin/env python3
"""Draw docs/images/race.svg from the full rows of rates in docs/performance.md's first table.

It needs the matplotlib package.
"""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[2] / "docs"
COLOURS = ["#0b7285", "#adb5bd", "#e8890c"]
TIMES = {"agent", "wait", "back"}


@dataclass
class Panel:
    title: str
    bars: dict[str, str]  # A column's heading, and its figure as the table prints it.


def read_panels(text: str) -> list[Panel]:
    lines = text[text.index("\n|") + 1 :].splitlines()
    table = itertools.takewhile(lambda line: line.startswith("|"), lines)
    headings, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table)
    panels, setup = [], ""
    for first, case, *cells in rows:
        setup = first or setup
        if all(cells) and case not in TIMES:
            panels.append(Panel(f"{setup}: {case}", dict(zip(headings[2:], cells, strict=True))))
    return panels


def main() -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
    panels = read_panels((DOCS / "performance.md").read_text())
    figure = Figure(figsize=(10, 0.85 * len(panels) + 0.4), layout="constrained")
    figure.suptitle("Tokens a second, with random weights, on one H100")
    for index, panel in enumerate(panels, 1):
        axes = figure.add_subplot((len(panels) + 1) // 2, 2, index)
        values = [float(re.sub(r"[^\d.]", "", text)) for text in panel.bars.values()]
        bars = axes.barh(list(panel.bars), values, color=COLOURS)
        axes.bar_label(bars, list(panel.bars.values()), padding=3)
        axes.set_title(panel.title, loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, 1.2 * max(values)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images" / "race.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
