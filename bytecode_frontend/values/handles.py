"""Values that are a few run-time integers, such as a string in a thread's heap."""

from typing import Any, ClassVar, Self

from bytecode_frontend.values.context import Symbolic
from bytecode_frontend.values.flattening import Composite
from bytecode_frontend.values.kinds import AnyNumber
from bytecode_frontend.values.numbers import Number, raw_of
from lowering.ir.nodes import Const, serials
from lowering.ir.types import I64


class Handle(Symbolic, Composite):
    """Those of one class join, and pass through an `@lc.func`, as their integers do."""

    host_type: ClassVar[type]  # its class when CPython runs the kernel

    def __init__(self, *words: AnyNumber, born: int | None = None) -> None:
        self._words_ = words
        self._born_ = next(serials) if born is None else born  # what it refers to is no newer than this

    @property
    def type_name(self) -> str:
        return self.host_type.__name__

    def describe(self) -> str:
        return f"a run-time {self.type_name}"

    def _flatten_(self) -> tuple[None, list[Number]]:
        words = (x.ir if isinstance(x, Number) else Const(I64, raw_of(x)) for x in self._words_)
        return None, [Number(word, int) for word in words]

    def _rebuild_(self, parts: list[Any]) -> Self:
        return type(self)(*parts)

    @classmethod
    def _admits_(cls, value: object) -> bool:
        return type(value) is cls

    @classmethod
    def _from_(cls, value: object) -> Self:
        """Given what it admits. This may run just ahead of a jump, so it must not evaluate inline."""
        assert isinstance(value, cls)
        return value
