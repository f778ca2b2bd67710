"""The instantiation in progress, as values see it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from bytecode_frontend.errors import CompileError
from bytecode_frontend.values.join_shape import Shape
from bytecode_frontend.values.kinds import AnyNumber, Kind, Numeric
from bytecode_frontend.values.ownership import Owned
from lowering.ir.builder import Builder
from lowering.ir.module import Options, Resource
from lowering.ir.nodes import MessageField, Site, Value

F = TypeVar("F", bound=Resource)


class Context:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.builder = Builder()
        self.tick = itertools.count(1).__next__
        self.fields: list[tuple[MessageField, Callable[[], Value], Callable[[], str] | None]] = []
        self.strings: list[Any] = []  # these two are what the placeholders of `text` stand for
        self.resources: dict[type, Any] | None = None  # None if nothing will launch this code
        self.owned: dict[int, Owned] = {}  # by id
        self.printed: list[Callable[[], None]] = []
        self.warnings: list[tuple[str, Site | None]] = []
        self.bypassed: list[range] = []
        """The ticks spent in arms that the current path has not taken."""
        self.journal: list[Callable[[], object]] = []
        """How to undo, last first, what a loop's discarded pass has left behind."""
        self.unrounded: dict[Value, Callable[[], Value]] = {}  # see `passes.precision`
        self.suspensions = 0  # see `python_rules.suspended`
        self.parted = 0  # the tick at which the paths that are being joined went apart
        self.is_repeat = False  # whether that join leads to another pass of a loop, or to another depth
        self.entered: list[int] = []  # the ids of the containers that a join is inside of
        self.large_constants: dict[Value, tuple[object, ...]] = {}  # that a joined Python number may be
        self.weak_kinds: dict[Value, Callable[[], frozenset[Kind]]] = {}  # likewise, its classes
        self.handler: Any = None  # see `exceptions`
        self.raised_at: dict[int, tuple[BaseException, Site | None]] = {}  # by the exception's id
        self.case_errors: list[list[tuple[Exception, Site | None]]] = []  # of each open operation on a union
        self._occurrences: Counter[Hashable] = Counter()

    @property
    def follows_python(self) -> bool:
        """Whether the code being evaluated raises where CPython does, and its ints must not wrap."""
        raise NotImplementedError

    def cast_name(self, type_name: str) -> str:
        """How that code writes a cast to a type, such as `i32`."""
        raise NotImplementedError

    def resource(self, cls: type[F]) -> F:
        if self.resources is None:
            raise CompileError(f"{cls.purpose} can be used only where an @lc.kernel is launched")
        found: F = self.resources.get(cls) or self.resources.setdefault(cls, cls())
        return found

    @property
    def is_checked(self) -> bool:
        """Even an unchecked kernel raises what it may catch."""
        return self.options.checked or self.handler is not None

    def catch(self, error: BaseException) -> bool:
        """Jump to the handler for this error. False if there is none."""
        raise NotImplementedError

    def tabulate(self, values: Iterable[object]) -> None:
        """Start again with these objects of the host as data, if they can be. See `signature.tables`."""
        raise NotImplementedError

    def move_to_memory(self, lists: Iterable[object]) -> None:
        """Start again with these lists able to change their length, if they can. See `local_lists`."""
        raise NotImplementedError

    def is_in_loop(self) -> bool:
        raise NotImplementedError

    def require_inlining(self) -> None:
        """What is about to be emitted must lie in the kernel's own body."""
        raise NotImplementedError

    def shape_for(self, value: object) -> Shape | None:
        """See `Dialect.shape_for`."""
        raise NotImplementedError

    def widen(self, shape: Any, value: object) -> Shape:
        """See `shapes.widen`, which needs all sorts of shape."""
        raise NotImplementedError

    def known_at_call(self, number: Numeric) -> AnyNumber:
        """A run-time number as a deferred one, if it follows from what is passed, or else as it is."""
        raise NotImplementedError

    def guard_contents(self, value: object) -> None:
        """All of `value`'s attributes are being read at once, so none was guarded on its own."""
        raise NotImplementedError

    def warn(self, text: str, site: Site | None = None) -> None:
        self.warnings.append((text, site or self.builder.site))
        self.journal.append(self.warnings.pop)

    def occurrence(self, purpose: Hashable) -> Hashable:
        """Names this point of the evaluation, alike in every attempt that reaches it."""
        key = (purpose, self.builder.site)
        self._occurrences[key] += 1
        self.journal.append(lambda: self._occurrences.subtract([key]))
        return key, self._occurrences[key]

    def undo(self, length: int) -> None:
        while len(self.journal) > length:
            self.journal.pop()()


_active: ContextVar[Context | None] = ContextVar("instantiation", default=None)
active = _active.get
"""The context, or None on the host."""


def current() -> Context:
    context = _active.get()
    if context is None:
        cause = "a run-time value was used in code that CPython runs at compile time"
        raise CompileError(cause, COMPTIME_FIX)
    return context


@contextmanager
def activate(context: Context | None) -> Iterator[None]:
    token = _active.set(context)
    try:
        yield
    finally:
        _active.reset(token)


COMPTIME_FIX = "Only literals, globals and plain Python arguments are known at compile time."


class Symbolic:
    """A value that exists only while compiling. Native code that asks for its contents is refused."""

    __slots__ = ()
    advice = ""  # for an operation that it does not have

    @property
    def type_name(self) -> str:
        """What Python would call its type."""
        return "object"

    def describe(self) -> str:
        return "a run-time value"

    def _refuse(self, *args: object) -> NoReturn:
        cause = f"{self.describe()} is used where its value is needed at compile time"
        raise CompileError(cause, COMPTIME_FIX)

    __bool__ = __index__ = __int__ = __float__ = __hash__ = __eq__ = __ne__ = __format__ = _refuse


class Allocated(Symbolic):
    """An object in memory that a whole program has allocated or been given. A join passes its address."""

    host_type: type  # its class when CPython runs the code

    def _shape_(self) -> Shape:
        raise NotImplementedError
