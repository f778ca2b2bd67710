"""Compare random programs with CPython: python -m tests.fuzz --count 1000 --targets cpu,cpp --jobs 2"""

import argparse
import contextlib
import sys

import luisa_lang as lc
from tests.fuzz.compare import CPU_WIDTHS, TARGETS
from tests.fuzz.programs import generate
from tests.fuzz.reducer import reduce
from tests.fuzz.summary import Summary
from tests.fuzz.workers import Worker, check_seeds


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="the number of programs")
    parser.add_argument("--targets", help="from cpu,cpp,cuda; by default cpu, and cuda if there is a GPU")
    parser.add_argument("--cpp-every", type=int, default=1, metavar="N", help="build every Nth seed's C++")
    parser.add_argument("--one-width", action="store_true", help="give each seed one CPU width, in turn")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--timeout", type=float, default=60, help="seconds until a program counts as hung")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program and its verdict")
    parser.add_argument("--reduce", type=int, metavar="SEED", help="shrink one that mismatches or is refused")
    options = parser.parse_args()
    given = dict.fromkeys(options.targets.split(",") if options.targets else ["cpu", lc.Device().name])
    options.targets = [name for each in given for name in (CPU_WIDTHS if each == "cpu" else [each])]
    if not set(options.targets) <= set(TARGETS):
        parser.error(f"the targets are cpu (all of its widths), {', '.join(TARGETS)}")
    if min(options.jobs, options.cpp_every) < 1:
        parser.error("--jobs and --cpp-every must be at least 1")
    if options.targets == ["cpp"] and options.cpp_every > 1:
        parser.error("with cpp alone, --cpp-every would leave programs uncompared")
    if "cuda" in options.targets:
        lc.Device("cuda")  # raises now if there is none
    return options


def _examine(seed, options):
    with contextlib.closing(Worker(options.timeout)) as worker:
        program = generate(seed)
        verdict = worker.check(program, options.targets)
        if options.reduce is not None and verdict.cause:
            program = reduce(
                program, lambda smaller: worker.check(smaller, options.targets)[:2] == verdict[:2]
            )
            verdict = worker.check(program, options.targets)
    print(program)
    print("\n".join(f"# {line}" for part in verdict for line in part.splitlines()))
    return verdict.status == "mismatch"


def _survey(options):
    def targets_for(seed):
        widths = [target for target in options.targets if target in CPU_WIDTHS]
        others = [target for target in options.targets if target not in CPU_WIDTHS]
        if options.one_width and widths:
            widths = [widths[seed % len(widths)]]
        return widths + [target for target in others if target != "cpp" or seed % options.cpp_every == 0]

    summary, seeds = Summary(), range(options.first, options.first + options.count)
    try:
        for seed, verdict in check_seeds(seeds, targets_for, options.jobs, options.timeout):
            summary.add(seed, verdict)
            if verdict.status == "mismatch":
                print(f"seed {seed}: {verdict.cause}", file=sys.stderr)
    finally:  # an interrupted run still reports what it has
        print(f"Python {sys.version.split()[0]}, targets {', '.join(options.targets)}\n{summary}")
    return summary.count("mismatch") > 0


if __name__ == "__main__":
    options = _options()
    seed = options.show if options.reduce is None else options.reduce
    sys.exit(_survey(options) if seed is None else _examine(seed, options))
