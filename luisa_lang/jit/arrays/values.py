"""An array is a function of its index. It reads memory, or computes its element from other arrays."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bytecode_frontend.dialects.language import LANGUAGE
from bytecode_frontend.evaluation.evaluator import by_cases
from bytecode_frontend.evaluation.leaf_shapes import BoundShape
from bytecode_frontend.evaluation.shapes import is_same
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import bounded, cast, ir_of, run_time
from bytecode_frontend.values.context import Allocated, current
from bytecode_frontend.values.deferred import Deferred, derive, specialize
from bytecode_frontend.values.indexing import Indexable
from bytecode_frontend.values.join_shape import Copies, Shape
from bytecode_frontend.values.kinds import IR_TYPES, AnyNumber, i64
from bytecode_frontend.values.numbers import Number, kind_of
from bytecode_frontend.values.places import KernelPlace
from lowering.host.derivatives.activity import ELSEWHERE
from lowering.host.scratch import MAX_FIXED_BYTES
from lowering.ir import ops
from lowering.ir.nodes import Value
from lowering.ir.types import I64, REF, Type
from luisa_lang.jit import numbers
from luisa_lang.jit.arrays import statements
from luisa_lang.jit.native import entry, machine, placement
from luisa_lang.jit.native.layouts import PyArray, Queue, call_api
from luisa_lang.jit.numbers import Dtype
from luisa_lang.jit.unit import adopted, allocate, called, raise_if, rules, table, unit, unsupported
from luisa_lang.types.strided import ArrayType, KernelView
from luisa_lang.types.structs import element_for

runs_natively(__name__)

Lengths = tuple[AnyNumber, ...]
"""Each is a Python int, or a run-time one."""

MADE = "an array made at "

_MAX_PRIVATE_BYTES = 1 << 16
_MAX_BYTES = float(1 << 62)


class Source(NamedTuple):
    """An array that an expression reads."""

    array: Array
    is_aligned: bool  # each element of the expression reads the one at its own index
    is_repeated: bool = False  # it is broadcast, and so much smaller than the expression


class ArrayValue(Indexable, Allocated):
    type_name, host_type = "array", np.ndarray
    dtype: Dtype
    shape: Lengths
    is_fortran: bool  # its first axis is best taken as the innermost
    stretches: Sequence[Any] = ()
    """Conditions under which an axis is broadcast. It is cheaper to read where they are known to be false."""
    sources: Sequence[Source]
    is_linear: bool = False
    """Unless it stretches, its last index may run through all elements in C order, with the others at 0."""

    def describe(self) -> str:
        return "an array"

    def at(self, index: Lengths) -> Any:
        raise NotImplementedError

    def stored(self) -> Array:
        """Itself, if it is in memory."""
        return self.copied(self.is_fortran)

    def copied(self, is_fortran: bool = False) -> Array:
        array = empty(self.shape, self.dtype, is_fortran)
        fill(array, self)
        return array

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> AnyNumber:
        return product(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> AnyNumber:
        return self.size * self.itemsize

    def _shape_(self) -> Shape:
        known = (length if type(length) is int and unit().is_kernel else None for length in self.shape)
        return Arrays(form_of(self), tuple(known))

    def _length_(self) -> AnyNumber:
        if not self.shape:
            raise TypeError("an array without dimensions has no length")
        return self.shape[0]

    def __getitem__(self, key: object) -> Any:
        if rules() is LANGUAGE:  # as in an @lc.func that reads a global array
            return self.stored().as_kernel_view()[key]
        return rules().load_item(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        if rules() is LANGUAGE:
            self.stored().as_kernel_view()[key] = value
        else:
            rules().store_item(self, key, value)


class Lazy(ArrayValue):
    """An array that is not in memory."""

    is_temporary = True  # no variable can see it, so an operator such as `+=` need not change it


@dataclass(eq=False, repr=False)
class Expression(Lazy):
    """It lives only until something may change its sources. Then it gets a name: see `ProgramFrame`."""

    dtype: Dtype
    shape: Lengths
    element: Callable[[Lengths], Any]
    sources: Sequence[Source]
    stretches: Sequence[Any] = ()
    is_fortran: bool = False
    is_linear: bool = False
    formula: tuple[Any, ...] = ()  # a ufunc and its operands, if that is all there is to it

    def at(self, index: Lengths) -> Any:
        return numbers.converted(self.element(index), self.dtype)


class View(Lazy):
    """Some elements of `base`. Once that is in memory, `again` makes the view that NumPy would give."""

    def __init__(
        self,
        base: ArrayValue,
        shape: Sequence[Any],
        mapped: Callable[[Lengths], Lengths],
        again: Callable[[Array], Array],
    ) -> None:
        self.base, self.shape, self._mapped, self.again = base, tuple(shape), mapped, again
        self.dtype, self.stretches = base.dtype, base.stretches
        self.is_fortran = base.is_fortran and len(shape) > 1
        self.sources = [source._replace(is_aligned=False) for source in base.sources]
        self.is_temporary = isinstance(base, Lazy) and base.is_temporary

    def at(self, index: Lengths) -> Any:
        return self.base.at(self._mapped(index))

    def stored(self) -> Array:
        return self.again(self.base.stored())


@dataclass(eq=False, repr=False)
class Array(ArrayValue):
    dtype: Dtype
    shape: Lengths
    strides: Lengths  # in bytes
    place: KernelPlace
    owner: Value
    is_dense: bool  # it is known to be in C order, without gaps
    is_writable: bool = True
    origins: frozenset[str] = frozenset()
    """Under NumPy's rules, what it may be a view of: the caller's arrays by name, and allocations by `MADE`
    and their place. Those in a parallel loop are left out."""
    is_view: bool = False  # so CPython gets a new object, even if it has all of an argument's elements
    picked: tuple[Array, dict[int, AnyNumber]] | None = None
    """A dense array that it is a view of, and by axis the single indices that it has been taken at."""

    @property
    def sources(self) -> Sequence[Source]:  # type: ignore[override]
        return [Source(self, True)]

    @property
    def is_fortran(self) -> bool:  # type: ignore[override]
        is_flat = len(long_axes(self.shape)) < 2
        return not (is_flat or self.is_dense) and is_known(self.strides[0], self.itemsize)

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.is_dense or self.ndim <= 1

    @property
    def address(self) -> AnyNumber:
        return machine.address_of(self.place)

    @property
    def offset(self) -> AnyNumber:
        """From its region's address."""
        moving, fixed = self.place.split_offset()
        return cast(moving, int) + fixed

    def place_of(self, index: Sequence[Any]) -> KernelPlace:
        pairs = zip(index, self.strides, strict=False)
        offsets = [bounded(ops.MUL, i, stride) for i, stride in pairs if not is_known(i, 0)]
        return functools.reduce(lambda place, offset: place.indexed(offset, None), offsets, self.place)

    def at(self, index: Lengths) -> Any:
        if self.dtype.fields:
            return rules().record_at(self.view((), (), keeps_axes=True, place=self.place_of(index)))
        if (copy := statements.copy_of(self)) is not None:
            return copy.at(index)
        unit().access(self, False)
        return numbers.load(self.place_of(index), self.dtype)

    def put(self, index: Lengths, number: Any) -> None:
        if not self.is_writable:
            raise unsupported("a store to a read-only array")
        unit().access(self, True)
        numbers.store(self.place_of(index), number, self.dtype)

    def as_kernel_view(self) -> KernelView:
        """For the language's own functions, which may read and write it."""
        unit().needs_copies = True  # what becomes of it is not known
        unit().access(self, False)
        unit().access(self, self.is_writable)
        strides = tuple(x if type(x) is int else cast(run_time(x), i64) for x in self.strides)
        known = tuple(x if type(x) is int else None for x in strides)
        form = ArrayType(element_for(self.dtype), known, self.is_writable, i64, int)
        self.place.region.read_only = "" if self.is_writable else "a read-only array"
        return KernelView(form, self.place, self.shape, strides)

    def _locate_(self, key: object) -> Any:
        return self.as_kernel_view()._locate_(key)

    def stored(self) -> Array:
        return self

    def transposed(self) -> Array:
        shape, strides = self.shape[::-1], self.strides[::-1]
        is_dense = all(map(is_same, strides, dense_strides(shape, self.itemsize)))
        return self.view(shape, strides, is_dense, keeps_axes=True)

    def view(
        self,
        shape: Sequence[Any],
        strides: Sequence[Any],
        is_dense: bool = False,
        keeps_axes: bool = False,
        **changes: Any,
    ) -> Array:
        if not keeps_axes:
            unit().reshaped.add(self.place.region)
            changes["picked"] = None
        is_dense |= all(is_known(stride, self.itemsize) for stride in strides) and len(shape) <= 1
        return replace(
            self, shape=tuple(shape), strides=tuple(strides), is_dense=is_dense, is_view=True, **changes
        )


