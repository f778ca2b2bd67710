"""The verdicts of a run, counted."""

from collections import defaultdict

_SEEDS_SHOWN = 12


class Summary:
    def __init__(self):
        self._seeds = defaultdict(lambda: defaultdict(list))  # by status, then by cause

    def add(self, seed, verdict):
        self._seeds[verdict.status][verdict.cause].append(seed)

    def count(self, *statuses):
        return sum(len(seeds) for status in statuses for seeds in self._seeds[status].values())

    def __str__(self):
        lines = [
            f"programs: {self.count('agreed', 'fault', 'refused', 'mismatch')}",
            f"results agreed: {self.count('agreed')}",
            f"faults agreed: {self.count('fault')}",
        ]
        for status, title in (("refused", "refused"), ("mismatch", "mismatches")):
            lines.append(f"{title}: {self.count(status)}")
            for cause, seeds in sorted(self._seeds[status].items(), key=lambda item: -len(item[1])):
                shown = " ".join(map(str, seeds if status == "mismatch" else seeds[:_SEEDS_SHOWN]))
                lines += [f"{len(seeds):7}  {cause}", f"{'':9}seeds {shown}"]
        return "\n".join(lines)
