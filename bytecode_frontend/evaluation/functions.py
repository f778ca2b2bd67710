"""Python functions as the evaluator sees them, and the binding of their arguments."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from bytecode_frontend.decoding.hooks import unhooked
from bytecode_frontend.dialects.language import Dialect
from bytecode_frontend.evaluation.evaluator import evaluator
from bytecode_frontend.evaluation.variables import HasCells, Variable
from bytecode_frontend.markers import is_library, runs_natively
from bytecode_frontend.signature.arguments import FunctionArgument
from bytecode_frontend.values import pytrees

runs_natively(__name__)


class ArgumentCell(NamedTuple):
    """A cell of a function argument."""

    argument: FunctionArgument
    position: int

    def read(self, is_raw: bool) -> Any:
        position, name = self.position, self.argument.function.__code__.co_freevars[self.position]
        return evaluator().inputs.capture(
            self.argument, name, lambda f: f.__closure__[position].cell_contents, name, is_raw
        )


AnyCell = Variable | CellType | ArgumentCell


@dataclass(eq=False)
class Closure(HasCells):
    """A function whose cells may be the kernel's variables."""

    code: CodeType
    globals: dict[str, Any]
    cells: tuple[AnyCell, ...] = ()
    defaults: tuple[Any, ...] | None = None
    keyword_defaults: dict[str, Any] | None = None
    is_within_comptime: bool = False  # it is written inside the parentheses of `lc.comptime`
    dialect: Dialect | None = None  # by default its caller's
    is_library: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_library = is_library(self.globals.get("__name__"))
        self.is_generator = bool(self.code.co_flags & inspect.CO_GENERATOR)
        self.is_comprehension = self.code.co_varnames[:1] == (".0",)  # or a generator expression
        self.__name__ = self.code.co_name

    def __call__(self, *args: object, **kwargs: object) -> Any:
        """For native code that calls back, as `sorted` does."""
        return evaluator().call(self, *args, **kwargs)

    def to_function(self, cell: Callable[[AnyCell], CellType]) -> FunctionType:
        function = FunctionType(self.code, self.globals, None, self.defaults, tuple(map(cell, self.cells)))
        function.__kwdefaults__ = self.keyword_defaults
        return function

    def bind(self, args: tuple[object, ...], kwargs: dict[str, object]) -> list[Any]:
        """The values of the first locals."""
        code = self.code
        is_plain = not (
            code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or code.co_kwonlyargcount
        )
        if is_plain and len(args) == code.co_argcount and not kwargs:
            return list(args)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        if not code.co_flags & inspect.CO_VARKEYWORDS and (unknown := sorted(kwargs.keys() - names)):
            raise TypeError(f"{code.co_qualname}() got an unexpected keyword argument '{unknown[0]}'")
        try:
            bound = inspect.signature(self.to_function(lambda _: CellType())).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{code.co_qualname}(): {error}") from None
        bound.apply_defaults()
        if code.co_flags & inspect.CO_VARKEYWORDS:
            pytrees.adopt(next(reversed(bound.arguments.values())))
        return [bound.arguments[name] for name in code.co_varnames[: len(bound.arguments)]]


def _closure_of_argument(argument: FunctionArgument) -> Closure:
    def part(name: str) -> Any:
        label = f"{function.__name__}.{name}"
        return getattr(function, name) and evaluator().inputs.capture(
            argument, name, operator.attrgetter(name), label
        )

    function = argument.function
    cells = tuple(ArgumentCell(argument, position) for position in range(len(function.__closure__ or ())))
    return Closure(
        function.__code__, function.__globals__, cells, part("__defaults__"), part("__kwdefaults__")
    )


def closure_of(function: FunctionType | FunctionArgument) -> Closure:
    if isinstance(function, FunctionArgument):
        return _closure_of_argument(function)
    closure = Closure(function.__code__, function.__globals__, function.__closure__ or ())

    def part(name: str) -> Any:
        value = getattr(function, name)
        if closure.is_library or value is None:
            return value
        return evaluator().inputs.capture(
            function, name, partial(getattr, function, name), f"{function.__name__}.{name}"
        )

    if not closure.is_library:
        evaluator().evaluated.add(function)
        label = f"{function.__name__}.__code__"  # notebooks reload a function by replacing this
        evaluator().inputs.capture(function, "__code__", lambda: unhooked(function.__code__), label)
    closure.defaults, closure.keyword_defaults = part("__defaults__"), part("__kwdefaults__")
    return closure
