"""Lets a library hear of each launch, and of each write by the host, before it happens."""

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


registered: list[weakref.ref[Observer]] = []
_is_muted = ContextVar("unobserved", default=False)


def register(observer: Observer) -> None:
    """For as long as it lives."""
    registered.append(weakref.ref(observer, registered.remove))


def listening() -> list[Observer]:
    return [] if _is_muted.get() else [observer for reference in registered[:] if (observer := reference())]


@contextmanager
def muted() -> Iterator[None]:
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


@contextmanager
def overwriting(array: Any, source: object = None) -> Iterator[None]:
    actions = [observer.overwriting(array, source) for observer in listening()]
    yield
    for action in filter(None, actions):
        action()
