"""A comparison as Markdown, for the terminal and for the manual."""

import statistics
from collections.abc import Iterator, Sequence

from bench.comparison import Comparison, Row
from bench.peers import OURS, PEERS
from bench.rivals import FIVE

Table = list[list[str]]

TARGETS = {"cpu": "CPU", "cuda": "GPU"}
PYTHON_PEERS = {peer.name for peer in PEERS if peer.is_python}
BEST = "best Python peer"

SECTIONS = {
    "njit-parallel": ("Parallel programs written for Numba", "lc.njit", "numba.njit", "speed-up"),
    "njit-serial": ("Serial programs written for Numba", "lc.njit", "numba.njit", "speed-up"),
    "first-call": ("The first call of those programs", "lc.njit", "numba.njit", "speed-up"),
    "jit-parallel": ("The parallel programs under `lc.jit`", "lc.jit", "numba.njit", "speed-up"),
    "jit-serial": ("The serial programs under `lc.jit`", "lc.jit", "numba.njit", "speed-up"),
    "checks": ("The cost of checks", "checked", "unchecked", "unchecked / checked"),
    "scaling": ("Scaling over cores", "all threads", "one thread", "speed-up"),
    "avx2": ("Without AVX-512", OURS, "Numba", "speed-up"),
    "bandwidth": ("Memory bandwidth", OURS, "a copy of as many bytes", "share of its bandwidth"),
    "natural": ("Ordinary Python, against a version flattened by hand", OURS, "rival", "speed-up"),
    "libraries": ("Patterns, algorithms and shared memory", OURS, "rival", "speed-up"),
    "cliffs": ("Cases that should cost nothing extra", OURS, "rival", "speed-up"),
    "networks": ("Small networks", OURS, "rival", "speed-up"),
    "vulkan": ("Vulkan, beside our CUDA and Taichi's Vulkan", OURS, "rival", "speed-up"),
    "rays": ("Ray queries", OURS, "rival", "speed-up"),
    "neighbors": ("The neighbour step", OURS, "rival", "speed-up"),
    "solvers": ("Sparse assembly and conjugate gradients", OURS, "rival", "speed-up"),
    "fields": ("Fields", OURS, "rival", "speed-up"),
    "fields-memory": ("The memory of fields", OURS, "rival", "saving"),
    "gradient-cost": ("The cost of a gradient", "the run alone", "with its gradient", "cost"),
    "gradient-peers": ("A run with its gradient", OURS, "rival", "speed-up"),
    "gradient-memory": ("A tape with checkpoints, by steps", "at that many", "at 16 times as many", "growth"),
    "io": ("I/O from kernels", OURS, "rival", "speed-up"),
    "launching": ("Launching", OURS, "rival", "speed-up"),
    "compiling": ("Compiling", OURS, "rival", "speed-up"),
    "growth-time": ("Compile time, by statements in a kernel", "at that size", "at ten times it", "growth"),
    "growth-memory": ("The compiler's peak memory", "at that size", "at ten times it", "growth"),
    "launch-memory": ("Resident memory, by launches", "before", "after", "growth"),
}
"""A title, and the headings of our figure, of theirs, and of the ratio."""


def lines(*comparisons: Comparison) -> Iterator[str]:
    """One section for each target. A table that is not from the section's main run says where it is from."""
    for target, label in TARGETS.items():
        if measured := main_run_first(comparisons, target):
            yield from _target_lines(measured, target)
        elif any(target in comparison.hardware for comparison in comparisons):
            yield from (f"## {label}", "", "The device is missing.", "")


def main_run_first(comparisons: Sequence[Comparison], target: str) -> list[Comparison]:
    """Those that have the target. The main one has the most speed-ups over peers."""
    measured = [comparison for comparison in comparisons if comparison.hardware.get(target)]
    return sorted(measured, key=lambda comparison: -len(comparison.select("speed", target)))


def _target_lines(comparisons: list[Comparison], target: str) -> Iterator[str]:
    main = comparisons[0]
    yield from (f"## {TARGETS[target]}", "", f"Measured on {_origin(main, target)}", "")
    titles = {"speed": "Speed-up over each peer", "arrays": "Array programs in plain NumPy"}
    titles |= {name: title for name, (title, *_) in SECTIONS.items()}
    for section, title in titles.items():
        sources = [comparison for comparison in comparisons if comparison.select(section, target)]
        if sources:
            yield from (f"### {title}", "")
        for source in sources:
            caption = _runs(source, section, target).capitalize()
            if source is main:
                yield from (f"{caption}.", "")
            else:
                yield from (f"{caption}, **not this section's main one**, on {_origin(source, target)}", "")
            yield from _table_lines(source, section, target)


def _origin(comparison: Comparison, target: str) -> str:
    """The hardware, the commit and the versions."""
    others = {peer.label for peer in PEERS if peer.target != target} - {"Numba"}
    versions = (f"{name} {v or 'missing'}" for name, v in comparison.versions.items() if name not in others)
    commit = f"commit {comparison.commit}" if comparison.commit else "an unknown commit"
    return f"{comparison.hardware[target]}, at {commit}: {', '.join(versions)}."


