"""Draws the speed-ups: a panel for the main run of each target, and in it a mark for each peer."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.comparison import Comparison, Row
from bench.peers import OURS, PEERS
from bench.tables import TARGETS, main_run_first, speed_ups

STYLES = {
    peer.name: {"color": f"C{index}", "marker": "osD^vPX"[index % 7]} for index, peer in enumerate(PEERS)
}


def draw(comparisons: list[Comparison], path: Path) -> bool:
    """False if there is nothing to draw."""
    panels = [
        (f"{label}: {main.hardware[target]}", rows)
        for target, label in TARGETS.items()
        for main in main_run_first(comparisons, target)[:1]
        if (rows := main.select("speed", target))
    ]
    if not panels:
        return False
    heights = [1.2 + 0.28 * len({row.name for row in rows}) for _, rows in panels]
    figure = Figure((9, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, rows) in zip(grid.flat, panels, strict=True):
        _panel(axes, title, rows)
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": OURS}
    ):  # small, and the same each time
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return True


def _panel(axes: Axes, title: str, rows: list[Row]) -> None:
    names = list(dict.fromkeys(row.name for row in rows))
    for peer, column in speed_ups(rows).items():
        measured = {names.index(name): ratio for name, ratio in column.items() if ratio}
        label = peer if measured else f"{peer} (missing)"
        axes.scatter(
            list(measured.values()), list(measured), label=label, alpha=0.85, zorder=3, **STYLES[peer]
        )
    ratios = [row.ratio for row in rows if row.ratio]
    low, high = min([0.6, *ratios]) / 1.25, max([2, *ratios]) * 1.25
    axes.set_xscale("log", base=2)
    axes.axvspan(low, 1, color="0.92")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlim=(low, high), ylim=(len(names) - 0.5, -0.5), title=title)
    axes.set_xlabel(f"speed-up of {OURS}; in the grey the peer is faster")
    axes.set_yticks(range(len(names)), names)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(color="0.85")
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
