"""Keeps kernels compiled while a class arrives again and again.

cloudpickle keeps such a class, but each time replaces its members with new copies, which guards would see.
"""

from collections.abc import Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from bytecode_frontend.evaluation.attributes import find
from bytecode_frontend.signature.guards import Guard
from luisa_lang.runtime.fingerprints import fingerprint, is_copied_by_cloudpickle


def tolerate_copies(guards: Sequence[Guard]) -> list[Guard]:
    """Have the guards on the members of a class that is pickled by value accept copies of them."""
    return [
        _tolerant(guard) if _is_of_member(guard) and _travelling_classes(guard.read) else guard
        for guard in guards
    ]


def _is_of_member(guard: Guard) -> bool:
    return hasattr(type(guard.fixed), "__get__") or isinstance(guard.fixed, MethodType)


def _travelling_classes(read: Any) -> Sequence[type]:
    """The classes in which a guard looks up its name, if they are pickled by value."""
    if not isinstance(read, partial) or read.func not in (find, getattr):
        return ()
    owner, name = read.args
    classes = owner if read.func is find else (owner if isinstance(owner, type) else type(owner)).__mro__
    return classes if find(classes, name) is not None and is_copied_by_cloudpickle(classes[0]) else ()


def _tolerant(guard: Guard) -> Guard:
    read = guard.read
    original = accepted = guard.fixed

    def tolerant() -> Any:
        nonlocal accepted
        value = read()
        if value is accepted or _is_copy(value, original):
            accepted = value
            return original
        return value

    return guard._replace(read=tolerant)


def _is_copy(member: Any, original: Any) -> bool:
    new, old = _function_in(member), _function_in(original)
    if new and old and new.__globals__ is old.__globals__:
        return False  # the user has replaced it, and may go on to change what it closes over
    known = fingerprint(original, is_copied_by_cloudpickle)
    return known is not None and known == fingerprint(member, is_copied_by_cloudpickle)


def _function_in(member: Any) -> FunctionType | None:
    for name in ("fget", "__func__", "function"):
        member = getattr(member, name, member)
    return member if isinstance(member, FunctionType) else None
