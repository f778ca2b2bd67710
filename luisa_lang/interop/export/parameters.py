"""Turns example inputs, captured arrays and results into the parameters of a C function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from bytecode_frontend.errors import CompileError
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.arithmetic import ir_of
from bytecode_frontend.values.flattening import Composite, flatten
from bytecode_frontend.values.indexing import KernelArray
from bytecode_frontend.values.kinds import IR_TYPES, Scalar, i64
from bytecode_frontend.values.numbers import Number, from_numpy, kind_of, raw_of
from bytecode_frontend.values.places import KernelPlace, Storage
from bytecode_frontend.values.text import noun
from lowering.backends.exports import CStruct, Parameter
from lowering.ir.nodes import Const, Input, Region, Space, Value
from lowering.ir.types import I64, Type
from luisa_lang.interop.export.records import array_struct, c_type
from luisa_lang.runtime.arrays import as_array
from luisa_lang.runtime.buffer import Buffer
from luisa_lang.types.layout import Compound, Element, cells_of, size_of
from luisa_lang.types.strided import KernelView, dense_strides


class Product(NamedTuple):
    """A 64-bit number that follows from parameters: a length, or the stride of a dense array."""

    factors: list[Input]
    scale: int = 1


class Extent(NamedTuple):
    """The memory behind a pointer."""

    address: Input
    element_size: int
    axes: list[tuple[Any, Any]]  # lengths and strides


@dataclass
class NewArray:
    """A dense result in memory from `malloc`."""

    element: Element
    address: Any
    shape: tuple[Any, ...]


class Parameters:
    """The C parameters that one attempt at an instantiation has declared."""

    def __init__(self, inputs: Inputs, is_kernel: bool, seen: Callable[[KernelView, bool, str], Any]) -> None:
        self._inputs, self._is_kernel, self.seen = inputs, is_kernel, seen
        self.declared: list[Parameter] = []
        self.products: dict[Input, Product] = {}
        self.extents: dict[Region, Extent] = {}

    def argument(self, value: Any, name: str) -> Any:
        """`value` as the function sees it."""
        value = from_numpy(value)
        if (type(value) in (int, float) or isinstance(value, Scalar)) and (kind := kind_of(value)):
            return Number(self._number(name, IR_TYPES[kind], raw_of(value)), kind)
        if (array := as_array(value)) is not None:
            return self.array(array, name)
        if isinstance(value, Compound):
            reason = f"`{name}`, an argument that is copied at the call" * self._is_kernel
            return value._at_(self._pointer(name, type(value), value, reason, is_copied=self._is_kernel))
        if (flat := flatten(value)) is None:
            return self._inputs.argument(value, name)
        if isinstance(value, Composite):
            self._inputs.require_passable(value, name)
        seen = [*map(self.argument, flat.parts, flat.labels(name))]
        return pytrees.frozen(flat.rebuild(seen), "was made outside it")

    def array(self, array: Buffer[Any], name: str) -> Any:
        form, size = array.key, size_of(array.element)
        reason = "" if form.is_writable else f"`{name}`, a read-only array"
        place, type = self._pointer(name, array.element, array, reason), IR_TYPES[form.positions]
        lengths = [self._number(f"{name}.shape[{n}]", type, x, 0) for n, x in enumerate(array.shape)]
        shape = [Number(self._product(Product([x]), x.bounds), int) for x in lengths]
        strides: list[Any]
        if _is_dense(array):
            later = (lengths[n + 1 :] for n in range(len(lengths)))
            strides = [Number(self._product(Product(x, size)), i64) if x else size for x in later]
        else:
            passed = (self._number(f"{name}.strides[{n}]", I64, x) for n, x in enumerate(array.strides))
            strides = [Number(stride, i64) for stride in passed]
        place.region.strides = [stride.ir for stride in strides if isinstance(stride, Number)]
        self.extents[place.region].axes.extend(zip(shape, strides, strict=True))
        view = KernelView(form._replace(offsets=i64), place, tuple(shape), tuple(strides))
        return self.seen(view, _is_dense(array), name)

    def result(self, value: Any) -> list[Value]:
        """A number is returned, and the parts of anything else are stored through pointers."""
        if value is None:
            return []
        if kind_of(value):
            return [ir_of(value)]
        # All are read before any is stored, as a result's pointer may equal an argument's.
        outputs = [(name, leaf, _scalars(leaf)) for name, leaf in _leaves(value, "result")]
        for name, leaf, scalars in outputs:
            if isinstance(leaf, NewArray):
                place = self._pointer(name, array_struct(leaf.element, len(leaf.shape)), None)
                for position, word in enumerate(scalars):
                    place.at(8 * position).store(int, word)
                continue
            element = kind_of(leaf) or type(leaf)
            place = self._pointer(name, element, None)
            for (at, kind), scalar in zip(cells_of(element), scalars, strict=True):
                place.at(at).store(kind, scalar)
        return []

    def _number(self, name: str, type: Type, example: Any, least: int | None = None) -> Input:
        input = Input(type, name, None if least is None else (least, type.max))
        self.declared.append(Parameter(name, type, input, example))
        return input

    def _product(self, product: Product, bounds: tuple[int, int] | None = None) -> Input:
        # An input stands in for it, as a captured array can be met in any branch of any function.
        input = Input(I64, "product", bounds)
        self.products[input] = product
        return input

    def _pointer(
        self,
        name: str,
        element: Element | CStruct,
        example: Any,
        read_only: str = "",
        is_copied: bool = False,
    ) -> KernelPlace:
        region = Storage(Space.GLOBAL, name, read_only=read_only)
        type = element if isinstance(element, CStruct) else c_type(element)
        self.declared.append(parameter := Parameter(name, type, region, example, is_copied))
        self.extents[region] = Extent(parameter.address, type.size, [])
        return KernelPlace(region, Const(I64, 0))


@dataclass
class Captured:
    """An array that the function reads from a global, a cell or an attribute."""

    array: Buffer[Any]
    parameters: Parameters
    words: tuple[int, ...] = ()  # nothing is launched

    @property
    def key(self) -> object:
        return self.array.key

    def declare(self, name: str) -> tuple[KernelArray, list[Input | Region]]:
        return self.parameters.array(self.array, name) if self.array.key.is_writable else self.embed(), []

    def embed(self) -> KernelArray:
        return self.parameters.seen(self.array.embed(), True, "")  # type: ignore[no-any-return]


def _is_dense(array: Buffer[Any]) -> bool:
    axes = zip(array.shape, array.strides, dense_strides(array.shape, size_of(array.element)), strict=True)
    return 0 in array.shape or all(length == 1 or stride == dense for length, stride, dense in axes)


def _leaves(value: Any, name: str) -> list[tuple[str, Any]]:
    if (parts := pytrees.split(value)) is None:
        return [(name, value)]
    return [leaf for found in map(_leaves, parts[1], parts[0].labels(name)) for leaf in found]


def _scalars(value: Any) -> list[Any]:
    if isinstance(value, Compound):
        return value._scalars_()
    if isinstance(value, NewArray):
        return [value.address, *value.shape]
    if not kind_of(value):
        cause = f"an exported function cannot return {noun(value)}"
        raise CompileError(
            cause, "Return numbers, vectors, matrices, structs or, from @lc.jit, arrays; or a tuple of them."
        )
    return [value]
