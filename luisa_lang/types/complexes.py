"""The types of complex elements. A load gives Python's `complex`, and a store rounds its parts."""

from typing import Any, ClassVar

import numpy as np

from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.complex_numbers import from_parts, is_complex, parts_of
from bytecode_frontend.values.kinds import Kind, f32, f64
from bytecode_frontend.values.numbers import kind_of
from bytecode_frontend.values.places import Place
from bytecode_frontend.values.references import Reference
from bytecode_frontend.values.text import noun
from luisa_lang.types.layout import COMPLEX_TYPES, Compound, size_of

runs_natively(__name__)


class ComplexElement(Compound):
    """Its instances only carry parts to and from memory, and never reach the user's code."""

    __slots__ = ()
    _noun_ = "complex number"
    _kind_: ClassVar[Kind]

    def __init_subclass__(cls, kind: Kind) -> None:
        cls.__module__, cls._kind_ = "luisa_lang", kind
        cls.dtype = np.dtype(f"c{2 * size_of(kind)}")
        cls._lay_out_([(0, kind), (size_of(kind), kind)], cls.dtype)
        COMPLEX_TYPES[cls.dtype] = cls

    def __new__(cls, value: object = 0) -> Any:
        """The number, rounded as a store would round it."""
        return cls._load_(cls._coerce_(value)._place_)

    @classmethod
    def _coerce_(cls, value: Any) -> Reference:
        if isinstance(value, ComplexElement):
            return value
        if is_complex(value) or kind_of(value):
            return cls._new_(parts_of(value))
        raise TypeError(f"cannot store {noun(value)} as a complex number")

    @classmethod
    def _load_(cls, place: Place) -> Any:
        return from_parts(*place.load_all(cls._cells_))


class complex64(ComplexElement, kind=f32):
    """The element type for a complex number with two f32 parts."""

    __slots__ = ()


class complex128(ComplexElement, kind=f64):
    """The element type for a complex number with two f64 parts."""

    __slots__ = ()
