"""The best time of each version, and the ratios between them."""

import math
import platform
import statistics
from collections.abc import Iterator
from typing import Any

import luisa_lang as lc
from bench.peers import OURS, PEERS

Summary = dict[str, Any]


class Comparison:
    def __init__(self) -> None:
        self.missing: dict[str, str] = {}
        """Why a target could not be measured."""
        self.contests: list[Summary] = []
        """Each has our time and its rival's, or None if the rival is missing."""
        self._hardware: dict[str, str] = {}
        self._seconds: dict[str, dict[tuple[str, int], dict[str, float]]] = {}

    def describe(self, target: str, device: lc.Device) -> None:
        self._hardware[target] = device.description

    def record(self, target: str, workload: str, size: int, version: str, seconds: float) -> None:
        best = self._seconds.setdefault(target, {}).setdefault((workload, size), {})
        best[version] = min(seconds, best.get(version, math.inf))

    def summary(self) -> Summary:
        """For each target. A ratio is the peer's time over ours."""
        measured = {target: self._summarise(target) for target in self._seconds}
        return measured | {target: {"missing": reason} for target, reason in self.missing.items()}

    def _summarise(self, target: str) -> Summary:
        peers = {peer.name: peer.version for peer in PEERS if peer.target == target}
        workloads: Summary = {}
        for (name, size), seconds in self._seconds[target].items():
            ratios = {peer: seconds[peer] / seconds[OURS] for peer in peers if {peer, OURS} <= seconds.keys()}
            workloads[name] = {"size": size, "seconds": seconds, "ratios": ratios}
        columns = {
            peer: [w["ratios"][peer] for w in workloads.values() if peer in w["ratios"]] for peer in peers
        }
        return {
            "hardware": self._hardware[target],
            "versions": {"Python": platform.python_version(), OURS: lc.__version__, **peers},
            "peers": list(peers),
            "workloads": workloads,
            "geometric_means": {peer: statistics.geometric_mean(c) for peer, c in columns.items() if c},
        }


def lines(summary: Summary) -> Iterator[str]:
    for target, result in summary.items():
        if "missing" in result:
            yield f"{target}: missing. {result['missing']}"
        else:
            yield f"{target}: {result['hardware']}"
            yield ", ".join(f"{name} {version or 'missing'}" for name, version in result["versions"].items())
            for first, *rest in _rows(result):
                yield f"{first:<16}" + "".join(f"{cell:>15}" for cell in rest)
        yield ""


def contest_lines(contests: list[Summary]) -> Iterator[str]:
    yield f"{'':22}{OURS + ' ms':>15}{'rival':>10}{'ms':>10}{'speed-up':>10}"
    for contest in contests:
        start, rival = f"{contest['target']:6}{contest['name']:16}", f"{contest['rival']:>10}"
        if contest["seconds"] is None:
            yield f"{start}{'':15}{rival}{'missing':>10}"
        else:
            ours, theirs = contest["seconds"]
            yield f"{start}{ours * 1e3:15.3f}{rival}{theirs * 1e3:10.3f}{theirs / ours:9.2f}x"


def _rows(result: Summary) -> Iterator[list[str]]:
    def time(seconds: float | None) -> str:
        return "missing" if seconds is None else f"{seconds * 1e3:.3f}"

    def ratio(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}x"

    peers = result["peers"]
    yield ["workload", "size", f"{OURS} ms", *(cell for peer in peers for cell in (f"{peer} ms", "speed-up"))]
    for name, row in result["workloads"].items():
        cells = (
            cell
            for peer in peers
            for cell in (time(row["seconds"].get(peer)), ratio(row["ratios"].get(peer)))
        )
        yield [name, f"{row['size']:,}", time(row["seconds"].get(OURS)), *cells]
    means = result["geometric_means"]
    yield ["geometric mean", "", "", *(cell for peer in peers for cell in ("", ratio(means.get(peer))))]
