"""The operations of host code that deal in addresses. They need a gang of one lane."""

from collections.abc import Callable

from lowering.backends.llvm import memory
from lowering.backends.llvm.gang import Gang, pointer_type
from lowering.backends.llvm.text import Operand, constant, type_name
from lowering.ir import ops
from lowering.ir.nodes import Instr
from lowering.ir.types import I64


def _bind(gang: Gang, node: Instr) -> Operand:
    kind = pointer_type(gang.target, node.attr)
    pointer = gang.out.name(f"inttoptr {gang.held(node.args[0])} to {kind}")
    gang.out.do(f"store {kind} {pointer}, {kind}* {gang.bound[node.attr]}")
    return constant(I64, 0)


def _address(gang: Gang, node: Instr) -> Operand:
    region, displacement = node.attr.region, node.attr.displacement
    pointer = memory.scalar_pointer(gang, region, I64, gang.held(node.args[0]), displacement)
    return gang.out.value(f"ptrtoint {pointer} to i64", I64)


def _extern(gang: Gang, node: Instr) -> Operand:
    out, args = gang.out, [*map(gang.held, node.args)]
    result = type_name(node.type) if node.attr.has_result else "void"
    if node.attr.name in _OF_THE_HEAP and gang.target.has_typed_pointers:
        return _on_device_heap(gang, node, args[0])
    if node.attr.is_aside:
        parameters = ", ".join(arg.type_name for arg in args)
        out.module.add(f"declare {result} @{node.attr.name}({parameters}) cold nounwind inaccessiblememonly")
        return out.value(f"call {result} @{node.attr.name}({', '.join(map(str, args))})", node.type)
    if node.attr.name:
        return Operand(out.call(node.attr.name, result, *args), node.type)
    text = f"call {result} {out.name(f'inttoptr {args[0]} to ptr')}({', '.join(map(str, args[1:]))})"
    if node.attr.has_result:
        return out.value(text, node.type)
    out.do(text)
    return constant(node.type, 0)


_OF_THE_HEAP = ("malloc", "free")


def _on_device_heap(gang: Gang, node: Instr, argument: Operand) -> Operand:
    """The assembler insists on their own prototypes."""
    out = gang.out
    if node.attr.has_result:
        return out.value(f"ptrtoint i8* {out.call('malloc', 'i8*', argument)} to i64", I64)
    out.call("free", "void", f"i8* {out.name(f'inttoptr {argument} to i8*')}")
    return constant(node.type, 0)


RULES: dict[ops.Op, Callable[[Gang, Instr], Operand]] = {
    ops.BIND: _bind,
    ops.ADDRESS: _address,
    ops.EXTERN: _extern,
}
