"""All that one attempt at an instantiation keeps while it evaluates."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

from bytecode_frontend.dialects.language import LANGUAGE
from bytecode_frontend.errors import CompileError
from bytecode_frontend.evaluation import exceptions, shapes
from bytecode_frontend.evaluation.alias_analysis import Separation
from bytecode_frontend.evaluation.paths import Paths
from bytecode_frontend.evaluation.variables import Choice
from bytecode_frontend.settings import settings
from bytecode_frontend.signature.inputs import Inputs
from bytecode_frontend.values import pytrees
from bytecode_frontend.values.context import Context, current
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import AnyNumber, Kind
from lowering.ir.module import Options
from lowering.ir.nodes import Position, Site, serials

F = TypeVar("F", bound=Callable[..., Any])

_LARGE = 1000
"""The number of IR values from which compiling takes about a tenth of a second."""


class LimitError(CompileError):
    """No other way of compiling the same code would help."""

    __module__ = CompileError.__module__


LimitError.__name__ = LimitError.__qualname__ = CompileError.__name__


class NeedsInlining(Exception):
    """An `@lc.func` does something that an IR function cannot."""


class Restart(Exception):
    """The instantiation has learnt something about code that it has already evaluated."""


@dataclass
class RestartState:
    """What outlasts a restart. The keys come from `Context.occurrence`."""

    comptime_results: dict[Hashable, Any] = field(default_factory=dict)
    list_kinds: dict[Hashable, Kind] = field(default_factory=dict)  # of the lists that must live in memory
    list_items: dict[Hashable, Shape | None] = field(default_factory=dict)  # see `local_lists`
    recursive: dict[Hashable, bool | CompileError] = field(default_factory=dict)  # see `recursion`
    in_cycles: set[CodeType] = field(default_factory=set)  # likewise
    spells_named_text: bool = False  # see `strings.on_assignment`
    learned: dict[Hashable, Any] = field(default_factory=dict)  # by a dialect, under keys of its own
    long_calls: set[Hashable] = field(default_factory=set)  # whose number of items is known too late

    def move_to_memory(self, origins: Iterable[Hashable]) -> Restart | None:
        """The restart after which the lists from those operations can grow at run time, if any is needed."""
        new = [origin for origin in origins if origin is not None and origin not in self.list_items]
        self.list_items |= dict.fromkeys(new)
        return Restart() if new else None


class Evaluator(Context):
    def __init__(
        self, options: Options, inputs: Inputs, restart_state: RestartState, call: Callable[..., Any]
    ) -> None:
        super().__init__(options)
        self.inputs, self.restart_state = inputs, restart_state
        self.call = call
        """Evaluate a call. It is passed in to avoid an import cycle with the operations."""
        self.paths = Paths()
        self.dialect = LANGUAGE  # of the code being evaluated
        self.skips_checks = False  # likewise; see `markers.skip_arithmetic_checks`
        self._kernel_builder = self.builder
        self.placing: set[object] = set()  # other builders, whose owners find places for new arrays
        self.depth = 0
        self.activations: list[Any] = []  # see `recursion`, also for the next
        self.recursions: list[Any] = []
        self.is_comptime = False  # inside the parentheses of `lc.comptime`
        self.functions: dict[object, Any] = {}  # see `device_functions`
        self.has_inner_kernels = False  # loops become kernels, and only their own code sees the inputs
        self.separations: list[Separation] = []
        self.to_unroll: dict[int, object] = {}  # what has passed through `lc.comptime`, by id
        self.watched: dict[Hashable, object] = {}  # what compile-time calls can reach, by id and name
        self.evaluated: set[FunctionType] = set()  # the user's, apart from those passed as arguments
        self.comptime_calls: set[Position] = set()
        self.loop_without_columns: Site | None = None  # a `while`, whose arms `decoding.arms` cannot find
        self.unrolled = 0
        self._first_serial = next(serials)
        self.answer: Any = None

    @property
    def follows_python(self) -> bool:
        return self.dialect.follows_python and not (self.skips_checks or self.suspensions)

    def cast_name(self, type_name: str) -> str:
        return self.dialect.cast_name(type_name)

    def is_in_loop(self) -> bool:
        return self.paths.loop_depth > 0

    def require_inlining(self) -> None:
        if self.builder is not self._kernel_builder:
            raise NeedsInlining

    def shape_for(self, value: object) -> Shape | None:
        return self.dialect.shape_for(value)

    def widen(self, shape: Any, value: object) -> Shape:
        return shapes.widen(shape, value)

    def move_to_memory(self, lists: Iterable[object]) -> None:
        origins = (owned.origin for each in lists if (owned := self.owned.get(id(each))))
        if restart := self.restart_state.move_to_memory(origins):
            raise restart

    def known_at_call(self, number: AnyNumber) -> AnyNumber:
        return self.inputs.known_at_call(number)

    def guard_contents(self, value: object) -> None:
        if id(value) not in self.owned and (id(value), None) not in self.watched:
            self.watched[id(value), None] = value
            self.inputs.watch(lambda: getattr(value, "__dict__", value), type(value).__name__)

    def split(self, choice: Choice, evaluate: Callable[[Any], object]) -> object:
        """As `Paths.split`. An error that CPython would raise for some of the options is a fault."""
        return exceptions.in_cases(self.paths, choice, evaluate)

    def tabulate(self, values: Iterable[object]) -> None:
        if self.dialect is LANGUAGE and self.inputs.tabulate(values):
            shapes = self.restart_state.list_items
            shapes |= dict.fromkeys(shapes)  # they may still have those objects as constants
            raise Restart

    def note_size(self) -> None:
        if next(serials) - self._first_serial > _LARGE and self.inputs.pass_counters():
            raise Restart

    def catch(self, error: BaseException) -> bool:
        return exceptions.jump_to_handler(self.paths, error)

    def count_unrolled(self, iterations: int = 1) -> None:
        self.unrolled += iterations
        self.journal.append(functools.partial(self._uncount, iterations))
        self.require_unrollable(0)

    def _uncount(self, iterations: int) -> None:
        self.unrolled -= iterations

    def require_unrollable(self, iterations: int) -> None:
        if self.unrolled + iterations > settings.max_unrolled_iterations:
            cause = f"this kernel unrolls more than {settings.max_unrolled_iterations:,} iterations"
            raise LimitError(cause, "Use a run-time loop, or raise lc.settings.max_unrolled_iterations.")


evaluator = cast(Callable[[], Evaluator], current)


def by_cases(function: F) -> F:
    """Where an argument is a `Choice`, evaluate `function` for each of its options."""

    @functools.wraps(function)
    def wrapper(*args: object, **kwargs: object) -> Any:
        choice = next((arg for arg in (*args, *kwargs.values()) if type(arg) is Choice), None)
        if choice is None:
            return function(*args, **kwargs)

        def case(option: object) -> Any:
            named = {name: option if arg is choice else arg for name, arg in kwargs.items()}
            return wrapper(*(option if arg is choice else arg for arg in args), **named)

        return evaluator().split(choice, case)

    return cast(F, wrapper)


def by_inner_cases(function: F, is_wanted: Callable[[Choice], bool] = lambda choice: True) -> F:
    """The same for choices inside the arguments' containers too, for code that will read all of those."""

    def wrapper(*args: object, **kwargs: object) -> Any:
        choice = next((x for x in pytrees.leaves((args, kwargs)) if type(x) is Choice and is_wanted(x)), None)
        if choice is None:
            return function(*args, **kwargs)

        def case(option: object) -> Any:
            positional, named = pytrees.map_leaves(lambda x: option if x is choice else x, (args, kwargs))
            return wrapper(*positional, **named)

        return evaluator().split(choice, case)

    return cast(F, wrapper)
