"""The families of programs. `kernels` are large and use the whole language. The others have one subject."""

import functools
import itertools

from tests.fuzz import programs
from tests.fuzz.families import (
    big_integers,
    conflicts,
    dynamic,
    float_faults,
    jit,
    narrow_integers,
    overlaps,
    updates,
)

FAMILIES = {
    "kernels": programs.generate,
    "jit": jit.generate,
    "overlaps": overlaps.generate,
    "big_integers": big_integers.generate,
    "narrow_integers": narrow_integers.generate,
    "float_faults": float_faults.generate,
    "updates": updates.generate,
    "conflicts": conflicts.generate,
    **{theme: functools.partial(dynamic.generate, theme) for theme in dynamic.THEMES},
}
SHARES = dict.fromkeys(FAMILIES, 3) | {"kernels": 1, "jit": 2, "overlaps": 2, "updates": 2}  # slower ones
SHARES |= dict.fromkeys(dynamic.THEMES, 1)


def generate(family, seed):
    return FAMILIES[family](seed)


def schedule(shares, first, count):
    """Pairs of a family and a seed. The families take turns, and the seeds of each count up from `first`."""
    seeds = {family: itertools.count(first) for family in shares}
    turns = itertools.cycle([family for family, share in shares.items() for _ in range(share)])
    return [(family, next(seeds[family])) for family in itertools.islice(turns, count)]