def is_known(length: Any, value: int) -> bool:
    return type(length) is int and length == value


def long_axes(shape: Lengths) -> list[int]:
    """Those that may have more than one element."""
    return [axis for axis, length in enumerate(shape) if not is_known(length, 1)]


def product(lengths: Sequence[Any]) -> AnyNumber:
    return functools.reduce(operator.mul, lengths) if lengths else 1


def dense_strides(shape: Lengths, itemsize: int) -> Lengths:
    return tuple(product([itemsize, *shape[:axis:-1]]) for axis in range(len(shape)))


@by_cases
def as_length(number: Any) -> AnyNumber:
    """It may be a union, as `n**k` is, whose other cases then raise."""
    if not (kind := kind_of(number)) or IR_TYPES[kind].is_float:
        raise TypeError("a shape must consist of integers")
    return cast(number, int)


def empty(shape: Sequence[Any], dtype: Dtype, is_fortran: bool = False) -> Array:
    shape = tuple(map(as_length, shape))
    if is_fortran and len(shape) > 1:
        array = empty(shape[::-1], dtype)
        return array.view(shape, array.strides[::-1])
    numbers.kind_for(dtype)
    is_negative = functools.reduce(operator.or_, shape, 0) < 0
    raise_if(is_negative, ValueError, "negative dimensions are not allowed")
    size = math.prod((cast(length, float) for length in shape), start=float(dtype.itemsize))
    raise_if(size > _MAX_BYTES, ValueError, "this array is too big")
    return new_array(shape, dtype, *memory_for(product(shape) * dtype.itemsize))


