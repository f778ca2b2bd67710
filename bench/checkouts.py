"""Times luisa-lang in two checkouts, which take turns, to show what a change has cost.

Each checkout runs its own workloads and programs in a process of its own, which `checkout_worker` serves.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

WORKER = Path(__file__).with_name("checkout_worker.py")


class Checkout:
    def __init__(self, root: Path) -> None:
        if not (root / "luisa_lang").is_dir():
            raise SystemExit(f"{root} is not a checkout of luisa-lang")
        self.root = root.resolve()
        path = os.pathsep.join(filter(None, [str(self.root), os.environ.get("PYTHONPATH")]))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.root,
            env=os.environ | {"PYTHONPATH": path},
            text=True,
        )

    def send(self, *request: Any) -> None:
        print(json.dumps(request), file=self._process.stdin, flush=True)

    def receive(self) -> dict[str, Any]:
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"the process for {self.root} has ended")
        return json.loads(line)

    def close(self) -> None:
        self._process.communicate()


def ask(checkouts: list[Checkout], *request: Any) -> list[Any]:
    """They work on it at the same time."""
    for checkout in checkouts:
        checkout.send(*request)
    answers = [checkout.receive() for checkout in checkouts]
    for checkout, answer in zip(checkouts, answers, strict=True):
        if "error" in answer:
            raise RuntimeError(f"{checkout.root}: {answer['error']}")
    return [answer["result"] for answer in answers]


def measure(checkouts: list[Checkout], turns: int) -> tuple[float, float, float]:
    """The median time of each, and the median of the second's time over the first's in the same turn."""
    times: dict[Checkout, list[float]] = {checkout: [] for checkout in checkouts}
    for turn in range(turns):
        for checkout in checkouts[:: -1 if turn % 2 else 1]:
            times[checkout] += ask([checkout], "take_turn")
    before, after = times.values()
    ratios = [new / old for old, new in zip(before, after, strict=True)]
    return statistics.median(before), statistics.median(after), statistics.median(ratios)


def compare(checkouts: list[Checkout], pattern: str, turns: int, is_tiny: bool) -> bool:
    """Prints a line for each case, and the means. False if a case has failed."""
    cases = [case for case in ask(checkouts, "cases")[0] if re.search(pattern, " ".join(case))]
    if not cases:
        raise SystemExit(f"no case matches {pattern!r}")
    ratios, failed = defaultdict(list), set()
    print(f"{'':36}{'before, ms':>12}{'after, ms':>12}{'after / before':>16}")
    for group, name in cases:
        try:
            ask(checkouts, "prepare", group, name, is_tiny)
            before, after, ratio = measure(checkouts, turns)
        except RuntimeError as error:
            print(f"{group:16}{name:20}failed in {error}", flush=True)
            failed.add(group)
            continue
        ratios[group].append(ratio)
        print(f"{group:16}{name:20}{before * 1e3:12.4f}{after * 1e3:12.4f}{ratio:16.3f}", flush=True)
    for group, column in ratios.items():
        if group not in failed:  # leaving out a case could improve the mean
            mean = statistics.geometric_mean(column)
            print(f"{group:16}geometric mean of {len(column)}: {mean:.3f}, worst: {max(column):.3f}")
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.checkouts", description=__doc__)
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    parser.add_argument("-k", default="", metavar="REGEX", help='selects cases, such as "^cuda.* nbody"')
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--tiny", action="store_true", help="use the sizes of the tests")
    options = parser.parse_args()
    with closing(Checkout(options.before)) as before, closing(Checkout(options.after)) as after:
        sys.exit(not compare([before, after], options.k, options.turns, options.tiny))


if __name__ == "__main__":
    main()
