"""Formulas for the functions that LLVM would otherwise call lane by lane."""

from lowering.passes.expand import Expansions


def expansions(fast_math: bool) -> Expansions:
    return {}
