"""Emits a call in the function that Numba is lowering."""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from bytecode_frontend.instantiate import compiling
from lowering.backends.llvm.wrappers import FIRST_FIELD_WORD, NUMBER_WORD
from lowering.ir.nodes import Message, MessageField
from luisa_lang.interop.numba_calls import cpu_adapter, cuda_adapter
from luisa_lang.interop.numba_calls.caching import Stamp
from luisa_lang.interop.numba_calls.instantiation import Callee

_WORD = ir.IntType(64)


def emit_call(context: Any, builder: Any, callee: Callee, result: Any, args: Sequence[Any]) -> Any:
    adapter = cuda_adapter if builder.module.triple.startswith("nvptx") else cpu_adapter
    program = callee.instance.program
    with compiling():
        name = adapter.link(context, program, Stamp.of(callee))
    size = FIRST_FIELD_WORD + max(map(_field_count, program.messages), default=0)
    record = cgutils.alloca_once(builder, _WORD, size)
    passed = [*args, builder.bitcast(record, cgutils.voidptr_t)]
    kind = ir.LiteralStructType([ir.IntType(1), *map(context.get_value_type, _numbers(result))])
    prototype = ir.FunctionType(kind, [value.type for value in passed])
    returned = builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), passed)
    finished, *values = (builder.extract_value(returned, index) for index in range(len(kind)))

    def word(index: int) -> Any:
        return builder.load(builder.gep(record, [_WORD(index)]))

    with cgutils.if_unlikely(builder, builder.not_(finished)):
        for message, number in program.numbers.items():
            with builder.if_then(builder.icmp_unsigned("==", word(NUMBER_WORD), _WORD(number))):
                fields = [word(FIRST_FIELD_WORD + index) for index in range(_field_count(message))]
                adapter.fail(context, builder, message, fields)
    return _assemble(context, builder, result, iter(values))


def _field_count(message: Message) -> int:
    return sum(isinstance(part, MessageField) for part in message.parts)


def _numbers(type: Any) -> list[Any]:
    if isinstance(type, types.BaseTuple):
        return [number for item in type for number in _numbers(item)]
    return [] if type == types.none else [type]


def _assemble(context: Any, builder: Any, type: Any, values: Iterator[Any]) -> Any:
    if isinstance(type, types.BaseTuple):
        return context.make_tuple(builder, type, [_assemble(context, builder, item, values) for item in type])
    return context.get_dummy_value() if type == types.none else next(values)
