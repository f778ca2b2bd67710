"""The verdicts of a run, counted by family."""

from collections import Counter, defaultdict

_SEEDS_SHOWN = 12
_TITLES = {"agreed": "agreed", "fault": "justified faults", "refused": "refused", "mismatch": "mismatches"}


class Summary:
    def __init__(self):
        self._counts = defaultdict(Counter)  # by family, then by status
        self._seconds = Counter()  # by family
        self._seeds = defaultdict(list)  # by status, family and cause

    def add(self, family, seed, verdict, seconds=0.0):
        if verdict.status == "skipped":  # no target of this run takes such a program
            return
        self._counts[family][verdict.status] += 1
        self._seconds[family] += seconds
        if verdict.cause:
            self._seeds[verdict.status, family, verdict.cause].append(seed)

    def count(self, status):
        return sum(counts[status] for counts in self._counts.values())

    def __str__(self):
        rows = [(family, counts, self._seconds[family]) for family, counts in self._counts.items()]
        rows.append(("all", sum(self._counts.values(), Counter()), self._seconds.total()))
        titles = ["programs", *_TITLES.values(), "CPU seconds each"]
        lines = [f"{'family':16}  {'  '.join(titles)}"]
        for family, counts, seconds in rows:
            cells = [
                counts.total(),
                *(counts[status] for status in _TITLES),
                f"{seconds / (counts.total() or 1):.2f}",
            ]
            lines.append(
                f"{family:16}"
                + "".join(f"{cell:>{len(title) + 2}}" for cell, title in zip(cells, titles, strict=True))
            )
        for (status, family, cause), seeds in sorted(self._seeds.items()):
            shown = " ".join(map(str, seeds if status == "mismatch" else seeds[:_SEEDS_SHOWN]))
            lines += [f"{status}, {family}, {len(seeds)}: {cause}", f"    seeds {shown}"]
        return "\n".join(lines)
