"""Structs of floats that come in both f32 and f64."""

from typing import Any, ClassVar, Self

from luisa_lang.extend import cast, element_type, noun, runs_natively
from luisa_lang.graphics.tools.operands import precision
from luisa_lang.language import f32, f64

runs_natively(__name__)


class FloatStruct:
    """The base of a pair of structs `S` and `S[f64]`. They make their values in `__new__`, with `_of_`."""

    __slots__ = ()
    _kind_: ClassVar[Any]
    _variants_: ClassVar[dict[Any, Any]]

    def __init__(self, *args: object, **kwargs: object) -> None:
        """Keeps the field-wise constructor from overwriting what `__new__` has made."""

    def __class_getitem__(cls, kind: Any) -> Any:
        if (element := element_type(kind)) not in cls._variants_:
            raise TypeError(
                f"lc.{cls._variants_[f32].__name__} holds lc.f32 or lc.f64, not {element.__name__}"
            )
        return cls._variants_[element]

    @classmethod
    def _of_(cls, *scalars: Any) -> Self:
        """It is in f64 if this class or one of the numbers is."""
        kind = precision(cls._kind_(0), *scalars)
        made: Self = cls._variants_[kind]._new_([cast(scalar, kind) for scalar in scalars])
        return made

    @classmethod
    def _coerce_(cls, value: Any) -> Any:
        """A store converts between the two precisions, as it does for vectors."""
        if type(value) not in cls._variants_.values():
            raise TypeError(f"cannot store {noun(value)} in a {cls.__name__}")
        return value

    def astype(self: Any, kind: Any) -> Any:
        """A copy in `lc.f32` or `lc.f64`."""
        cls = self.__class_getitem__(kind)
        return cls._new_([cast(scalar, cls._kind_) for scalar in self._scalars_()])


def pair(single: Any, double: Any) -> None:
    """Make `double` the type `single[f64]`. Pickles find it as the attribute `Double` of the public class."""
    single._variants_ = double._variants_ = {f32: single, f64: double}
    single._kind_, double._kind_ = f32, f64
    single.Double = double
    double.__name__, double.__qualname__ = f"{single.__name__}[f64]", f"{single.__name__}.Double"
    double.__module__ = "luisa_lang"
