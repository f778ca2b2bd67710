"""Converts between floats and 64-bit integers in lanes. Before AVX-512 no instruction does that."""

from lowering.backends.llvm.arithmetic import convert
from lowering.backends.llvm.gang import Gang
from lowering.backends.llvm.text import Operand, constant
from lowering.ir.types import BOOL, I32, I64, Type


def convert_lanes(gang: Gang, value: Operand, type: Type) -> Operand:
    """It goes through i32 if the numbers of all active lanes fit, as they nearly always do."""
    out, source = gang.out, value.type
    is_slow = I64 in (source, type) and (source.is_float or type.is_float) and gang.target.register_bytes < 64
    if value.lanes == 1 or value.is_constant or not is_slow:
        return convert(out, value, type)
    if source.is_float:
        is_large = out.compare("uge", out.intrinsic("fabs", value), value.like(2.0**31))
    else:
        is_large = out.compare("ne", convert(out, convert(out, value, I32), I64), value)
    result, general, done = out.variable(type, value.lanes), out.fresh("general"), out.fresh("done")
    all_fit = out.binary("xor", out.any(gang.restrict(is_large)), constant(BOOL, True))
    out.proceed_if(all_fit, general)
    if source.is_float:  # an inactive lane may hold any number, and its result must not be poison
        narrow = out.cast("fptosi", value, I32)
        narrow = out.value(f"freeze {narrow}", I32, value.lanes)
    else:
        narrow = convert(out, value, I32)
    out.set(result, convert(out, narrow, type))
    out.goto(done)
    out.start(general)
    out.set(result, convert(out, value, type))
    out.goto(done)
    out.start(done)
    return out.get(result)
