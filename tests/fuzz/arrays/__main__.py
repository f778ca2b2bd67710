"""Compare random array programs with NumPy: python -m tests.fuzz.arrays --count 1000 --jobs 2"""

import argparse
import collections
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.fuzz.arrays.check import TARGETS, check, verdict
from tests.fuzz.arrays.programs import generate


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.arrays", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="the number of programs")
    parser.add_argument(
        "--targets", nargs="+", choices=TARGETS, default=TARGETS[:3], help="seeds take them in turn"
    )
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program, and check it here")
    options = parser.parse_args()
    if options.show is not None:
        print(generate(options.show).text)
        print(check(options.show, options.targets[options.show % len(options.targets)]) or "agreed")
        return 0
    seeds, counts = range(options.first, options.first + options.count), collections.Counter()
    targets = [options.targets[seed % len(options.targets)] for seed in seeds]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for seed, target, (status, detail) in zip(seeds, targets, pool.map(verdict, seeds, targets)):
            counts[status] += 1
            if detail:
                print(f"{seed} on {target}: {status}: {detail}", flush=True)
    print(dict(counts))
    return int(counts["mismatch"] > 0)


if __name__ == "__main__":
    sys.exit(main())
