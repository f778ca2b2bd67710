"""A Python `complex` whose parts are run-time floats. `evaluation.complex_methods` has its operators."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from bytecode_frontend.errors import CompileError
from bytecode_frontend.markers import runs_natively
from bytecode_frontend.values.arithmetic import cast
from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.flattening import Composite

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
        raise CompileError("a kernel cannot format a run-time complex number", "Print its `real` and `imag`.")

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return repr(self)


def is_complex(value: object) -> bool:
    return type(value) is complex or isinstance(value, ComplexParts)


def lifted(value: Any) -> Any:
    """A constant, in the form that takes run-time operands."""
    return ComplexParts.with_methods(value.real, value.imag) if type(value) is complex else value
