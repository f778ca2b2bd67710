"""Lets a library hear of each launch, and of what the host does with arrays, before it happens."""

import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

Afterwards = Callable[[], object] | None

INITIAL_VALUES = object()
"""The source of a write that fills a new array, in memory that other arrays may have used."""


class Observer:
    """Hears of launches and of the host's accesses. A subclass overrides the events that it wants."""

    def is_recording(self) -> bool:
        """Whether it records what this thread launches."""
        return False

    def replacement(self, stream: Any, command: Any) -> Any:
        """The command to launch instead, with the same effect. All observers hear of that one."""
        return command

    def launching(self, stream: Any, command: Any) -> Afterwards:
        return None

    def overwriting(self, array: Any, source: object) -> Afterwards:
        return None

    def copy(self, target: Any, source: object) -> bool:
        """It may carry out `target.copy_from(source)` in its own way, and then returns True."""
        return False

    def reading(self, span: range, memory: Any) -> None:
        return None

    def lending(self, array: Any) -> None:
        return None

    def finishing_program(self, step: Any) -> Afterwards:
        """An `@lc.jit` function has run on copies, and its results are about to be stored."""
        return None

    def enclosing(self, step: Any) -> AbstractContextManager[None]:
        """All that this thread does in the `with` block is one step."""
        return nullcontext()

    def giving(self, number: object, array: Any) -> None:
        """The host has been given this number, which is all that the array holds."""


T = TypeVar("T", bound=Observer)

registered: list[weakref.ref[Observer]] = []
_is_muted = ContextVar("unobserved", default=False)
_replaced: ContextVar[Collection[Observer]] = ContextVar("replaced", default=())
_creating = threading.Lock()


def register(observer: Observer) -> None:
    """Notify the observer until it is dropped or unregistered."""
    registered.append(weakref.ref(observer, _forget))


def unregister(observer: Observer) -> None:
    _forget(weakref.ref(observer))


def _forget(reference: weakref.ref[Observer], among: list[weakref.ref[Observer]] = registered) -> None:
    """At exit this module's globals may be gone."""
    if reference in among:
        among.remove(reference)


def shared(kind: type[T]) -> T:
    """The registered observer of this class, which is made if there is none."""
    with _creating:
        for observer in listening(even_if_muted=True):
            if isinstance(observer, kind):
                return observer
        register(made := kind())
        return made


def listening(even_if_muted: bool = False) -> list[Observer]:
    if not registered or (_is_muted.get() and not even_if_muted):
        return []
    replaced = _replaced.get()
    return [observer for reference in registered[:] if (observer := reference()) and observer not in replaced]


def is_recording() -> bool:
    return bool(registered) and any(observer.is_recording() for observer in listening())


@contextmanager
def muted() -> Iterator[None]:
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


@contextmanager
def in_place_of_all(observer: Observer) -> Iterator[None]:
    """In the block, only this observer and those that are registered later hear of this thread."""
    replaced, unmuted = (
        _replaced.set([*_replaced.get(), *listening(even_if_muted=True)]),
        _is_muted.set(False),
    )
    register(observer)
    try:
        yield
    finally:
        unregister(observer)
        _is_muted.reset(unmuted)
        _replaced.reset(replaced)


def reading(span: range, memory: object) -> None:
    for observer in listening():
        observer.reading(span, memory)


@contextmanager
def overwriting(array: Any, source: object = None) -> Iterator[None]:
    actions = [observer.overwriting(array, source) for observer in listening()]
    yield
    for action in filter(None, actions):
        action()
