"""Makes pickles name classes and functions by their public paths, which stay when the source moves."""

import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

_OURS = ("luisa_lang.", "bytecode_frontend.", "lowering.")


def publish(package: str, submodules: Iterable[str]) -> None:
    """Set the `__module__` of all that these modules export. The first to export an object keeps it."""
    public = [package, *(f"{package}.{name}" for name in submodules)]
    for module in public:
        for name in sys.modules[module].__all__:
            value = getattr(sys.modules[module], name)
            home = getattr(value, "__module__", None) or ""
            if getattr(value, "__name__", None) == name and home.startswith(_OURS) and home not in public:
                _move(value, module, name)


def _move(value: Any, module: str, name: str) -> None:
    for member in vars(value).values() if isinstance(value, type) else ():
        if isinstance(member, FunctionType) and member.__qualname__.startswith(f"{name}."):
            member.__module__ = module
    value.__module__, value.__qualname__ = module, name
