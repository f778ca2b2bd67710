"""Finds the calls of builtins that go through a container or a string of run-time length."""

import copy
from typing import Any

from luisa_lang.extend import StringHandle, call, tree_leaves
from luisa_lang.heap.containers import Dict, List
from luisa_lang.heap.headers import DictHeader, Header, ListHeader, ViewHeader, holds_container
from luisa_lang.heap.items import MISSING
from luisa_lang.language import CompileError


def call_with_containers(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Compile such a call, or return NotImplemented. See `extend.intercept_calls`."""
    if any(isinstance(arg, List | Dict) for arg in args):
        raise CompileError(
            "an lc.List or lc.Dict that was made on the host is in no thread's heap",
            "Make it in the kernel, or pass a buffer, an lc.SharedDict, or a plain list or dict.",
        )
    if function is copy.deepcopy and holds_container(args):
        raise CompileError("`copy.deepcopy` cannot copy an lc.List or lc.Dict in a kernel", "Use `.copy()`.")
    if function is list.__add__ and isinstance(args[1], ListHeader):
        return call(args[1].__radd__, args[0])  # type: ignore[attr-defined]
    if function is isinstance and args and isinstance(args[0], Header) and _names_ours(args[1:]):
        cause = "a kernel cannot tell an lc.List or lc.Dict from Python's"
        raise CompileError(cause, "Ask for `list` or `dict`.")
    if len(args) != 1 or not isinstance(args[0], Header | ViewHeader | StringHandle):
        return NotImplemented
    if function is min or function is max:
        return call(_extremum, function is max, *args, **kwargs)
    if function is not list and function is not sorted:
        return NotImplemented
    item = _item(args[0])
    if item not in StringHandle.classes:  # a list of Python's would take any number as it is
        raise CompileError(
            f"in a kernel, `{function.__name__}` makes a list of run-time length only of strings",
            "Write lc.List[T](...) with the items' type, and call its `sort` if you need to.",
        )
    made = call(List[item], *args)  # type: ignore[valid-type]
    if function is sorted or kwargs:
        call(made.sort if function is sorted else list, **kwargs)
    return made


def _names_ours(classes: Any) -> bool:
    options = (option for leaf in tree_leaves(classes) for option in getattr(leaf, "__args__", [leaf]))
    return any(isinstance(option, type) and issubclass(option, List | Dict) for option in options)


def _item(source: Any) -> Any:
    if isinstance(source, StringHandle):
        return str if source.host_type is str else int
    return source._key_ if isinstance(source, DictHeader) else source._item_


def _extremum(is_max: bool, source: Any, /, *, key: Any = None, default: Any = MISSING) -> Any:
    """`min` or `max`. It starts from the first item, so that the items need not be numbers."""
    for best in source:
        best_key, is_first = best if key is None else key(best), True
        for item in source:
            if not is_first:
                item_key = item if key is None else key(item)
                if item_key > best_key if is_max else item_key < best_key:
                    best, best_key = item, item_key
            is_first = False
        return best
    if default is MISSING:
        raise ValueError(f"{'max' if is_max else 'min'}() iterable argument is empty")
    return default
