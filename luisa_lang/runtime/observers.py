"""Lets a library hear of each launch, and of what the host does with arrays, before it happens."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

Afterwards = Callable[[], object] | None


class Observer:
    """Hears of launches and of the host's accesses. A subclass overrides the events that it wants."""

    def is_recording(self) -> bool:
        """Whether it records what this thread launches."""
        return False

    def launching(self, stream: Any, command: Any) -> Afterwards:
        return None

    def overwriting(self, array: Any, source: object) -> Afterwards:
        return None

    def reading(self, span: range, memory: Any) -> None:
        return None

    def lending(self, array: Any) -> None:
        return None

    def finishing_program(self, step: Any) -> Afterwards:
        """An `@lc.jit` function has run on copies, and its results are about to be stored."""
        return None


T = TypeVar("T", bound=Observer)

registered: list[weakref.ref[Observer]] = []
_is_muted = ContextVar("unobserved", default=False)
_creating = threading.Lock()


def register(observer: Observer) -> None:
    """Notify the observer until it is dropped or unregistered."""
    registered.append(weakref.ref(observer, _forget))


def unregister(observer: Observer) -> None:
    _forget(weakref.ref(observer))


def _forget(reference: weakref.ref[Observer]) -> None:
    with suppress(ValueError):
        registered.remove(reference)


def shared(kind: type[T]) -> T:
    """The registered observer of this class, which is made if there is none."""
    with _creating:
        for reference in registered[:]:
            if isinstance(observer := reference(), kind):
                return observer
        register(made := kind())
        return made


def listening() -> list[Observer]:
    if not registered or _is_muted.get():
        return []
    return [observer for reference in registered[:] if (observer := reference())]


def is_recording() -> bool:
    return bool(registered) and any(observer.is_recording() for observer in listening())


@contextmanager
def muted() -> Iterator[None]:
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def reading(span: range, memory: object) -> None:
    for observer in listening():
        observer.reading(span, memory)


@contextmanager
def overwriting(array: Any, source: object = None) -> Iterator[None]:
    actions = [observer.overwriting(array, source) for observer in listening()]
    yield
    for action in filter(None, actions):
        action()
