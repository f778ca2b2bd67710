"""How kernels and other decorated functions travel to another process."""

from __future__ import annotations

import sys
import threading
import traceback
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from luisa_lang.interop.pickling.fingerprints import fingerprint, is_fingerprinting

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
    if _is_found_by_name(value) and not is_copied(value):
        return str(value.__qualname__)
    key = fingerprint((rebuild, args), is_copied)
    return (rebuild, args) if key is None else (_receive, (rebuild, args, key))


def _receive(rebuild: Callable[..., Any], args: tuple[Any, ...], key: Hashable) -> Any:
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


def is_copied_by_cloudpickle(value: Any, modules: Iterable[str] = ()) -> bool:
    """`modules` are those that were given to `register_pickle_by_value`."""
    packages = tuple(f"{module}." for module in ("__main__", *modules))
    return f"{value.__module__}.".startswith(packages) or not _is_found_by_name(value)


def _is_found_by_name(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value