def new_array(shape: Lengths, dtype: Dtype, owner: Value, address: Any) -> Array:
    """In memory that nothing else refers to."""
    strides = dense_strides(shape, dtype.itemsize)
    site, program = current().builder.site, unit()
    is_traced = program.is_differentiated or (rules().follows_python and not program.parallel_loop)
    origins = frozenset([f"{MADE}{site and site.position[2:4]}"] * is_traced)
    (place := machine.bind(address, owner)).region.is_owned = unit().is_kernel
    program.new_regions.add(place.region)
    if program.is_differentiated:
        program.shared[place.region] = origins
    return Array(dtype, shape, strides, place, owner, True, origins=origins)


def memory_for(size: Any) -> tuple[Value, AnyNumber]:
    """On the way to a GPU, what a serial stretch makes in passing stays with the host."""
    program = unit()
    if program.is_kernel and type(bound := current().known_at_call(size)) is Deferred:
        size = fixed if (fixed := specialize(derive(_stack_bound, bound))) else size
    if program.offload is None or program.parallel_loop:
        return allocate(size)

    def shared(new: Any = program.offload.new) -> list[Value]:
        array = PyArray(called(new, call_api("PyLong_FromLongLong", int, size)))
        return [adopted(machine.address_of(array.place) + 1, size), ir_of(array.data)]

    def private() -> list[Value]:
        owner, address = allocate(size)
        return [owner, ir_of(address)]

    is_shared: Any = True
    if program.is_among_serial():
        is_on_device = Queue(table()[entry.QUEUE]).least_work == placement.ON_DEVICE
        is_shared, program.needs_copies = is_on_device | (size >= _MAX_PRIVATE_BYTES), True
    owner, address = machine.either(run_time(is_shared), shared, private)
    return owner, Number(address, int)


