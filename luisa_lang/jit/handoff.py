"""Has Numba compile one call, such as that of an `@intrinsic`, and calls the machine code directly."""

from __future__ import annotations

import ctypes
import functools
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numba
from numba import types

from bytecode_frontend.evaluation.evaluator import by_inner_cases, evaluator
from bytecode_frontend.evaluation.natives import is_symbolic
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.signature.keys import ById, static_key
from bytecode_frontend.values.arithmetic import cast, ir_of
from bytecode_frontend.values.kinds import i32, u8
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.text import emit_fault, noun
from lowering.ir import ops
from lowering.ir.nodes import Value
from luisa_lang.jit import numbers, signatures
from luisa_lang.jit.arrays import overlaps
from luisa_lang.jit.arrays.values import Array, ArrayValue, dense_strides
from luisa_lang.jit.native import machine
from luisa_lang.jit.native.machine import WORD, Words
from luisa_lang.jit.numba_types import numba_type_of
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.unit import adopted, host_address, unit, unsupported

runs_natively(__name__)

_RETURNED_NONE = -2  # a status of Numba's


class NumbasError(Exception):
    """A fault whose message is the address of Numba's record of the real exception."""

    def reraise(self) -> NoReturn:
        record = int(self.args[0])
        pickled, size = (
            ctypes.c_void_p.from_address(record).value,
            ctypes.c_int32.from_address(record + WORD).value,
        )
        cls, args, _ = pickle.loads(ctypes.string_at(pickled or 0, size))
        raise cls(*(arg for arg in args or () if isinstance(arg, str | int | float)))


class _Call:
    """Python text for the call, in which the user's values appear only as names."""

    def __init__(self) -> None:
        self.passed: list[Any] = []
        self.constants: dict[str, Any] = {}

    def spelled(self, value: Any) -> str:
        if type(value) is tuple:
            return f"({''.join(f'{self.spelled(item)}, ' for item in value)})"
        if isinstance(value, tuple):
            return f"{self.spelled(type(value))}(*{self.spelled(tuple(value))})"
        if isinstance(value, ArrayValue) or (is_scalar(value) and type(value) not in (int, bool)):
            self.passed.append(value.stored() if isinstance(value, ArrayValue) else value)
            return f"a{len(self.passed) - 1}"
        if is_symbolic(value) or isinstance(value, list | dict | slice) or id(value) in evaluator().owned:
            raise unsupported(f"a way to hand {noun(value)} to Numba")
        self.constants[name := f"c{len(self.constants)}"] = value
        return name


@functools.lru_cache(maxsize=4096)
def _compiled(text: str, constants: tuple[tuple[str, object, ById], ...], signature: tuple[Any, ...]) -> Any:
    namespace = {name: held.value for name, _, held in constants}
    dispatcher = numba.core.decorators.njit(
        eval(text, namespace), no_cpython_wrapper=True, no_cfunc_wrapper=True
    )
    dispatcher.compile(signature)
    return dispatcher.overloads[signature]


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return by_inner_cases(functools.partial(_call, function))(*args, **kwargs)


