"""Formulas for the math functions, which LLVM would call lane by lane, and WGSL lacks or computes roughly.

`docs/reference/accuracy.md` lists their errors. A formula's own use of an operation of `ops.LIBM` is a call
of the C library, or else one of `WITHOUT_LIBM`.
"""

from collections.abc import Callable
from functools import partial

from lowering.backends.math import (
    algebraic,
    edges,
    error_function,
    exponential,
    fast,
    gamma,
    hyperbolic,
    logarithm,
    power,
    softfloat,
    trig,
)
from lowering.ir import ops
from lowering.ir.terms import Term
from lowering.ir.types import F32
from lowering.passes.expand import Expansions

_ACCURATE: Expansions = {
    ops.EXP: exponential.exp,
    ops.EXP2: exponential.exp2,
    ops.EXPM1: exponential.expm1,
    ops.LOG: logarithm.log,
    ops.LOG2: partial(logarithm.log, base=2),
    ops.LOG10: partial(logarithm.log, base=10),
    ops.LOG1P: logarithm.log1p,
    ops.POW: power.pow,
    ops.SIN: trig.sin,
    ops.COS: trig.cos,
    ops.TAN: trig.tan,
    ops.ASIN: trig.asin,
    ops.ACOS: trig.acos,
    ops.ATAN: trig.atan,
    ops.ATAN2: trig.atan2,
    ops.SINH: hyperbolic.sinh,
    ops.COSH: hyperbolic.cosh,
    ops.TANH: hyperbolic.tanh,
    ops.ASINH: hyperbolic.asinh,
    ops.ACOSH: hyperbolic.acosh,
    ops.ATANH: hyperbolic.atanh,
    ops.FMOD: algebraic.fmod,
    ops.HYPOT: algebraic.hypot,
    ops.CBRT: algebraic.cbrt,
    ops.ERF: error_function.erf,
    ops.ERFC: error_function.erfc,
}

_FAST_F32: Expansions = {
    ops.EXP: fast.exp,
    ops.EXP2: fast.exp2,
    ops.LOG: fast.log,
    ops.LOG2: partial(fast.log, base=2),
    ops.LOG10: partial(fast.log, base=10),
    ops.POW: fast.pow,
    ops.SIN: fast.sin,
    ops.COS: fast.cos,
    ops.ERF: fast.erf,
    ops.ERFC: partial(error_function.erfc, exp=fast.exp),
}

WITHOUT_LIBM: Expansions = {
    ops.SIN: edges.sin,
    ops.COS: edges.cos,
    ops.TAN: edges.tan,
    ops.SINH: edges.sinh,
    ops.COSH: edges.cosh,
    ops.ASINH: edges.asinh,
    ops.ACOSH: edges.acosh,
    ops.HYPOT: edges.hypot,
    ops.FMOD: softfloat.remainder,
    ops.TGAMMA: gamma.gamma,
    ops.LGAMMA: gamma.log_gamma,
}
"""For what is left after `expansions`, and right only for the arguments that those leave."""


def expansions(fast_math: bool) -> Expansions:
    return {**_ACCURATE, **{op: _fast_if_f32(op) for op in _FAST_F32}} if fast_math else _ACCURATE


def _fast_if_f32(op: ops.Op) -> Callable[..., Term]:
    return lambda x, *others: (_FAST_F32 if x.type is F32 else _ACCURATE)[op](x, *others)