def _stack_bound(size: int) -> int:
    """A kernel is compiled for each power of two. 0 if it is too large to be among a thread's own memory."""
    return max(1 << (size - 1).bit_length(), 32) if size <= MAX_FIXED_BYTES else 0


def fill(target: Array, source: ArrayValue) -> None:
    """They have one shape, and no store can change an element that is still to be read."""
    statements.sweep([target, source], lambda index: target.put(index, source.at(index)))


class Form(NamedTuple):
    """What code that takes an array is compiled for."""

    dtype: Dtype
    strides: tuple[int | None, ...]  # None unless it is one element
    is_dense: bool
    is_writable: bool
    origins: frozenset[str]


def form_of(value: ArrayValue) -> Form:
    size = value.itemsize
    access = (value.is_writable, value.origins) if isinstance(value, Array) else (True, frozenset[str]())
    if isinstance(value, Array) and not value.is_dense:
        known = tuple(size if is_known(stride, size) else None for stride in value.strides)
        return Form(value.dtype, known, False, *access)
    known = tuple(size if axis == value.ndim - 1 else None for axis in range(value.ndim))
    return Form(value.dtype, known[::-1] if value.is_fortran else known, not value.is_fortran, *access)


@dataclass(eq=False)
class Arrays(BoundShape):
    """The owner, the address, the shape, and the strides that do not follow from the form."""

    form: Form
    lengths: tuple[int | None, ...] = ()  # those that are known, which in a kernel save an allocation
    noun = "an array"

    def __post_init__(self) -> None:
        self.lengths = self.lengths or (None,) * len(self.form.strides)

    @property
    def types(self) -> list[Type]:
        _, strides, is_dense, *_ = self.form
        return [REF, *[I64] * (1 + self.lengths.count(None) + (0 if is_dense else strides.count(None)))]

    def admit(self, value: object) -> Shape | None:
        ours = self.form
        if not isinstance(value, ArrayValue) or (value.dtype, value.ndim) != (ours.dtype, len(ours.strides)):
            return None
        other = form_of(value)
        strides = tuple(a if a == b else None for a, b in zip(ours.strides, other.strides, strict=True))
        is_dense, is_writable = ours.is_dense and other.is_dense, ours.is_writable and other.is_writable
        form = Form(ours.dtype, strides, is_dense, is_writable, ours.origins | other.origins)
        lengths = tuple(
            n if n is not None and is_known(x, n) else None
            for n, x in zip(self.lengths, value.shape, strict=True)
        )
        return self if (form, lengths) == (ours, self.lengths) else Arrays(form, lengths)

    def send(self, value: Any, copies: Copies) -> list[Value]:
        array, (_, known, is_dense, *_) = value.stored(), self.form
        if (
            unit().is_differentiated
        ):  # the form does not have the origin of an array that has just been stored
            joined, region = array.origins | (self.form.origins or {ELSEWHERE}), array.place.region
            unit().shared[region] = unit().shared.get(region, frozenset()) | joined
        strides = [x for x, fixed in zip(array.strides, known, strict=True) if not (fixed or is_dense)]
        shape = [x for x, fixed in zip(array.shape, self.lengths, strict=True) if fixed is None]
        return [array.owner, *map(ir_of, (array.address, *shape, *strides))]

    def receive(self, values: Iterator[Value]) -> Any:
        (dtype, known, is_dense, is_writable, origins), owner, address = self.form, next(values), next(values)
        shape = tuple(Number(next(values), int) if fixed is None else fixed for fixed in self.lengths)
        if is_dense:
            strides = dense_strides(shape, dtype.itemsize)
        else:
            strides = tuple(fixed or Number(next(values), int) for fixed in known)
        place = machine.bind(address, owner)
        return Array(dtype, shape, strides, place, owner, is_dense, is_writable, origins=origins)
