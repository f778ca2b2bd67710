"""What the code of a whole program means, as far as Numba's rules and NumPy's agree."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, ClassVar

import numba
import numpy as np

from bytecode_frontend.dialects.language import Dialect
from bytecode_frontend.evaluation import natives, prelude
from bytecode_frontend.evaluation.evaluator import by_cases, evaluator
from bytecode_frontend.evaluation.functions import closure_of
from bytecode_frontend.evaluation.list_methods import ThreadList
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.markers import is_library, runs_natively
from bytecode_frontend.values.arithmetic import cast
from luisa_lang.jit import delegation, numbers, parallel, routines, scalars, signatures
from luisa_lang.jit.arrays import elementwise, indexing, ufuncs
from luisa_lang.jit.arrays.fusion import Selection
from luisa_lang.jit.arrays.records import Record
from luisa_lang.jit.arrays.values import ArrayValue, Lazy
from luisa_lang.jit.containers.list_methods import repeated
from luisa_lang.jit.containers.lists import HeapList
from luisa_lang.jit.containers.table_methods import new_dict, new_set
from luisa_lang.jit.frames import ProgramFrame
from luisa_lang.jit.functions import ATTRIBUTES, METHODS
from luisa_lang.jit.numba_types import as_declared
from luisa_lang.jit.numbers import OPERATORS, Dtype, as_dtype
from luisa_lang.jit.scalars import is_scalar
from luisa_lang.jit.subjects import Subject
from luisa_lang.jit.unit import Unit, raise_if

runs_natively(__name__)

Args = tuple[Any, ...]
Keywords = dict[str, Any]


@dataclass(frozen=True)
class Method:
    """Calls a method of its first argument."""

    __name__: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return evaluator().call(self, *args, **kwargs)


class Rules(Dialect):
    frame_class = ProgramFrame
    if_unbound = "no line that assigns it has run"
    functions: Mapping[Any, Callable[..., Any]]
    subclasses: ClassVar[dict[bool, type[Rules]]] = {}  # by `follows_python`

    load_item, store_item, record_at = staticmethod(indexing.load), staticmethod(indexing.store), Record

    independent, run_recorded = staticmethod(parallel.independent), staticmethod(delegation.run_recorded)

    def __init__(self, unit: Unit, subject: Subject) -> None:
        self.unit, self.subject = unit, subject
        evaluator().functions[Unit], evaluator().has_inner_kernels = unit, True

    def __init_subclass__(cls) -> None:
        Rules.subclasses[cls.follows_python] = cls

    @staticmethod
    def of(unit: Unit, subject: Subject) -> Rules:
        return Rules.subclasses[subject.follows_python](unit, subject)

    # Numbers

    def resolve(self, ufunc: np.ufunc, operands: Sequence[Any]) -> tuple[Sequence[Dtype], Sequence[Any]]:
        """The dtypes that a ufunc's operands take and then its result's, and the operands to apply it to."""
        raise NotImplementedError

    def apply(self, ufunc: np.ufunc, operands: Sequence[Any], dtypes: Sequence[Dtype], /) -> Any:
        raise NotImplementedError

    def operate_on_numbers(self, name: str, operands: Sequence[Any]) -> Any:
        raise NotImplementedError

    def short_power(self, base: Any, exponent: Any) -> np.ufunc | None:
        """The ufunc that `**` calls instead of `power`, if any."""
        return None

    def as_element(self, number: Any, dtype: Dtype) -> Any:
        """`number`, about to be stored to an array."""
        return number

    # Variables and containers

    @property
    def list_in_memory(self) -> Any:
        """Under Numba's rules a list is in memory from the start, if there is a collector."""
        if not self.unit.has_host:
            return ThreadList
        return (lambda items, _: HeapList.of(items)) if self.follows_python else None

    def on_assignment(self, value: Any) -> Any:
        raise NotImplementedError

    def in_memory(self, value: Any) -> Any:
        """`value`, as something that may outlast the statement and be changed under run-time control."""
        return self._mapped(value, (Lazy, list, dict, set), lambda array: array.stored())

    def _mapped(self, value: Any, classes: tuple[type, ...], of_array: Callable[[Lazy], ArrayValue]) -> Any:
        """With the containers of these classes in memory."""
        if isinstance(value, tuple) and any(isinstance(x, (tuple, Choice, *classes)) for x in value):
            items = [self._mapped(item, classes, of_array) for item in value]
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else tuple.__new__(type(value), items)
        if type(value) is Choice and any(isinstance(x, classes) for x in value.options):
            return by_cases(self._mapped)(value, classes, of_array)
        if not isinstance(value, classes):
            return value
        if isinstance(value, Lazy):
            return of_array(value)
        owned = evaluator().owned.get(id(value))
        if owned is None or owned.frozen == "was made outside it" or not self.unit.has_host:
            return value
        if isinstance(value, list):
            evaluator().move_to_memory([value])
            return HeapList.of(value)
        if isinstance(value, set):
            return evaluator().call(new_set, tuple(value))
        return evaluator().call(new_dict, tuple(value.items()))  # type: ignore[attr-defined]

    def as_item(self, value: Any, declared: Any) -> Any:
        value = self.in_memory(value)
        return value if declared is None else as_declared(value, declared)

    # Operators

    def operate(self, name: str, *operands: Any) -> Any:
        is_in_place = name not in OPERATORS and name[1:] in OPERATORS
        first, name = operands[0], name[is_in_place:]
        if all(map(is_scalar, operands)):
            return self.operate_on_numbers(name, operands)
        if any(isinstance(operand, ArrayValue) for operand in operands):
            if name == "divmod":
                return self.operate("floordiv", *operands), self.operate("mod", *operands)
            if name == "pow" and not is_in_place and (short := self.short_power(*operands)):
                return evaluator().call(short, first)
            if is_in_place and isinstance(first, Lazy) and first.is_temporary:
                return _as_if_in_place(OPERATORS[name], *operands)
            has_target = is_in_place and isinstance(first, ArrayValue)
            return evaluator().call(OPERATORS[name], *operands, *[first] * has_target)
        if name == "mul" and sorted(type(x) is list for x in operands) == [False, True]:
            items, times = sorted(operands, key=is_scalar)
            if is_scalar(times) and (natives.has_run_time(times) or not self.list_in_memory):
                return evaluator().call(repeated if self.unit.has_host else prelude.repeated, items, times)
        return NotImplemented

    def truth(self, value: Any) -> Any:
        if isinstance(value, ArrayValue):
            raise_if(value.size != 1, ValueError, "only an array of one element is true or false")
            value = value.at((0,) * value.ndim)
        return cast(numbers.converted(value, numbers.BOOL), bool) if is_scalar(value) else NotImplemented

    def load_attribute(self, value: Any, name: str) -> Any:
        is_array = isinstance(value, ArrayValue)
        if not (is_array or numbers.is_number(value)):
            return NotImplemented
        if name in ATTRIBUTES:
            return evaluator().call(ATTRIBUTES[name], value)
        is_own = evaluator().skips_checks or name in ("shape", "ndim", "size", "itemsize", "nbytes")
        if is_array and is_own and hasattr(value, name):
            return NotImplemented
        if is_array and name in (value.dtype.fields or ()):  # as in an `np.recarray`
            return value[name]
        return MethodType(_method_named(name), value)

    # Calls

    def call_library(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        """NotImplemented unless the library has this function, for such arguments."""
        is_method = isinstance(function, Method)
        handler = METHODS.get(function.__name__) if is_method else self.handler_for(function)
        handler = self.functions.get(handler, handler) if is_method else handler
        if handler and any(type(arg) is Choice for arg in (*args, *kwargs.values())):
            return by_cases(functools.partial(evaluator().call, function))(*args, **kwargs)
        if not (handler and _accepts(handler, args, kwargs)):
            return NotImplemented
        is_native = not natives.is_evaluated(handler) and handler not in self.functions
        return handler(*args, **kwargs) if is_native else evaluator().call(handler, *args, **kwargs)

    def handler_for(self, function: Any) -> Callable[..., Any] | None:
        if function in (list, set, dict, sorted) and not self.unit.has_host:
            return None
        return self.functions.get(function) or _handler_for(function)


def _as_if_in_place(ufunc: np.ufunc, first: Any, second: Any) -> Any:
    """As in `a[mask] += x`, whose result is stored back."""
    result = evaluator().call(ufunc, first, second)
    ufuncs.require_castable(ufunc, result.dtype, first.dtype)
    if isinstance(second, ArrayValue) and not isinstance(result, Selection):
        elementwise.fitted(result, first.shape)
    return result if result.dtype == first.dtype else evaluator().call(np.astype, result, first.dtype)


def is_plain_callable(function: object) -> bool:
    """Whether it can be looked up in a table."""
    is_special = isinstance(function, MethodType) or natives.is_symbolic(function)
    return isinstance(function, Hashable) and not is_special


def call_subject(unit: Unit, subject: Subject, args: Args, kwargs: Keywords, is_entry: bool = False) -> Any:
    closure = closure_of(subject.function)
    closure.dialect = rules = Rules.of(unit, subject)
    values, result_type = closure.bind(args, kwargs), None
    if subject.signatures:
        signature = signatures.choose(subject.signatures, values, subject.function.__name__)
        pairs = zip(values, signature.parameters, strict=True)
        values, result_type = [as_declared(*pair, rules.as_element) for pair in pairs], signature.result
    result = routines.call(subject, closure, values, is_entry or subject.must_inline)
    return result if result_type is None else as_declared(result, result_type)


_method_named = functools.cache(Method)
_signature = functools.cache(inspect.signature)


def _accepts(handler: Callable[..., Any], args: Args, kwargs: Keywords) -> bool:
    is_ufunc = isinstance(handler, functools.partial) and handler.func is ufuncs.call_ufunc
    if not (isinstance(handler, FunctionType) and is_library(handler.__module__)):
        return not is_ufunc or kwargs.keys() <= ufuncs.KEYWORDS
    try:
        _signature(handler).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


@functools.lru_cache(maxsize=1024)
def _handler_for(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, np.ufunc) and scalars.has_rule(function):
        return functools.partial(ufuncs.call_ufunc, function)
    is_numpys = isinstance(function, type) and issubclass(function, np.number | np.bool)
    if is_numpys or isinstance(function, numba.types.Number | numba.types.Boolean):
        return functools.partial(_convert, as_dtype(function))
    return None


def _convert(dtype: Dtype, value: Any) -> Any:
    return numbers.converted(value, dtype) if is_scalar(value) else evaluator().call(np.array, value, dtype)
