"""Lets a library hear of each launch, and of what the host does with arrays, before it happens."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

Afterwards = Callable[[], object] | None


class Observer(Protocol):
    def launching(self, stream: Any, command: Any) -> Afterwards: ...

    def overwriting(self, array: Any, source: object) -> Afterwards: ...

    def reading(self, span: range, owner: object) -> None: ...

    def lending(self, array: Any) -> None: ...

    def interpreting(self, name: str) -> None: ...


registered: list[weakref.ref[Observer]] = []
_is_muted = ContextVar("unobserved", default=False)


def register(observer: Observer) -> None:
    """For as long as it lives."""
    registered.append(weakref.ref(observer, registered.remove))


def listening() -> list[Observer]:
    if not registered or _is_muted.get():
        return []
    return [observer for reference in registered[:] if (observer := reference())]


@contextmanager
def muted() -> Iterator[None]:
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def reading(span: range, owner: object) -> None:
    for observer in listening():
        observer.reading(span, owner)


@contextmanager
def overwriting(array: Any, source: object = None) -> Iterator[None]:
    actions = [observer.overwriting(array, source) for observer in listening()]
    yield
    for action in filter(None, actions):
        action()
