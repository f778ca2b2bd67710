"""What runs on one machine have measured: pairs of figures, with the hardware and the versions."""

import json
import platform
import shutil
import subprocess
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import luisa_lang as lc
from bench.installed import installed_version
from bench.peers import OURS, PEERS

COSTS = {"gradient-cost", "gradient-memory", "growth-time", "growth-memory", "launch-memory"}
"""The sections in which a higher ratio is worse for luisa-lang."""


@dataclass
class Row:
    """Ours beside one rival. Without figures, the rival is missing."""

    section: str
    target: str
    name: str
    rival: str
    size: int
    ours: float | None = None
    theirs: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """Theirs over ours."""
        return self.theirs / self.ours if self.ours and self.theirs else None


@dataclass
class Comparison:
    workloads: list[str]
    """All that there are, measured or not."""
    versions: dict[str, str | None]
    hardware: dict[str, str | None] = field(default_factory=dict)
    """By target, and None for a missing one."""
    rows: list[Row] = field(default_factory=list)
    """Of all runs, so a measurement may be here several times."""
    programs: dict[str, list[str]] = field(default_factory=dict)
    """The sections of each program written for Numba or NumPy, measured or not."""
    commit: str | None = None
    """The commit that was measured, if it is known."""

    @classmethod
    def begin(cls, workloads: list[str], programs: dict[str, list[str]]) -> Self:
        peers = {peer.label: peer.version for peer in PEERS}
        peers |= {label: installed_version(label.lower()) for label in ("NumPy", "JAX")}
        versions = {"Python": platform.python_version(), OURS: lc.__version__, **peers}
        return cls(workloads, versions, programs=programs, commit=current_commit())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a summary, or pytest-benchmark's file with one inside."""
        saved = json.loads(path.read_text(encoding="utf-8"))
        saved = saved.get("comparison", saved)
        return cls(**saved | {"rows": [Row(**row) for row in saved["rows"]]})

    def summary(self) -> dict[str, Any]:
        return asdict(self)

    def save(self, path: Path) -> None:
        """With a line for each row."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.summary()).replace('{"section"', '\n{"section"') + "\n", "utf-8")

    def runs(self, section: str, target: str) -> list[list[Row]]:
        """For each measurement, its row from each run."""
        found: dict[tuple[str, str, int], list[Row]] = {}
        for row in self.rows:
            if (row.section, row.target) == (section, target):
                found.setdefault((row.name, row.rival, row.size), []).append(row)
        return list(found.values())

    def select(self, section: str, target: str) -> list[Row]:
        return [*map(median_run, self.runs(section, target))]


def current_commit() -> str | None:
    """The commit that luisa-lang is imported from, or None if it is not in a git checkout."""
    package = Path(lc.__file__).parent

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=package, capture_output=True, text=True).stdout.strip()

    if not shutil.which("git") or not git("ls-files", "__init__.py"):
        return None
    is_changed = git("status", "--porcelain", ".", "../bytecode_frontend", "../lowering")
    return git("rev-parse", "--short", "HEAD") + (" with local changes" if is_changed else "")


def median_run(rows: list[Row]) -> Row:
    """The row with the median ratio. Of two in the middle, it is the less favourable."""
    measured = [row for row in rows if row.ratio] or rows
    worst_first = sorted(measured, key=lambda row: row.ratio or 0, reverse=rows[0].section in COSTS)
    return worst_first[(len(worst_first) - 1) // 2]


def merged(comparisons: list[Comparison]) -> list[Comparison]:
    """Those with the same hardware, versions and commit are runs of one comparison."""
    groups: dict[str, Comparison] = {}
    for each in comparisons:
        key = json.dumps([each.hardware, each.versions, each.commit], sort_keys=True)
        groups[key] = replace(each, rows=groups[key].rows + each.rows) if key in groups else each
    return list(groups.values())