def _table_lines(comparison: Comparison, section: str, target: str) -> Iterator[str]:
    rows = comparison.select(section, target)
    if section == "speed":
        yield from _markdown(_speed_table(rows, comparison.workloads))
        if notes := [f"{row.name} `{row.note}`" for row in rows if row.note]:
            yield from (f"ISPC's fastest targets: {', '.join(notes)}.", "")
        return
    names = [name for name, its in comparison.programs.items() if section in its]
    if section == "arrays":
        yield from _markdown(_array_table(rows, names))
        return
    table = _pair_table(rows, *SECTIONS[section][1:])
    if names:
        table += _mean_and_worst(rows, names)
    yield from _markdown(table)
    yield from (line for row in rows if row.note for line in (row.note, ""))


def _runs(comparison: Comparison, section: str, target: str) -> str:
    counts = {sum(bool(row.ratio) for row in rows) for rows in comparison.runs(section, target)} - {0}
    least, most = min(counts, default=1), max(counts, default=1)
    if most == 1:
        return "one run"
    return f"median of {most} runs" if least == most else f"median of {least} to {most} runs"


def speed_ups(rows: list[Row]) -> dict[str, dict[str, float | None]]:
    """By peer and then by workload. None is for a missing peer."""
    columns: dict[str, dict[str, float | None]] = {}
    for row in rows:
        columns.setdefault(row.rival, {})[row.name] = row.ratio
    return columns


def _speed_table(rows: list[Row], workloads: list[str]) -> Table:
    best: dict[str, float | None] = {}
    for name in {row.name for row in rows}:
        ratios = [row.ratio for row in rows if row.name == name and row.ratio and row.rival in PYTHON_PEERS]
        best[name] = min(ratios, default=None)
    means = {"the five": list(FIVE), f"all {len(workloads)}": workloads}
    return _peer_table(rows, speed_ups(rows) | {BEST: best}, ("workload", OURS), means)


def _array_table(rows: list[Row], names: list[str]) -> Table:
    return _peer_table(rows, speed_ups(rows), ("program", "lc.jit"), {f"all {len(names)}": names})


def _peer_table(
    rows: list[Row],
    columns: dict[str, dict[str, float | None]],
    headings: tuple[str, str],
    means: dict[str, list[str]],
) -> Table:
    """Our time, and a column of speed-ups for each peer. The headings are those of the name and the time."""
    table = [[headings[0], "size", headings[1], *columns]]
    for name in dict.fromkeys(row.name for row in rows):
        own = [row for row in rows if row.name == name]
        times = [row.ours for row in own if row.ours]  # one beside each peer
        cells = [_ratio(column[name]) if name in column else "" for column in columns.values()]
        table.append(
            [name, f"{own[0].size:,}", _time(statistics.median_high(times)) if times else "", *cells]
        )
    for label, names in means.items():
        table.append([f"geometric mean of {label}", "", "", *(_mean(c, names) for c in columns.values())])
    worst = (min(filter(None, column.values()), default=None) for column in columns.values())
    return [*table, ["worst", "", "", *(_ratio(value) if value else "" for value in worst)]]


def _mean(column: dict[str, float | None], names: list[str] | tuple[str, ...]) -> str:
    """Blank unless every one was measured, so that leaving out a loss cannot raise it."""
    ratios = [ratio for name in names if (ratio := column.get(name))]
    return _ratio(statistics.geometric_mean(ratios)) if len(ratios) == len(names) else ""


def _mean_and_worst(rows: list[Row], names: list[str]) -> Table:
    ratios = {row.name: row.ratio for row in rows}
    return [
        [f"geometric mean of all {len(names)}", "", "", "", _mean(ratios, names)],
        ["worst", "", "", "", _ratio(min(filter(None, ratios.values()), default=None))],
    ]


def _pair_table(rows: list[Row], ours: str, theirs: str, ratio: str) -> Table:
    table = [["", "size", ours, theirs, ratio]]
    for row in rows:
        figure = _megabytes if row.section.endswith("memory") else _time
        first, second = ("", "missing") if row.ours is None else (figure(row.ours), figure(row.theirs))
        rival = f"{row.rival}: " if theirs == "rival" else ""
        table.append(
            [row.name, f"{row.size:,}", first, rival + second, _ratio(row.ratio) if row.ratio else ""]
        )
    return table


def _ratio(value: float | None) -> str:
    return "missing" if value is None else f"{value:.2f}x"


def _time(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.2f} {unit}"


def _megabytes(count: float) -> str:
    return f"{count / 1e6:.2f} MB"


def _markdown(table: Table) -> Iterator[str]:
    """A row with nothing but its label is left out."""
    table = [row for row in table if any(row[1:])]
    first, *widths = (max(4, *map(len, column)) for column in zip(*table, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    for label, *cells in [table[0], rule, *table[1:]]:
        yield f"| {' | '.join([label.ljust(first), *map(str.rjust, cells, widths)])} |"
    yield ""
