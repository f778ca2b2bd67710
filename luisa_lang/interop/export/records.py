"""The language's types as C structs of the same layout."""

from bytecode_frontend.values.kinds import IR_TYPES
from lowering.backends.exports import CStruct, Member
from lowering.ir.types import I64, Type
from luisa_lang.types.array import Array
from luisa_lang.types.complexes import ComplexElement
from luisa_lang.types.layout import Compound, Element, size_of
from luisa_lang.types.matrix import Matrix
from luisa_lang.types.structs import Struct
from luisa_lang.types.vector import Vector

_COMPONENTS = "xyzw"


def c_type(element: Element) -> Type | CStruct:
    if not issubclass(element, Compound):
        return IR_TYPES[element]
    name, size = element.__name__, size_of(element)
    if issubclass(element, Struct):
        members = (_member(key, field.offset, field.element) for key, field in element._fields.items())
        return CStruct(name, size, tuple(members))
    if issubclass(element, Array):
        items = _member("items", 0, element)
        return CStruct(name, size, (items,), isinstance(items.type, Type) or items.type.is_built_in)
    assert issubclass(element, Vector | Matrix | ComplexElement)
    type = IR_TYPES[element._kind_]
    if issubclass(element, ComplexElement):
        return CStruct(name, size, (Member("real", 0, type), Member("imag", type.size, type)), True)
    if issubclass(element, Matrix):
        return CStruct(name, size, (Member("columns", 0, type, (element._width_, element._height_)),), True)
    if element._count_ > len(_COMPONENTS):
        return CStruct(name, size, (Member("items", 0, type, (element._count_,)),), True)
    components = (Member(_COMPONENTS[n], n * type.size, type) for n in range(element._count_))
    return CStruct(name, size, tuple(components), True)


def _member(name: str, offset: int, element: Element) -> Member:
    counts = []
    while issubclass(element, Array):
        counts.append(element._count_)
        element = element._element_
    return Member(name, offset, c_type(element), tuple(counts))


def array_struct(element: Element, ndim: int) -> CStruct:
    """The address and the shape of an array that a function returns."""
    type = c_type(element)
    members = Member("data", 0, type, is_pointer=True), Member("shape", 8, I64, (ndim,))
    is_built_in = isinstance(type, Type) or type.is_built_in
    return CStruct(f"{type.name}_{ndim}d", 8 + 8 * ndim, members[: 1 + bool(ndim)], is_built_in)
