"""Runs the benchmark several times, and saves all runs in one file. Its tables show the median run."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.comparison import Comparison, merged
from bench.tables import lines


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.runs", description=__doc__, epilog="Other arguments, such as -k, go to pytest."
    )
    parser.add_argument("file", type=Path, help="for bench.report")
    parser.add_argument("--runs", type=int, default=3)
    options, selection = parser.parse_known_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    runs, status = [], 0
    for _ in range(options.runs):
        with tempfile.TemporaryDirectory() as folder:
            summary = Path(folder, "run.json")
            pytest = [sys.executable, "-m", "pytest", Path(__file__).parent, f"--summary={summary}"]
            status = subprocess.run([*pytest, *selection]).returncode or status
            if not summary.exists():
                raise SystemExit("this run has measured nothing")
            runs.append(Comparison.load(summary))
        together, *others = merged(runs)
        if others:
            raise SystemExit("the commit or a package has changed between two runs")
        together.save(options.file)  # each time, so that being cut short leaves the runs so far
    print(*lines(together), sep="\n")
    sys.exit(status)


if __name__ == "__main__":
    main()
