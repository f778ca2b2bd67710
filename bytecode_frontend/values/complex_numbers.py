"""A Python `complex` whose parts are run-time floats. `evaluation.complex_methods` has its operators."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.kinds import AnyNumber, Numeric
from bytecode_frontend.values.numbers import Number, raw_of

runs_natively(__name__)


class ComplexParts(Symbolic, Composite):
    type_name, host_type = "complex", complex
    with_methods: ClassVar[type[Any]]

    def __init_subclass__(cls) -> None:
        ComplexParts.with_methods = cls

    def __init__(self, real: Any, imag: Any) -> None:
        self.real: Any = cast(real, float)
        self.imag: Any = cast(imag, float)

    def describe(self) -> str:
        return "a complex number"

    def _flatten_(self) -> tuple[object, Sequence[object]]:
        return None, [self.real, self.imag]

    def _rebuild_(self, parts: list[Any]) -> Self:
        return type(self)(*parts)

    def __repr__(self) -> str:
        raise CompileError("a kernel cannot format a complex number inside another value", "Format it alone.")

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return repr(self)


def is_complex(value: object) -> bool:
    return isinstance(value, complex | np.complex64 | ComplexParts)


def parts_of(value: Any) -> tuple[AnyNumber, AnyNumber]:
    """Of any number."""
    return (value.real, value.imag) if is_complex(value) else (value, 0.0)


def from_parts(real: Numeric, imag: Numeric) -> Any:
    if isinstance(real, Number) or isinstance(imag, Number):
        return ComplexParts.with_methods(real, imag)
    return complex(raw_of(real), raw_of(imag))


def lifted(value: Any) -> Any:
    """A constant, in the form that takes run-time operands."""
    return (
        ComplexParts.with_methods(value.real, value.imag)
        if is_complex(value) and not isinstance(value, ComplexParts)
        else value
    )
