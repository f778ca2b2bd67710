"""Compare random programs with CPython: python -m tests.fuzz --count 1000 --targets cpu,cpp --jobs 2"""

import argparse
import contextlib
import sys

import luisa_lang as lc
from tests.fuzz.families import FAMILIES, SHARES, generate, schedule
from tests.fuzz.reducer import reduce
from tests.fuzz.summary import Summary
from tests.fuzz.verdicts import CPU_WIDTHS, TARGETS, device_for
from tests.fuzz.workers import Worker, check_all

_TURNS = {"cpu-1": 12, "cpu-8": 9, "cpu-native": 9, "cpu-64": 1}  # 64 lanes take far longer to compile


def _family(name):
    if name not in FAMILIES:
        raise argparse.ArgumentTypeError(f"the families are {', '.join(FAMILIES)}")
    return name


def _shares(text):
    parts = (part.partition("=") for part in text.split(","))
    shares = {_family(name): int(share or 1) for name, _, share in parts}
    if min(shares.values()) < 1:
        raise argparse.ArgumentTypeError("a share is at least 1")
    return shares


def _program(text):
    family, _, seed = text.partition(":")
    return _family(family), int(seed)


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed of each family")
    parser.add_argument("--count", type=int, default=200, help="the number of programs")
    shares = ",".join(f"{name}={share}" for name, share in SHARES.items())
    parser.add_argument(
        "--families", type=_shares, default=SHARES, help=f"with their shares; by default {shares}"
    )
    targets = f"from cpu (all of its widths), {', '.join(TARGETS)}"
    parser.add_argument("--targets", help=f"{targets}; by default cpu, and cuda if there is a GPU")
    parser.add_argument(
        "--cuda-every", type=int, default=1, metavar="N", help="run every Nth seed on the GPU"
    )
    parser.add_argument("--cpp-every", type=int, default=1, metavar="N", help="build every Nth seed's C++")
    parser.add_argument("--one-width", action="store_true", help="give each seed one CPU width, in turn")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--timeout", type=float, default=60, help="seconds until a program counts as hung")
    parser.add_argument(
        "--show", type=_program, metavar="FAMILY:SEED", help="print one program and its verdict"
    )
    parser.add_argument(
        "--reduce", type=_program, metavar="FAMILY:SEED", help="shrink one that mismatches or is refused"
    )
    options = parser.parse_args()
    given = dict.fromkeys(options.targets.split(",") if options.targets else ["cpu", lc.Device().name])
    options.targets = [name for each in given for name in (CPU_WIDTHS if each == "cpu" else [each])]
    if not set(options.targets) <= set(TARGETS):
        parser.error(f"choose the targets {targets}")
    options.every = {"cpp": options.cpp_every, "cuda": options.cuda_every}
    if min(options.jobs, *options.every.values()) < 1:
        parser.error("--jobs, --cpp-every and --cuda-every must be at least 1")
    if all(options.every.get(target, 1) > 1 for target in options.targets):
        parser.error("--cpp-every or --cuda-every would leave programs with no target")
    for target in options.targets:
        device_for(target)  # raises now if there is none
    return options


def _examine(family, seed, options):
    with contextlib.closing(Worker(options.timeout)) as worker:
        program = generate(family, seed)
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
            turns = [width for width in widths for _ in range(_TURNS[width])]
            widths = [turns[seed % len(turns)]]
        return widths + [target for target in others if seed % options.every.get(target, 1) == 0]

    summary, programs = Summary(), schedule(options.families, options.first, options.count)
    try:
        for family, seed, verdict, seconds in check_all(programs, targets_for, options.jobs, options.timeout):
            summary.add(family, seed, verdict, seconds)
            if verdict.status == "mismatch":
                print(f"{family}:{seed}: {verdict.cause}", file=sys.stderr)
    finally:  # an interrupted run still reports what it has
        print(f"Python {sys.version.split()[0]}, targets {', '.join(options.targets)}\n{summary}")
    return summary.count("mismatch") > 0


if __name__ == "__main__":
    options = _options()
    program = options.reduce or options.show
    sys.exit(_examine(*program, options) if program else _survey(options))
