"""How kernels and other decorated functions travel to another process."""

import sys
import threading
import traceback
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from luisa_lang.runtime.fingerprints import (
    fingerprint,
    is_copied_by_cloudpickle,
    is_fingerprinting,
    is_found_by_name,
)

_MAX_REMEMBERED = 256

_received: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def by_name_or_value(value: Any, rebuild: Callable[..., Any], args: tuple[Any, ...]) -> str | tuple[Any, ...]:
    """The `__reduce__` of what a decorator made of a function, whose `__qualname__` and module it has.

    It goes by name where the function itself would have, and otherwise as `rebuild(*args)`. A process that
    receives the same value again gets the object that it already has, with all that was compiled for it.
    """
    if is_fingerprinting():
        return rebuild, args
    is_copied = _copying_rule()
    if is_found_by_name(value) and not is_copied(value):
        return str(value.__qualname__)
    key = fingerprint((rebuild, args), is_copied)
    return (rebuild, args) if key is None else (receive, (rebuild, args, tuple(key)))


def receive(rebuild: Callable[..., Any], args: tuple[Any, ...], key: Hashable) -> Any:
    """`rebuild(*args)`, or the object that arrived earlier with the same fingerprint."""
    made = rebuild(*args)
    with _lock:
        kept = _received.setdefault(key, made)
        _received.move_to_end(key)
        if len(_received) > _MAX_REMEMBERED:
            _received.popitem(last=False)
    return kept


def _copying_rule() -> Callable[[Any], bool]:
    """Which functions the running pickler copies.

    `__reduce__` is not told who asks, and `__main__` must go by name in `pickle` but by value in cloudpickle,
    of which several libraries have their own copy. So this looks for its frame.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").endswith("cloudpickle.cloudpickle"):
            modules = frame.f_globals["list_registry_pickle_by_value"]()
            return lambda function: is_copied_by_cloudpickle(function, modules)
    return lambda function: False
