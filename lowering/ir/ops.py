"""The table of operations. Every back end is a table over these rows."""

import enum
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowering.ir import semantics
from lowering.ir.types import Scalar, Type


class Effect(enum.Enum):
    PURE = enum.auto()
    PINNED = enum.auto()  # pure, but valid only under the conditions that guard it
    READ = enum.auto()
    WRITE = enum.auto()
    ATOMIC = enum.auto()
    CONVERGENT = enum.auto()  # threads take part in it together
    FAULT = enum.auto()


class OperandTypes(enum.Flag):
    BOOL = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()

    ANY = BOOL | INTEGER | FLOAT

    def admits(self, type: Type) -> bool:
        return (FLOAT if type.is_float else OperandTypes.BOOL if type.is_bool else INTEGER) in self


INTEGER, FLOAT = OperandTypes.INTEGER, OperandTypes.FLOAT
BITS, NUMBER = OperandTypes.BOOL | INTEGER, INTEGER | FLOAT


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    name: str
    arity: int | None  # None: the attribute decides
    domain: OperandTypes | None = None  # if set, all operands have one type, from this domain
    compute: Callable[..., Scalar] | None = None
    effect: Effect = Effect.PURE
    needs_type: bool = False  # `compute` takes the operands' type first

    def __post_init__(self) -> None:
        ALL[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def evaluate(self, type: Type, *args: Scalar) -> Scalar:
        """The result for constant operands of `type`."""
        assert self.compute is not None
        result = self.compute(type, *args) if self.needs_type else self.compute(*args)
        return result if self in PREDICATES else type.convert(result)


ALL: dict[str, Op] = {}

# Integer arithmetic wraps.
ADD = Op("add", 2, NUMBER, operator.add)
SUB = Op("sub", 2, NUMBER, operator.sub)
MUL = Op("mul", 2, NUMBER, operator.mul)
NEG = Op("neg", 1, NUMBER, operator.neg)
ABS = Op("abs", 1, NUMBER, abs)
MIN = Op("min", 2, NUMBER, semantics.minimum)  # ignores NaN
MAX = Op("max", 2, NUMBER, semantics.maximum)
DIV = Op("div", 2, FLOAT, semantics.divide)

UNORDERED = "unordered"
"""The attribute of an ADD, MIN or MAX by which a loop reduces floats in any order.

An extremum of a NaN is undefined, and must go unused.
"""

# Python's division, giving 0 for an integer divisor of 0. `passes.expand` removes these three.
FLOORDIV = Op("floordiv", 2, NUMBER, semantics.floor_divide)
MOD = Op("mod", 2, NUMBER, semantics.modulo)
IPOW = Op("ipow", 2, INTEGER, semantics.integer_power, needs_type=True)

# The machine's division: the divisor is not 0, and the quotient does not overflow.
QUOT = Op("quot", 2, INTEGER, semantics.quotient, Effect.PINNED)
REM = Op("rem", 2, INTEGER, semantics.remainder, Effect.PINNED)

AND = Op("and", 2, BITS, operator.and_)
OR = Op("or", 2, BITS, operator.or_)
XOR = Op("xor", 2, BITS, operator.xor)
NOT = Op("not", 1, BITS, lambda type, a: not a if type.is_bool else ~a, needs_type=True)
SHL = Op("shl", 2, INTEGER, semantics.shift_left, needs_type=True)  # defined for every count
SHR = Op("shr", 2, INTEGER, semantics.shift_right, needs_type=True)
CLZ = Op("clz", 1, INTEGER, semantics.leading_zeros, needs_type=True)
CTZ = Op("ctz", 1, INTEGER, semantics.trailing_zeros, needs_type=True)
POPCOUNT = Op("popcount", 1, INTEGER, semantics.population, needs_type=True)

# With the attribute `CHECK`, a comparison is part of a check, and each launch tries to decide it.
EQ = Op("eq", 2, OperandTypes.ANY, operator.eq)
NE = Op("ne", 2, OperandTypes.ANY, operator.ne)
LT = Op("lt", 2, NUMBER, operator.lt)
LE = Op("le", 2, NUMBER, operator.le)
COMPARISONS = frozenset({EQ, NE, LT, LE})
CHECK = "check"


def _overflow_test(op: Op, exact: Callable[[int, int], int]) -> Op:
    def compute(type: Type, a: int, b: int) -> bool:
        return not type.min <= exact(a, b) <= type.max

    return Op(f"{op}_overflows", 2, INTEGER, compute, needs_type=True)


EXACT_RESULTS: dict[Op, Callable[[int, int], int]] = {
    ADD: operator.add,
    SUB: operator.sub,
    MUL: operator.mul,
    SHL: lambda a, count: a << min(max(count, 0), 65),  # a larger count overflows just as well
    IPOW: semantics.limited_power,
}
OVERFLOW_TESTS = {op: _overflow_test(op, exact) for op, exact in EXACT_RESULTS.items()}
"""For an operation, whether its exact result lies outside its type. `passes.expand` removes these."""

PREDICATES = COMPARISONS | {*OVERFLOW_TESTS.values()}

SQRT = Op("sqrt", 1, FLOAT, semantics.square_root)
RSQRT = Op("rsqrt", 1, FLOAT, lambda x: semantics.divide(1.0, semantics.square_root(x)))
FMA = Op("fma", 3, FLOAT, semantics.fused_multiply_add, needs_type=True)
MULADD = Op("muladd", 3, FLOAT, semantics.fused_multiply_add, needs_type=True)  # if that is fast
FLOOR = Op("floor", 1, FLOAT, semantics.to_integral(math.floor))
CEIL = Op("ceil", 1, FLOAT, semantics.to_integral(math.ceil))
TRUNC = Op("trunc", 1, FLOAT, semantics.to_integral(math.trunc))
ROUND = Op("round", 1, FLOAT, semantics.to_integral(round))  # to even
COPYSIGN = Op("copysign", 2, FLOAT, math.copysign)


def _from_libm(name: str, arity: int = 1, numpy_name: str = "") -> Op:
    special = getattr(np, numpy_name or name)
    return Op(name, arity, FLOAT, semantics.ieee(getattr(math, name), special))


EXP, EXP2, EXPM1 = _from_libm("exp"), _from_libm("exp2"), _from_libm("expm1")
LOG, LOG2, LOG10, LOG1P = _from_libm("log"), _from_libm("log2"), _from_libm("log10"), _from_libm("log1p")
SIN, COS, TAN = _from_libm("sin"), _from_libm("cos"), _from_libm("tan")
ASIN, ACOS, ATAN = _from_libm("asin"), _from_libm("acos"), _from_libm("atan")
SINH, COSH, TANH = _from_libm("sinh"), _from_libm("cosh"), _from_libm("tanh")
ASINH, ACOSH, ATANH = _from_libm("asinh"), _from_libm("acosh"), _from_libm("atanh")
POW, ATAN2, HYPOT = _from_libm("pow", 2, "power"), _from_libm("atan2", 2), _from_libm("hypot", 2)
FMOD, CBRT = _from_libm("fmod", 2), _from_libm("cbrt")
ERF, ERFC = Op("erf", 1, FLOAT, math.erf), Op("erfc", 1, FLOAT, math.erfc)
TGAMMA = Op("tgamma", 1, FLOAT, semantics.ieee(math.gamma, semantics.gamma_special))
LGAMMA = Op("lgamma", 1, FLOAT, semantics.ieee(math.lgamma, lambda _: math.inf))
LIBM = frozenset(
    {EXP, EXP2, EXPM1, LOG, LOG2, LOG10, LOG1P, SIN, COS, TAN, ASIN, ACOS, ATAN, SINH, COSH, TANH}
    | {ASINH, ACOSH, ATANH, POW, ATAN2, HYPOT, FMOD, CBRT, ERF, ERFC, TGAMMA, LGAMMA}
)
"""Operations that are named after, and mean the same as, a function of the C library."""

SELECT = Op("select", 3)  # condition, if true, if false
CONVERT = Op("convert", 1)  # as `Type.convert`
BITCAST = Op("bitcast", 1)

PROVISIONAL = "provisional"
"""The attribute of a conversion to an f32 that the user never asked for. See `passes.precision`."""
FAR_FROM_MIN = "far from min"
"""That of an i32's conversion to an i64, if the number is known to be at least -2^30."""

# Each of these gives its first operand. `passes.overflow` and `passes.precision` remove them.
CAST = Op("cast", 1, NUMBER)  # the user has asked for just this type, with its wrapping or rounding
EXACT = Op("exact", 1, NUMBER)  # the number itself is needed, and not only its low bits
INEXACT_IF = Op("inexact_if", 2)  # it is not the true number if the second holds; attribute: Inexact

# For differentiation; `passes.derivatives` removes these two.
TIMES = Op("times", 2, FLOAT, lambda a, b: a * b if a and b else 0.0)  # 0 if the first is, even times NaN
EITHER = "either"  # its attribute if the same goes for the second
STAND_IN = Op("stand_in", 2)  # the first operand, with the derivative of the second

# An index, which from here on is known to be valid for this length. Loads may move up as far as this.
VALID = Op("valid", 2, INTEGER, effect=Effect.PINNED)

# Hints for the dependence analysis. Each gives its first operand, and `passes.narrow` removes them.
ITERATION = Op("iteration", 2, INTEGER, effect=Effect.PINNED)  # its number, of so many; attribute: axis
ELEMENT = Op("element", None)  # an offset, and the indices that identify it in the attribute, a container
COORDINATE = Op("coordinate", 2, INTEGER, effect=Effect.PINNED)  # as ITERATION, of a cell read from a list
HINTS = frozenset({ITERATION, ELEMENT, COORDINATE})

# Its operand, or true if that is so in any thread that runs in lockstep. For choosing between equal paths.
ANY = Op("any", 1, OperandTypes.BOOL, effect=Effect.PINNED)

LOAD = Op("load", 1, effect=Effect.READ)  # offset; attribute: Access
STORE = Op("store", 2, effect=Effect.WRITE)  # offset, value; attribute: Access
ATOMIC = Op("atomic", None, effect=Effect.ATOMIC)  # offset, operands; attribute: Access with `atomic`
FENCE = Op("fence", 0, effect=Effect.ATOMIC)  # attribute: Atomic
PAUSE = Op("pause", 1, effect=Effect.ATOMIC)  # lets other threads run; given how often this wait has paused
PRINT = Op("print", None, effect=Effect.WRITE)  # the fields of the attribute, a Message
FAIL = Op("fail", None, effect=Effect.FAULT)  # likewise; ends the thread, and in time the dispatch

# Over the threads of a block or the lanes of a warp that reach them. After `passes.converge` that
# is all of them, and only the last four are left.
WARP_REDUCE = Op("warp_reduce", 1, NUMBER, effect=Effect.CONVERGENT)  # attribute: ADD, MIN or MAX
WARP_PREFIX = Op("warp_prefix", 1, NUMBER, effect=Effect.CONVERGENT)  # the sum of the lower lanes
BALLOT = Op("ballot", 1, effect=Effect.CONVERGENT)  # a u32, with a bit for each lane whose operand holds
SHUFFLE = Op("shuffle", 2, effect=Effect.CONVERGENT)  # a value as the lane has it, modulo the warp's size
BARRIER = Op("barrier", 0, effect=Effect.CONVERGENT)  # attribute: the Message for when some do not come
HEAD_COUNT = Op("head_count", 1, effect=Effect.CONVERGENT)  # a barrier; in how many threads the operand holds

# Only host code, and the parallel loops that are outlined from it, have these.
BIND = Op("bind", 2, effect=Effect.PINNED)  # gives a region, the attribute, its address and owner; is 0
ADDRESS = Op("address", 1, effect=Effect.READ)  # of an offset; attribute: Access
EXTERN = Op("extern", None, effect=Effect.ATOMIC)  # attribute: Extern
INVOKE = Op("invoke", None, effect=Effect.ATOMIC)  # whether the attribute, a Routine, has run without a fault
RESULT = Op("result", 1, effect=Effect.PINNED)  # of that invocation; the attribute says which
PARALLEL = Op("parallel", None, effect=Effect.WRITE)  # gives a loop's counter; attribute: ParallelLoop
MAY_ALIAS = Op("may_alias", 0, effect=Effect.READ)  # false in a launch whose written arrays overlap no others
OUTSIDE = frozenset({BIND, ADDRESS, EXTERN, INVOKE})

NOTE = Op("note", 0, effect=Effect.WRITE)  # a remark for the frontend's analyses; the first pass drops it