def call_method(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Of the first argument."""
    return call(name, args, kwargs)


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    state, site, is_method = evaluator(), _Call(), isinstance(function, str)
    name = function if is_method else getattr(function, "__name__", type(function).__name__)
    if is_method:
        callee, args = f"{site.spelled(args[0])}.{name}", args[1:]
    else:
        callee = site.spelled(function)
    if not all(map(str.isidentifier, [*kwargs, name] if is_method else kwargs)):
        raise unsupported("such a keyword")
    if not unit().has_host:
        raise unsupported(f"`{name}` in a kernel, or in a parallel loop on a GPU")
    if unit().is_differentiated:
        raise unsupported(f"a derivative of `{name}`, which only Numba can compile")
    unit().has_effects = unit().needs_copies = True
    spelled = [*map(site.spelled, args), *(f"{key}={site.spelled(value)}" for key, value in kwargs.items())]
    text = f"lambda {', '.join(f'a{n}' for n in range(len(site.passed)))}: {callee}({', '.join(spelled)})"
    constants = tuple((key, static_key(value), _Ignored(value)) for key, value in site.constants.items())
    try:
        compiled = _compiled(text, constants, tuple(map(numba_type_of, site.passed)))
    except numba.core.errors.NumbaError:
        raise unsupported(f"`{name}` for these arguments") from None
    if state.handler:
        raise unsupported(f"a way to catch the errors of `{name}`")
    unit().notes[state.builder.site] = f"calls `{name}`, which Numba has compiled"
    result_type = compiled.signature.return_type
    result, record = machine.on_stack(words=_layout(result_type)[0] // WORD + 1), machine.on_stack(0)
    address = host_address(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name), compiled)
    words = [word for value in site.passed for word in _flattened(value)]
    status = machine.call_c(address, i32, machine.address_of(result), machine.address_of(record), *words)
    with state.builder.when(((status != 0) & (status != _RETURNED_NONE)).ir):
        emit_fault(NumbasError(f"{Words(record)[0]}"))
    return _read(result, result_type, [value for value in site.passed if isinstance(value, Array)])


class _Ignored(ById):
    """It rides along in a key."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return True


def _flattened(value: Any) -> Iterator[Any]:
    """As Numba passes an argument."""
    if isinstance(value, Array):
        yield from (0, 0, value.size, value.itemsize, value.address, *value.shape, *value.strides)
    elif kind_of(value) is bool:
        yield cast(value, u8)
    else:
        yield from numbers.words_of(value, numbers.dtype_of(value))


def _layout(declared: Any) -> tuple[int, int, list[int]]:
    """A result's size and alignment, and the offsets of its items."""
    if (dtype := signatures.dtype_for(declared)) is not None:
        return dtype.itemsize, dtype.alignment, []
    if isinstance(declared, types.Array):
        return WORD * (5 + 2 * declared.ndim), WORD, []
    if isinstance(declared, types.NoneType):
        return WORD, WORD, []
    if not isinstance(declared, types.BaseTuple):
        raise unsupported(f"a way to take a result of the type {declared} from Numba")
    end, alignment, offsets = 0, 1, []
    for size, needed, _ in map(_layout, declared):
        offsets.append(end := -(-end // needed) * needed)
        end, alignment = end + size, max(alignment, needed)
    return -(-end // alignment) * alignment, alignment, offsets


def _read(place: Any, declared: Any, passed: Sequence[Array]) -> Any:
    if isinstance(declared, types.NoneType):
        return None
    if isinstance(declared, types.BaseTuple):
        items = (
            _read(place.at(at), item, passed) for at, item in zip(_layout(declared)[2], declared, strict=True)
        )
        return tuple.__new__(getattr(declared, "instance_class", tuple), items)
    if not isinstance(declared, types.Array):
        if declared == types.boolean:
            return Words(place, u8)[0] & 1 != 0
        return numbers.load(place, signatures.dtype_for(declared))  # type: ignore[arg-type]
    dtype, words, ndim = signatures.dtype_for(declared.dtype), Words(place), declared.ndim
    if dtype is None:
        raise unsupported(f"arrays of {declared.dtype}")
    shape, is_dense = tuple(words[5 + axis] for axis in range(ndim)), declared.layout == "C"
    strides = (
        dense_strides(shape, dtype.itemsize) if is_dense else tuple(words[5 + ndim + n] for n in range(ndim))
    )
    (owner,) = machine.either(
        words[0] != 0,
        lambda: [adopted(words[0], words[2] * words[3])],
        lambda: [_owner_of(words[4], passed)],
    )
    return Array(dtype, shape, strides, machine.bind(words[4], owner), owner, is_dense, declared.mutable)


def _owner_of(address: Any, passed: Sequence[Array]) -> Value:
    """A result without an allocation is a view of an argument, or a constant."""
    owner: Value = machine.NO_OWNER
    for array in passed:
        start, end = overlaps.extent(array)
        owner = evaluator().builder.emit(
            ops.SELECT, ir_of((start <= address) & (address <= end)), array.owner, owner
        )
    return owner
