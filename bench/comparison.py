"""What one run has measured: pairs of figures, with the hardware and the versions."""

import json
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import luisa_lang as lc
from bench.peers import OURS, PEERS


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
    programs: dict[str, str] = field(default_factory=dict)
    """The section of each program written for Numba, measured or not."""

    @classmethod
    def begin(cls, workloads: list[str], programs: dict[str, str]) -> Self:
        peers = {peer.label: peer.version for peer in PEERS}
        versions = {"Python": platform.python_version(), OURS: lc.__version__, **peers}
        return cls(workloads, versions, programs=programs)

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

    def select(self, section: str, target: str) -> list[Row]:
        return [row for row in self.rows if (row.section, row.target) == (section, target)]
